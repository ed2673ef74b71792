//! What a pass keeps of each batch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wadi_protocol::records::{Batch, Record};

use super::keys::StoredKeys;
use super::{checked, damaged};
use crate::context::Context;
use crate::error::Result;
use crate::log::{self, LoadedHead};
use crate::upkeep::ledger::Pass;
use crate::upkeep::segment::Piece;

/// Records count their timestamps from the horizon, and that difference must fit.
const HORIZON_MS_MAX: i64 = i64::MAX / 2;

/// The first offset of each aborted transaction, by its producer and its marker's offset.
pub struct Aborted(BTreeMap<(i64, i64), i64>);

impl Aborted {
    pub async fn within(cx: &Context<'_>, loaded: &LoadedHead, offsets: Range<i64>) -> Result<Self> {
        let aborts = log::aborts(cx, loaded, offsets).await?;
        Ok(Self(aborts.iter().map(|abort| ((abort.producer_id, abort.marker_offset), abort.first_offset)).collect()))
    }

    pub fn holds(&self, piece: &Piece) -> bool {
        let id = piece.batch.producer_id();
        let next_abort = self.0.range((id, piece.base)..=(id, i64::MAX)).next();
        piece.batch.is_transactional() && next_abort.is_some_and(|(_, first_offset)| *first_offset <= piece.base)
    }
}

/// Sees batches in the log's order, and keeps the pass's state up to date.
pub struct Filter<'a> {
    keys: &'a StoredKeys,
    aborted: &'a Aborted,
    pass: &'a mut Pass,
    with_records: BTreeSet<i64>,
    now_ms: i64,
    /// For the tombstones and markers that have none yet.
    horizon_ms: i64,
    is_changed: bool,
}

impl<'a> Filter<'a> {
    pub fn new(keys: &'a StoredKeys, aborted: &'a Aborted, pass: &'a mut Pass, now_ms: i64, stay_ms: i64) -> Self {
        let with_records = pass.with_records.iter().copied().collect();
        let horizon_ms = now_ms.saturating_add(stay_ms).min(HORIZON_MS_MAX);
        Self { keys, aborted, pass, with_records, now_ms, horizon_ms, is_changed: false }
    }

    pub fn apply(&mut self, mut piece: Piece) -> Result<Option<Piece>> {
        if piece.end() <= self.pass.cleaned_end || piece.base >= self.pass.upto {
            return Ok(Some(piece));
        }
        // A consumer moves on only by batches, so without the last it could never reach the end.
        let is_last = piece.end() >= self.pass.upto;
        let kept = if piece.batch.is_control() { self.marker(&piece, is_last)? } else { self.data(&piece, is_last)? };
        self.is_changed |= kept.as_ref() != Some(&piece.batch);
        let Some(batch) = kept else { return Ok(None) };
        piece.batch = batch;
        Ok(Some(piece))
    }

    /// Says whether any batch changed.
    pub fn finish(self) -> bool {
        self.pass.with_records = self.with_records.into_iter().collect();
        self.is_changed
    }

    fn is_past_horizon(&self, batch: &Batch) -> bool {
        batch.delete_horizon().is_some_and(|horizon_ms| horizon_ms <= self.now_ms)
    }

    /// A marker's time starts once its transaction has no records left.
    fn marker(&mut self, piece: &Piece, is_last: bool) -> Result<Option<Batch>> {
        let batch = checked(piece)?;
        let is_past_horizon = self.is_past_horizon(batch);
        // The last stays whole, since some clients can't read a control batch without a record.
        if self.with_records.remove(&batch.producer_id()) || (is_past_horizon && is_last) {
            return Ok(Some(batch.clone()));
        }
        if is_past_horizon {
            return Ok(None);
        }
        let kept = batch.retain(|_| true, Some(self.horizon_ms)).map_err(damaged(piece))?;
        self.pass.horizon_ms = self.pass.horizon_ms.max(kept.delete_horizon());
        Ok(Some(kept))
    }

    fn data(&mut self, piece: &Piece, is_last: bool) -> Result<Option<Batch>> {
        let (batch, upto) = (checked(piece)?, self.pass.upto);
        let (is_aborted, is_past_horizon) = (self.aborted.holds(piece), self.is_past_horizon(batch));
        let mut keeps_a_tombstone = false;
        let keep = |record: &Record| {
            // As in Kafka, a record without a key goes. It can only be from before the topic was compacted.
            let is_latest = |key| self.keys.last_offset(key).is_none_or(|last| last <= record.offset);
            let is_wanted =
                record.key.as_deref().is_some_and(is_latest) && !(record.value.is_none() && is_past_horizon);
            let is_kept = !is_aborted && (is_wanted || record.offset >= upto);
            keeps_a_tombstone |= is_kept && record.value.is_none();
            is_kept
        };
        // A tombstone beyond the map has not removed its key's older records yet, so its time must not start.
        let horizon_ms = (piece.end() <= upto).then_some(self.horizon_ms);
        let kept = batch.retain(keep, horizon_ms).map_err(damaged(piece))?;
        if keeps_a_tombstone && !is_past_horizon {
            self.pass.horizon_ms = self.pass.horizon_ms.max(kept.delete_horizon());
        }
        if kept.record_count() > 0 && kept.is_transactional() {
            self.with_records.insert(kept.producer_id());
        }
        Ok((kept.record_count() > 0 || is_last).then_some(kept))
    }
}
