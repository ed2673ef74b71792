//! The handlers' view of the two ports: one tenant's keys, typed values, and writes whose outcome is settled.

mod blobs;
pub mod format;
mod keys;
#[cfg(test)]
mod tests;
mod writes;

use futures::StreamExt;
use prost::Message;
use wadi_store::{Item, Key, Scan, Version};

pub use keys::{ItemKey, key_number, key_text};
pub use writes::{Change, Saved};

use crate::context::{Context, Process};
use crate::error::Result;

/// How many storage requests one step of a handler has in flight.
pub const CONCURRENCY_MAX: usize = 32;

/// Runs [`CONCURRENCY_MAX`] at a time, each to its end, and gives the results in order.
pub async fn concurrently<F: Future>(steps: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(steps).buffered(CONCURRENCY_MAX).collect().await
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loaded<T> {
    pub value: T,
    pub version: Version,
}

/// Every key and blob name gets the scope put in front, so this handle can't name another tenant's data.
#[derive(Clone, Copy)]
pub struct Storage<'a> {
    cx: &'a Context<'a>,
    process: &'a Process,
    scope: &'a str,
}

impl<'a> Storage<'a> {
    pub fn new(cx: &'a Context<'a>, process: &'a Process, scope: &'a str) -> Self {
        Self { cx, process, scope }
    }

    pub async fn get<T: Message + Default>(self, key: &ItemKey) -> Result<Option<Loaded<T>>> {
        self.process.store.table.get(&self.key(key)).await?.map(|item| load(key, item)).transpose()
    }

    /// One answer per key, in order. Not a snapshot.
    pub async fn get_many<T: Message + Default>(self, keys: &[ItemKey]) -> Result<Vec<Option<Loaded<T>>>> {
        let items = self.items(keys).await?;
        keys.iter().zip(items).map(|(key, item)| item.map(|item| load(key, item)).transpose()).collect()
    }

    pub async fn versions(self, keys: &[ItemKey]) -> Result<Vec<Option<Version>>> {
        Ok(self.items(keys).await?.into_iter().map(|item| item.map(|item| item.version)).collect())
    }

    /// For an item that is written once. A warm process may go on finding it after it has been deleted.
    pub async fn get_immutable<T: Message + Default>(self, key: &ItemKey) -> Result<Option<T>> {
        if let Some(bytes) = self.process.cache.get(&self.cache_key(key)) {
            return format::decode(key, bytes).map(Some);
        }
        let Some(item) = self.process.store.table.get(&self.key(key)).await? else { return Ok(None) };
        self.process.cache.insert(self.cache_key(key), item.value.clone());
        format::decode(key, item.value).map(Some)
    }

    /// Sort keys and items between two exclusive bounds, ascending. Fewer than `limit` only when there are no more.
    pub async fn scan<T: Message + Default>(
        self,
        partition: &str,
        after: Option<&str>,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Loaded<T>)>> {
        let (after, before) = (after.map(str::to_owned), before.map(str::to_owned));
        let scan = Scan { partition: self.scoped(partition), after, before, limit };
        let found = self.process.store.table.scan(&scan).await?;
        found.into_iter().map(|(sort, item)| load(&(partition, &sort), item).map(|item| (sort, item))).collect()
    }

    async fn items(self, keys: &[ItemKey]) -> Result<Vec<Option<Item>>> {
        let table = &self.process.store.table;
        Ok(match keys {
            [] => Vec::new(),
            [only] => vec![table.get(&self.key(only)).await?],
            _ => table.get_many(&keys.iter().map(|key| self.key(key)).collect::<Vec<_>>()).await?,
        })
    }

    fn scoped(self, name: &str) -> String {
        format!("{}/{name}", self.scope)
    }

    fn key(self, key: &ItemKey) -> Key {
        Key::new(self.scoped(&key.partition), &key.sort)
    }

    fn cache_key(self, key: &ItemKey) -> String {
        self.scoped(&key.watch(None).key)
    }
}

fn load<T: Message + Default>(name: &dyn std::fmt::Debug, item: Item) -> Result<Loaded<T>> {
    Ok(Loaded { value: format::decode(name, item.value)?, version: item.version })
}
