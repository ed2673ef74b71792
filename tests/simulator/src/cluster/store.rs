//! The memory engine behind a network that delays, refuses and loses. Every write that lands is shown to the checkers.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::channel::mpsc::UnboundedSender;
use wadi_store::{BlobInfo, Blobs, Expect, Item, Key, KeyPage, Scan, Store, Table, Unavailable, WriteError};
use wadi_tables::MemoryFiles;

use crate::dice::{below, one_in};
use crate::history::Sighting;
use crate::mix::Leg;
use crate::timeline::{sleep, spawn};
use crate::trace::{self, note};
use crate::weather::{Fault, Weather};

#[derive(Clone)]
pub struct FaultyStore {
    pub engine: Store,
    pub files: Arc<MemoryFiles>,
    pub weather: Arc<Weather>,
    pub sightings: UnboundedSender<Sighting>,
}

impl FaultyStore {
    pub fn ports(&self) -> Store {
        Store { table: Arc::new(self.clone()), blobs: Arc::new(self.clone()) }
    }

    async fn travel(&self) {
        sleep(self.weather.latency_ms()).await;
        if self.weather.strikes(Fault::StoreStalled) {
            self.weather.stall().await;
        }
    }

    /// `name` is that of the partition key, object or file.
    pub async fn read<T>(&self, name: &str, read: impl Future<Output = T>) -> Result<T, Unavailable> {
        trace::count("storage requests", "reads");
        self.travel().await;
        if self.weather.strikes(Fault::StoreThrottled) {
            return Err(Unavailable("throttled".to_owned()));
        }
        let answer = read.await;
        // The next request's way out is the same gap to all but the caller's own process, so most answers take no time.
        if one_in(4) {
            self.travel().await;
        }
        self.weather.pass_slow_spot(name, Leg::ReadAnswer).await;
        Ok(answer)
    }

    /// `write` owns its arguments, since it may land after its caller has gone.
    pub async fn write<T: 'static>(
        &self,
        name: &str,
        write: impl Future<Output = T> + 'static,
    ) -> Result<T, WriteError> {
        trace::count("storage requests", "writes");
        let timed_out = || Err(WriteError::Unknown("timed out".to_owned()));
        self.travel().await;
        self.weather.pass_slow_spot(name, Leg::Write).await;
        if self.weather.strikes(Fault::StoreThrottled) {
            return Err(WriteError::Unavailable("throttled".to_owned()));
        }
        if self.weather.strikes(Fault::WriteLost) {
            return timed_out();
        }
        if self.weather.strikes(Fault::WriteLate) {
            let weather = self.weather.clone();
            spawn(async move { weather.stall().then(|()| write).map(drop).await });
            return timed_out();
        }
        let answer = write.await;
        self.travel().await;
        self.weather.pass_slow_spot(name, Leg::WriteAnswer).await;
        if self.weather.strikes(Fault::WriteUnconfirmed) { timed_out() } else { Ok(answer) }
    }

    async fn write_item(&self, key: &Key, item: Option<Item>, expect: Expect) -> Result<(), WriteError> {
        let partition = &key.partition;
        let (table, sightings, key) = (self.engine.table.clone(), self.sightings.clone(), key.clone());
        let write = async move {
            let value = item.as_ref().map(|item| item.value.clone());
            let written = match item {
                Some(item) => table.put(&key, item, expect).await,
                None => table.delete(&key, expect).await,
            };
            note!("{} {}|{}: {written:?}", if value.is_some() { "put" } else { "delete" }, key.partition, key.sort);
            written?;
            trace::absorb(value.as_deref().unwrap_or(key.sort.as_bytes()));
            let _ = sightings.unbounded_send(Sighting::Item(key, value));
            Ok(())
        };
        self.write(partition, write).await?
    }
}

#[async_trait]
impl Table for FaultyStore {
    async fn get(&self, key: &Key) -> Result<Option<Item>, Unavailable> {
        self.read(&key.partition, self.engine.table.get(key)).await?
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Item>>, Unavailable> {
        // The port promises no snapshot, so time passes in the middle.
        let (first, second) = keys.split_at(below(keys.len()));
        let read = async {
            let mut items = self.engine.table.get_many(first).await?;
            if !first.is_empty() {
                self.travel().await;
            }
            items.extend(self.engine.table.get_many(second).await?);
            Ok(items)
        };
        self.read(keys.first().map_or("", |key| &key.partition), read).await?
    }

    async fn put(&self, key: &Key, item: Item, expect: Expect) -> Result<(), WriteError> {
        self.write_item(key, Some(item), expect).await
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<(), WriteError> {
        self.write_item(key, None, expect).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<(String, Item)>, Unavailable> {
        self.read(&scan.partition, self.engine.table.scan(scan)).await?
    }

    async fn keys(&self, prefix: &str, after: Option<&Key>) -> Result<KeyPage, Unavailable> {
        self.read(prefix, self.engine.table.keys(prefix, after)).await?
    }
}

#[async_trait]
impl Blobs for FaultyStore {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Unavailable> {
        let (blobs, owned) = (self.engine.blobs.clone(), name.to_owned());
        let write = async move {
            note!("put object {owned}");
            trace::absorb(&bytes);
            blobs.put(&owned, bytes).await
        };
        self.write(name, write).await.map_err(|failure| Unavailable(failure.to_string()))?
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable> {
        self.read(name, self.engine.blobs.get(name, range)).await?
    }

    async fn delete(&self, names: &[String]) -> Result<(), Unavailable> {
        let first = names.first().map_or("", String::as_str);
        let (blobs, names) = (self.engine.blobs.clone(), names.to_vec());
        let write = async move {
            note!("delete objects {names:?}");
            blobs.delete(&names).await
        };
        self.write(first, write).await.map_err(|failure| Unavailable(failure.to_string()))?
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>, Unavailable> {
        self.read(prefix, self.engine.blobs.list(prefix, after, limit)).await?
    }
}
