//! Parses, compares and applies JSON, Avro and Protobuf schemas. It opens no file and no connection: a schema's
//! references come from the caller. `docs/schemas.md` has the rules.

mod avro;
mod catalog;
mod error;
mod frame;
mod input;
pub mod inside;
mod json;
mod protobuf;
mod schema;
mod select;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod topic;
mod varint;

pub use catalog::{Catalog, FileInfo, Files, LoadError};
pub use error::{Invalid, SchemaError};
pub use frame::Framed;
pub use input::Strings;
pub use schema::{Format, References, Schema};
pub use select::{Presence, Sought};
pub use source::Source;
pub use topic::TopicSchema;

/// One schema's text. It fits one item of the table, with its references' names.
pub const SCHEMA_BYTES_MAX: usize = 320 * 1024;
/// All that one schema refers to, directly or not.
pub const REFERENCES_MAX: usize = 100;
pub const REFERENCES_BYTES_MAX: usize = 2 * 1024 * 1024;
/// How deeply a record may nest. It is the limit of Protobuf's own parsers.
pub const DEPTH_MAX: usize = 100;
