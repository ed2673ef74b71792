//! Shared makers of records and batches.

mod acceptance;
mod codecs;
mod fixtures;
mod limits;
mod properties;
mod stored;

use bytes::{BufMut, Bytes};

use super::header::{HEADER_BYTES, Header};
use super::legacy::MessageSet;
use super::limits::Allowance;
use super::*;
use crate::ErrorCode;

const NOW: i64 = 1_700_000_001_000;
const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

fn rules() -> Rules {
    Rules {
        produce_version: 9,
        now_ms: NOW,
        batch_bytes_max: 16 << 20,
        requires_key: false,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
        compression: None,
        compression_level: None,
    }
}

fn old_rules() -> Rules {
    Rules { produce_version: 2, ..rules() }
}

fn offer(bytes: impl AsRef<[u8]>, rules: &Rules) -> Result<Batch, Rejection> {
    accept(Bytes::copy_from_slice(bytes.as_ref()), rules, &mut Budget::default())
}

#[track_caller]
fn assert_refused(outcome: Result<Batch, Rejection>, code: ErrorCode, words: &str) {
    let rejection = outcome.unwrap_err();
    assert!(rejection.code == code && rejection.message.contains(words), "wanted {code} '{words}', got {rejection:?}");
}

fn sample(count: i64) -> Vec<Record> {
    let record = |offset| Record {
        offset,
        timestamp: NOW - 100 + offset,
        key: Some(format!("key {offset}").into()),
        value: Some(format!("value {offset}").into()),
        headers: Vec::new(),
    };
    (0..count).map(record).collect()
}

fn build(records: &[Record], compression: Compression) -> Batch {
    Batch::build(records, &BatchOptions { compression, ..BatchOptions::default() }).unwrap()
}

/// The records, after parsing the bytes afresh and checking their checksum.
fn read(batch: &Batch) -> Vec<Record> {
    let parsed = Batch::parse(batch.bytes().clone()).unwrap();
    assert_eq!(&parsed, batch);
    parsed.verify_checksum().unwrap();
    parsed.records().collect::<Result<_, _>>().unwrap()
}

fn payload(batch: &Batch) -> &[u8] {
    &batch.bytes()[HEADER_BYTES..]
}

/// The batch with another header and a correct checksum.
fn forge(batch: &Batch, change: impl FnOnce(&mut Header)) -> Vec<u8> {
    let mut header = batch.header;
    change(&mut header);
    header.write(payload(batch))
}

/// A batch around a payload that is taken as it is.
fn batch_around(payload: &[u8], compression: Compression, record_count: i32) -> Vec<u8> {
    let last_offset_delta = record_count - 1;
    Header { compression, record_count, last_offset_delta, first_timestamp: NOW - 100, ..Header::BLANK }.write(payload)
}

fn compress(plain: &[u8], compression: Compression) -> Vec<u8> {
    compression.compress(plain, None, 2).unwrap().into_owned()
}

/// A message of magic 0 or 1 with a null key.
fn message(magic: u8, attributes: u8, value: Option<&[u8]>) -> Vec<u8> {
    let mut body = vec![magic, attributes];
    if magic == 1 {
        body.put_i64(NOW);
    }
    body.put_i32(-1);
    body.put_i32(value.map_or(-1, |value| value.len() as i32));
    body.put_slice(value.unwrap_or_default());
    let mut entry = vec![0; 8];
    entry.put_u32(body.len() as u32 + 4);
    entry.put_u32(crc_fast::crc32_iso_hdlc(&body));
    [entry, body].concat()
}

fn down(batch: &Batch, magic: i8, from_offset: i64) -> Vec<u8> {
    let mut out = Vec::new();
    convert_down(batch, magic, from_offset, &mut out).unwrap();
    out
}

/// Reads a fetched message set by a consumer's rules for offsets.
fn consume(set: &[u8]) -> Vec<Record> {
    let mut rest = Bytes::copy_from_slice(set);
    let mut all = Vec::new();
    while !rest.is_empty() {
        let (size, magic) = header::whole_entry(&rest).unwrap();
        let entry = rest.split_to(size);
        let outer_offset = scan::Scan(&entry).i64().unwrap();
        let mut records = Vec::new();
        let collect = |legacy::Message { record, .. }: legacy::Message<'_>| {
            let (key, value) = (record.key.map(Bytes::copy_from_slice), record.value.map(Bytes::copy_from_slice));
            records.push(Record { offset: record.offset, timestamp: record.timestamp, key, value, headers: vec![] });
            Ok(())
        };
        MessageSet::parse(entry, usize::MAX).unwrap().walk(&mut Allowance::stored(), collect).unwrap();
        let shift = outer_offset - records.last().unwrap().offset;
        assert!(magic == 1 || shift == 0);
        all.extend(records.into_iter().map(|record| Record { offset: record.offset + shift, ..record }));
    }
    all
}

/// What is left of records in a format.
fn as_of_magic(records: &[Record], magic: i8) -> Vec<Record> {
    let reduce = |record: &Record| Record {
        timestamp: if magic == 0 { -1 } else { record.timestamp },
        headers: if magic < 2 { Vec::new() } else { record.headers.clone() },
        ..record.clone()
    };
    records.iter().map(reduce).collect()
}
