//! Answers a fetch from the tails. Memory can say "nothing new yet" and hand on batches. Anything else, and every
//! error, is for the handlers.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use wadi_envelope::LogEnds;
use wadi_protocol::Uuid;
use wadi_protocol::messages::fetch::{FetchableTopicResponse, PartitionData, READ_COMMITTED, Request, Response};

use super::tails::Tails;
use crate::limits::Ms;

/// Before it, batches have to be converted.
const FIRST_VERSION_WITH_BATCHES: i16 = 4;

/// What the handlers have let one connection read. Clients shuffle and leave out partitions from fetch to fetch.
pub struct Reading {
    /// The version, isolation level and session epoch.
    manner: (i16, i8, i32),
    /// By topic name and id, then by index.
    topics: BTreeMap<(String, Uuid), BTreeMap<i32, Readable>>,
}

struct Readable {
    head: String,
    leader_epoch: i32,
}

pub enum Progress {
    Waiting,
    Ready(Delivery),
}

/// A response whose records have not been copied into it yet.
pub struct Delivery {
    response: Response,
    /// For each of its partitions.
    batches: Vec<Vec<Bytes>>,
    pub record_bytes: usize,
}

impl Delivery {
    pub fn encode(mut self, version: i16) -> Bytes {
        let partitions = self.response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (partition, batches) in partitions.zip(self.batches) {
            partition.records = Some(if let [only] = &batches[..] { only.clone() } else { batches.concat().into() });
        }
        wadi_protocol::Response::from(self.response).encode(version)
    }
}

fn limit(bytes: i32) -> usize {
    usize::try_from(bytes).unwrap_or(0)
}

impl Reading {
    /// `None` unless there is a log for each of the request's partitions.
    pub fn new(version: i16, request: &Request, logs: &[LogEnds]) -> Option<Self> {
        let mut topics = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut logs = logs.iter();
        for topic in &request.topics {
            let partitions = topics.entry((topic.topic.clone(), topic.topic_id)).or_default();
            for asked in &topic.partitions {
                let readable =
                    Readable { head: logs.next()?.head.key.clone(), leader_epoch: asked.current_leader_epoch };
                if partitions.insert(asked.partition, readable).is_some() {
                    return None;
                }
            }
        }
        let manner = (version, request.isolation_level, request.session_epoch);
        logs.next().is_none().then_some(Self { manner, topics })
    }

    pub fn heads(&self) -> impl Iterator<Item = &str> {
        self.topics.values().flat_map(BTreeMap::values).map(|readable| readable.head.as_str())
    }

    /// Also gives the time at which a transaction that holds the reader back is overdue.
    pub fn read(&self, tails: &Tails, version: i16, request: &Request, may_wait: bool) -> Option<(Progress, Ms)> {
        if self.manner != (version, request.isolation_level, request.session_epoch) {
            return None;
        }
        let is_read_committed = request.isolation_level == READ_COMMITTED;
        let mut delivery = Delivery { response: Response::default(), batches: Vec::new(), record_bytes: 0 };
        let (mut named, mut overdue_at, mut is_cut) = (BTreeSet::new(), Ms::MAX, false);
        for topic in &request.topics {
            let readables = self.topics.get(&(topic.topic.clone(), topic.topic_id))?;
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for asked in &topic.partitions {
                let readable = readables.get(&asked.partition)?;
                let tail = tails.get(&readable.head)?;
                let known = tail.known.as_ref().filter(|it| (it.start..=it.end).contains(&asked.fetch_offset))?;
                if readable.leader_epoch != asked.current_leader_epoch || !named.insert(&readable.head) {
                    return None;
                }
                let upto = if is_read_committed { known.stable_end } else { known.end };
                let room = limit(request.max_bytes).saturating_sub(delivery.record_bytes);
                let room = room.min(limit(asked.partition_max_bytes));
                let (mut next, mut batches, mut bytes) = (asked.fetch_offset, Vec::new(), 0);
                while next < upto {
                    // Only the handlers know which transactions were aborted.
                    let found = (tail.batches.range(..=next).next_back().map(|(_, batch)| batch))
                        .filter(|batch| batch.end > next && !(is_read_committed && batch.is_transactional))
                        .filter(|_| version >= FIRST_VERSION_WITH_BATCHES);
                    match found {
                        None if batches.is_empty() => return None,
                        // The response's first batch comes whole, whatever the limits.
                        Some(batch) if bytes + batch.bytes.len() <= room || delivery.record_bytes + bytes == 0 => {
                            (next, bytes) = (batch.end, bytes + batch.bytes.len());
                            batches.push(batch.bytes.clone());
                        }
                        _ => break,
                    }
                }
                is_cut |= next < upto;
                overdue_at = overdue_at.min(if is_read_committed { known.overdue_at } else { Ms::MAX });
                delivery.record_bytes += bytes;
                delivery.batches.push(batches);
                partitions.push(PartitionData {
                    partition_index: asked.partition,
                    high_watermark: known.end,
                    last_stable_offset: known.stable_end,
                    log_start_offset: known.start,
                    aborted_transactions: is_read_committed.then(Vec::new),
                    ..PartitionData::default()
                });
            }
            let (topic, topic_id) = (topic.topic.clone(), topic.topic_id);
            delivery.response.responses.push(FetchableTopicResponse { topic, topic_id, partitions });
        }
        let waits = may_wait && !is_cut && !named.is_empty() && delivery.record_bytes < limit(request.min_bytes);
        Some((if waits { Progress::Waiting } else { Progress::Ready(delivery) }, overdue_at))
    }
}
