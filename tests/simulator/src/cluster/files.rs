//! The lake's files in memory, behind the same faulty network as the engine.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use wadi_tables::{Files, FilesError, Listed, MemoryFiles};

use super::store::FaultyStore;
use crate::history::Sighting;
use crate::mix::LAKE_FILES;
use crate::trace::{self, note};

impl FaultyStore {
    /// Only the path goes into the trace's hash: Iceberg's library writes maps in any order, and random markers.
    async fn write_files<T: 'static, F: Future<Output = Result<T, FilesError>> + 'static>(
        &self,
        what: String,
        sighting: Option<Sighting>,
        write: impl FnOnce(Arc<MemoryFiles>) -> F,
    ) -> Result<T, FilesError> {
        let (write, sightings) = (write(self.files.clone()), self.sightings.clone());
        let write = async move {
            note!("{what}");
            trace::absorb(what.as_bytes());
            if let Some(sighting) = sighting {
                let _ = sightings.unbounded_send(sighting);
            }
            write.await
        };
        self.write(LAKE_FILES, write).await.map_err(|failure| FilesError(failure.to_string()))?
    }
}

#[async_trait]
impl Files for FaultyStore {
    fn url(&self) -> &str {
        self.files.url()
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), FilesError> {
        let path = path.to_owned();
        self.write_files(format!("put file {path}"), None, |files| async move { files.put(&path, bytes).await }).await
    }

    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, FilesError> {
        let (what, path) = (format!("put file {path} if absent"), path.to_owned());
        self.write_files(what, Some(Sighting::Table), |files| async move { files.put_if_absent(&path, bytes).await })
            .await
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, FilesError> {
        self.read(LAKE_FILES, self.files.get(path, range)).await.map_err(|failure| FilesError(failure.0))?
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<Listed>, FilesError> {
        self.read(LAKE_FILES, self.files.list(folder, after, limit)).await.map_err(|failure| FilesError(failure.0))?
    }

    async fn delete(&self, paths: &[String]) -> Result<(), FilesError> {
        let (what, paths) = (format!("delete files {paths:?}"), paths.to_vec());
        let sighting = (!paths.is_empty()).then_some(Sighting::FilesDeleted);
        self.write_files(what, sighting, |files| async move { files.delete(&paths).await }).await
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, FilesError> {
        let (what, from, to) = (format!("copy file {from} to {to}"), from.to_owned(), to.to_owned());
        self.write_files(what, None, |files| async move { files.copy(&from, &to).await }).await
    }
}
