//! Segments: reading batches out of entries, and packing them into one object.

use bytes::Bytes;
use wadi_envelope::TimedId;
use wadi_protocol::records::Batch;

use super::shift::{Limits, Shift, round_up, settle_ms};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Abort, Entry, Partition, Place};
use crate::storage::format::FORMAT;

/// Where a segment's first entry starts: just after the format byte.
pub const FIRST_POSITION: u64 = 1;
/// Keeps an entry well within a page.
pub const ENTRY_ABORTS_MAX: usize = 128;
/// A segment of small entries is full by their number, which bounds the index that one rewrite touches.
const SEGMENT_ENTRIES_MAX: u64 = 512;

/// All the entries of one object, which lie together in the archive. The index never holds only some of them.
#[derive(Clone)]
pub struct Segment {
    pub id: TimedId,
    pub base: i64,
    pub end: i64,
    pub entries: Vec<Entry>,
}

impl Segment {
    /// Then it has one entry, and its object, if there is one, holds only what the table lacks.
    pub fn is_in_lake(&self) -> bool {
        self.entries.iter().any(|entry| entry.in_lake().is_some())
    }

    pub fn weight(&self, limits: &Limits) -> u64 {
        weight(limits, &self.entries)
    }
}

fn weight(limits: &Limits, entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| entry.size.max(weight_min(limits))).sum()
}

/// What even the smallest entry counts for.
pub fn weight_min(limits: &Limits) -> u64 {
    limits.segment_bytes / SEGMENT_ENTRIES_MAX
}

/// A batch, with what the index knew of it.
#[derive(Clone)]
pub struct Piece {
    pub base: i64,
    pub batch: Batch,
    /// If the batch is a marker, the transaction that it aborted.
    pub abort: Option<Abort>,
    /// Stands in for the batch's timestamp if it has none, or compaction takes the records that have one.
    undated_ms: i64,
}

impl Piece {
    pub fn end(&self) -> i64 {
        self.base + self.batch.offset_count()
    }

    pub fn size(&self) -> u64 {
        self.batch.size() as u64
    }

    /// What its age is counted from.
    pub fn time_ms(&self) -> i64 {
        self.undated().unwrap_or(self.batch.max_timestamp())
    }

    fn undated(&self) -> Option<i64> {
        (self.batch.max_timestamp() < 0).then_some(self.undated_ms)
    }
}

/// The latest [`Piece::time_ms`] in an archived entry.
pub fn newest_ms(entry: &Entry) -> i64 {
    entry.max_timestamp.max(entry.undated_ms.unwrap_or(-1))
}

pub fn pieces(cx: &Context<'_>, entry: &Entry, bytes: Bytes) -> Result<Vec<Piece>> {
    // Rounded, so that batches which were written at about the same time can share an entry.
    let written_ms = entry.origin.map(|origin| round_up(origin.flush.time_ms, settle_ms(cx)));
    let undated_ms = written_ms.or(entry.undated_ms).unwrap_or(entry.max_timestamp);
    let mut aborts = entry.aborts.iter().copied().peekable();
    let piece = |(base, batch)| {
        let abort = aborts.next_if(|abort| abort.marker_offset == base);
        Piece { base, batch, abort, undated_ms }
    };
    let pieces = log::batches(entry, bytes)?.into_iter().map(piece).collect();
    match aborts.next() {
        None => Ok(pieces),
        Some(abort) => Err(Error::Unreadable(format!("the marker at offset {} is missing", abort.marker_offset))),
    }
}

/// The batches of these entries that end after `from`.
pub async fn read(cx: &Context<'_>, partition: Partition, entries: &[Entry], from: i64) -> Result<Vec<Piece>> {
    let live = entries.iter().filter(|entry| entry.end > from);
    let entries: Vec<Entry> = live.map(|entry| entry.clone().narrowed(from)).collect();
    let wanted: Vec<_> = entries.iter().map(|entry| (partition, entry)).collect();
    let mut all = Vec::new();
    for ((_, entry), bytes) in wanted.iter().zip(log::load(cx, &wanted).await) {
        all.extend(pieces(cx, entry, bytes?)?.into_iter().filter(|piece| piece.end() > from));
    }
    Ok(all)
}

/// Lays out a new segment.
pub struct Packer<'a> {
    pub id: TimedId,
    limits: &'a Limits,
    /// An entry starts here, so that the index tells how many bytes are clean.
    clean_end: i64,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl<'a> Packer<'a> {
    pub fn new(shift: &Shift<'a>, clean_end: i64) -> Self {
        Self { id: shift.cx.timed_id(), limits: shift.limits, clean_end, bytes: vec![FORMAT], entries: Vec::new() }
    }

    pub fn weight(&self) -> u64 {
        weight(self.limits, &self.entries)
    }

    pub fn push(&mut self, piece: &Piece) {
        let undated_ms = piece.undated();
        let continues = |entry: &Entry| {
            entry.size + piece.size() <= self.limits.entry_bytes
                && entry.aborts.len() < ENTRY_ABORTS_MAX
                && (entry.base < self.clean_end) == (piece.base < self.clean_end)
                // Else each merge would make the older ones young again.
                && entry.undated_ms.zip(undated_ms).is_none_or(|(held, new)| held == new)
        };
        if !self.entries.last().is_some_and(continues) {
            let place = Some(Place::Segment(log::Segment { id: self.id, start: self.bytes.len() as u64 }));
            self.entries.push(Entry { base: piece.base, max_timestamp: -1, place, ..Entry::default() });
        }
        if let Some(entry) = self.entries.last_mut() {
            entry.end = piece.end();
            entry.size += piece.size();
            entry.max_timestamp = entry.max_timestamp.max(piece.batch.max_timestamp());
            entry.undated_ms = entry.undated_ms.or(undated_ms);
            entry.aborts.extend(piece.abort);
        }
        piece.batch.write_at(piece.base, &mut self.bytes);
    }

    pub fn finish(self) -> (Bytes, Vec<Entry>) {
        (self.bytes.into(), self.entries)
    }
}
