//! Which partition each record of a request goes to, and how a partition's records are cut into batches.

use std::collections::BTreeMap;

use bytes::Bytes;
use wadi_envelope::FLUSH_BATCHES_PER_PARTITION_MAX;
use wadi_protocol::ErrorCode;
use wadi_protocol::records::{BATCH_HEADER_BYTES, Batch, BatchOptions, Record, partition_of_key};

use super::Publication;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics::Topic;

/// What consumers take by default.
const BATCH_BYTES_MAX: usize = 1024 * 1024;
// The most that the batch format adds.
const RECORD_OVERHEAD_BYTES: usize = 24;
const HEADER_OVERHEAD_BYTES: usize = 10;
/// A partition remembers this many batches of a producer, so a longer request takes several ids.
const BATCHES_PER_PRODUCER: usize = 5;

/// All that decides a request's batches besides its records, so that a retry can cut them the same way.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Layout {
    #[prost(int32, tag = "1")]
    pub partitions: i32,
    /// The records without a key stay together, and so in order.
    #[prost(int32, tag = "2")]
    pub keyless_partition: i32,
    #[prost(uint64, tag = "3")]
    pub batch_bytes_max: u64,
    #[prost(sfixed64, optional, tag = "4")]
    pub producer_id: Option<i64>,
}

pub struct LaidBatch {
    /// Positions in the request.
    pub records: Vec<usize>,
    pub bytes: Bytes,
}

impl Layout {
    pub fn new(cx: &Context<'_>, topic: &Topic) -> Self {
        // The margin is for a topic's codec, which makes random bytes a little longer.
        let batch_bytes_max = (topic.config.max_message_bytes.min(BATCH_BYTES_MAX) / 16 * 15) as u64;
        let keyless_partition = (cx.random() % u64::from(topic.partitions.unsigned_abs().max(1))) as i32;
        Self { partitions: topic.partitions, keyless_partition, batch_bytes_max, producer_id: None }
    }

    /// By partition.
    pub fn batches(&self, publication: &Publication, now_ms: i64) -> Result<BTreeMap<i32, Vec<LaidBatch>>> {
        let mut runs = BTreeMap::<i32, Vec<(Vec<usize>, usize)>>::new();
        for (position, record) in publication.records.iter().enumerate() {
            let by_key =
                || record.key.as_ref().map_or(self.keyless_partition, |key| partition_of_key(key, self.partitions));
            let (runs, size) =
                (runs.entry(publication.partition.unwrap_or_else(by_key)).or_default(), size_at_most(record));
            match runs.last_mut().filter(|(_, bytes)| (bytes + size) as u64 <= self.batch_bytes_max) {
                Some((positions, bytes)) => {
                    positions.push(position);
                    *bytes += size;
                }
                None => runs.push((vec![position], BATCH_HEADER_BYTES + size)),
            }
        }
        runs.into_iter().map(|(partition, runs)| Ok((partition, self.build(publication, runs, now_ms)?))).collect()
    }

    fn build(&self, publication: &Publication, runs: Vec<(Vec<usize>, usize)>, now_ms: i64) -> Result<Vec<LaidBatch>> {
        if runs.len() > FLUSH_BATCHES_PER_PARTITION_MAX {
            let message = format!(
                "The topic's max.message.bytes cuts these records into more than {FLUSH_BATCHES_PER_PARTITION_MAX} \
                 batches for one partition: send fewer at once."
            );
            return Err(Error::kafka(ErrorCode::MESSAGE_TOO_LARGE, message));
        }
        let (mut batches, mut base_sequence) = (Vec::new(), 0);
        for (index, (positions, _)) in runs.into_iter().enumerate() {
            let options = self.producer_id.map_or_else(BatchOptions::default, |first_id| BatchOptions {
                producer_id: first_id + (index / BATCHES_PER_PRODUCER) as i64,
                producer_epoch: 0,
                base_sequence,
                ..BatchOptions::default()
            });
            let stamped =
                |position: &usize| Record { offset: 0, timestamp: now_ms, ..publication.records[*position].clone() };
            let batch = Batch::build(&positions.iter().map(stamped).collect::<Vec<_>>(), &options);
            let batch = batch.map_err(|cause| Error::Kafka(cause.code(), cause.to_string()))?;
            base_sequence += batch.record_count();
            batches.push(LaidBatch { records: positions, bytes: batch.bytes().clone() });
        }
        Ok(batches)
    }
}

fn size_at_most(record: &Record) -> usize {
    let size = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
    let headers = record.headers.iter().map(|(name, value)| HEADER_OVERHEAD_BYTES + name.len() + size(value));
    RECORD_OVERHEAD_BYTES + size(&record.key) + size(&record.value) + headers.sum::<usize>()
}
