//! The files of a data lake, which other programs read too: in a folder, in S3 or in memory.

// The SDK's futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod bucket;
mod folder;
mod location;
mod memory;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
pub use location::Location;
pub use memory::MemoryFiles;

/// One sentence that names the cause. A write that fails may still have happened, or happen later.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FilesError(pub String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub path: String,
    pub bytes: u64,
    /// By the store's clock.
    pub modified_ms: Option<i64>,
}

/// Paths are relative to the lake and joined by `/`. A write is all or nothing, and durable when it returns.
#[async_trait]
pub trait Files: Send + Sync {
    /// What other programs put before a path. It ends in `/`.
    fn url(&self) -> &str;

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), FilesError>;

    /// False if the file exists, in which case this call surely wrote nothing.
    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, FilesError>;

    /// A range is cut to the file's size.
    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, FilesError>;

    /// The first `limit` files at any depth in `folder`, which is empty or ends in `/`, whose paths sort after `after`.
    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<Listed>, FilesError>;

    /// A missing file is no error.
    async fn delete(&self, paths: &[String]) -> Result<(), FilesError>;

    /// Within the store, for files that never change. False if `from` is missing.
    async fn copy(&self, from: &str, to: &str) -> Result<bool, FilesError>;

    /// The same files, where new ones are encrypted with this KMS key. None if the store has no such thing.
    fn with_kms_key(&self, _key: &str) -> Option<Arc<dyn Files>> {
        None
    }

    /// The path that a URL in a table's metadata names, if it is in this lake.
    fn path_of<'a>(&self, url: &'a str) -> Option<&'a str> {
        let ((own_store, root), (store, place)) = (split_url(self.url()), split_url(url));
        place.strip_prefix(root).filter(|path| store == own_store && check(path).is_ok())
    }
}

/// Hadoop writes `s3a://bucket` and `file:/folder`, and some programs a bare path.
fn split_url(url: &str) -> (&str, &str) {
    let (scheme, rest) = url.split_once(":/").filter(|_| !url.starts_with('/')).unwrap_or(("file", url));
    (if matches!(scheme, "s3a" | "s3n") { "s3" } else { scheme }, rest.trim_start_matches('/'))
}

/// Paths also come from metadata that other programs wrote, and must not lead out of the lake.
fn check(path: &str) -> Result<&str, FilesError> {
    let is_plain = path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0'));
    if is_plain { Ok(path) } else { Err(FilesError(format!("{path:?} is not a path inside the lake"))) }
}

fn check_folder(folder: &str) -> Result<(), FilesError> {
    if folder.is_empty() { Ok(()) } else { check(folder.strip_suffix('/').unwrap_or("")).map(drop) }
}

/// Creates a missing folder. Makes no request to S3.
pub async fn open(location: &Location) -> Result<Arc<dyn Files>, FilesError> {
    Ok(match location {
        Location::Folder(path) => Arc::new(folder::Folder::open(path).await?),
        Location::Bucket { name, prefix } => Arc::new(bucket::Bucket::open(name, prefix).await?),
    })
}
