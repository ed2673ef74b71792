//! Commits Parquet files to Iceberg, Delta and plain tables. `docs/table-formats.md` says why each step is safe.
//!
//! A run: [`Tables::open`] or [`Tables::open_or_create`], [`Table::offset`], [`Table::evolve`], [`Table::upload`] for
//! each file, and [`Table::append`]. Nothing here spawns or sleeps, and only Glue's signing reads the system's clock.

// The SDK's futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod bounds;
mod catalog;
mod columns;
mod delta;
mod garbage;
mod home;
mod iceberg;
mod log;
mod names;
mod period;
mod plain;
mod table;
mod tables;
#[cfg(test)]
mod tests;
mod types;

pub use wadi_files::{Files, FilesError, Listed, Location, MemoryFiles};

pub use crate::catalog::{Catalog, Pointers};
pub use crate::garbage::{Collected, Index, NoIndex};
pub use crate::period::Partitioning;
pub use crate::plain::read_data;
pub use crate::table::Table;
pub use crate::tables::Tables;
pub use crate::types::{
    Advance, Commit, Contents, DataFile, Error, Expired, Format, History, Source, Sources, Span, TableName, Upload,
};
