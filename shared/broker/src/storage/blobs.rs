//! One tenant's blobs.

use std::ops::Range;

use bytes::Bytes;
use wadi_store::BlobInfo;

use super::Storage;
use crate::error::Result;

impl Storage<'_> {
    /// Whatever will collect this blob, should nothing come to name it, must be due already.
    pub async fn put_blob(self, name: &str, bytes: Bytes) -> Result<()> {
        self.cx.check_deadline()?;
        let (blobs, name) = (&self.process.store.blobs, self.scoped(name));
        match &self.cx.tenant().kms_key {
            Some(kms_key) => blobs.put_with_key(&name, bytes, kms_key).await?,
            None => blobs.put(&name, bytes).await?,
        }
        Ok(())
    }

    pub async fn get_blob(self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        Ok(self.process.store.blobs.get(&self.scoped(name), range).await?)
    }

    /// For upkeep and the operator alone.
    pub async fn delete_blobs(self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let names: Vec<String> = names.iter().map(|name| self.scoped(name)).collect();
        Ok(self.process.store.blobs.delete(&names).await?)
    }

    /// For upkeep and the operator alone: a listing costs as much as an upload.
    pub async fn list_blobs(self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>> {
        let after = after.map(|after| self.scoped(after));
        let mut blobs = self.process.store.blobs.list(&self.scoped(prefix), after.as_deref(), limit).await?;
        for blob in &mut blobs {
            blob.name.drain(..=self.scope.len());
        }
        Ok(blobs)
    }
}
