//! One record in the magic-2 format.

use bytes::Bytes;

use super::header::Header;
use super::limits::Allowance;
use super::payload::Payload;
use super::scan::{Scan, VARINT_BYTES_MAX, nullable_length, put_varint, varint_size};
use super::{BatchError, RECORD_HEADERS_MAX};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// In order. A key may repeat.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// A record that borrows its bytes, so that walking a batch allocates nothing for each one.
#[derive(Clone, Copy)]
pub(super) struct RecordView<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As on the wire: the count, then each header.
    pub headers: &'a [u8],
}

pub(super) const NO_HEADERS: &[u8] = &[0];

impl<'a> RecordView<'a> {
    /// Checks and reads what follows a record's length.
    pub fn parse(body: &'a [u8], batch: &Header) -> Result<Self, BatchError> {
        let mut scan = Scan(body);
        let _unused_attributes = scan.byte()?;
        let created = batch.first_timestamp.wrapping_add(scan.varlong()?);
        let record = Self {
            timestamp: if batch.log_append_time { batch.max_timestamp } else { created },
            offset: batch.base_offset.wrapping_add(scan.varint()?.into()),
            key: read_field(&mut scan)?,
            value: read_field(&mut scan)?,
            headers: scan.0,
        };
        record.for_each_header(|_, _| {})?;
        Ok(record)
    }

    fn for_each_header(&self, mut visit: impl FnMut(&'a [u8], Option<&'a [u8]>)) -> Result<(), BatchError> {
        let mut scan = Scan(self.headers);
        let count = match usize::try_from(scan.varint()?) {
            Ok(count) if count <= scan.0.len() => count,
            _ => return Err(BatchError::Invalid("a record's header count does not fit its length")),
        };
        if count > RECORD_HEADERS_MAX {
            return Err(BatchError::TooManyHeaders);
        }
        for _ in 0..count {
            let key = read_field(&mut scan)?.ok_or(BatchError::Invalid("a header has a null key"))?;
            visit(key, read_field(&mut scan)?);
        }
        if scan.0.is_empty() { Ok(()) } else { Err(BatchError::Invalid("a record is longer than its fields")) }
    }

    /// `body` is what this view was parsed from.
    pub fn to_record(self, body: &Bytes) -> Result<Record, BatchError> {
        let share = |part: &[u8]| body.slice_ref(part);
        let mut headers = Vec::new();
        self.for_each_header(|key, value| headers.push((share(key), value.map(share))))?;
        let (key, value) = (self.key.map(share), self.value.map(share));
        Ok(Record { offset: self.offset, timestamp: self.timestamp, key, value, headers })
    }

    pub fn write(&self, batch: &Header, out: &mut Vec<u8>) {
        let timestamp_delta = self.timestamp.wrapping_sub(batch.first_timestamp);
        let offset_delta = self.offset.wrapping_sub(batch.base_offset);
        let field_size = |field| varint_size(nullable_length(field)) + field.map_or(0, <[u8]>::len);
        let deltas_size = varint_size(timestamp_delta) + varint_size(offset_delta);
        let length = 1 + deltas_size + field_size(self.key) + field_size(self.value) + self.headers.len();
        put_varint(out, length as i64);
        out.push(0);
        put_varint(out, timestamp_delta);
        put_varint(out, offset_delta);
        write_field(self.key, out);
        write_field(self.value, out);
        out.extend_from_slice(self.headers);
    }
}

impl Record {
    /// A view of this record, with its headers encoded into `scratch`.
    pub(super) fn view<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<RecordView<'a>, BatchError> {
        if self.headers.len() > RECORD_HEADERS_MAX {
            return Err(BatchError::TooManyHeaders);
        }
        scratch.clear();
        put_varint(scratch, self.headers.len() as i64);
        for (key, value) in &self.headers {
            write_field(Some(key), scratch);
            write_field(value.as_deref(), scratch);
        }
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        Ok(RecordView { offset: self.offset, timestamp: self.timestamp, key, value, headers: scratch })
    }
}

fn read_field<'a>(scan: &mut Scan<'a>) -> Result<Option<&'a [u8]>, BatchError> {
    let length = scan.varint()?;
    scan.nullable(length)
}

fn write_field(field: Option<&[u8]>, out: &mut Vec<u8>) {
    put_varint(out, nullable_length(field));
    out.extend_from_slice(field.unwrap_or_default());
}

/// Cuts a batch's payload into records, and holds it to the count in the header.
pub(super) struct RecordReader {
    pub payload: Payload,
    pub records_left: i32,
}

impl RecordReader {
    pub fn next_body(&mut self, allowance: &mut Allowance) -> Result<Option<Bytes>, BatchError> {
        let ahead = self.payload.peek(VARINT_BYTES_MAX, allowance)?;
        match (self.records_left > 0, ahead.is_empty()) {
            (true, false) => self.records_left -= 1,
            (false, true) => return Ok(None),
            (true, true) => return Err(BatchError::Invalid("it holds fewer records than its header counts")),
            (false, false) => return Err(BatchError::Invalid("it holds more records than its header counts")),
        }
        let mut scan = Scan(ahead);
        let length =
            usize::try_from(scan.varint()?).map_err(|_| BatchError::Invalid("a record's length is negative"))?;
        let length_size = ahead.len() - scan.0.len();
        self.payload.skip(length_size);
        self.payload.take(length, allowance).map(Some)
    }
}
