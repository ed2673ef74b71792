use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Unavailable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobInfo {
    pub name: String,
    pub size: u64,
}

/// Immutable objects. Callers never give one name two contents, so every operation is safe to repeat.
#[async_trait]
pub trait Blobs: Send + Sync {
    /// Durable when it returns. After an error the blob may or may not exist.
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Unavailable>;

    /// The whole blob, or the part of `range` that lies within it. `None` if there is no such blob.
    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable>;

    /// Any number of names; missing ones are no error.
    async fn delete(&self, names: &[String]) -> Result<(), Unavailable>;

    /// Names that start with `prefix` and sort after `after`, ascending. Fewer than `limit` only when there are no more.
    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>, Unavailable>;
}
