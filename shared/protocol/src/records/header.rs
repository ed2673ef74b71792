//! The fixed start of a magic-2 batch, and the framing that it shares with older messages.

use bytes::BufMut;

use super::scan::Scan;
use super::{BatchError, Compression};

pub(super) const MAGIC: u8 = 2;
/// What a batch takes before its first record.
pub const HEADER_BYTES: usize = 61;
/// The offset and the length, with which an entry of any magic starts.
pub(super) const FRAMING_BYTES: usize = 12;
pub(super) const NO_TIMESTAMP: i64 = -1;

const MAGIC_AT: usize = 16;
const CHECKSUM_AT: usize = 17;
/// The checksum covers everything from here on.
const ATTRIBUTES_AT: usize = 21;
/// A magic-0 message with no key and no value.
const ENTRY_LENGTH_MIN: usize = 14;

pub(super) const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;

/// The size that the entry at the start of `bytes` declares, framing included.
pub(super) fn entry_size(bytes: &[u8]) -> Result<usize, BatchError> {
    let Some(framing) = bytes.get(8..FRAMING_BYTES) else {
        return Err(BatchError::Truncated { needed: FRAMING_BYTES, present: bytes.len() });
    };
    match usize::try_from(Scan(framing).i32()?) {
        Ok(length) if length >= ENTRY_LENGTH_MIN => Ok(FRAMING_BYTES + length),
        _ => Err(BatchError::Corrupt("its length is less than that of an empty message")),
    }
}

/// The size and magic of the entry at the start of `bytes`, which must hold all of it.
pub(super) fn whole_entry(bytes: &[u8]) -> Result<(usize, u8), BatchError> {
    let size = entry_size(bytes)?;
    match bytes.get(MAGIC_AT) {
        Some(&magic) if magic > MAGIC => Err(BatchError::Corrupt("its magic byte is not 0, 1 or 2")),
        Some(&magic) if size <= bytes.len() => Ok((size, magic)),
        _ => Err(BatchError::Truncated { needed: size, present: bytes.len() }),
    }
}

/// Appends a whole batch with another base offset and leader epoch 0. The checksum covers neither.
pub(super) fn write_stamped(batch: &[u8], base_offset: i64, out: &mut Vec<u8>) {
    out.reserve(batch.len());
    out.put_i64(base_offset);
    out.put_slice(&batch[8..FRAMING_BYTES]);
    out.put_i32(0);
    out.put_slice(&batch[MAGIC_AT..]);
}

pub(super) fn verify_checksum(batch: &[u8]) -> Result<(), BatchError> {
    let stored = Scan(&batch[CHECKSUM_AT..]).i32()?.cast_unsigned();
    let computed = crc_fast::crc32_iscsi(&batch[ATTRIBUTES_AT..]);
    if stored == computed { Ok(()) } else { Err(BatchError::Checksum { stored, computed }) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub base_offset: i64,
    pub compression: Compression,
    pub log_append_time: bool,
    pub transactional: bool,
    pub control: bool,
    /// Whether `first_timestamp` is a delete horizon. Records count their timestamps from it either way.
    pub has_delete_horizon: bool,
    pub last_offset_delta: i32,
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    pub const BLANK: Self = Self {
        base_offset: 0,
        compression: Compression::None,
        log_append_time: false,
        transactional: false,
        control: false,
        has_delete_horizon: false,
        last_offset_delta: 0,
        first_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    /// Reads the header of an entry whose magic is 2.
    pub fn read(entry: &[u8]) -> Result<Self, BatchError> {
        if entry.len() < HEADER_BYTES {
            return Err(BatchError::Corrupt("its length is less than that of a batch header"));
        }
        let mut scan = Scan(&entry[ATTRIBUTES_AT..]);
        let [_, attributes] = scan.array()?;
        Ok(Self {
            base_offset: Scan(entry).i64()?,
            compression: Compression::from_attributes(attributes)?,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            transactional: attributes & TRANSACTIONAL != 0,
            control: attributes & CONTROL != 0,
            has_delete_horizon: attributes & DELETE_HORIZON != 0,
            last_offset_delta: scan.i32()?,
            first_timestamp: scan.i64()?,
            max_timestamp: scan.i64()?,
            producer_id: scan.i64()?,
            producer_epoch: i16::from_be_bytes(scan.array()?),
            base_sequence: scan.i32()?,
            record_count: scan.i32()?,
        })
    }

    /// A whole batch of this header and `payload`, which is already compressed and shorter than 2 GiB.
    pub fn write(&self, payload: &[u8]) -> Vec<u8> {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let attributes = self.compression.attributes()
            | flag(self.log_append_time, LOG_APPEND_TIME)
            | flag(self.transactional, TRANSACTIONAL)
            | flag(self.control, CONTROL)
            | flag(self.has_delete_horizon, DELETE_HORIZON);

        let mut out = Vec::with_capacity(HEADER_BYTES + payload.len());
        out.put_i64(self.base_offset);
        out.put_u32((HEADER_BYTES - FRAMING_BYTES + payload.len()) as u32);
        out.put_i32(0); // The leader epoch.
        out.put_u8(MAGIC);
        out.put_u32(0); // The checksum, filled in below.
        out.put_u16(attributes.into());
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.first_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        out.put_slice(payload);
        let checksum = crc_fast::crc32_iscsi(&out[ATTRIBUTES_AT..]);
        out[CHECKSUM_AT..ATTRIBUTES_AT].copy_from_slice(&checksum.to_be_bytes());
        out
    }
}
