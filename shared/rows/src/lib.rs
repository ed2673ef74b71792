//! Turns records into Parquet rows, and back exactly. It does no I/O. `docs/columns.md` has the rules.
//!
//! [`Columns`] says which columns records need, [`FileWriter`] writes and rewrites files, [`Footer`] reads them one row
//! group at a time, and [`Matcher`] finds one person's rows.

mod arrays;
mod binding;
mod calendar;
mod cell;
mod codec;
mod columns;
mod copy;
mod equality;
mod error;
mod evolve;
mod exact;
mod excerpt;
mod footer;
mod framing;
mod layout;
mod limits;
mod matcher;
mod names;
mod pieces;
mod projection;
mod row;
mod shape;
mod sink;
#[cfg(test)]
mod tests;
mod writer;

pub use calendar::column_timestamp;
pub use columns::Columns;
pub use error::{Error, Unconvertible};
pub use evolve::Widening;
pub use footer::{Bounds, Footer, Group};
pub use framing::{Part, PartSchemas, SchemaName, Schemas, schema_name};
pub use matcher::Matcher;
pub use row::Row;
pub use writer::{FileWriter, Finished, Options, Outcome};
