//! Keeps the latest record of each key, by the rules of Kafka's cleaner.
//!
//! A pass maps the keys of the dirty records to their last offsets, and then cleans the log from its start to where the
//! map ends. Every step is committed with the pass's state, so any run can go on from there.

mod filter;
mod keys;
mod survey;

use wadi_envelope::TimedId;
use wadi_protocol::records::{Batch, BatchError};

pub(super) use self::filter::Aborted;
use self::filter::Filter;
use self::keys::{KeyMap, StoredKeys};
use super::archive::Segments;
use super::ledger::Pass;
use super::rewrite::Rewrite;
use super::segment::{self, Packer, Piece};
use super::shift::Shift;
use crate::error::{Error, Result};
use crate::lake;
use crate::log::{self, Head, LoadedHead, Partition};
use crate::topics::TopicConfig;

/// A step reads at most this many segments' worth, even if it keeps next to nothing.
const STEP_SEGMENTS_MAX: u64 = 4;
const STEP_GETS_MAX: usize = 64;

pub struct Cleaner<'a> {
    shift: &'a Shift<'a>,
    config: &'a TopicConfig,
    /// The key map that was last read or written.
    keys: Option<(TimedId, StoredKeys)>,
    /// Once no step is left: when time alone makes a pass due.
    pub due_ms: Option<i64>,
}

impl<'a> Cleaner<'a> {
    pub fn new(shift: &'a Shift<'a>, config: &'a TopicConfig) -> Self {
        Self { shift, config, keys: None, due_ms: None }
    }

    /// False if there is nothing to do now.
    pub async fn step(&mut self, loaded: &mut LoadedHead) -> Result<bool> {
        // A topic that has just got a table: what earlier passes had come to waits until the table has it.
        let ledger = &loaded.head.ledger;
        let reached = ledger.pass.as_ref().map_or(ledger.clean_end, |pass| pass.upto);
        if self.config.compacts && reached > lake::held_from(&loaded.head, self.config) {
            return Ok(false);
        }
        match (loaded.head.ledger.pass.clone(), self.config.compacts) {
            (None, false) => return Ok(false),
            (None, true) => {
                let survey = survey::survey(self.shift.cx, loaded, self.config).await?;
                self.due_ms = survey.due_ms;
                let Some(dirty) = survey.pass else { return Ok(false) };
                self.map(loaded, Pass { mapped_end: dirty.start, upto: dirty.end, ..Pass::default() }).await?;
            }
            (Some(pass), true) if pass.mapped_end < pass.upto => self.map(loaded, pass).await?,
            (Some(pass), true) => self.clean(loaded, pass).await?,
            (Some(pass), false) => {
                let abandon = |head: &mut Head| {
                    head.ledger.pass = None;
                    head.ledger.horizon_ms = head.ledger.horizon_ms.max(pass.horizon_ms);
                };
                Rewrite::default().dropping_key_map(pass.keys).commit(self.shift, loaded, abandon).await?;
            }
        }
        Ok(true)
    }

    async fn stored_keys(&mut self, partition: Partition, pass: &Pass) -> Result<StoredKeys> {
        let Some(id) = pass.keys else { return Ok(KeyMap::default().store()) };
        if let Some((_, keys)) = self.keys.as_ref().filter(|(held, _)| *held == id) {
            return Ok(keys.clone());
        }
        let name = log::Segment::blob_name(partition, id);
        let bytes = self.shift.cx.storage().get_blob(&name, None).await?;
        let keys = StoredKeys::parse(&name, bytes.ok_or_else(|| Error::Vanished(format!("the object {name}")))?)?;
        self.keys = Some((id, keys.clone()));
        Ok(keys)
    }

