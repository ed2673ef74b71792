//! Where a group's shards are kept, and how they are read and changed.

use uuid::Uuid;
use wadi_store::Version;

use super::shard::{PARTITIONS_PER_SHARD, Shard};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{ItemKey, Loaded, Saved, concurrently, key_text};

const SHARDS_PER_SCAN: usize = 256;

/// It names the topic by id, so a topic that is deleted and created again starts without offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId {
    pub topic_id: Uuid,
    pub range: i32,
}

impl ShardId {
    pub fn of(topic_id: Uuid, partition: i32) -> Self {
        Self { topic_id, range: partition / PARTITIONS_PER_SHARD }
    }

    fn parse(sort: &str) -> Option<Self> {
        let (topic_id, range) = sort.split_once('/')?;
        Some(Self { topic_id: topic_id.parse().ok()?, range: i32::from_str_radix(range, 16).ok()? })
    }
}

/// A shard as it was read. An absent one is empty.
pub struct Snapshot {
    pub id: ShardId,
    pub shard: Shard,
    version: Option<Version>,
}

impl Snapshot {
    fn new(id: ShardId, loaded: Option<Loaded<Shard>>) -> Self {
        let (shard, version) = loaded.map(|loaded| (loaded.value, loaded.version)).unzip();
        Self { id, shard: shard.unwrap_or_default(), version }
    }

    pub fn exists(&self) -> bool {
        self.version.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    Keep,
    Write,
    Remove,
}

/// One group's shards.
pub struct Shards<'a> {
    cx: &'a Context<'a>,
    partition_key: String,
}

impl<'a> Shards<'a> {
    pub fn of(cx: &'a Context<'a>, group_id: &str) -> Self {
        Self { cx, partition_key: format!("offsets/{}", key_text(group_id)) }
    }

    pub async fn read(&self, ids: &[ShardId]) -> Result<Vec<Snapshot>> {
        let keys: Vec<ItemKey> = ids.iter().map(|id| self.key(*id)).collect();
        let found = self.cx.storage().get_many(&keys).await?;
        Ok(ids.iter().zip(found).map(|(id, loaded)| Snapshot::new(*id, loaded)).collect())
    }

    /// In the order of their ids.
    pub async fn read_all(&self) -> Result<Vec<Snapshot>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            self.cx.check_deadline()?;
            let page = self.cx.storage().scan(&self.partition_key, after.as_deref(), None, SHARDS_PER_SCAN).await?;
            after = page.get(SHARDS_PER_SCAN - 1).map(|(sort, _)| sort.clone());
            for (sort, loaded) in page {
                let damaged = || Error::Unreadable(format!("{}|{sort} is not a key of offsets", self.partition_key));
                all.push(Snapshot::new(ShardId::parse(&sort).ok_or_else(damaged)?, Some(loaded)));
            }
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// False if another writer came. Every change to a shard is safe to make twice, so "perhaps" counts as that too.
    pub async fn save(&self, snapshot: &mut Snapshot) -> Result<bool> {
        let saved = self.cx.storage().try_save(&self.key(snapshot.id), &snapshot.shard, snapshot.version).await?;
        let Saved::Applied(version) = saved else { return Ok(false) };
        snapshot.version = Some(version);
        Ok(true)
    }

    /// Edits each shard, reading it again whenever another writer comes between, and gives them as they were left.
    pub async fn edit(
        &self,
        snapshots: Vec<Snapshot>,
        edit: impl Fn(ShardId, &mut Shard) -> Edit,
    ) -> Result<Vec<Snapshot>> {
        let edits: Vec<_> = snapshots.into_iter().map(|snapshot| self.edit_one(snapshot, &edit)).collect();
        concurrently(edits).await.into_iter().collect()
    }

    async fn edit_one(&self, mut snapshot: Snapshot, edit: &impl Fn(ShardId, &mut Shard) -> Edit) -> Result<Snapshot> {
        let (id, mut attempt) = (snapshot.id, 0);
        loop {
            match (edit(id, &mut snapshot.shard), snapshot.version) {
                (Edit::Keep, _) | (Edit::Remove, None) => return Ok(snapshot),
                (Edit::Write, _) => {
                    if self.save(&mut snapshot).await? {
                        return Ok(snapshot);
                    }
                }
                (Edit::Remove, Some(version)) => {
                    if self.cx.storage().remove(&self.key(id), version).await? {
                        return Ok(Snapshot::new(id, None));
                    }
                }
            }
            attempt += 1;
            self.cx.pace(attempt).await?;
            snapshot = Snapshot::new(id, self.cx.storage().get(&self.key(id)).await?);
        }
    }

    fn key(&self, id: ShardId) -> ItemKey {
        ItemKey::new(&self.partition_key, format!("{}/{:08x}", id.topic_id.simple(), id.range))
    }
}
