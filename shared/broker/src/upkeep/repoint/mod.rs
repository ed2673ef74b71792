//! Brings a partition's archive into line with its files in the table, after a commit, a merge or an erasure.
//!
//! The head must have been read before the files were listed. A collector changes the ledger before it asks what the
//! index names, so a repoint whose list is older than the collector's can't commit.

mod index;
mod listing;
mod pointer;

use std::collections::BTreeSet;

use bytes::Bytes;
pub use index::{LakeIndex, Repointed};
use listing::Listing;
pub use listing::TableFile;
use pointer::{ENTRY_FILES_MAX, Pointer};

use super::archive::{self, Segments};
use super::compaction::Aborted;
use super::rewrite::Rewrite;
use super::segment::{self, Segment};
use super::shift::{HOUR_MS, Shift, settle_ms};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::lake::{self, InLake};
use crate::log::{self, Entry, LoadedHead, PageRef, Partition, Place};
use crate::topics::TopicConfig;

const STEP_SEGMENTS_MAX: usize = 256;
/// Enough to tell the operator what happened.
const DROPPED_NAMES_MAX: usize = 16;

struct Repoint<'a> {
    shift: &'a Shift<'a>,
    config: &'a TopicConfig,
    listing: &'a Listing,
    /// Whether segments are given up for the table. If not, only the entries that are in the lake follow its files.
    adopts: bool,
}

