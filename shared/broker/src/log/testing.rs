//! Writes and reads logs through the same calls as a front.

use bytes::Bytes;
use wadi_envelope::{
    CallBody, Flush, FlushBatch, FlushPartition, FlushProducer, PartitionOutcome, PartitionState, ReplyBody,
};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::fetch::{FetchPartition, FetchTopic, PartitionData, Request};
use wadi_protocol::records::{self, Batch, BatchOptions, Record};

use crate::testing::{Node, ask};

pub fn record(key: Option<&str>, value: Option<&str>, timestamp: i64) -> Record {
    let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    Record { offset: 0, timestamp, key: key.map(bytes), value: value.map(bytes), headers: Vec::new() }
}

pub fn batch_of(records: impl IntoIterator<Item = Record>, options: &BatchOptions) -> Bytes {
    let records: Vec<Record> = (0..).zip(records).map(|(offset, record)| Record { offset, ..record }).collect();
    Batch::build(&records, options).unwrap().bytes().clone()
}

/// Of a producer that is not idempotent.
pub fn batch(values: &[&str]) -> Bytes {
    batch_of(values.iter().map(|value| record(None, Some(value), 1)), &BatchOptions::default())
}

pub fn idempotent(producer_id: i64, producer_epoch: i16, base_sequence: i32, value: &str) -> Bytes {
    let options = BatchOptions { producer_id, producer_epoch, base_sequence, ..BatchOptions::default() };
    batch_of([record(None, Some(value), 1)], &options)
}

pub fn share(topic: &str, partition: i32, batches: impl IntoIterator<Item = Bytes>) -> FlushPartition {
    let batches = batches.into_iter().map(|records| FlushBatch { producer: 0, records }).collect();
    FlushPartition { topic: topic.to_owned(), partition, batches, ..FlushPartition::default() }
}

/// Each batch's base offset, or its error.
pub fn offsets(outcome: &PartitionOutcome) -> Vec<Result<i64, ErrorCode>> {
    assert_eq!(outcome.state(), PartitionState::Settled, "{outcome:?}");
    let offset = |batch: &wadi_envelope::BatchOutcome| match batch.error_code {
        0 => Ok(batch.base_offset),
        code => Err(ErrorCode(code as i16)),
    };
    outcome.batches.iter().map(offset).collect()
}

pub fn fetch_request(topic: &str, partition: i32, fetch_offset: i64) -> Request {
    let asked = FetchPartition { partition, fetch_offset, partition_max_bytes: 1 << 20, ..Default::default() };
    let topic = FetchTopic { topic: topic.to_owned(), partitions: vec![asked], ..Default::default() };
    Request { topics: vec![topic], min_bytes: 1, ..Request::default() }
}

pub fn fetched_batches(data: &PartitionData) -> Vec<Batch> {
    assert_eq!(data.error_code, ErrorCode::NONE);
    records::split(data.records.clone().unwrap()).map(Result::unwrap).collect()
}

impl Node {
    pub fn new_flush(&self, partitions: Vec<FlushPartition>) -> Flush {
        let producers = vec![FlushProducer { version: 11, ..FlushProducer::default() }];
        Flush { id: self.context().timed_id(), producers, partitions }
    }

    pub async fn flush(&self, flush: &Flush) -> Vec<PartitionOutcome> {
        match self.call(CallBody::Flush(flush.clone())).await.body {
            Some(ReplyBody::Flushed(flushed)) => flushed.partitions,
            other => panic!("expected outcomes, not {other:?}"),
        }
    }

    /// One flush of one batch, to partition 0.
    pub async fn produce(&self, topic: &str, batch: Bytes) -> Result<i64, ErrorCode> {
        offsets(&self.flush(&self.new_flush(vec![share(topic, 0, [batch])])).await[0])[0]
    }

    pub async fn fetch(&self, request: Request) -> PartitionData {
        ask!(self, Fetch, 12, request).responses.remove(0).partitions.remove(0)
    }

    /// Every record from `offset` on, aborted ones too, but no markers.
    pub async fn records_from(&self, topic: &str, partition: i32, mut offset: i64) -> Vec<Record> {
        let mut all = Vec::new();
        loop {
            let data = self.fetch(fetch_request(topic, partition, offset)).await;
            let batches = fetched_batches(&data);
            let Some(last) = batches.last() else {
                assert_eq!(offset, data.high_watermark, "a consumer is stuck");
                return all;
            };
            for batch in batches.iter().filter(|batch| !batch.is_control()) {
                all.extend(batch.records().map(Result::unwrap).filter(|record| record.offset >= offset));
            }
            offset = last.last_offset() + 1;
        }
    }

    /// The values in partition 0, whose offsets must be dense from 0.
    pub async fn values(&self, topic: &str) -> Vec<String> {
        let records = self.records_from(topic, 0, 0).await;
        assert!(records.iter().map(|record| record.offset).eq(0..records.len() as i64));
        records.into_iter().map(|record| String::from_utf8(record.value.unwrap().to_vec()).unwrap()).collect()
    }
}
