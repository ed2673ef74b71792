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

    /// Sequence numbers wrap round to zero after `i32::MAX`.
    fn follows(self, other: Self) -> bool {
        self.epoch == other.epoch && (1..1 << 30).contains(&(self.first.wrapping_sub(other.first) & i32::MAX))
    }
}

type Key = (ConnectionId, Partition, Option<i64>);

fn key(batch: BatchId, partition: &Partition, sequence: Option<Sequence>) -> Key {
    (batch.request.connection, partition.clone(), sequence.map(|sequence| sequence.producer_id))
}

enum Mark {
    /// The earliest batch that failed. The producer has to start again from there, or raise its epoch.
    Idempotent(Sequence),
    /// The last request that failed. Without numbering, only what arrives before its answer is surely behind it.
    Plain(u64),
}

#[derive(Default)]
pub struct Marks {
    marks: BTreeMap<Key, Mark>,
    expiry: Deadlines<Key>,
}

impl Marks {
    pub fn set(&mut self, failed: BatchId, partition: &Partition, sequence: Option<Sequence>, now: Ms) {
        let key = key(failed, partition, sequence);
        let mark = match (self.marks.get(&key), sequence) {
            (Some(Mark::Idempotent(earlier)), Some(sequence)) if sequence.follows(*earlier) => {
                Mark::Idempotent(*earlier)
            }
            (_, Some(sequence)) => Mark::Idempotent(sequence),
            (Some(Mark::Plain(number)), None) => Mark::Plain(failed.request.number.max(*number)),
            (_, None) => Mark::Plain(failed.request.number),
        };
        self.expiry.set(key.clone(), now + MARK_MS);
        self.marks.insert(key, mark);
    }

    /// A batch that is let through lifts its mark.
    pub fn refuses(
        &mut self,
        batch: BatchId,
        partition: &Partition,
        sequence: Option<Sequence>,
        first_unanswered: u64,
    ) -> bool {
        let key = key(batch, partition, sequence);
        let is_behind = match self.marks.get(&key) {
            None => return false,
            Some(Mark::Idempotent(failed)) => sequence.is_some_and(|sequence| sequence.follows(*failed)),
            Some(Mark::Plain(failed)) => first_unanswered <= *failed,
        };
        if !is_behind {
            self.marks.remove(&key);
            self.expiry.cancel(&key);
        }
        is_behind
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
