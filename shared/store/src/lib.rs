//! The two ports that all storage goes through. An engine implements them and knows nothing of Kafka.

mod blobs;
mod error;
mod memory;
mod table;

use std::sync::Arc;

pub use blobs::{BlobInfo, Blobs};
pub use error::{Unavailable, WriteError};
pub use table::{Expect, ITEM_BYTES_MAX, Item, Key, PARTITION_KEY_BYTES_MAX, SORT_KEY_BYTES_MAX, Scan, Table, Version};

/// An open engine.
#[derive(Clone)]
pub struct Store {
    pub table: Arc<dyn Table>,
    pub blobs: Arc<dyn Blobs>,
}

impl Store {
    /// An empty engine that lives and dies with this process.
    pub fn in_memory() -> Self {
        Self { table: Arc::new(memory::MemoryTable::default()), blobs: Arc::new(memory::MemoryBlobs::default()) }
    }
}
