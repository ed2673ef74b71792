//! Reads a group's offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::try_join;
use wadi_protocol::ErrorCode;

use super::pending::settle_overdue;
use super::shard::{Offset, Shard};
use super::store::{Edit, ShardId, Shards};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::groups;
use crate::topics::{self, TopicRef};

/// Fits 10,000 partitions with 4 KB of metadata each, twice over.
const RESPONSE_BYTES_MAX: usize = 96 * 1024 * 1024;
const POSITION_OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub group_id: &'a str,
    pub member_id: Option<&'a str>,
    pub member_epoch: i32,
    /// Whether a partition that a transaction holds an offset for is reported as unstable.
    pub require_stable: bool,
}

pub struct FetchedTopic {
    pub name: String,
    pub positions: Vec<Position>,
}

pub struct Position {
    pub partition: i32,
    /// The error is `NONE` where nothing is committed.
    pub found: Result<Offset, ErrorCode>,
}

/// Shared by the groups of one request, which may be small and yet name the same large offsets over and over.
#[derive(Default)]
pub struct ResponseBudget(AtomicUsize);

impl ResponseBudget {
    fn spend(&self, bytes: usize) -> Result<()> {
        if self.0.fetch_add(bytes, Ordering::Relaxed) + bytes > RESPONSE_BYTES_MAX {
            let message = format!("The offsets asked for are over the limit of {RESPONSE_BYTES_MAX} bytes.");
            return Err(Error::kafka(ErrorCode::INVALID_REQUEST, message));
        }
        Ok(())
    }
}

/// The `wanted` partitions in the order given, or all that have an offset.
pub async fn fetch(
    cx: &Context<'_>,
    reader: Reader<'_>,
    wanted: Option<&[(&str, &[i32])]>,
    budget: &ResponseBudget,
) -> Result<Vec<FetchedTopic>> {
    cx.check_deadline()?;
    budget.spend(0)?;
    match wanted {
        Some(wanted) => fetch_wanted(cx, reader, wanted, budget).await,
        None => fetch_all(cx, reader, budget).await,
    }
}

async fn fetch_wanted(
    cx: &Context<'_>,
    reader: Reader<'_>,
    wanted: &[(&str, &[i32])],
    budget: &ResponseBudget,
) -> Result<Vec<FetchedTopic>> {
    let names: Vec<TopicRef> = wanted.iter().map(|(name, _)| TopicRef::Name(name)).collect();
    let (fence, found) = try_join!(reader.check(cx), topics::find(cx, &names))?;
    let shard_of = |at: usize, partition: i32| {
        let topic = found[at].as_ref().filter(|topic| topic.has_partition(partition))?;
        Some(ShardId::of(topic.id, partition))
    };

    let mut read = BTreeMap::new();
    if let Some(fence) = fence {
        let ids: BTreeSet<ShardId> = (wanted.iter().enumerate())
            .flat_map(|(at, (_, partitions))| partitions.iter().filter_map(move |partition| shard_of(at, *partition)))
            .collect();
        let shards = Shards::of(cx, reader.group_id);
        let snapshots = settle_overdue(cx, &shards, shards.read(&Vec::from_iter(ids)).await?).await?;
        // The reader may be these partitions' new owner: a stalled commit of the last one must not land behind it.
        let fenced = shards.edit(snapshots, |_, shard| {
            let behind = shard.fence < fence;
            shard.fence = shard.fence.max(fence);
            if behind { Edit::Write } else { Edit::Keep }
        });
        read.extend(fenced.await?.into_iter().map(|snapshot| (snapshot.id, snapshot.shard)));
    }

    let topic = |(at, (name, partitions)): (usize, &(&str, &[i32]))| {
        let position = |partition: &i32| {
            reader.position(shard_of(at, *partition).and_then(|id| read.get(&id)), *partition, budget)
        };
        Ok(FetchedTopic {
            name: (*name).to_owned(),
            positions: partitions.iter().map(position).collect::<Result<_>>()?,
        })
    };
    wanted.iter().enumerate().map(topic).collect()
}

/// Only tools ask this way, never a partition's owner, so it raises no fence.
async fn fetch_all(cx: &Context<'_>, reader: Reader<'_>, budget: &ResponseBudget) -> Result<Vec<FetchedTopic>> {
    if reader.check(cx).await?.is_none() {
        return Ok(Vec::new());
    }
    let shards = Shards::of(cx, reader.group_id);
    let snapshots = settle_overdue(cx, &shards, shards.read_all().await?).await?;
    let by_topic: Vec<_> = snapshots.chunk_by(|left, right| left.id.topic_id == right.id.topic_id).collect();
    let ids: Vec<TopicRef> = by_topic.iter().map(|snapshots| TopicRef::Id(snapshots[0].id.topic_id)).collect();

    let mut fetched = Vec::new();
    for (snapshots, topic) in by_topic.into_iter().zip(topics::find(cx, &ids).await?) {
        let Some(topic) = topic else { continue };
        let mut positions = Vec::new();
        for shard in snapshots.iter().map(|snapshot| &snapshot.shard) {
            for offset in &shard.committed {
                positions.push(reader.position(Some(shard), offset.partition, budget)?);
            }
        }
        if !positions.is_empty() {
            fetched.push(FetchedTopic { name: topic.name, positions });
        }
    }
    fetched.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(fetched)
}

impl Reader<'_> {
    async fn check(self, cx: &Context<'_>) -> Result<Option<i64>> {
        groups::check_fetch(cx, self.group_id, self.member_id, self.member_epoch).await
    }

    fn position(self, shard: Option<&Shard>, partition: i32, budget: &ResponseBudget) -> Result<Position> {
        let found = match shard {
            Some(shard) if self.require_stable && shard.is_pending(partition) => Err(ErrorCode::UNSTABLE_OFFSET_COMMIT),
            _ => shard.and_then(|shard| shard.committed(partition)).ok_or(ErrorCode::NONE),
        };
        budget.spend(POSITION_OVERHEAD_BYTES + found.map_or(0, |offset| offset.metadata.len()))?;
        Ok(Position { partition, found: found.cloned() })
    }
}
