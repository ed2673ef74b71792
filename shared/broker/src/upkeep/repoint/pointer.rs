//! Makes entries that point into the table. Every record is compared with its row, and kept aside unless they are equal.

use std::collections::BTreeSet;

use bytes::Bytes;
use wadi_envelope::TimedId;
use wadi_protocol::records::Record;

use super::listing::Listing;
use crate::error::Result;
use crate::log::lake::{self, InLake, LakeRange, Part, Side};
use crate::log::{Abort, Entry, Partition, Place};
use crate::upkeep::compaction::{checked, damaged};
use crate::upkeep::segment::{ENTRY_ABORTS_MAX, Piece};
use crate::upkeep::shift::Shift;

/// Bounds the requests that one entry costs a reader. Where times are scattered over more files, the rest is kept aside.
pub const ENTRY_FILES_MAX: usize = 32;
/// The table may have rows for offsets that compaction took from the log, and a reader has to read past them.
const ENTRY_GAPS_MAX: i64 = 1024;

/// An entry in the making.
#[derive(Default)]
struct Draft {
    base: i64,
    end: i64,
    size: u64,
    records: Vec<Record>,
    batches: Vec<u8>,
    batch_offsets: i64,
    aborts: Vec<Abort>,
    max_timestamp: Option<i64>,
    undated_ms: Option<i64>,
    log_append_time: bool,
}

pub struct Pointer<'a> {
    shift: &'a Shift<'a>,
    partition: Partition,
    listing: &'a Listing,
    /// The log's start.
    start: i64,
    /// Retention takes whole entries, so one reaches no further in time than this.
    span_ms: i64,
    draft: Draft,
    entries: Vec<Entry>,
    sides: Vec<(TimedId, Bytes)>,
}

impl<'a> Pointer<'a> {
    pub fn new(shift: &'a Shift<'a>, partition: Partition, listing: &'a Listing, start: i64, span_ms: i64) -> Self {
        Self { shift, partition, listing, start, span_ms, draft: Draft::default(), entries: vec![], sides: vec![] }
    }

    /// `undated_ms` is that of the piece's entry.
    pub async fn push(&mut self, piece: &Piece, is_aborted: bool, undated_ms: Option<i64>) -> Result<()> {
        let batch = checked(piece)?;
        if is_aborted || batch.is_control() {
            return self.push_whole(piece, undated_ms).await;
        }
        let mut has_records = false;
        for record in batch.at_offset(piece.base).records() {
            let record = record.map_err(damaged(piece))?;
            if record.offset < self.start {
                continue;
            }
            let (size, log_append_time) = (lake::plain_size(&record), batch.is_log_append_time());
            let is_apart = self.is_apart(&record, log_append_time);
            let draft = self.make_room(record.offset, size, is_apart).await?;
            draft.max_timestamp = draft.max_timestamp.max(Some(record.timestamp));
            draft.undated_ms = draft.undated_ms.max(undated_ms.filter(|_| record.timestamp < 0));
            (draft.end, draft.log_append_time, has_records) = (record.offset + 1, log_append_time, true);
            draft.records.push(record);
        }
        if !has_records {
            let mut emptied = piece.clone();
            emptied.batch = batch.retain(|_| false, None).map_err(damaged(piece))?;
            return self.push_whole(&emptied, undated_ms).await;
        }
        self.draft.end = piece.end();
        Ok(())
    }

    /// For what a table never has.
    async fn push_whole(&mut self, piece: &Piece, undated_ms: Option<i64>) -> Result<()> {
        let is_apart = self.draft.aborts.len() >= ENTRY_ABORTS_MAX;
        let (draft, timestamp) =
            (self.make_room(piece.base, piece.size(), is_apart).await?, piece.batch.max_timestamp());
        draft.max_timestamp = draft.max_timestamp.max(Some(timestamp));
        draft.undated_ms = draft.undated_ms.max(undated_ms.filter(|_| timestamp < 0));
        draft.end = piece.end();
        draft.batch_offsets += piece.batch.offset_count();
        draft.aborts.extend(piece.abort);
        piece.batch.write_at(piece.base, &mut draft.batches);
        Ok(())
    }

