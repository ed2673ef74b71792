//! The two ports, passed through a [`Tap`]. Each piece of work owns its arguments, since it may outlive its caller.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Kind, Operation, Tap};
use crate::{BlobInfo, Blobs, Expect, Item, Key, KeyPage, Scan, Table, Unavailable, WriteError};

fn name_of(key: &Key) -> String {
    format!("{}|{}", key.partition, key.sort)
}

fn size_of<'a>(items: impl IntoIterator<Item = &'a Item>) -> usize {
    items.into_iter().map(|item| item.value.len()).sum()
}

impl Tap {
    async fn run_repeatable<T: Send + 'static>(
        &self,
        operation: Operation,
        bytes_read: fn(&T) -> usize,
        work: impl Future<Output = Result<T, Unavailable>> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let work = async move { work.await.map_err(|error| WriteError::Unavailable(error.0)) };
        self.run(operation, bytes_read, work).await.map_err(|error| Unavailable(error.to_string()))
    }
}

#[async_trait]
impl Table for Tap {
    async fn get(&self, key: &Key) -> Result<Option<Item>, Unavailable> {
        let operation = Operation { kind: Kind::Get, name: name_of(key), bytes: 0 };
        let (table, key) = (self.inner.table.clone(), key.clone());
        self.run_repeatable(operation, |item: &Option<Item>| size_of(item), async move { table.get(&key).await }).await
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Item>>, Unavailable> {
        let name = keys.iter().map(name_of).collect::<Vec<_>>().join(" ");
        let operation = Operation { kind: Kind::GetMany, name, bytes: 0 };
        let (table, keys) = (self.inner.table.clone(), keys.to_vec());
        let size = |items: &Vec<Option<Item>>| size_of(items.iter().flatten());
        self.run_repeatable(operation, size, async move { table.get_many(&keys).await }).await
    }

    async fn put(&self, key: &Key, item: Item, expect: Expect) -> Result<(), WriteError> {
        let operation = Operation { kind: Kind::Put, name: name_of(key), bytes: item.value.len() };
        let (table, key) = (self.inner.table.clone(), key.clone());
        self.run(operation, |_| 0, async move { table.put(&key, item, expect).await }).await
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<(), WriteError> {
        let operation = Operation { kind: Kind::Delete, name: name_of(key), bytes: 0 };
        let (table, key) = (self.inner.table.clone(), key.clone());
        self.run(operation, |_| 0, async move { table.delete(&key, expect).await }).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<(String, Item)>, Unavailable> {
        let name = format!("{}|{}", scan.partition, scan.after.as_deref().unwrap_or_default());
        let operation = Operation { kind: Kind::Scan, name, bytes: 0 };
        let (table, scan) = (self.inner.table.clone(), scan.clone());
        let size = |items: &Vec<(String, Item)>| size_of(items.iter().map(|(_, item)| item));
        self.run_repeatable(operation, size, async move { table.scan(&scan).await }).await
    }

    async fn keys(&self, prefix: &str, after: Option<&Key>) -> Result<KeyPage, Unavailable> {
        let operation = Operation { kind: Kind::Scan, name: prefix.to_owned(), bytes: 0 };
        let (table, prefix, after) = (self.inner.table.clone(), prefix.to_owned(), after.cloned());
        self.run_repeatable(operation, |_| 0, async move { table.keys(&prefix, after.as_ref()).await }).await
    }
}

#[async_trait]
impl Blobs for Tap {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Unavailable> {
        let operation = Operation { kind: Kind::BlobPut, name: name.to_owned(), bytes: bytes.len() };
        let (blobs, name) = (self.inner.blobs.clone(), name.to_owned());
        self.run_repeatable(operation, |_| 0, async move { blobs.put(&name, bytes).await }).await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable> {
        let operation = Operation { kind: Kind::BlobGet, name: name.to_owned(), bytes: 0 };
        let (blobs, name) = (self.inner.blobs.clone(), name.to_owned());
        let size = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        self.run_repeatable(operation, size, async move { blobs.get(&name, range).await }).await
    }

    async fn delete(&self, names: &[String]) -> Result<(), Unavailable> {
        let operation = Operation { kind: Kind::BlobDelete, name: names.join(" "), bytes: 0 };
        let (blobs, names) = (self.inner.blobs.clone(), names.to_vec());
        self.run_repeatable(operation, |_| 0, async move { blobs.delete(&names).await }).await
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>, Unavailable> {
        let operation = Operation { kind: Kind::BlobList, name: prefix.to_owned(), bytes: 0 };
        let (blobs, prefix, after) = (self.inner.blobs.clone(), prefix.to_owned(), after.map(str::to_owned));
        self.run_repeatable(operation, |_| 0, async move { blobs.list(&prefix, after.as_deref(), limit).await }).await
    }
}
