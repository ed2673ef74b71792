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

const SCAN_PAGE_ITEMS: usize = 1000;

/// Runs [`CONCURRENCY_MAX`] at a time, each to its end, and gives the results in order.
pub async fn concurrently<F: Future>(steps: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(steps).buffered(CONCURRENCY_MAX).collect().await
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loaded<T> {
    pub value: T,
    pub version: Version,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Recent {
    #[prost(int64, tag = "1")]
    read_ms: i64,
    #[prost(bytes = "bytes", optional, tag = "2")]
    value: Option<bytes::Bytes>,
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

    /// May be as old as `age_ms_max`, and saves a request if this process has read the item that recently.
    pub async fn get_recent<T: Message + Default>(self, key: &ItemKey, age_ms_max: i64) -> Result<Option<T>> {
        let (cache_key, now_ms) = (format!("recent:{}", self.cache_key(key)), self.cx.now_ms());
        let cached = self.process.cache.get(&cache_key).and_then(|bytes| Recent::decode(bytes).ok());
        let recent = match cached.filter(|recent| (0..age_ms_max).contains(&(now_ms - recent.read_ms))) {
            Some(recent) => recent,
            None => {
                let value = self.process.store.table.get(&self.key(key)).await?.map(|item| item.value);
                let recent = Recent { read_ms: now_ms, value };
                self.process.cache.insert(cache_key, recent.encode_to_vec().into());
                recent
            }
        };
        recent.value.map(|bytes| format::decode(key, bytes)).transpose()
    }

    /// Every item under `partition`, ascending.
    pub async fn scan_all<T: Message + Default>(self, partition: &str) -> Result<Vec<(String, Loaded<T>)>> {
        let mut all: Vec<(String, Loaded<T>)> = Vec::new();
        loop {
            let page = self.scan(partition, all.last().map(|(sort, _)| sort.as_str()), None, SCAN_PAGE_ITEMS).await?;
            let is_last = page.len() < SCAN_PAGE_ITEMS;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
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
