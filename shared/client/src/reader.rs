//! Reads chosen partitions from chosen offsets, outside any group.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use tokio::time::Instant;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::fetch::{self, FetchPartition, FetchTopic, PartitionData};
use wadi_protocol::records::{self, Aborts, BatchError, Compression, Record};

use crate::cluster::by_topic;
use crate::error::as_leader_error;
use crate::writer::plain_size;
use crate::{Cluster, Error, Isolation, Partition, Place, Result};

const FETCH_BYTES_MAX: i32 = 8 * 1024 * 1024;
const PARTITION_BYTES_MAX: i32 = 4 * 1024 * 1024;
/// Compressed batches past this much of one poll are fetched again by the next.
const DECODED_BYTES_MAX: usize = 32 * 1024 * 1024;
const WAIT_MS: i32 = 500;

pub struct Reader<'a> {
    cluster: &'a Cluster,
    isolation: Isolation,
    spans: BTreeMap<Partition, Span>,
    polls: usize,
    /// Whether the last poll got anywhere.
    is_busy: bool,
    /// Since when the polls have brought a partition no nearer to its end.
    stuck_since: Option<Instant>,
}

struct Span {
    next: i64,
    end: Option<i64>,
    last_sequence: Option<(i64, i32)>,
}

/// Records that follow each other in one partition.
pub struct Chunk {
    pub partition: Partition,
    pub records: Vec<Record>,
    /// Of the last batch that the records came in.
    pub compression: Compression,
}

impl<'a> Reader<'a> {
    pub fn new(cluster: &'a Cluster, isolation: Isolation) -> Self {
        Self { cluster, isolation, spans: BTreeMap::new(), polls: 0, is_busy: false, stuck_since: None }
    }

    /// With no `end`, the partition is followed for ever.
    pub fn assign(&mut self, partition: Partition, next: i64, end: Option<i64>) {
        self.spans.insert(partition, Span { next, end, last_sequence: None });
    }

    pub fn unassign(&mut self, partition: &Partition) {
        self.spans.remove(partition);
    }

    /// The producer id and the last sequence number of the batch that was read last.
    pub fn last_sequence(&self, partition: &Partition) -> Option<(i64, i32)> {
        self.spans.get(partition)?.last_sequence
    }

    /// The offset that comes next.
    pub fn position(&self, partition: &Partition) -> Option<i64> {
        self.spans.get(partition).map(|span| span.next)
    }

    pub fn is_done(&self) -> bool {
        self.spans.values().all(Span::is_done)
    }

