//! Files that last as long as the process, for tests and simulation.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Files, FilesError, Listed, check, check_folder};

#[derive(Default)]
pub struct MemoryFiles(Mutex<BTreeMap<String, Bytes>>);

impl MemoryFiles {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Bytes>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Files for MemoryFiles {
    fn url(&self) -> &str {
        "memory://lake/"
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), FilesError> {
        self.lock().insert(check(path)?.to_owned(), bytes);
        Ok(())
    }

    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, FilesError> {
        let mut files = self.lock();
        let is_absent = !files.contains_key(check(path)?);
        files.entry(path.to_owned()).or_insert(bytes);
        Ok(is_absent)
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, FilesError> {
        let range = range.unwrap_or(0..u64::MAX);
        Ok(self.lock().get(check(path)?).map(|bytes| {
            let end = range.end.min(bytes.len() as u64);
            bytes.slice(range.start.min(end) as usize..end as usize)
        }))
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<Listed>, FilesError> {
        check_folder(folder)?;
        let (files, start) = (self.lock(), Bound::Excluded(after.unwrap_or_default().max(folder)));
        let inside = files.range::<str, _>((start, Bound::Unbounded)).take_while(|(path, _)| path.starts_with(folder));
        let listed =
            inside.map(|(path, bytes)| Listed { path: path.clone(), bytes: bytes.len() as u64, modified_ms: None });
        Ok(listed.take(limit).collect())
    }

    async fn delete(&self, paths: &[String]) -> Result<(), FilesError> {
        for path in paths {
            self.lock().remove(check(path)?);
        }
        Ok(())
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, FilesError> {
        let mut files = self.lock();
        let Some(bytes) = files.get(check(from)?).cloned() else { return Ok(false) };
        files.insert(check(to)?.to_owned(), bytes);
        Ok(true)
    }
}
