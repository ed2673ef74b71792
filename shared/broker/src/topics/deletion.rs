//! Deleting a topic: hide it, seal every partition, and only then free its name.
//!
//! Every step names the topic by id and may be repeated, so whoever meets a half-deleted topic finishes the work, and
//! a late deleter can't touch a new topic of the same name.

use uuid::Uuid;
use wadi_store::Version;

use super::items::{self, IdItem, NameItem};
use crate::access::quotas;
use crate::context::Context;
use crate::error::Result;
use crate::log::{self, Partition};
use crate::storage::{Change, ItemKey, Saved, concurrently};
use crate::upkeep::due::{self, JobKind};

/// Longer than a call may last, so that the job never runs before the topic is hidden.
const RESCUE_DELAY_MS: i64 = 60_000;
/// Progress is stored this often, so that a topic too large for one call's deadline still goes in the end.
const SEALS_PER_STEP: i32 = 1000;
/// So that one front with a wild clock can't close the name's next topic to all the others.
const FENCE_LEAD_MS_MAX: i64 = 60_000;

pub async fn delete(cx: &Context<'_>, name: &str, id: Uuid) -> Result<()> {
    due::schedule(cx, JobKind::PurgeTopic, &id.to_string(), cx.now_ms() + RESCUE_DELAY_MS).await?;
    let hide = |item: Option<NameItem>| match item {
        Some(item) if item.has_id(id) && !item.deleting => Ok((Change::Put(NameItem { deleting: true, ..item }), ())),
        _ => Ok((Change::Keep, ())),
    };
    cx.storage().update(&items::name_key(name), hide).await?;
    quotas::release_partitions(cx, name).await?;
    finish_deletion(cx, id).await
}

/// Does nothing for a topic that is alive, or gone.
pub async fn finish_deletion(cx: &Context<'_>, id: Uuid) -> Result<()> {
    let Some(name) = items::name_of(cx, id).await? else { return Ok(()) };
    let key = items::name_key(&name);
    let mut attempt = 0;
    loop {
        cx.pace(attempt).await?;
        let loaded = cx.storage().get::<NameItem>(&key).await?;
        let Some(loaded) = loaded.filter(|item| item.value.has_id(id) && item.value.deleting && !item.value.is_gone)
        else {
            return Ok(());
        };
        let mut item = loaded.value;
        let step = item.sealed_below..item.partitions.min(item.sealed_below.saturating_add(SEALS_PER_STEP));
        item.sealed_below = step.end;
        let seals = step.map(|index| log::seal(cx, Partition { topic_id: id, index })).collect();
        for newest_flush_ms in concurrently(seals).await {
            item.fence_ms = item.fence_ms.max(newest_flush_ms?.min(cx.now_ms() + FENCE_LEAD_MS_MAX));
        }
        if item.sealed_below < item.partitions {
            // A conflict is another finisher's progress.
            cx.storage().try_save(&key, &item, Some(loaded.version)).await?;
        } else if free(cx, id, &key, item, loaded.version).await? {
            return Ok(());
        } else {
            attempt += 1;
        }
    }
}

/// The partition count of a deleted topic, once all its partitions are sealed. `None` for any other id.
pub async fn deleted(cx: &Context<'_>, id: Uuid) -> Result<Option<i32>> {
    Ok(cx.storage().get::<IdItem>(&items::id_key(id)).await?.and_then(|item| item.value.deleted_partitions))
}

async fn free(cx: &Context<'_>, id: Uuid, key: &ItemKey, item: NameItem, read: Version) -> Result<bool> {
    let tombstone = IdItem { name: item.name.clone(), deleted_partitions: Some(item.partitions) };
    cx.storage().overwrite(&items::id_key(id), &tombstone).await?;
    due::schedule(cx, JobKind::PurgeTopic, &id.to_string(), cx.now_ms()).await?;
    let gone = NameItem { is_gone: true, configs: Default::default(), ..item };
    Ok(matches!(cx.storage().try_save(key, &gone, Some(read)).await?, Saved::Applied(_)))
}

/// Removes a deleted topic's name item, unless a new topic has taken it. Call it long after the deletion.
pub async fn forget_name(cx: &Context<'_>, id: Uuid) -> Result<()> {
    let Some(name) = items::name_of(cx, id).await? else { return Ok(()) };
    let forget = |item: Option<NameItem>| match item {
        Some(item) if item.has_id(id) && item.is_gone => Ok((Change::Delete, ())),
        _ => Ok((Change::Keep, ())),
    };
    cx.storage().update(&items::name_key(&name), forget).await
}
