//! The port lets a write end without an answer, and MinIO now and then resets the connection of one that it refuses.
//! So the checks send such a write once more. One that had been applied then conflicts, and fails its check.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{Expect, Item, Key, KeyPage, Scan, Store, Table, Unavailable, WriteError};

struct Resending(Arc<dyn Table>);

pub fn wrap(store: &Store) -> Store {
    Store { table: Arc::new(Resending(store.table.clone())), blobs: store.blobs.clone() }
}

#[async_trait]
impl Table for Resending {
    async fn get(&self, key: &Key) -> Result<Option<Item>, Unavailable> {
        self.0.get(key).await
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Item>>, Unavailable> {
        self.0.get_many(keys).await
    }

    async fn put(&self, key: &Key, item: Item, expect: Expect) -> Result<(), WriteError> {
        match self.0.put(key, item.clone(), expect).await {
            Err(WriteError::Unknown(_)) => self.0.put(key, item, expect).await,
            answer => answer,
        }
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<(), WriteError> {
        match self.0.delete(key, expect).await {
            Err(WriteError::Unknown(_)) => self.0.delete(key, expect).await,
            answer => answer,
        }
    }

    async fn put_many(&self, items: Vec<(Key, Item)>) -> Result<(), Unavailable> {
        self.0.put_many(items).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<(String, Item)>, Unavailable> {
        self.0.scan(scan).await
    }

    async fn keys(&self, prefix: &str, after: Option<&Key>) -> Result<KeyPage, Unavailable> {
        self.0.keys(prefix, after).await
    }
}
