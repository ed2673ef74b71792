//! The ends of the logs that consumers wait at, and the batches that this front has just seen committed there.
//!
//! Replies overtake each other and versions have no order. But a log's end only rises, and a call that starts after
//! something was seen reads nothing older.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use wadi_envelope::{Growth, LogEnds, StoredBatch, Watch};

use super::LeaseId;
use crate::limits::{LEASE_POLL_MS_MIN, Ms, TAIL_MS, TENANT_SHARES, WATCH_OVERHEAD_BYTES};
use crate::machine::context::Context;
use crate::machine::deadlines::Deadlines;
use crate::machine::{CallId, ConnectionId};

type Follower = (ConnectionId, LeaseId);

/// The newest version of a head that the front knows of.
pub struct Known {
    version: u64,
    pub start: i64,
    pub end: i64,
    pub stable_end: i64,
    pub overdue_at: Ms,
    /// Calls from this one on started after it was learnt.
    stamp: CallId,
    grown_at: Option<Ms>,
}

pub struct Batch {
    pub end: i64,
    pub bytes: Bytes,
    pub is_transactional: bool,
}

#[derive(Default)]
pub struct Tail {
    /// `None` after a change of which only the version is known.
    pub known: Option<Known>,
    /// By base offset. There may be gaps.
    pub batches: BTreeMap<i64, Batch>,
    followers: BTreeSet<Follower>,
    /// Calls before this one may have read the head before that change.
    first_call: CallId,
    /// The greatest end that any of them has reported since.
    end_seen: i64,
}

impl Tail {
    fn learn(&mut self, context: &Context, log: &LogEnds, call: CallId, stirred: &mut Deadlines<ConnectionId>) {
        let is_newest = match &self.known {
            Some(known) => log.end > known.end || call >= known.stamp,
            None => call >= self.first_call && log.end >= self.end_seen,
        };
        self.end_seen = self.end_seen.max(log.end);
        if !is_newest || self.is_at(log.head.version) {
            return;
        }
        self.known = Some(Known {
            version: log.head.version,
            start: log.start,
            end: log.end,
            stable_end: log.stable_end,
            overdue_at: log.overdue_after_ms.map_or(Ms::MAX, |after_ms| context.now.saturating_add(after_ms)),
            stamp: context.next_call,
            grown_at: None,
        });
        self.stir(context.now, stirred);
    }

    fn is_at(&self, version: u64) -> bool {
        self.known.as_ref().is_some_and(|known| known.version == version)
    }

    fn stir(&self, now: Ms, stirred: &mut Deadlines<ConnectionId>) {
        self.followers.iter().for_each(|(connection, _)| stirred.set_if_absent(*connection, now));
    }
}

/// A batch counts against the limit until its turn to go, even if its tail has dropped it.
struct Kept {
    until: Ms,
    head: String,
    base: i64,
    bytes: usize,
}

#[derive(Default)]
pub struct Tails {
    /// By the key of the head.
    all: BTreeMap<String, Tail>,
    oldest_first: VecDeque<Kept>,
    bytes: usize,
}

impl Tails {
    pub fn get(&self, head: &str) -> Option<&Tail> {
        self.all.get(head)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `has_changed` if another version of the head was seen during the call that read it.
    pub fn follow(
        &mut self,
        context: &Context,
        follower: Follower,
        log: &LogEnds,
        call: CallId,
        has_changed: bool,
        stirred: &mut Deadlines<ConnectionId>,
    ) {
        let first_call = if has_changed { context.next_call } else { call };
        let tail = self.all.entry(log.head.key.clone()).or_insert_with(|| Tail { first_call, ..Tail::default() });
        tail.learn(context, log, call, stirred);
        tail.followers.insert(follower);
    }

    pub fn leave(&mut self, follower: Follower, head: &str) {
        if self.all.get_mut(head).is_some_and(|tail| tail.followers.remove(&follower) && tail.followers.is_empty()) {
            self.all.remove(head);
        }
        if self.all.is_empty() {
            *self = Self::default();
        }
    }

    pub fn changed(&mut self, context: &Context, change: &Watch, stirred: &mut Deadlines<ConnectionId>) {
        if let Some(tail) = self.all.get_mut(&change.key).filter(|tail| !tail.is_at(change.version)) {
            (tail.known, tail.first_call, tail.end_seen) = (None, context.next_call, 0);
            tail.batches.clear();
            tail.stir(context.now, stirred);
        }
    }

    pub fn grow(
        &mut self,
        context: &Context,
        call: CallId,
        Growth { log, batches, .. }: &Growth,
        sent: impl Fn(u32) -> Option<Bytes>,
        stirred: &mut Deadlines<ConnectionId>,
    ) {
        let Some(tail) = self.all.get_mut(&log.head.key) else { return };
        tail.learn(context, log, call, stirred);
        if let Some(known) = tail.known.as_mut().filter(|known| known.version == log.head.version) {
            known.grown_at = Some(context.now);
        }
        let others = context.footprint.tails.saturating_sub(self.bytes);
        let room = context.options.tail_bytes.saturating_sub(others).min(context.options.tail_bytes / TENANT_SHARES);
        for stored in batches {
            let Some(batch) = sent(stored.position).and_then(|sent| rebuild(stored, &sent, room)) else { return };
            let bytes = batch.bytes.len() + WATCH_OVERHEAD_BYTES;
            while self.bytes + bytes > room && self.drop_oldest() {}
            let (head, base) = (log.head.key.clone(), stored.base_offset);
            self.all.get_mut(&head).map(|tail| tail.batches.insert(base, batch));
            self.oldest_first.push_back(Kept { until: context.now + TAIL_MS, head, base, bytes });
            self.bytes += bytes;
        }
    }

    /// A head that this front has only just written is left out. A poll would take its next flush for a stranger's.
    pub fn watches(&self, now: Ms) -> impl Iterator<Item = Watch> {
        self.all.iter().filter_map(move |(key, tail)| {
            let known = tail.known.as_ref().filter(|it| it.grown_at.is_none_or(|at| at + LEASE_POLL_MS_MIN <= now))?;
            Some(Watch { key: key.clone(), version: known.version })
        })
    }

    pub fn expire(&mut self, now: Ms) {
        while self.deadline().is_some_and(|until| until <= now) {
            self.drop_oldest();
        }
    }

    pub fn deadline(&self) -> Option<Ms> {
        self.oldest_first.front().map(|kept| kept.until)
    }

    fn drop_oldest(&mut self) -> bool {
        let Some(Kept { head, base, bytes, .. }) = self.oldest_first.pop_front() else { return false };
        self.all.get_mut(&head).map(|tail| tail.batches.remove(&base));
        self.bytes -= bytes;
        true
    }
}

/// A copy, since what was sent shares its memory with the rest of the request.
fn rebuild(stored: &StoredBatch, sent: &[u8], bytes_max: usize) -> Option<Batch> {
    let kept = &sent[sent.len().checked_sub(usize::try_from(stored.kept_bytes).ok()?)?..];
    (stored.prefix.len() + kept.len() + WATCH_OVERHEAD_BYTES <= bytes_max).then(|| Batch {
        end: stored.end_offset,
        bytes: [&stored.prefix[..], kept].concat().into(),
        is_transactional: stored.is_transactional,
    })
}
