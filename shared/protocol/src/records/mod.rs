//! Record batches: checking what producers send, and reading, building and converting what the log holds.
//!
//! The log holds only magic-2 batches with base offset 0. [`accept`] makes one from whatever a producer sent,
//! [`Batch::write_at`] stamps its offset in on the way out, and [`convert_down`] serves clients older than magic 2.

mod aborts;
mod accept;
mod batch;
mod build;
mod compression;
mod error;
mod header;
mod legacy;
mod limits;
mod partitioner;
mod payload;
mod record;
mod retain;
mod scan;
mod validate;

pub use aborts::Aborts;
pub use accept::{Rules, accept, accept_seeing};
pub use batch::{Batch, split};
pub use build::BatchOptions;
pub use compression::Compression;
pub use error::{BatchError, Rejection};
pub use header::HEADER_BYTES as BATCH_HEADER_BYTES;
pub use legacy::convert_down;
pub use limits::{
    BATCH_DECOMPRESSED_BYTES_MAX, Budget, RECORD_ERRORS_MAX, RECORD_HEADERS_MAX, REQUEST_DECOMPRESSED_BYTES_MAX,
};
pub use partitioner::partition_of_key;
pub use record::Record;

#[cfg(test)]
mod tests;
