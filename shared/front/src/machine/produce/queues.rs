//! Each partition's waiting batches and unsettled flushes, and the choice of what goes into the next flush.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;

use bytes::Bytes;
use wadi_envelope::{FLUSH_BATCHES_PER_PARTITION_MAX, FlushProducer, Grant, RAW_BYTES_MAX, TimedId};

use super::{BatchId, Partition};
use crate::limits::{FLUSH_PARTITIONS_MAX, Ms};
use crate::machine::ConnectionId;
use crate::machine::context::RequestId;
use crate::machine::tenants::GrantList;

// Upper bounds on what the envelope adds to a call, to each partition, and to each batch with its producer and grant.
const CALL_FRAMING_BYTES: usize = 128;
const PARTITION_FRAMING_BYTES: usize = 80;
const BATCH_FRAMING_BYTES: usize = 48;

pub struct Batch {
    pub id: BatchId,
    pub records: Bytes,
    pub producer: Arc<FlushProducer>,
    pub grant: Option<Grant>,
    pub deadline: Ms,
}

impl Batch {
    fn size(&self) -> usize {
        let producer = self.producer.transactional_id.as_ref().map_or(0, String::len) + self.producer.client_host.len();
        self.records.len() + producer + self.grant.as_ref().map_or(0, |grant| grant.sealed.len()) + BATCH_FRAMING_BYTES
    }
}

/// One partition's share of a flush.
#[derive(Clone, Copy, PartialEq)]
pub struct Link {
    pub flush: TimedId,
    pub share: usize,
}

#[derive(Default)]
struct Queue {
    /// By arrival.
    batches: BTreeMap<u64, Batch>,
    arrivals: BTreeMap<BatchId, u64>,
    bytes: usize,
    /// The unsettled flushes, oldest first.
    chain: Vec<Link>,
    /// The chain is failing. Whatever joined it would fail too, and so on without end.
    halted: bool,
    /// Its key in `ready` and the bytes counted there.
    listed: Option<(u64, usize)>,
}

impl Queue {
    /// Each once, without a look at the rest of its batches.
    fn connections(&self) -> impl Iterator<Item = ConnectionId> {
        let first_from = move |connection: ConnectionId| {
            let start = BatchId { request: RequestId { connection, number: 0 }, index: 0 };
            self.arrivals.range(start..).next().map(|(id, _)| id.request.connection)
        };
        successors(first_from(0), move |connection| first_from(connection.checked_add(1)?))
    }

    fn remove(&mut self, id: BatchId) -> Option<Batch> {
        let batch = self.batches.remove(&self.arrivals.remove(&id)?)?;
        self.bytes -= batch.size();
        Some(batch)
    }
}

#[derive(Default)]
pub struct Queues {
    queues: BTreeMap<Partition, Queue>,
    /// The partitions that could join a flush now, by the arrival of their oldest batch.
    ready: BTreeMap<u64, Partition>,
    ready_bytes: usize,
    arrivals: u64,
    chain_length_max: usize,
}

impl Queues {
    pub fn new(chain_length_max: usize) -> Self {
        Self { chain_length_max, ..Self::default() }
    }

    /// The connections with batches that can't join a flush yet.
    pub fn held_connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.queues.values().filter(|queue| queue.listed.is_none()).flat_map(Queue::connections)
    }

    pub fn push(&mut self, partition: Partition, batch: Batch) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        self.change(&partition, |queue| {
            queue.bytes += batch.size();
            queue.arrivals.insert(batch.id, arrival);
            queue.batches.insert(arrival, batch);
        });
    }

    /// False if the batch is not waiting.
    pub fn remove(&mut self, partition: &Partition, id: BatchId) -> bool {
        self.change(partition, |queue| queue.remove(id).is_some())
    }

    /// Removes the waiting batches that came after this one on its connection.
    pub fn remove_behind(&mut self, partition: &Partition, id: BatchId) -> Vec<BatchId> {
        self.change(partition, |queue| {
            let later = queue.arrivals.range(id..).map(|(later, _)| *later);
            let behind: Vec<_> = later.take_while(|later| later.request.connection == id.request.connection).collect();
            behind.into_iter().filter_map(|id| queue.remove(id)).map(|batch| batch.id).collect()
        })
    }

    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether waiting longer could not make the next flush any larger.
    pub fn fills_a_flush(&self) -> bool {
        self.ready_bytes >= RAW_BYTES_MAX || self.ready.len() >= FLUSH_PARTITIONS_MAX
    }

    /// Takes what fits in one flush, longest waiting first, and adds the flush to those partitions' chains.
    pub fn take(&mut self, flush: TimedId, grants: &mut GrantList) -> Vec<(Partition, Vec<Batch>)> {
        let candidates: Vec<Partition> = self.ready.values().take(FLUSH_PARTITIONS_MAX).cloned().collect();
        let mut shares = Vec::new();
        let mut bytes = CALL_FRAMING_BYTES;
        let mut is_by_name = BTreeMap::new();
        for partition in candidates {
            // A name and an id may mean the same topic, and a partition can commit a flush only once.
            let by_name = partition.topic_id.is_nil();
            if *is_by_name.entry(partition.index).or_insert(by_name) != by_name {
                continue;
            }
            bytes += PARTITION_FRAMING_BYTES + partition.topic.len();
            let link = Link { flush, share: shares.len() };
            let batches = self.change(&partition, |queue| {
                let mut batches = Vec::new();
                while batches.len() < FLUSH_BATCHES_PER_PARTITION_MAX
                    && let Some(next) = queue.batches.values().next()
                    && (bytes + next.size() <= RAW_BYTES_MAX || (link.share == 0 && batches.is_empty()))
                    && grants.has_room_for(next.grant.as_ref())
                {
                    grants.add(next.grant.as_ref());
                    bytes += next.size();
                    batches.extend(queue.remove(next.id));
                }
                queue.chain.extend((!batches.is_empty()).then_some(link));
                batches
            });
            if batches.is_empty() {
                break;
            }
            shares.push((partition, batches));
        }
        shares
    }

    /// The unsettled flush that this one has to follow.
    pub fn predecessor(&self, partition: &Partition, flush: TimedId) -> Option<TimedId> {
        self.queues.get(partition)?.chain.iter().map(|link| link.flush).rfind(|earlier| *earlier < flush)
    }

    /// Takes a flush out of the partition's chain, and gives the links that came after it.
    pub fn unlink(&mut self, partition: &Partition, flush: TimedId, failed: bool) -> Vec<Link> {
        self.change(partition, |queue| {
            queue.chain.retain(|link| link.flush != flush);
            queue.halted = (queue.halted || failed) && !queue.chain.is_empty();
            queue.chain.iter().filter(|link| link.flush > flush).copied().collect()
        })
    }

    /// Every change goes through here, which keeps `ready` true and drops empty queues.
    fn change<T>(&mut self, partition: &Partition, change: impl FnOnce(&mut Queue) -> T) -> T {
        let queue = self.queues.entry(partition.clone()).or_default();
        if let Some((oldest, bytes)) = queue.listed.take() {
            self.ready.remove(&oldest);
            self.ready_bytes -= bytes;
        }
        let result = change(queue);
        match queue.batches.keys().next() {
            Some(&oldest) if queue.chain.len() < self.chain_length_max && !queue.halted => {
                queue.listed = Some((oldest, queue.bytes));
                self.ready.insert(oldest, partition.clone());
                self.ready_bytes += queue.bytes;
            }
            None if queue.chain.is_empty() => drop(self.queues.remove(partition)),
            _ => {}
        }
        result
    }
}
