//! The two ports that all storage goes through. An engine implements them and knows nothing of Kafka.

mod blobs;
pub mod contract;
mod error;
mod limits;
mod memory;
mod table;
pub mod testing;

use std::sync::Arc;

pub use blobs::{BLOB_BYTES_MAX, BLOB_NAME_BYTES_MAX, BLOB_NAME_SEGMENT_BYTES_MAX, BlobInfo, Blobs};
pub use error::{Unavailable, WriteError};
pub use table::{
    Expect, ITEM_BYTES_MAX, Item, Key, KeyPage, PARTITION_KEY_BYTES_MAX, SORT_KEY_BYTES_MAX, Scan, Table, Version,
};

/// An open engine.
#[derive(Clone)]
pub struct Store {
    pub table: Arc<dyn Table>,
    pub blobs: Arc<dyn Blobs>,
}

impl Store {
    /// Puts the ports' limits in front of an engine, which sees no request beyond them and no empty scan.
    pub fn new(table: impl Table + 'static, blobs: impl Blobs + 'static) -> Self {
        Self { table: Arc::new(limits::Limited(table)), blobs: Arc::new(limits::Limited(blobs)) }
    }

    /// An empty engine that lives and dies with this process.
    pub fn in_memory() -> Self {
        Self::new(memory::MemoryTable::default(), memory::MemoryBlobs::default())
    }
}