    fn is_apart(&self, record: &Record, log_append_time: bool) -> bool {
        let draft = &self.draft;
        let Some(first) = draft.records.first() else { return false };
        log_append_time != draft.log_append_time
            || (first.timestamp >= 0 && record.timestamp.saturating_sub(first.timestamp) > self.span_ms)
            || record.offset - first.offset - draft.records.len() as i64 - draft.batch_offsets > ENTRY_GAPS_MAX
            || self.listing.count_starting(first.offset..record.offset + 1) > ENTRY_FILES_MAX / 2
    }

    async fn make_room(&mut self, offset: i64, size: u64, is_apart: bool) -> Result<&mut Draft> {
        if self.draft.size > 0 && (is_apart || self.draft.size + size > self.shift.limits.entry_bytes) {
            Box::pin(self.seal()).await?;
        }
        if self.draft.size == 0 {
            self.draft.base = self.entries.last().map_or(offset, |last| last.end);
        }
        self.draft.size += size;
        Ok(&mut self.draft)
    }

    /// The entries, and their side objects.
    pub async fn finish(mut self) -> Result<(Vec<Entry>, Vec<(TimedId, Bytes)>)> {
        if self.draft.size > 0 {
            self.seal().await?;
        }
        Ok((self.entries, self.sides))
    }

    async fn seal(&mut self) -> Result<()> {
        let (cx, draft) = (self.shift.cx, std::mem::take(&mut self.draft));
        let ends = draft.records.first().zip(draft.records.last());
        let offsets = ends.map_or(0..0, |(first, last)| first.offset..last.offset + 1);
        let mut files = self.listing.overlapping(&offsets);
        files.truncate(ENTRY_FILES_MAX);
        let ranges: Vec<LakeRange> = files.iter().map(|file| file.within(&offsets)).collect();
        let mut found = Vec::new();
        for (range, rows) in ranges.iter().zip(lake::read_rows(cx, &ranges).await?) {
            found.push(rows.ok_or_else(|| lake::gone(self.partition, range))?);
        }

        let (hidden, has_row) = compare(&draft.records, &found);
        let (mut parts, mut size) = (Vec::new(), 0);
        for (file, mut rows) in files.into_iter().zip(found) {
            rows.retain(|row| !hidden.contains(&row.offset));
            if let Some((first, last)) = rows.first().zip(rows.last()) {
                size += file.range.file_bytes.saturating_mul(rows.len() as u64) / file.rows.max(1);
                let range = file.within(&(first.offset..last.offset + 1));
                parts.push(Part { range, checksum: lake::checksum(&rows), is_dropped: false });
            }
        }
        let lacking = draft.records.into_iter().zip(has_row).filter(|(_, has_row)| !has_row);
        let records = lacking.map(|(record, _)| record.into()).collect();
        let side = Side { batches: draft.batches.into(), records, hidden: hidden.into_iter().collect() }.object()?;
        size += side.as_ref().map_or(0, |side| side.len() as u64);

        let place = InLake {
            id: cx.timed_id(),
            parts,
            has_side: side.is_some(),
            plain_size: draft.size,
            log_append_time: draft.log_append_time,
            listing: self.listing.digest(draft.base..draft.end),
        };
        self.sides.extend(side.map(|side| (place.id, side)));
        self.entries.push(Entry {
            base: draft.base,
            end: draft.end,
            max_timestamp: draft.max_timestamp.unwrap_or(-1).max(-1),
            // A file of a few rows is mostly footer, and that must not bring `retention.bytes` down on them.
            size: size.clamp(1, draft.size.max(1)),
            origin: None,
            place: Some(Place::Lake(place)),
            aborts: draft.aborts,
            undated_ms: draft.undated_ms,
        });
        Ok(())
    }
}

/// The offsets at which the files can't be believed, and for each record whether they give it exactly, and once.
fn compare(records: &[Record], files: &[Vec<Record>]) -> (BTreeSet<i64>, Vec<bool>) {
    let (mut hidden, mut has_row) = (BTreeSet::new(), vec![false; records.len()]);
    let position = |offset: i64| records.binary_search_by_key(&offset, |record| record.offset).ok();
    for row in files.iter().flatten() {
        match position(row.offset) {
            Some(at) if !has_row[at] && records[at] == *row => has_row[at] = true,
            _ => drop(hidden.insert(row.offset)),
        }
    }
    for at in hidden.iter().filter_map(|offset| position(*offset)) {
        has_row[at] = false;
    }
    (hidden, has_row)
}
