//! What the log has and the table lacks, and how the two make batches again.

use bytes::Bytes;
use prost::Message;
use wadi_protocol::records::{self, Batch, BatchError, BatchOptions, Compression, Record};

use super::InLake;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{Partition, Segment};
use crate::storage::format::{self, FORMAT};

/// Small, so that a consumer with a low limit, or one that starts in the middle, gets little that it does not want.
const BATCH_BYTES_MAX: u64 = 64 * 1024;
/// A record above this may only have fitted its consumers' limits because it was compressed.
const UNCOMPRESSED_BYTES_MAX: u64 = 1024 * 1024;
/// Of offsets and of times within a batch. Some clients keep both in 32 bits.
const DELTA_MAX: u64 = i32::MAX as u64 / 2;
const RECORD_OVERHEAD_BYTES: usize = 12;
const HEADER_OVERHEAD_BYTES: usize = 2;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Side {
    /// Markers, aborted batches and emptied ones, end to end and with their offsets.
    #[prost(bytes = "bytes", tag = "1")]
    pub batches: Bytes,
    /// The committed records that no row gives back exactly, in order.
    #[prost(message, repeated, tag = "2")]
    pub records: Vec<StoredRecord>,
    /// The offsets of rows that are not the log's records, in order.
    #[prost(int64, repeated, tag = "3")]
    pub hidden: Vec<i64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct StoredRecord {
    #[prost(int64, tag = "1")]
    offset: i64,
    #[prost(sint64, tag = "2")]
    timestamp: i64,
    #[prost(bytes = "bytes", optional, tag = "3")]
    key: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    value: Option<Bytes>,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<StoredHeader>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredHeader {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", optional, tag = "2")]
    value: Option<Bytes>,
}

impl From<Record> for StoredRecord {
    fn from(Record { offset, timestamp, key, value, headers }: Record) -> Self {
        let headers = headers.into_iter().map(|(name, value)| StoredHeader { name, value }).collect();
        Self { offset, timestamp, key, value, headers }
    }
}

impl From<StoredRecord> for Record {
    fn from(StoredRecord { offset, timestamp, key, value, headers }: StoredRecord) -> Self {
        let headers = headers.into_iter().map(|header| (header.name, header.value)).collect();
        Self { offset, timestamp, key, value, headers }
    }
}

/// About what the record takes in an uncompressed batch.
pub fn plain_size(record: &Record) -> u64 {
    let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    let headers = record.headers.iter().map(|(name, value)| name.len() + length(value) + HEADER_OVERHEAD_BYTES);
    (length(&record.key) + length(&record.value) + headers.sum::<usize>() + RECORD_OVERHEAD_BYTES) as u64
}

fn unfit(cause: BatchError) -> Error {
    Error::Unreadable(format!("records of a single-copy range make no batch: {cause}"))
}

impl Side {
    /// `None` if there is nothing to store. It is the one value of a batch, which compresses it and has a checksum.
    pub fn object(&self) -> Result<Option<Bytes>> {
        if self.encoded_len() == 0 {
            return Ok(None);
        }
        let record = Record { value: Some(format::encode(self)), ..Record::default() };
        let options = BatchOptions { compression: Compression::Zstd, ..BatchOptions::default() };
        let batch = Batch::build(&[record], &options).map_err(unfit)?;
        Ok(Some([&[FORMAT][..], &batch.bytes()[..]].concat().into()))
    }

    pub(super) async fn read(cx: &Context<'_>, partition: Partition, place: &InLake) -> Result<Self> {
        if !place.has_side {
            return Ok(Self::default());
        }
        let name = Segment::blob_name(partition, place.id);
        let object = cx.storage().get_blob(&name, None).await?;
        let object = object.ok_or_else(|| Error::Vanished(format!("the object {name}")))?;
        let batch = Batch::parse(object.slice(object.len().min(1)..)).ok();
        let value =
            batch.filter(|batch| batch.verify_checksum().is_ok()).and_then(|it| it.records().next()?.ok()?.value);
        format::decode(&name, value.ok_or_else(|| Error::Unreadable(format!("the object {name} is damaged")))?)
    }

    /// Whether a reader takes this row of the table.
    pub(super) fn admits(&self, row: &Record) -> bool {
        self.hidden.binary_search(&row.offset).is_err()
            && self.records.binary_search_by_key(&row.offset, |record| record.offset).is_err()
    }

    /// The last batch reaches to `end`, so that a consumer gets past offsets that have no record.
    pub(super) fn assemble(self, mut rows: Vec<Record>, end: i64, log_append_time: bool) -> Result<Bytes> {
        rows.extend(self.records.into_iter().map(Record::from));
        rows.sort_by_key(|row| row.offset);
        let mut out = Output { bytes: Vec::new(), reached: 0, log_append_time };
        let mut rest = &rows[..];
        for batch in records::split(self.batches) {
            let batch = batch.map_err(unfit)?;
            let (before, after) = rest.split_at(rest.partition_point(|row| row.offset < batch.base_offset()));
            out.write(before, None)?;
            out.push(&batch);
            rest = after;
        }
        out.write(rest, Some(end))?;
        if out.reached < end {
            out.push(&Batch::spanning(end - 1..end, &[], Compression::None, false).map_err(unfit)?);
        }
        Ok(out.bytes.into())
    }
}

struct Output {
    bytes: Vec<u8>,
    reached: i64,
    log_append_time: bool,
}

impl Output {
    fn push(&mut self, batch: &Batch) {
        self.bytes.extend_from_slice(batch.bytes());
        self.reached = batch.last_offset() + 1;
    }

    fn write(&mut self, mut records: &[Record], reach: Option<i64>) -> Result<()> {
        while let Some(first) = records.first() {
            let (mut count, mut size) = (1, plain_size(first));
            while let Some(next) = records.get(count)
                && size + plain_size(next) <= BATCH_BYTES_MAX
                && self.may_share_a_batch(first, next)
            {
                (count, size) = (count + 1, size + plain_size(next));
            }
            let (taken, rest) = records.split_at(count);
            let reach = reach.filter(|end| rest.is_empty() && end.abs_diff(first.offset) <= DELTA_MAX);
            let offsets = first.offset..reach.unwrap_or(taken[count - 1].offset + 1);
            // Every client has gzip.
            let compression = if size > UNCOMPRESSED_BYTES_MAX { Compression::Gzip } else { Compression::None };
            self.push(&Batch::spanning(offsets, taken, compression, self.log_append_time).map_err(unfit)?);
            records = rest;
        }
        Ok(())
    }

    /// The broker's time is the batch's. And clients differ on a batch that mixes records with a time and without.
    fn may_share_a_batch(&self, first: &Record, next: &Record) -> bool {
        let is_free = !self.log_append_time && first.timestamp >= 0 && next.timestamp >= 0;
        next.offset.abs_diff(first.offset) <= DELTA_MAX
            && next.timestamp.abs_diff(first.timestamp) <= if is_free { DELTA_MAX } else { 0 }
    }
}