    /// What has come within half a second, which may be nothing.
    pub async fn poll(&mut self) -> Result<Vec<Chunk>> {
        self.polls += 1;
        let mut fetched = self.cluster.retrying(async || self.fetch().await).await?;
        let turn = self.polls % fetched.len().max(1);
        fetched.rotate_left(turn);
        let (mut chunks, mut room, mut moved) = (Vec::new(), DECODED_BYTES_MAX, false);
        for (partition, data) in fetched {
            let Some(span) = self.spans.get_mut(&partition) else { continue };
            let before = span.next;
            if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
                span.next = catch_up(self.cluster, &partition, before).await?;
            } else {
                let unreadable = |cause| Error::Other(format!("cannot read {partition} from offset {before}: {cause}"));
                let chunk = span.take(&partition, data, self.isolation, &mut room).map_err(unreadable)?;
                chunks.extend(Some(chunk).filter(|chunk| !chunk.records.is_empty()));
            }
            moved |= span.next != before;
        }
        self.is_busy = moved;
        match self.spans.iter().find(|(_, span)| !moved && span.end.is_some() && !span.is_done()) {
            Some((partition, Span { next, .. })) => {
                if self.stuck_since.get_or_insert_with(Instant::now).elapsed() > self.cluster.patience() {
                    return Err(Error::Other(format!("the broker gives nothing of {partition} from offset {next}")));
                }
            }
            None => self.stuck_since = None,
        }
        Ok(chunks)
    }

    async fn fetch(&self) -> Result<Vec<(Partition, PartitionData)>> {
        let wanted = self.spans.iter().filter(|(_, span)| !span.is_done()).map(|(partition, span)| {
            let (index, fetch_offset, partition_max_bytes) = (partition.index, span.next, PARTITION_BYTES_MAX);
            (partition, FetchPartition { partition: index, fetch_offset, partition_max_bytes, ..Default::default() })
        });
        let shares = self.cluster.by_leader(wanted.collect()).await?;
        // A broker with nothing new must not hold up one with a backlog.
        let is_busy = shares.len() > 1 && self.is_busy;
        let responses = try_join_all(shares.into_iter().map(async |(leader, mut share)| {
            // A broker fills its response in the order asked, so each partition gets its turn at the front.
            let turn = self.polls % share.len();
            share.rotate_left(turn);
            let topics = by_topic(share).into_iter();
            let request = fetch::Request {
                max_wait_ms: if is_busy { 0 } else { WAIT_MS },
                min_bytes: 1,
                max_bytes: FETCH_BYTES_MAX,
                isolation_level: self.isolation as i8,
                topics: topics
                    .map(|(topic, partitions)| FetchTopic { topic, partitions, ..Default::default() })
                    .collect(),
                ..Default::default()
            };
            self.cluster.ask(&leader, request).await
        }));
        let mut fetched = Vec::new();
        for response in responses.await? {
            Error::check(response.error_code, None, "fetch")?;
            for topic in response.responses {
                for data in topic.partitions {
                    let partition = Partition { topic: topic.topic.clone(), index: data.partition_index };
                    if data.error_code != ErrorCode::OFFSET_OUT_OF_RANGE {
                        Error::check(as_leader_error(data.error_code), None, format_args!("read {partition}"))?;
                    }
                    fetched.push((partition, data));
                }
            }
        }
        Ok(fetched)
    }
}

/// The partition's start, if retention has passed `next`.
async fn catch_up(cluster: &Cluster, partition: &Partition, next: i64) -> Result<i64> {
    let starts = cluster.offsets(std::slice::from_ref(partition), Place::Start, Isolation::Uncommitted).await?;
    let start = starts[partition];
    if start <= next {
        return Err(Error::Other(format!("offset {next} is past the end of {partition}")));
    }
    tracing::warn!("offsets {next} to {} of {partition} were deleted before they could be read", start - 1);
    Ok(start)
}

impl Span {
    fn is_done(&self) -> bool {
        self.end.is_some_and(|end| self.next >= end)
    }

    fn take(
        &mut self,
        partition: &Partition,
        data: PartitionData,
        isolation: Isolation,
        room: &mut usize,
    ) -> Result<Chunk, BatchError> {
        let mut chunk = Chunk { partition: partition.clone(), records: Vec::new(), compression: Compression::None };
        let aborted = data.aborted_transactions.filter(|_| isolation == Isolation::Committed).unwrap_or_default();
        let mut aborts = Aborts::new(&aborted);
        for batch in records::split(data.records.unwrap_or_default()) {
            let batch = match batch {
                Err(BatchError::Truncated { .. }) => break,
                _ if *room == 0 || self.is_done() => break,
                batch => batch?,
            };
            batch.verify_checksum()?;
            if aborts.is_visible(&batch) {
                for record in batch.records() {
                    let record = record?;
                    if (self.next..self.end.unwrap_or(i64::MAX)).contains(&record.offset) {
                        *room = room.saturating_sub(plain_size(&record) + size_of::<Record>());
                        chunk.records.push(record);
                    }
                }
                chunk.compression = batch.compression();
            }
            self.last_sequence = Some((batch.producer_id(), batch.last_sequence()));
            self.next = self.next.max(batch.last_offset().saturating_add(1).min(self.end.unwrap_or(i64::MAX)));
        }
        Ok(chunk)
    }
}
