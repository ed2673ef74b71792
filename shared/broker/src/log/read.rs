//! Reads batches: first the index says what to read, then all partitions' bytes are got together.

use std::ops::Range;

use bytes::Bytes;
use futures::StreamExt;
use wadi_protocol::records::{self, Batch};

use super::{Entry, LoadedHead, Partition, Place, Segment, Upload, Walk, lake};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::concurrently;

/// Reading this much that nobody wants is cheaper than another request.
const GAP_BYTES_MAX: u64 = 64 * 1024;
/// Each is held as records while it is rebuilt, which may take ten times its size.
const REBUILDS_AT_ONCE: usize = 8;

/// How much of a log to read.
#[derive(Clone, Debug)]
pub struct Reading {
    pub offsets: Range<i64>,
    pub bytes_max: u64,
    pub entries_max: usize,
}

#[derive(Default)]
pub struct Plan {
    /// Never empty if there is anything to read, whatever the limits.
    pub entries: Vec<Entry>,
    /// Roughly how much of them is at or after the first offset wanted.
    pub wanted_bytes: u64,
    /// Whether a limit cut it short.
    pub is_cut: bool,
}

/// Stops before an entry that does not fit, so that the next reading starts at an entry's start.
pub async fn plan(cx: &Context<'_>, loaded: &LoadedHead, reading: Reading) -> Result<Plan> {
    let Range { start: from, end: upto } = reading.offsets;
    let mut plan = Plan::default();
    if from >= upto {
        return Ok(plan);
    }
    let (mut walk, mut source_count) = (Walk::new(loaded, from), 0);
    while let Some(entry) = walk.next_where(cx, |page, _| page.base < upto).await?.filter(|entry| entry.base < upto) {
        let entry = entry.narrowed(from);
        source_count += entry.source_count();
        let share = (entry.end - entry.base.max(from)) as f64 / (entry.end - entry.base) as f64;
        let wanted_bytes = plan.wanted_bytes + (entry.served_size() as f64 * share).ceil() as u64;
        if !plan.entries.is_empty() && (wanted_bytes > reading.bytes_max || source_count > reading.entries_max) {
            plan.is_cut = true;
            break;
        }
        plan.wanted_bytes = wanted_bytes;
        plan.entries.push(entry);
    }
    Ok(plan)
}

/// One request, for the entries at these positions.
struct Get {
    blob: String,
    range: Range<u64>,
    entries: Vec<(usize, Range<u64>)>,
}

/// Each entry's bytes, in order. Entries that lie near each other in one object share a request.
pub async fn load(cx: &Context<'_>, entries: &[(Partition, &Entry)]) -> Vec<Result<Bytes>> {
    let mut loaded = Vec::with_capacity(entries.len());
    let (mut wanted, mut rebuilds) = (Vec::new(), Vec::new());
    for (position, (partition, entry)) in entries.iter().enumerate() {
        crate::usage::note_records(cx, *partition, entry.size, matches!(entry.place, Some(Place::Upload(_))));
        let mut want = |blob, start| wanted.push((blob, start, start + entry.size, position));
        loaded.push(Err(Error::Unreadable(format!("offset {} of {partition} is indexed without a place", entry.base))));
        match (&entry.place, entry.origin) {
            (Some(Place::Inline(bytes)), _) => loaded[position] = Ok(bytes.clone()),
            (Some(Place::Upload(upload)), Some(origin)) => {
                want(Upload::blob_name(origin.flush, upload.attempt), upload.start);
            }
            (Some(Place::Segment(segment)), _) => want(Segment::blob_name(*partition, segment.id), segment.start),
            (Some(Place::Lake(place)), _) => {
                rebuilds.push(Box::pin(async move { (position, lake::rebuild(cx, *partition, entry, place).await) }));
            }
            _ => {}
        }
    }
    wanted.sort();
    let mut gets: Vec<Get> = Vec::new();
    for (blob, start, end, position) in wanted {
        match gets.last_mut().filter(|get| get.blob == blob && start <= get.range.end + GAP_BYTES_MAX) {
            Some(get) => {
                get.range.end = get.range.end.max(end);
                get.entries.push((position, start..end));
            }
            None => gets.push(Get { blob, range: start..end, entries: vec![(position, start..end)] }),
        }
    }
    let rebuilt = futures::stream::iter(rebuilds).buffer_unordered(REBUILDS_AT_ONCE).collect::<Vec<_>>();
    let (got, rebuilt) = futures::join!(concurrently(gets.iter().map(|get| get_range(cx, get)).collect()), rebuilt);
    for (position, bytes) in rebuilt {
        loaded[position] = bytes;
    }
    for (get, bytes) in gets.iter().zip(got) {
        for (position, range) in &get.entries {
            let within = (range.start - get.range.start) as usize..(range.end - get.range.start) as usize;
            loaded[*position] = bytes.as_ref().map(|bytes| bytes.slice(within)).map_err(Error::clone);
        }
    }
    loaded
}

async fn get_range(cx: &Context<'_>, get: &Get) -> Result<Bytes> {
    match cx.storage().get_blob(&get.blob, Some(get.range.clone())).await? {
        Some(bytes) if bytes.len() as u64 == get.range.end - get.range.start => Ok(bytes),
        Some(_) => Err(Error::Unreadable(format!("the object {} is shorter than its index says", get.blob))),
        None => Err(Error::Vanished(format!("the object {}", get.blob))),
    }
}

/// An entry's batches, each with its base offset.
pub fn batches(entry: &Entry, bytes: Bytes) -> Result<Vec<(i64, Batch)>> {
    let damaged =
        |cause: String| Error::Unreadable(format!("the batches at offset {} are damaged: {cause}", entry.base));
    let carries_offsets = matches!(entry.place, Some(Place::Segment(_) | Place::Lake(_)));
    let mut batches = Vec::new();
    let mut next = entry.base;
    for batch in records::split(bytes) {
        let batch = batch.map_err(|cause| damaged(cause.to_string()))?;
        let base = if carries_offsets { batch.base_offset() } else { next };
        next = base + batch.offset_count();
        batches.push((base, batch));
    }
    if next != entry.end {
        return Err(damaged(format!("they end at {next}, and the index says {}", entry.end)));
    }
    Ok(batches)
}
