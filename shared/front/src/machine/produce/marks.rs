//! Remembers failed batches, in order to refuse those that their client had already sent behind them.
//!
//! The handlers can't do that: like Kafka, they accept any first sequence number from a producer that they don't know.

use std::collections::BTreeMap;

use bytes::Buf;

use super::{BatchId, Partition};
use crate::limits::Ms;
use crate::machine::ConnectionId;
use crate::machine::deadlines::Deadlines;

/// By then the client has had the error, and has given up on whatever it sent before that.
const MARK_MS: Ms = 30_000;
/// Requests that crossed the error on the wire arrive together. A producer that still skips the failed batch this
/// long after the first of them means to, and is not locked out.
const STRAGGLERS_MS: Ms = 3_000;

const MAGIC_OFFSET: usize = 16;
const PRODUCER_ID_OFFSET: usize = 43;

/// An idempotent producer's numbering of a batch.
#[derive(Clone, Copy)]
pub struct Sequence {
    producer_id: i64,
    epoch: i16,
    first: i32,
}

impl Sequence {
    pub fn of(records: &[u8]) -> Option<Self> {
        let mut fields = records.get(PRODUCER_ID_OFFSET..).filter(|_| records[MAGIC_OFFSET] == 2)?;
        let producer_id = fields.try_get_i64().ok().filter(|id| *id >= 0)?;
        Some(Self { producer_id, epoch: fields.try_get_i16().ok()?, first: fields.try_get_i32().ok()? })
    }
}

/// Sequence numbers wrap round to zero after `i32::MAX`.
fn follows(later: Option<Sequence>, earlier: Option<Sequence>) -> bool {
    later.zip(earlier).is_some_and(|(later, earlier)| {
        later.epoch == earlier.epoch && (1..1 << 30).contains(&(later.first.wrapping_sub(earlier.first) & i32::MAX))
    })
}

type Key = (ConnectionId, Partition, Option<i64>);

fn key(batch: BatchId, partition: &Partition, sequence: Option<Sequence>) -> Key {
    (batch.request.connection, partition.clone(), sequence.map(|sequence| sequence.producer_id))
}

struct Mark {
    /// The earliest batch that failed, if it is numbered. Its producer has to go back to it, or raise its epoch.
    sequence: Option<Sequence>,
    /// The number of the last request that failed.
    request: u64,
    expires_at: Ms,
}

#[derive(Default)]
pub struct Marks {
    marks: BTreeMap<Key, Mark>,
    expiry: Deadlines<Key>,
}

impl Marks {
    pub fn failed(&mut self, batch: BatchId, partition: &Partition, sequence: Option<Sequence>, now: Ms) {
        let key = key(batch, partition, sequence);
        let mark = self.marks.entry(key.clone()).or_insert(Mark { sequence, request: 0, expires_at: 0 });
        if !follows(sequence, mark.sequence) {
            mark.sequence = sequence;
        }
        mark.request = mark.request.max(batch.request.number);
        mark.expires_at = now + MARK_MS;
        self.expiry.set(key, mark.expires_at);
    }

    /// If a later batch was stored then so was the failed one, and librdkafka does not send that again.
    pub fn stored(&mut self, batch: BatchId, partition: &Partition, sequence: Option<Sequence>) {
        let key = key(batch, partition, sequence);
        if self.marks.get(&key).is_some_and(|mark| follows(sequence, mark.sequence)) {
            self.lift(&key);
        }
    }

    /// A batch that is let through lifts its mark.
    pub fn refuses(
        &mut self,
        batch: BatchId,
        partition: &Partition,
        sequence: Option<Sequence>,
        first_unanswered: u64,
        now: Ms,
    ) -> bool {
        let key = key(batch, partition, sequence);
        let Some(mark) = self.marks.get_mut(&key) else { return false };
        let client_may_know = first_unanswered > mark.request;
        // Without numbering, only what arrives before the error is sent is surely behind it.
        let is_behind = if sequence.is_some() { follows(sequence, mark.sequence) } else { !client_may_know };
        if !is_behind {
            self.lift(&key);
        } else if client_may_know {
            mark.expires_at = mark.expires_at.min(now + STRAGGLERS_MS);
            self.expiry.set(key, mark.expires_at);
        }
        is_behind
    }

    fn lift(&mut self, key: &Key) {
        self.marks.remove(key);
        self.expiry.cancel(key);
    }

    pub fn expire(&mut self, now: Ms) {
        while let Some(key) = self.expiry.pop_due(now) {
            self.marks.remove(&key);
        }
    }

    pub fn deadline(&self) -> Option<Ms> {
        self.expiry.next()
    }
}
