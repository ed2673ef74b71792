//! The steps that every writer of a head takes: spill before you drop, and get on the dirty list before you commit.

use std::collections::BTreeSet;

use super::{Entry, Head, LoadedHead, Page, Partition, Place, Tree, producers};
use crate::context::Context;
use crate::error::Result;
use crate::nudges;
use crate::storage::format::{self, FORMAT, SINGLE_COPY_FORMAT};
use crate::storage::{ItemKey, Saved};
use crate::upkeep::due;

/// With a few roots and producers, this keeps the head near 1 KB, and a flush near one table write.
const HEAD_ENTRIES_MAX: usize = 12;
/// Every write pays for the inline bytes in the head, and a page pays for its own twice: to be written and erased.
/// For events of 500 bytes the sum is least at three to a page.
const HEAD_INLINE_BYTES_MAX: u64 = 1536;
/// Where size is not billed, a page costs a whole request, and a larger head next to nothing.
const ROOMY_HEAD_INLINE_BYTES_MAX: u64 = 32 * 1024;
/// More roots would make shallower trees and a larger head. With 6, 100,000 entries are at most 11 pages deep.
const ROOTS_MAX: usize = 6;

/// Lists the partitions that have changed since upkeep last saw to them. The sort key is the partition.
pub const DIRTY_PARTITION: &str = "dirty";

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Dirty {}

/// The fence of every head that is not dirty. The collector raises it, then reads the dirty list; a writer joins that
/// list, then reads the fence. So either the collector meets the head, or the writer meets the fence.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Fence {
    #[prost(int64, tag = "1")]
    pub fence_ms: i64,
}

pub fn fence_key() -> ItemKey {
    ItemKey::new("cluster", "fence")
}

impl LoadedHead {
    /// Makes the head fit to take new entries. It changes nothing that a reader sees, but may raise the fence.
    /// The producers in `changed` have state that is not committed yet, so they stay.
    pub(super) async fn prepare(&mut self, cx: &Context<'_>, changed: &BTreeSet<i64>) -> Result<()> {
        self.mark_dirty(cx).await?;
        spill_entries(cx, self.partition, &mut self.head).await?;
        producers::evict_idle(cx, self.partition, &mut self.head, changed).await
    }

    pub async fn mark_dirty(&mut self, cx: &Context<'_>) -> Result<()> {
        if !self.head.dirty {
            cx.storage().overwrite(&ItemKey::new(DIRTY_PARTITION, self.partition.to_string()), &Dirty {}).await?;
            due::schedule_sweep(cx).await?;
            let fence = cx.storage().get::<Fence>(&fence_key()).await?;
            self.head.fence_ms = self.head.fence_ms.max(fence.map_or(0, |fence| fence.value.fence_ms));
            self.head.dirty = true;
        }
        Ok(())
    }

    /// Writes the head if nobody else has since it was read.
    pub async fn commit(&mut self, cx: &Context<'_>) -> Result<Saved> {
        let key = self.partition.head_key();
        let tasks = nudges::ring(cx, self).await?;
        let value =
            format::encode_in(if self.head.has_lake_entries() { SINGLE_COPY_FORMAT } else { FORMAT }, &self.head);
        let saved = cx.storage().try_save_encoded(&key, value, self.version).await;
        if let Ok(Saved::Applied(version)) = saved {
            self.version = Some(version);
            super::guess::remember(cx, self);
            cx.announce(&key, self.version);
        }
        if saved != Ok(Saved::Conflict) {
            cx.nudges().send(tasks).await;
        }
        saved
    }
}

/// One write, and no garbage: once the roots are full, the new page adopts the newest roots of the least height.
async fn spill_entries(cx: &Context<'_>, partition: Partition, head: &mut Head) -> Result<()> {
    let inline_size = |entry: &Entry| if matches!(entry.place, Some(Place::Inline(_))) { entry.size } else { 0 };
    let inline_bytes: u64 = head.entries.iter().map(inline_size).sum();
    let room = if cx.settings().has_roomy_items { ROOMY_HEAD_INLINE_BYTES_MAX } else { HEAD_INLINE_BYTES_MAX };
    if head.entries.len() < HEAD_ENTRIES_MAX && inline_bytes < room {
        return Ok(());
    }
    // A sweep that a fast clock ran early has been missed, and inline records would never list another.
    due::schedule_sweep(cx).await?;
    let kept = match head.roots.last() {
        Some(newest) if head.roots.len() >= ROOTS_MAX => head.roots.partition_point(|root| root.height > newest.height),
        _ => head.roots.len(),
    };
    let page = Page { children: head.roots.split_off(kept), entries: std::mem::take(&mut head.entries) };
    let root = page.reference(cx.random());
    head.roots.push(root);
    cx.storage().put_immutable(&Tree::Spilled.key(partition, &root), &page).await
}
