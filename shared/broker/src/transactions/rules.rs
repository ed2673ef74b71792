//! Kafka's rules for a transactional id. Nothing here reads a clock or a store.
//!
//! The rules for requests meet only settled state: a decided transaction has been finished, and an overdue one aborted.

use wadi_protocol::ErrorCode;

use super::state::{Group, Identity, Phase, TopicIndexes, Transaction};
use crate::error::{Error, Result};

/// The epoch above this one is kept for the markers that fence it.
pub const EPOCH_MAX: i16 = i16::MAX - 1;

/// What a rule needs from outside.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now_ms: i64,
    /// For use if a new producer id is needed.
    pub unused_producer_id: i64,
}

fn fenced() -> Error {
    Error::kafka(
        ErrorCode::PRODUCER_FENCED,
        "A newer producer has this transactional id, or the transaction timed out.",
    )
}

pub fn invalid_state(message: &str) -> Error {
    Error::kafka(ErrorCode::INVALID_TXN_STATE, message)
}

impl Transaction {
    pub fn is_open(&self) -> bool {
        self.phase() == Phase::Ongoing
    }

    /// Whether to commit, if that is decided and the markers may be missing.
    pub fn decision(&self) -> Option<bool> {
        match self.phase() {
            Phase::PrepareCommit => Some(true),
            Phase::PrepareAbort => Some(false),
            _ => None,
        }
    }

    pub fn expires_ms(&self) -> i64 {
        self.started_ms.unwrap_or_default().saturating_add(self.timeout_ms.into())
    }

    pub fn is_overdue(&self, now_ms: i64) -> bool {
        self.is_open() && self.expires_ms() <= now_ms
    }

    pub fn check(&self, caller: Identity) -> Result<()> {
        match self.producer {
            Some(producer) if producer == caller => Ok(()),
            Some(producer) if producer.id == caller.id => Err(fenced()),
            _ => Err(Error::kafka(
                ErrorCode::INVALID_PRODUCER_ID_MAPPING,
                "This transactional id does not have that producer id; it may have expired.",
            )),
        }
    }

    /// InitProducerId. `caller` is given by a producer that only wants a new epoch (KIP-360). `None` means that an open
    /// transaction had to be aborted: finish that, then ask again.
    pub fn initialise(&mut self, caller: Option<Identity>, timeout_ms: i32, at: Moment) -> Result<Option<Identity>> {
        match self.producer {
            None => self.producer = Some(Identity::new(at.unused_producer_id, 0)),
            Some(_) if caller.is_some() && caller == self.former => {}
            Some(producer) if caller.is_some_and(|caller| caller != producer) => return Err(fenced()),
            Some(_) if self.is_open() => {
                self.decide(false, true, at);
                self.former = caller;
                return Ok(None);
            }
            Some(_) => {
                self.raise_epoch(at);
                self.former = caller;
            }
        }
        self.timeout_ms = timeout_ms;
        self.started_ms = None;
        self.enter(Phase::Empty, at);
        Ok(self.producer)
    }

    /// Starts a transaction, unless one is open.
    pub fn begin(&mut self, at: Moment) {
        if !self.is_open() {
            self.number += 1;
            self.started_ms = Some(at.now_ms);
            self.former = None;
            self.enter(Phase::Ongoing, at);
        }
    }

    pub fn group(&mut self, group_id: &str) -> Option<&mut Group> {
        self.groups.iter_mut().find(|group| group.group_id == group_id)
    }

    pub fn add_group(&mut self, group_id: &str) {
        if self.group(group_id).is_none() {
            self.groups.push(Group { group_id: group_id.to_owned(), shards: TopicIndexes::default() });
        }
    }

    /// EndTxn. With `raises_epoch` (KIP-890) a retry is known by its old epoch, and without it by the outcome alone.
    pub fn end(&mut self, caller: Identity, commit: bool, raises_epoch: bool, at: Moment) -> Result<()> {
        let ended_so = self.phase() == if commit { Phase::CompleteCommit } else { Phase::CompleteAbort };
        if raises_epoch && self.former == Some(caller) && self.phase() != Phase::Empty {
            return match (ended_so, commit) {
                (true, _) => Ok(()),
                // It timed out. Kafka Streams recovers from this code, and dies of INVALID_TXN_STATE.
                (false, true) => Err(fenced()),
                (false, false) => Err(invalid_state("The transaction has been committed.")),
            };
        }
        self.check(caller)?;
        if self.is_open() {
            self.decide(commit, raises_epoch, at);
        } else if raises_epoch && !commit {
            // The producer can't know whether a write that failed began a transaction, and needs that write fenced.
            self.raise_epoch(at);
            self.started_ms = Some(at.now_ms);
            self.enter(Phase::CompleteAbort, at);
        } else if raises_epoch || !ended_so {
            return Err(invalid_state("No transaction is open."));
        }
        Ok(())
    }

    /// The epoch rises, so that the producer can't carry on as if its earlier writes still counted.
    pub fn time_out(&mut self, at: Moment) {
        self.decide(false, true, at);
    }

    /// Once every marker is written.
    pub fn complete(&mut self, commit: bool, at: Moment) {
        self.partitions = TopicIndexes::default();
        self.groups.clear();
        self.marked_as = None;
        self.enter(if commit { Phase::CompleteCommit } else { Phase::CompleteAbort }, at);
    }

    fn decide(&mut self, commit: bool, raises_epoch: bool, at: Moment) {
        self.marked_as = self.producer.map(|old| Identity::new(old.id, old.epoch() + i16::from(raises_epoch)));
        if raises_epoch {
            self.raise_epoch(at);
        }
        self.enter(if commit { Phase::PrepareCommit } else { Phase::PrepareAbort }, at);
    }

    fn raise_epoch(&mut self, at: Moment) {
        self.former = self.producer;
        self.producer = Some(match self.producer {
            Some(old) if old.epoch() < EPOCH_MAX => Identity::new(old.id, old.epoch() + 1),
            _ => Identity::new(at.unused_producer_id, 0),
        });
    }

    fn enter(&mut self, phase: Phase, at: Moment) {
        self.set_phase(phase);
        self.updated_ms = at.now_ms;
    }
}
