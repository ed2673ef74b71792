//! What a partition remembers of each idempotent producer, and Kafka's rules for sequences and epochs.

use std::collections::{BTreeMap, BTreeSet};

use wadi_protocol::ErrorCode;
use wadi_protocol::records::Batch;

use super::{Head, Partition, head};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Change, ItemKey, concurrently};

/// As many as a client may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Beyond this many, a producer that has been idle moves to an item of its own.
const HEAD_PRODUCERS_FEW: usize = 4;
const IDLE_MS: i64 = 30_000;
/// Beyond this many, the least recent move out even if they are active.
const HEAD_PRODUCERS_MAX: usize = 64;
const DESCRIBED_PRODUCERS_MAX: usize = 10_000;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Producer {
    #[prost(sfixed64, tag = "1")]
    pub id: i64,
    #[prost(int32, tag = "2")]
    pub epoch: i32,
    /// Of this epoch, oldest first.
    #[prost(message, repeated, tag = "3")]
    batches: Vec<Remembered>,
    /// The log's end after the producer's last batch or marker. Of two states, the later has the greater.
    #[prost(int64, tag = "4")]
    pub as_of: i64,
    /// When that was, by the broker's clock.
    #[prost(int64, tag = "5")]
    pub written_ms: i64,
    /// The number of the last transaction that a marker closed here.
    #[prost(uint64, tag = "6")]
    pub closed_transaction: u64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Remembered {
    #[prost(int32, tag = "1")]
    first_sequence: i32,
    #[prost(int32, tag = "2")]
    last_sequence: i32,
    #[prost(int64, tag = "3")]
    pub base_offset: i64,
    #[prost(int64, optional, tag = "4")]
    pub log_append_time_ms: Option<i64>,
}

impl Producer {
    /// The table partition that holds the items of producers that have left the head.
    pub fn items(partition: Partition) -> String {
        format!("producers/{partition}")
    }

    fn key(partition: Partition, id: i64) -> ItemKey {
        ItemKey::new(Self::items(partition), format!("{id:016x}"))
    }

    /// -1 before the first batch of an epoch.
    pub fn last_sequence(&self) -> i32 {
        self.batches.last().map_or(-1, |batch| batch.last_sequence)
    }

    pub(super) fn duplicate_of(&self, batch: &Batch) -> Option<Remembered> {
        let sequences = (batch.base_sequence(), batch.last_sequence());
        let same = |seen: &&Remembered| (seen.first_sequence, seen.last_sequence) == sequences;
        self.batches.iter().find(same).filter(|_| self.epoch == i32::from(batch.producer_epoch())).copied()
    }

    pub(super) fn check_next(&self, batch: &Batch) -> Result<()> {
        let (epoch, sequence) = (i32::from(batch.producer_epoch()), batch.base_sequence());
        if epoch < self.epoch {
            let message = format!("Producer {} is at epoch {}, and this batch is of {epoch}.", self.id, self.epoch);
            return Err(Error::kafka(ErrorCode::INVALID_PRODUCER_EPOCH, message));
        }
        let expected = if epoch > self.epoch { 0 } else { self.last_sequence().checked_add(1).unwrap_or(0) };
        // Only the broker writes batches without a sequence, as dead letters in a producer's transaction.
        if sequence >= 0 && sequence != expected {
            let message = format!("Producer {} sent sequence {sequence}, and {expected} is next.", self.id);
            return Err(Error::kafka(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, message));
        }
        Ok(())
    }

    /// Takes note of a batch or a marker at `base_offset`.
    pub(super) fn record(&mut self, batch: &Batch, base_offset: i64, now_ms: i64) {
        if i32::from(batch.producer_epoch()) > self.epoch {
            self.epoch = batch.producer_epoch().into();
            self.batches.clear();
        }
        if batch.base_sequence() >= 0 {
            if self.batches.len() >= REMEMBERED_BATCHES {
                self.batches.remove(0);
            }
            self.batches.push(Remembered {
                first_sequence: batch.base_sequence(),
                last_sequence: batch.last_sequence(),
                base_offset,
                log_append_time_ms: batch.is_log_append_time().then(|| batch.max_timestamp()),
            });
        }
        self.as_of = base_offset + batch.offset_count();
        self.written_ms = now_ms;
    }
}

/// The states of some producers, as one attempt at a commit reads and changes them.
pub(super) struct Producers {
    known: BTreeMap<i64, Producer>,
    pub changed: BTreeSet<i64>,
}

impl Producers {
    /// Items are read after the head, so whatever had left that head is in them.
    pub async fn recall(cx: &Context<'_>, partition: Partition, head: &Head, mut ids: BTreeSet<i64>) -> Result<Self> {
        let in_head = head.producers.iter().filter(|producer| ids.remove(&producer.id));
        let mut known: BTreeMap<_, _> = in_head.map(|producer| (producer.id, producer.clone())).collect();
        if head.has_evicted_producers {
            let keys: Vec<_> = ids.into_iter().map(|id| Producer::key(partition, id)).collect();
            let evicted = cx.storage().get_many::<Producer>(&keys).await?;
            known.extend(evicted.into_iter().flatten().map(|item| (item.value.id, item.value)));
        }
        Ok(Self { known, changed: BTreeSet::new() })
    }

    pub fn get(&self, id: i64) -> Option<&Producer> {
        self.known.get(&id)
    }

    pub fn change(&mut self, id: i64) -> &mut Producer {
        self.changed.insert(id);
        self.known.entry(id).or_insert_with(|| Producer { id, ..Producer::default() })
    }

    pub fn write_into(self, head: &mut Head) {
        head.producers.retain(|producer| !self.changed.contains(&producer.id));
        head.producers.extend(self.known.into_values().filter(|producer| self.changed.contains(&producer.id)));
    }
}

/// The head lists its producers from the least recent on.
pub(super) async fn evict_idle(
    cx: &Context<'_>,
    partition: Partition,
    head: &mut Head,
    changed: &BTreeSet<i64>,
) -> Result<()> {
    head.producers.retain(|producer| !changed.contains(&producer.id));
    let beyond = |limit: usize| (head.producers.len() + changed.len()).saturating_sub(limit).min(head.producers.len());
    let idle_before_ms = cx.now_ms() - IDLE_MS;
    let idle = head.producers.iter().take_while(|producer| producer.written_ms < idle_before_ms).count();
    let count = idle.min(beyond(HEAD_PRODUCERS_FEW)).max(beyond(HEAD_PRODUCERS_MAX));
    head.has_evicted_producers |= count > 0;
    let evictions = head.producers.drain(..count).map(|producer| evict(cx, partition, producer)).collect();
    concurrently(evictions).await.into_iter().collect()
}

/// An item only moves forward, or a stalled writer could make the partition forget a batch and take it again.
async fn evict(cx: &Context<'_>, partition: Partition, producer: Producer) -> Result<()> {
    let forward = |stored: Option<Producer>| match stored {
        Some(stored) if stored.as_of >= producer.as_of => Ok((Change::Keep, ())),
        _ => Ok((Change::Put(producer.clone()), ())),
    };
    // Whether this landed is of no consequence to the records, which are surely not written.
    cx.storage().update(&Producer::key(partition, producer.id), forward).await.map_err(Error::before_commit)
}

/// Every producer that the partition remembers, by id, with the first offset of its open transaction.
pub async fn producers(cx: &Context<'_>, partition: Partition) -> Result<Vec<(Producer, Option<i64>)>> {
    let loaded = head(cx, partition).await?;
    loaded.check_unsealed()?;
    let mut all = BTreeMap::new();
    if loaded.head.has_evicted_producers {
        let name = Producer::items(partition);
        let items = cx.storage().scan::<Producer>(&name, None, None, DESCRIBED_PRODUCERS_MAX);
        all.extend(items.await?.into_iter().map(|(_, item)| (item.value.id, item.value)));
    }
    all.extend(loaded.head.producers.iter().map(|producer| (producer.id, producer.clone())));
    let first_offset = |id| loaded.head.open_transaction(id).map(|open| open.first_offset);
    Ok(all.into_iter().map(|(id, producer)| (producer, first_offset(id))).collect())
}
