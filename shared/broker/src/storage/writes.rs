//! Writes to the table, repeated until their outcome is known.

use bytes::Bytes;
use prost::Message;
use wadi_store::{Expect, Item, Key, Version, WriteError};

use super::{ItemKey, Loaded, Storage, concurrently, format};
use crate::error::{Error, Result};
use crate::{groups, leases};

/// Several clients barely retry, so a hiccup is ridden out here.
const WRITE_TRIES_MAX: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    Applied(Version),
    /// Not applied, now or later.
    Conflict,
    /// It can no longer land, but it may have landed before another writer came. Only the new value can tell.
    Overtaken,
}

/// What [`Storage::update`] is to do with an item.
pub enum Change<T> {
    Keep,
    Put(T),
    Delete,
}

impl Storage<'_> {
    /// Writes on condition that the item is at `read` (`None`: absent). Gives the new version, or `None` on a conflict.
    pub async fn save(self, key: &ItemKey, value: &impl Message, read: Option<Version>) -> Result<Option<Version>> {
        match self.try_save(key, value, read).await? {
            Saved::Applied(version) => Ok(Some(version)),
            Saved::Conflict => Ok(None),
            Saved::Overtaken => Err(Error::Unknown(format!("a write to {key:?} timed out, and another followed it"))),
        }
    }

    /// [`Self::save`], for a caller that can recognise its own change in another writer's value.
    pub async fn try_save(self, key: &ItemKey, value: &impl Message, read: Option<Version>) -> Result<Saved> {
        self.try_save_encoded(key, format::encode(value), read).await
    }

    pub async fn try_save_encoded(self, key: &ItemKey, value: Bytes, read: Option<Version>) -> Result<Saved> {
        let item = self.item_of(value);
        let saved = self.write(key, Some(&item), read.map_or(Expect::Absent, Expect::Version)).await?;
        if saved != Saved::Overtaken {
            return Ok(saved);
        }
        match self.process.store.table.get(&self.key(key)).await {
            Ok(Some(current)) if current.version == item.version => Ok(Saved::Applied(item.version)),
            Ok(_) => Ok(Saved::Overtaken),
            Err(failure) => Err(Error::Unknown(failure.0)),
        }
    }

    /// Writes without a condition. Only for items where a late copy does no harm.
    pub async fn overwrite(self, key: &ItemKey, value: &impl Message) -> Result<()> {
        self.write(key, Some(&self.item(value)), Expect::Anything).await.map(drop)
    }

    /// Writes an item for [`Self::get_immutable`], unless this process has just done so.
    pub async fn put_immutable(self, key: &ItemKey, value: &impl Message) -> Result<()> {
        let cache_key = self.cache_key(key);
        if self.process.cache.get(&cache_key).is_none() {
            let item = self.item(value);
            self.write(key, Some(&item), Expect::Anything).await?;
            self.process.cache.insert(cache_key, item.value);
        }
        Ok(())
    }

    /// Deletes the item if it is at `read`. False if it had changed, or may have gone already.
    pub async fn remove(self, key: &ItemKey, read: Version) -> Result<bool> {
        Ok(matches!(self.write(key, None, Expect::Version(read)).await?, Saved::Applied(_)))
    }

    /// Deletes one page of all the items in this scope, and gives the `after` of the next page.
    pub async fn erase_items(self, after: Option<&Key>) -> Result<Option<Key>> {
        let prefix = self.scoped("");
        let page = self.process.store.table.keys(&prefix, after).await?;
        let own = |key: &Key| Some(ItemKey::new(key.partition.strip_prefix(&prefix)?, &key.sort));
        let keys: Vec<ItemKey> = page.keys.iter().filter_map(own).collect();
        for deleted in concurrently(keys.iter().map(|key| self.write(key, None, Expect::Anything)).collect()).await {
            deleted?;
        }
        Ok(page.next)
    }

    /// Reads, decides and writes, until no other writer comes between. `decide` may run several times.
    pub async fn update<T: Message + Default, R>(
        self,
        key: &ItemKey,
        mut decide: impl FnMut(Option<T>) -> Result<(Change<T>, R)>,
    ) -> Result<R> {
        let mut attempt = 0;
        loop {
            self.cx.pace(attempt).await?;
            let (value, read) = self.get(key).await?.map(|Loaded { value, version }| (value, version)).unzip();
            let (change, result) = decide(value)?;
            let done = match (change, read) {
                (Change::Keep, _) | (Change::Delete, None) => true,
                (Change::Put(value), _) => self.save(key, &value, read).await?.is_some(),
                (Change::Delete, Some(read)) => self.remove(key, read).await?,
            };
            if done {
                return Ok(result);
            }
            attempt += 1;
        }
    }

    fn item(self, value: &impl Message) -> Item {
        self.item_of(format::encode(value))
    }

    fn item_of(self, value: Bytes) -> Item {
        // Zero stands for "absent" in a watch.
        Item { version: Version(self.cx.random().max(1)), value }
    }

    /// A write that may have been applied is announced too: a false alarm only makes a front ask again.
    async fn write(self, key: &ItemKey, item: Option<&Item>, expect: Expect) -> Result<Saved> {
        let saved = self.write_until_settled(key, item, expect).await;
        let may_be_applied = matches!(saved, Ok(Saved::Applied(_) | Saved::Overtaken) | Err(Error::Unknown(_)));
        // A group knows which of its changes are news.
        let is_judged =
            key.partition == groups::GROUPS_PARTITION && item.is_some() && matches!(saved, Ok(Saved::Applied(_)));
        if may_be_applied && self.is_the_tenants() && leases::is_watchable(key) && !is_judged {
            let version_of = |item: &Item| if let Ok(Saved::Applied(version)) = saved { version } else { item.version };
            self.cx.announce(key, item.map(version_of));
            if leases::is_listed(&key.partition) {
                self.cx.announce(&leases::list_key(&key.partition), Some(Version(self.cx.random())));
            }
        }
        saved
    }

    /// Puts `item`, or deletes. After a time-out an unchanged item settles nothing, since the write may yet land; so
    /// the same write is made again, until it is applied or the version has moved on.
    async fn write_until_settled(self, key: &ItemKey, item: Option<&Item>, expect: Expect) -> Result<Saved> {
        let (table, key) = (&self.process.store.table, self.key(key));
        let (mut item, mut in_doubt) = (item.cloned(), false);
        let mut cause = String::new();
        for attempt in 0..WRITE_TRIES_MAX {
            if let Err(late) = self.cx.pace(attempt * 2).await {
                cause = if cause.is_empty() { late.to_string() } else { cause };
                break;
            }
            let written = match &item {
                Some(item) => table.put(&key, item.clone(), expect).await,
                None => table.delete(&key, expect).await,
            };
            match written {
                Ok(()) => {
                    self.cx.note_write();
                    return Ok(Saved::Applied(item.map_or(Version(0), |item| item.version)));
                }
                Err(WriteError::Conflict) => return Ok(if in_doubt { Saved::Overtaken } else { Saved::Conflict }),
                Err(WriteError::Unavailable(message)) => cause = message,
                Err(WriteError::Unknown(message)) => {
                    self.cx.note_stray_write();
                    (in_doubt, cause) = (true, message);
                    // This try may land after later writes. If the next had its version, a reader of that one would then
                    // take the item for unchanged.
                    if let Some(Item { version, .. }) = item.as_mut().filter(|_| expect == Expect::Anything) {
                        *version = Version(version.0.wrapping_add(1).max(1));
                    }
                }
            }
        }
        Err(if in_doubt { Error::Unknown(cause) } else { Error::Unavailable(cause) })
    }
}