impl Repoint<'_> {
    /// Says when to run again.
    async fn run(&self, loaded: &mut LoadedHead) -> Result<Option<i64>> {
        let (cx, mut from) = (self.shift.cx, loaded.head.start);
        while let Some(stale) = self.first_stale(loaded, from.max(loaded.head.start)).await? {
            let Some(end) = self.step(loaded, stale).await? else { break };
            if !self.shift.may_go_on() {
                return Ok(Some(cx.now_ms()));
            }
            from = end;
        }
        let head = &loaded.head;
        let awaits_upkeep = self.adopts && self.listing.end().min(head.end) > head.archived_end.max(head.start);
        Ok(awaits_upkeep.then(|| cx.now_ms() + settle_ms(cx)))
    }

    fn is_stale(&self, entry: &Entry) -> bool {
        let listing = entry.in_lake().map(|place| place.listing).or(self.adopts.then_some(0));
        listing.is_some_and(|listing| listing != self.listing.digest(entry.base..entry.end))
    }

    async fn first_stale(&self, loaded: &LoadedHead, from: i64) -> Result<Option<i64>> {
        let enter = |page: &PageRef, _| {
            (self.adopts || page.lake_entries > 0) && page.lake_listing != self.listing.digest(page.base..page.end)
        };
        let mut walk = archive::walk(loaded, from);
        while let Some(entry) = walk.next_where(self.shift.cx, enter).await? {
            if self.is_stale(&entry) {
                return Ok(Some(entry.base));
            }
        }
        Ok(None)
    }

    /// Replaces a run of stale segments, and gives its end. `None` if the first has to wait for a transaction.
    async fn step(&self, loaded: &mut LoadedHead, from: i64) -> Result<Option<i64>> {
        let (shift, cx, partition) = (self.shift, self.shift.cx, loaded.partition);
        let (start, stable) = (loaded.head.start, loaded.head.last_stable_offset());
        let mut segments = Segments::new(cx, loaded, from).await?;
        let mut pointer = Pointer::new(shift, partition, self.listing, start, self.span_ms());
        let (mut old, mut size, mut stranded): (Vec<Segment>, u64, _) = (Vec::new(), 0, None);
        while (old.is_empty()
            || (old.len() < STEP_SEGMENTS_MAX && size < shift.limits.segment_bytes && !shift.is_late()))
            && let Some(segment) = segments.next(cx).await?
            && segment.end <= stable
            && segment.entries.iter().any(|entry| self.is_stale(entry))
        {
            let live = segment.entries.iter().filter(|entry| entry.end > start);
            let entries: Vec<Entry> = live.map(|entry| entry.clone().narrowed(start)).collect();
            let Some(bytes) = self.load(partition, &entries, start).await? else {
                // It takes a step of its own.
                if old.is_empty() {
                    stranded = Some(entries.into_iter().map(|entry| self.stranded(entry)).collect());
                    old.push(segment);
                }
                break;
            };
            let aborted = Aborted::within(cx, loaded, segment.base..segment.end).await?;
            for (entry, bytes) in entries.iter().zip(bytes) {
                size += entry.served_size();
                for piece in segment::pieces(cx, entry, bytes)?.into_iter().filter(|piece| piece.end() > start) {
                    pointer.push(&piece, aborted.holds(&piece), entry.undated_ms).await?;
                }
            }
            old.push(segment);
        }
        let Some(end) = old.last().map(|last| last.end) else { return Ok(None) };
        let (entries, sides) = match stranded {
            Some(entries) => (entries, Vec::new()),
            None => pointer.finish().await?,
        };
        Rewrite::pointing(shift, loaded, &old, entries, sides).await?.commit(shift, loaded, |_| {}).await?;
        Ok(Some(end))
    }

    /// The bytes of a segment's entries. `None` if the table has lost rows that it gave to them.
    async fn load(&self, partition: Partition, entries: &[Entry], start: i64) -> Result<Option<Vec<Bytes>>> {
        if let [entry] = entries
            && let Some(place) = entry.in_lake()
            && place.parts.iter().any(|part| !self.listing.has(&part.range.path))
        {
            return Ok(self.load_replaced(partition, entry, place, start).await?.map(|bytes| vec![bytes]));
        }
        let wanted: Vec<_> = entries.iter().map(|entry| (partition, entry)).collect();
        log::load(self.shift.cx, &wanted).await.into_iter().collect::<Result<_>>().map(Some)
    }

    async fn load_replaced(&self, at: Partition, entry: &Entry, place: &InLake, start: i64) -> Result<Option<Bytes>> {
        let (cx, ranges) = (self.shift.cx, || place.parts.iter().map(|part| &part.range));
        let offsets = ranges().map(|it| it.base).min().unwrap_or(0)..ranges().map(|it| it.end).max().unwrap_or(0);
        let files = self.listing.overlapping(&offsets);
        let mut is_settled = false;
        if files.len() <= ENTRY_FILES_MAX {
            let ranges: Vec<_> = files.iter().map(|file| file.within(&offsets)).collect();
            if let Some(bytes) = lake::rebuild_from(cx, at, entry, place, &ranges).await? {
                return Ok(Some(bytes));
            }
            // Rows below the start may have left the table by right, and the checksums can't tell which did.
            is_settled = offsets.start >= start || files.is_empty();
        }
        if is_settled {
            return Ok(None);
        }
        match lake::rebuild(cx, at, entry, place).await {
            Err(Error::LakeFile(_)) => Ok(None),
            rebuilt => rebuilt.map(Some),
        }
    }

    /// It goes on naming its files, which keeps them from the collector.
    fn stranded(&self, mut entry: Entry) -> Entry {
        if let Some(Place::Lake(place)) = &mut entry.place {
            place.listing = self.listing.digest(entry.base..entry.end);
            place.parts.iter_mut().for_each(|part| part.is_dropped = !self.listing.has(&part.range.path));
        }
        entry
    }

    fn span_ms(&self) -> i64 {
        let expires = self.config.deletes && self.config.retention_ms >= 0;
        if expires { (self.config.retention_ms / 8).max(HOUR_MS) } else { i64::MAX }
    }
}

/// Some of the files that the log needs, and that have left the table with nothing in their place.
async fn dropped(cx: &Context<'_>, loaded: &LoadedHead) -> Result<BTreeSet<String>> {
    let (start, mut paths) = (loaded.head.start, BTreeSet::new());
    let mut walk = archive::walk(loaded, start);
    while paths.len() < DROPPED_NAMES_MAX
        && let Some(entry) = walk.next_where(cx, |page, _| page.names_dropped_file).await?
    {
        let parts = entry.lake_parts().iter().filter(|part| part.is_dropped && part.range.end > start);
        paths.extend(parts.map(|part| part.range.path.clone()));
    }
    Ok(paths)
}
