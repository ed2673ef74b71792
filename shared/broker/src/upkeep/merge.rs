//! Moves a partition's settled entries into its archive, and erases the index that named them.

use bytes::Bytes;

use super::rewrite::Rewrite;
use super::segment::{self, Packer, Piece};
use super::shift::Shift;
use super::{archive, producers};
use crate::context::Context;
use crate::error::Result;
use crate::log::{self, Entry, Head, LoadedHead, PageRef, Partition, Tree, Walk};
use crate::storage::key_number;

/// A read takes in the gaps between entries too, so only this many are read before their bytes are copied out.
const LOAD_ENTRIES_MAX: usize = 512;

/// One step of one partition's merging.
pub struct Merge {
    /// Those with nothing above the log's start are left out, and never read.
    entries: Vec<Entry>,
    /// The archive's new end.
    end: i64,
    fence_ms: i64,
    /// Whether more could be merged at this fence.
    pub is_cut: bool,
}

impl Merge {
    /// `None` if the first entry after the archive is newer than the fence, or there is none.
    pub async fn plan(shift: &Shift<'_>, loaded: &LoadedHead, fence_ms: i64) -> Result<Option<Self>> {
        let head = &loaded.head;
        let fence_ms = fence_ms.max(head.fence_ms);
        let mut merge = Self { entries: Vec::new(), end: head.archived_end, fence_ms, is_cut: false };
        let (mut walk, mut count, mut size) = (Walk::new(loaded, head.archived_end), 0, 0);
        // A copy of a flush above the fence may still arrive, and must find its id.
        let is_settled = |entry: &Entry| entry.origin.is_none_or(|origin| origin.flush.time_ms <= fence_ms);
        while let Some(entry) = walk.next(shift.cx).await?.filter(is_settled) {
            if count >= shift.limits.step_entries || size >= shift.limits.segment_bytes {
                merge.is_cut = true;
                break;
            }
            (merge.end, count) = (entry.end, count + 1);
            if entry.end > head.start {
                size += entry.size;
                merge.entries.push(entry);
            }
        }
        Ok((count > 0).then_some(merge))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// `bytes` are those of [`Self::entries`].
    pub async fn commit(&self, shift: &Shift<'_>, loaded: &mut LoadedHead, bytes: Vec<Result<Bytes>>) -> Result<()> {
        let (cx, limits, start) = (shift.cx, shift.limits, loaded.head.start);
        let mut fresh: Vec<Piece> = Vec::new();
        for (entry, bytes) in self.entries.iter().zip(bytes) {
            fresh.extend(segment::pieces(cx, entry, bytes?)?.into_iter().filter(|piece| piece.end() > start));
        }

        // A segment is copied only into one at least half as large again, so a byte is copied a few dozen times at
        // most, and the segments that are not full halve in size towards the end.
        let fresh_weight: u64 = fresh.iter().map(Piece::size).sum();
        let (mut tail, mut tail_weight, mut end) = (Vec::new(), 0, loaded.head.archived_end);
        while !fresh.is_empty()
            && let Some(last) = archive::segment_before(cx, loaded, end).await?
            && !last.is_in_lake()
            && let weight = last.weight(limits)
            && weight < limits.segment_bytes / 2
            && weight <= 2 * (tail_weight + fresh_weight.max(segment::weight_min(limits)))
            && weight + tail_weight <= limits.segment_bytes
        {
            (tail_weight, end) = (tail_weight + weight, last.base);
            tail.push(last);
        }
        tail.reverse();

        let mut packer = Packer::new(shift, loaded.head.ledger.clean_end);
        let entries: Vec<Entry> = tail.iter().flat_map(|segment| segment.entries.clone()).collect();
        for piece in segment::read(cx, loaded.partition, &entries, start).await?.into_iter().chain(fresh) {
            packer.push(&piece);
        }
        let now_ms = cx.now_ms();
        let change = |head: &mut Head| {
            head.fence_ms = head.fence_ms.max(self.fence_ms);
            head.archived_end = self.end;
            head.roots.retain(|root| root.end > self.end);
            head.entries.retain(|entry| entry.end > self.end);
            producers::watch(head, now_ms);
        };
        Rewrite::replacing(shift, loaded, &tail, packer).await?.commit(shift, loaded, change).await
    }
}

/// The bytes of several partitions' entries, read flush by flush so that what shares an upload shares a GET.
pub async fn load(cx: &Context<'_>, merges: &[(Partition, &Merge)]) -> Vec<Vec<Result<Bytes>>> {
    let mut wanted = Vec::new();
    for (owner, (partition, merge)) in merges.iter().enumerate() {
        wanted.extend(merge.entries.iter().enumerate().map(|(position, entry)| (owner, position, *partition, entry)));
    }
    wanted.sort_by_key(|(_, _, _, entry)| entry.origin.map(|origin| origin.flush));
    let mut all: Vec<_> = merges.iter().map(|(_, merge)| vec![Ok(Bytes::new()); merge.entries.len()]).collect();
    for chunk in wanted.chunks(LOAD_ENTRIES_MAX) {
        let entries: Vec<_> = chunk.iter().map(|(_, _, partition, entry)| (*partition, *entry)).collect();
        for ((owner, position, ..), bytes) in chunk.iter().zip(log::load(cx, &entries).await) {
            all[*owner][*position] = bytes.map(|bytes| Bytes::copy_from_slice(&bytes));
        }
    }
    all
}

/// One step of what a sweep had no time for. False if there is nothing to merge at the head's own fence.
pub async fn catch_up(shift: &Shift<'_>, loaded: &mut LoadedHead) -> Result<bool> {
    let Some(merge) = Merge::plan(shift, loaded, loaded.head.fence_ms).await? else { return Ok(false) };
    let bytes = load(shift.cx, &[(loaded.partition, &merge)]).await.pop().unwrap_or_default();
    merge.commit(shift, loaded, bytes).await.map(|()| true)
}

/// No flush that the head names is older than this.
pub async fn oldest_flush_ms(cx: &Context<'_>, loaded: &LoadedHead) -> Option<i64> {
    let head = &loaded.head;
    let flush_ms = |entry: &Entry| entry.origin.map(|origin| origin.flush.time_ms);
    let (mut walk, mut times_ms) = (Walk::new(loaded, head.archived_end), Vec::new());
    loop {
        let enter = |page: &PageRef, is_whole: bool| {
            times_ms.extend(page.oldest_flush_ms.filter(|_| is_whole));
            !is_whole
        };
        match walk.next_where(cx, enter).await {
            Ok(Some(entry)) => times_ms.extend(flush_ms(&entry)),
            Ok(None) => return times_ms.into_iter().min(),
            // The roots count flushes that are merged already, which only makes the answer too early.
            Err(_) => {
                let spilled = head.roots.iter().filter_map(|root| root.oldest_flush_ms);
                return spilled.chain(head.entries.iter().filter_map(flush_ms)).min();
            }
        }
    }
}

/// False if it stopped with some left.
pub async fn erase_spilled(shift: &Shift<'_>, loaded: &LoadedHead) -> Result<bool> {
    shift.erase_items(&Tree::Spilled.pages(loaded.partition), Some(&key_number(loaded.head.archived_end + 1))).await
}
