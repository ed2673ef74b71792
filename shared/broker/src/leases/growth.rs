//! Tells a front what its flush has stored. The front still has the records, so only what differs travels back.

use bytes::Bytes;
use wadi_envelope::{Flush, Growth, LogEnds, StoredBatch};
use wadi_protocol::records::{BATCH_HEADER_BYTES, Batch};

use crate::context::Context;
use crate::error::Result;
use crate::log::{Append, LoadedHead, Stored};

/// A reply has this much room beside its body. Batches past it are left out, and consumers fetch them from storage.
const GROWTH_BYTES_MAX: usize = 256 * 1024;
const BATCH_OVERHEAD_BYTES: usize = 48;

pub(super) struct Appended {
    slot: u32,
    log: LogEnds,
    /// Each with its position in the flush's share, and its base offset.
    batches: Vec<(u32, i64, Batch)>,
}

pub fn ends_of(cx: &Context<'_>, LoadedHead { partition, head, version }: &LoadedHead) -> LogEnds {
    LogEnds {
        head: partition.head_key().watch(*version),
        start: head.start,
        end: head.end,
        stable_end: head.last_stable_offset(),
        overdue_after_ms: head.open.iter().map(|open| open.expires_ms.saturating_sub(cx.now_ms())).min(),
    }
}

/// For a head that has just been committed with these outcomes, and that ended at `from` before.
pub fn note_append(cx: &Context<'_>, append: &Append, loaded: &LoadedHead, from: i64, outcomes: &[Result<Stored>]) {
    cx.basis.with(|notes| {
        let (mut next, mut batches) = (from, Vec::new());
        for ((position, candidate), outcome) in (0..).zip(&append.batches).zip(outcomes) {
            // A duplicate succeeds too, with an earlier offset.
            if let (Ok(candidate), Ok(stored)) = (candidate, outcome)
                && stored.base_offset == next
            {
                batches.push((position, next, candidate.batch.clone()));
                next += candidate.batch.offset_count();
            }
        }
        notes.appends.push(Appended { slot: append.slot, log: ends_of(cx, loaded), batches });
    });
}

pub fn take_growth(cx: &Context<'_>, flush: &Flush) -> Vec<Growth> {
    let appends = cx.basis.with(|notes| std::mem::take(&mut notes.appends)).unwrap_or_default();
    let mut room = GROWTH_BYTES_MAX;
    let describe = |Appended { slot, log, batches }| {
        let stored = |(position, base_offset, batch): (u32, i64, Batch)| {
            let sent = &flush.partitions.get(slot as usize)?.batches.get(position as usize)?.records;
            // The log changes only the header, unless it converts or recompresses the batch.
            let payload = batch.bytes().get(BATCH_HEADER_BYTES..)?;
            let kept_bytes = if sent.ends_with(payload) { payload.len() } else { 0 };
            let prefix_bytes = batch.size() - kept_bytes;
            room = room.checked_sub(prefix_bytes + BATCH_OVERHEAD_BYTES)?;
            Some(StoredBatch {
                position,
                base_offset,
                end_offset: base_offset + batch.offset_count(),
                prefix: Bytes::copy_from_slice(&batch.at_offset(base_offset).bytes()[..prefix_bytes]),
                kept_bytes: kept_bytes as u64,
                is_transactional: batch.is_transactional(),
            })
        };
        Growth { slot, log, batches: batches.into_iter().map_while(stored).collect() }
    };
    // Dead letters are appended beside the flush's own shares.
    appends.into_iter().filter(|append| (append.slot as usize) < flush.partitions.len()).map(describe).collect()
}
