//! Questions that the sums in the index answer without reading most of it.

use std::ops::Range;

use super::{Abort, Entry, LoadedHead, PageRef, Walk, batches, load};
use crate::context::Context;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: i64,
    pub timestamp: i64,
}

/// The aborted transactions that have a record or their marker among `offsets`, by first offset.
pub async fn aborts(cx: &Context<'_>, loaded: &LoadedHead, offsets: Range<i64>) -> Result<Vec<Abort>> {
    let may_hold = |page: &PageRef, _| page.aborted_from.is_some_and(|first| first < offsets.end);
    let overlaps = |abort: &Abort| abort.first_offset < offsets.end && abort.marker_offset >= offsets.start;
    let mut walk = Walk::new(loaded, offsets.start);
    let mut aborts = Vec::new();
    while let Some(entry) = walk.next_where(cx, may_hold).await? {
        aborts.extend(entry.aborts.into_iter().filter(overlaps));
    }
    aborts.sort_by_key(|abort| abort.first_offset);
    Ok(aborts)
}

/// The first record whose timestamp is `timestamp` or later.
pub async fn first_at_or_after(cx: &Context<'_>, loaded: &LoadedHead, timestamp: i64) -> Result<Option<Found>> {
    let mut walk = Walk::new(loaded, loaded.head.start);
    while let Some(entry) = walk.next_where(cx, |page, _| page.max_timestamp >= timestamp).await? {
        let mut first = None;
        if entry.max_timestamp >= timestamp {
            let take = |found| {
                first = Some(found);
                false
            };
            visit_records(cx, loaded, &entry, timestamp, take).await?;
        }
        if first.is_some() {
            return Ok(first);
        }
    }
    Ok(None)
}

/// The first of the records with the largest timestamp.
pub async fn largest_timestamp(cx: &Context<'_>, loaded: &LoadedHead) -> Result<Option<Found>> {
    let mut largest = -1;
    let mut walk = Walk::new(loaded, loaded.head.start);
    loop {
        let enter = |page: &PageRef, is_whole: bool| {
            largest = if is_whole { largest.max(page.max_timestamp) } else { largest };
            !is_whole
        };
        let Some(entry) = walk.next_where(cx, enter).await? else { break };
        if entry.base >= loaded.head.start {
            largest = largest.max(entry.max_timestamp);
        } else {
            let note = |found: Found| {
                largest = largest.max(found.timestamp);
                true
            };
            visit_records(cx, loaded, &entry, 0, note).await?;
        }
    }
    if largest < 0 { Ok(None) } else { first_at_or_after(cx, loaded, largest).await }
}

/// The bytes of the entries that hold the partition's records.
pub async fn size_bytes(cx: &Context<'_>, loaded: &LoadedHead) -> Result<u64> {
    let mut size = 0;
    let mut walk = Walk::new(loaded, loaded.head.start);
    loop {
        let enter = |page: &PageRef, is_whole: bool| {
            size += if is_whole { page.size } else { 0 };
            !is_whole
        };
        let Some(entry) = walk.next_where(cx, enter).await? else { return Ok(size) };
        size += entry.size;
    }
}

/// Shows `visit` the entry's records that are not deleted and not before `timestamp`, for as long as it says true.
async fn visit_records(
    cx: &Context<'_>,
    loaded: &LoadedHead,
    entry: &Entry,
    timestamp: i64,
    mut visit: impl FnMut(Found) -> bool,
) -> Result<()> {
    let entry = &entry.clone().narrowed(loaded.head.start);
    for bytes in load(cx, &[(loaded.partition, entry)]).await {
        for (base, batch) in batches(entry, bytes?)?.into_iter().filter(|(_, batch)| batch.max_timestamp() >= timestamp)
        {
            for record in batch.at_offset(base).records() {
                let record = record.map_err(|cause| Error::Unreadable(format!("offset {base} is damaged: {cause}")))?;
                let found = Found { offset: record.offset, timestamp: record.timestamp };
                if found.offset >= loaded.head.start && found.timestamp >= timestamp && !visit(found) {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}
