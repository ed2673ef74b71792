//! Ends the wait of offsets that a transaction holds.

use std::collections::BTreeMap;

use super::store::{Edit, ShardId, Shards, Snapshot};
use crate::context::Context;
use crate::error::Result;
use crate::transactions;

/// Commits or drops one transaction's offsets. Safe to repeat, and to run late.
pub async fn resolve(
    cx: &Context<'_>,
    group_id: &str,
    ids: &[ShardId],
    (producer_id, number): (i64, u64),
    commit: bool,
) -> Result<()> {
    let shards = Shards::of(cx, group_id);
    let resolved = shards.edit(shards.read(ids).await?, |_, shard| {
        shard.resolve(producer_id, number, commit);
        // Even with nothing pending, so that a commit that was admitted and then stalled can no longer land.
        Edit::Write
    });
    resolved.await.map(drop)
}

/// Has the transactions that hold offsets past their time finished, and gives the shards as they then are.
pub async fn settle_overdue(cx: &Context<'_>, shards: &Shards<'_>, snapshots: Vec<Snapshot>) -> Result<Vec<Snapshot>> {
    let now_ms = cx.now_ms();
    let overdue: BTreeMap<(i64, u64), &str> = (snapshots.iter().flat_map(|snapshot| &snapshot.shard.pending))
        .map(|pending| &pending.owner)
        .filter(|owner| owner.expires_ms <= now_ms)
        .map(|owner| ((owner.producer_id, owner.number), owner.transactional_id.as_str()))
        .collect();
    if overdue.is_empty() {
        return Ok(snapshots);
    }
    let mut finished = overdue.clone();
    for (transaction, transactional_id) in overdue {
        if transactions::still_open(cx, transactional_id, transaction).await? {
            finished.remove(&transaction);
        }
    }
    let ids: Vec<ShardId> = snapshots.iter().map(|snapshot| snapshot.id).collect();
    // What a finished transaction still holds came after its end, to a shard that had been erased meanwhile.
    let swept = shards.edit(shards.read(&ids).await?, |_, shard| {
        let before = shard.pending.len();
        shard.pending.retain(|pending| !finished.contains_key(&(pending.owner.producer_id, pending.owner.number)));
        if shard.pending.len() < before { Edit::Write } else { Edit::Keep }
    });
    swept.await
}