    /// Maps for as long as there is time. A full map or a batch that is too young ends the pass early.
    async fn map(&mut self, loaded: &mut LoadedHead, mut pass: Pass) -> Result<()> {
        let (shift, cx, partition) = (self.shift, self.shift.cx, loaded.partition);
        let mut keys = self.stored_keys(partition, &pass).await?.into_map();
        self.keys = None;
        let young_after_ms = survey::young_after_ms(cx, self.config);
        pass.mapped_end = pass.mapped_end.max(loaded.head.start).min(pass.upto);
        let mut segments = Segments::new(cx, loaded, pass.mapped_end).await?;
        'mapping: while pass.mapped_end < pass.upto {
            let Some(segment) = segments.next(cx).await? else {
                pass.mapped_end = pass.upto;
                break;
            };
            let aborted = Aborted::within(cx, loaded, pass.mapped_end..segment.end).await?;
            for piece in segment::read(cx, partition, &segment.entries, pass.mapped_end).await? {
                let offsets = pass.mapped_end.max(piece.base).min(pass.upto)..pass.upto;
                if offsets.is_empty() || piece.time_ms() > young_after_ms {
                    pass.upto = offsets.start;
                } else if !piece.batch.is_control() && !aborted.holds(&piece) {
                    pass.upto = keys.add(checked(&piece)?, offsets, shift.limits.pass_keys).map_err(damaged(&piece))?;
                }
                pass.mapped_end = piece.end().min(pass.upto);
                if pass.mapped_end == pass.upto || shift.is_late() {
                    break 'mapping;
                }
            }
            if !shift.may_go_on() {
                break;
            }
        }
        let (id, keys) = (cx.timed_id(), keys.store());
        let rewrite = Rewrite::making_key_map(id, keys.bytes()).dropping_key_map(pass.keys.replace(id));
        self.keys = Some((id, keys));
        rewrite.commit(shift, loaded, |head| head.ledger.pass = Some(pass.clone())).await
    }

    /// Cleans neighbouring segments into one, until that is full.
    async fn clean(&mut self, loaded: &mut LoadedHead, mut pass: Pass) -> Result<()> {
        let (shift, cx, limits, start) = (self.shift, self.shift.cx, self.shift.limits, loaded.head.start);
        let keys = self.stored_keys(loaded.partition, &pass).await?;
        let from = pass.cleaned_end.max(start);
        let mut segments = Segments::new(cx, loaded, from).await?;
        let (mut old, mut old_weight, mut is_changed) = (Vec::new(), 0, false);
        let mut packer = Packer::new(shift, pass.upto);
        while pass.cleaned_end < pass.upto
            && packer.weight() < limits.segment_bytes / 2
            && old_weight < STEP_SEGMENTS_MAX * limits.segment_bytes
            && old.len() < STEP_GETS_MAX
        {
            let Some(segment) = segments.next(cx).await?.filter(|segment| segment.base < pass.upto) else {
                pass.cleaned_end = pass.upto;
                break;
            };
            if !old.is_empty() && packer.weight() + segment.weight(limits) > 2 * limits.segment_bytes {
                break;
            }
            let aborted = Aborted::within(cx, loaded, segment.base..segment.end).await?;
            let pieces = segment::read(cx, loaded.partition, &segment.entries, start).await?;
            let mut filter = Filter::new(&keys, &aborted, &mut pass, cx.now_ms(), self.config.delete_retention_ms);
            // Records that are compressed very tightly may take longer than a whole run has.
            let mut cut_at = None;
            for piece in pieces {
                let end = piece.end();
                if let Some(kept) = if cut_at.is_some() { Some(piece) } else { filter.apply(piece)? } {
                    packer.push(&kept);
                }
                cut_at = cut_at.or((end > from && shift.is_late()).then_some(end));
            }
            is_changed |= filter.finish();
            (pass.cleaned_end, old_weight) = (cut_at.unwrap_or(segment.end), old_weight + segment.weight(limits));
            old.push(segment);
            if cut_at.is_some() {
                break;
            }
        }

        let mut rewrite = Rewrite::default();
        if is_changed || old.len() > 1 {
            rewrite = Rewrite::replacing(shift, loaded, &old, packer).await?;
        }
        if pass.cleaned_end < pass.upto {
            return rewrite.commit(shift, loaded, |head| head.ledger.pass = Some(pass.clone())).await;
        }
        let finish = |head: &mut Head| {
            (head.ledger.pass, head.ledger.clean_end, head.ledger.horizon_ms) = (None, pass.upto, pass.horizon_ms);
        };
        rewrite.dropping_key_map(pass.keys).commit(shift, loaded, finish).await
    }
}

/// A rewrite gets a new checksum, which would hide damage for good.
pub(super) fn checked(piece: &Piece) -> Result<&Batch> {
    piece.batch.verify_checksum().map_err(damaged(piece))?;
    Ok(&piece.batch)
}

pub(super) fn damaged(piece: &Piece) -> impl Fn(BatchError) -> Error + use<> {
    let base = piece.base;
    move |cause| Error::Unreadable(format!("the batch at offset {base} is damaged: {cause}"))
}
