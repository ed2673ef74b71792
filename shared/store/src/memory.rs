//! The engine behind `memory://`.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{BlobInfo, Blobs, Expect, Item, Key, KeyPage, Scan, Table, Unavailable, WriteError};

#[derive(Default)]
pub struct MemoryTable(Mutex<BTreeMap<Key, Item>>);

#[derive(Default)]
pub struct MemoryBlobs(Mutex<BTreeMap<String, Bytes>>);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryTable {
    fn write(&self, key: &Key, item: Option<Item>, expect: Expect) -> Result<(), WriteError> {
        let mut items = lock(&self.0);
        if !expect.holds(items.get(key).map(|item| item.version)) {
            return Err(WriteError::Conflict);
        }
        match item {
            Some(item) => items.insert(key.clone(), item),
            None => items.remove(key),
        };
        Ok(())
    }
}

#[async_trait]
impl Table for MemoryTable {
    async fn get(&self, key: &Key) -> Result<Option<Item>, Unavailable> {
        Ok(lock(&self.0).get(key).cloned())
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Item>>, Unavailable> {
        let items = lock(&self.0);
        Ok(keys.iter().map(|key| items.get(key).cloned()).collect())
    }

    async fn put(&self, key: &Key, item: Item, expect: Expect) -> Result<(), WriteError> {
        self.write(key, Some(item), expect)
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<(), WriteError> {
        self.write(key, None, expect)
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<(String, Item)>, Unavailable> {
        let after = Key::new(&scan.partition, scan.after.as_deref().unwrap_or_default());
        Ok(lock(&self.0)
            .range((Bound::Excluded(after), Bound::Unbounded))
            .take_while(|(key, _)| key.partition == scan.partition)
            .take_while(|(key, _)| scan.before.as_ref().is_none_or(|before| key.sort < *before))
            .take(scan.limit)
            .map(|(key, item)| (key.sort.clone(), item.clone()))
            .collect())
    }

    async fn keys(&self, prefix: &str, after: Option<&Key>) -> Result<KeyPage, Unavailable> {
        let (items, after) = (lock(&self.0), after.cloned().unwrap_or_else(|| Key::new(prefix, "")));
        let keys = items.range((Bound::Excluded(after), Bound::Unbounded)).map(|(key, _)| key.clone());
        Ok(KeyPage::of_ordered(
            keys.take_while(|key| key.partition.starts_with(prefix)).take(KeyPage::KEYS_MAX).collect(),
        ))
    }
}

#[async_trait]
impl Blobs for MemoryBlobs {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Unavailable> {
        lock(&self.0).insert(name.to_owned(), bytes);
        Ok(())
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable> {
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        Ok(lock(&self.0).get(name).map(|bytes| {
            let end = end.min(bytes.len() as u64);
            bytes.slice(start.min(end) as usize..end as usize)
        }))
    }

    async fn delete(&self, names: &[String]) -> Result<(), Unavailable> {
        let mut blobs = lock(&self.0);
        for name in names {
            blobs.remove(name);
        }
        Ok(())
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>, Unavailable> {
        let from = after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
        Ok(lock(&self.0)
            .range::<str, _>((from, Bound::Unbounded))
            .take_while(|(name, _)| name.starts_with(prefix))
            .take(limit)
            .map(|(name, bytes)| BlobInfo { name: name.clone(), size: bytes.len() as u64 })
            .collect())
    }
}
