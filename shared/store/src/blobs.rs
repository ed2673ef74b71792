use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Unavailable;

/// A blob is written and may be read in one piece, so it must fit a function's memory.
pub const BLOB_BYTES_MAX: usize = 512 * 1024 * 1024;
/// S3's 1,024, less room for a prefix.
pub const BLOB_NAME_BYTES_MAX: usize = 896;
/// Some S3-compatible servers keep each segment as a file name.
pub const BLOB_NAME_SEGMENT_BYTES_MAX: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobInfo {
    pub name: String,
    pub size: u64,
}

/// Immutable objects. Callers never give one name two contents, so every operation is safe to repeat.
///
/// A name is segments joined by `/`. None is empty, `.` or `..`, or holds a control character.
#[async_trait]
pub trait Blobs: Send + Sync {
    /// Durable when it returns. After an error the blob may or may not exist.
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Unavailable>;

    /// [`Self::put`], encrypted with a key that the engine's key service holds. Reading needs no mention of it.
    async fn put_with_key(&self, _name: &str, _bytes: Bytes, _kms_key: &str) -> Result<(), Unavailable> {
        Err(Unavailable("this storage engine has no KMS keys".to_owned()))
    }

    /// The whole blob, or the part of `range` that lies within it. `None` if there is no such blob.
    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable>;

    /// Any number of names; missing ones are no error.
    async fn delete(&self, names: &[String]) -> Result<(), Unavailable>;

    /// Names that start with `prefix` and sort after `after`, ascending. Fewer than `limit` only when there are no more.
    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>, Unavailable>;
}
