//! Message sets of magic 0 and 1, which Produce 0-2 and Fetch 0-3 carry.
//!
//! A set is messages end to end. A compressed set is the value of one wrapper message.

use bytes::{BufMut, Bytes};

use super::header::{self, FRAMING_BYTES, LOG_APPEND_TIME, MAGIC, NO_TIMESTAMP};
use super::limits::Allowance;
use super::payload::Payload;
use super::record::{NO_HEADERS, RecordView};
use super::scan::{Scan, nullable_length};
use super::{Batch, BatchError, Compression};

/// The checksum covers everything from here on.
const MAGIC_AT: usize = FRAMING_BYTES + 4;
/// Converting down starts a new wrapper after this many plain bytes. A tiny record grows fivefold, so one wrapper for
/// a whole batch could take far more memory than the batch does.
const WRAPPER_PLAIN_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub magic: u8,
    pub compression: Compression,
    pub log_append_time: bool,
    pub record: RecordView<'a>,
}

impl<'a> Message<'a> {
    /// Checks and reads one whole entry, of the size that [`header::entry_size`] gave.
    pub fn parse(entry: &'a [u8]) -> Result<Self, BatchError> {
        let mut scan = Scan(entry);
        let offset = scan.i64()?;
        let _length = scan.i32()?;
        let stored = scan.i32()?.cast_unsigned();
        let computed = crc_fast::crc32_iso_hdlc(scan.0);
        let [magic, attributes] = scan.array()?;
        if magic >= MAGIC {
            return Err(BatchError::Invalid("it mixes message formats"));
        }
        if stored != computed {
            return Err(BatchError::Checksum { stored, computed });
        }
        let timestamp = if magic == 0 { NO_TIMESTAMP } else { scan.i64()? };
        let mut field = || scan.i32().and_then(|length| scan.nullable(length));
        let record = RecordView { offset, timestamp, key: field()?, value: field()?, headers: NO_HEADERS };
        if !scan.0.is_empty() {
            return Err(BatchError::Invalid("a message is longer than its fields"));
        }
        let compression = Compression::from_attributes(attributes)?;
        Ok(Self { magic, compression, log_append_time: magic > 0 && attributes & LOG_APPEND_TIME != 0, record })
    }

    fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_i64(self.record.offset);
        out.put_u64(0); // The length and the checksum, filled in below.
        out.put_u8(self.magic);
        out.put_u8(self.compression.attributes() | if self.log_append_time { LOG_APPEND_TIME } else { 0 });
        if self.magic > 0 {
            out.put_i64(self.record.timestamp);
        }
        for field in [self.record.key, self.record.value] {
            out.put_i32(nullable_length(field) as i32);
            out.put_slice(field.unwrap_or_default());
        }
        let entry = &mut out[start..];
        let length = (entry.len() - FRAMING_BYTES) as u32;
        let checksum = crc_fast::crc32_iso_hdlc(&entry[MAGIC_AT..]);
        entry[8..FRAMING_BYTES].copy_from_slice(&length.to_be_bytes());
        entry[FRAMING_BYTES..MAGIC_AT].copy_from_slice(&checksum.to_be_bytes());
    }
}

/// A produced set whose outer messages have been checked.
pub(super) struct MessageSet {
    bytes: Bytes,
    pub compression: Compression,
}

impl MessageSet {
    pub fn parse(bytes: Bytes, message_bytes_max: usize) -> Result<Self, BatchError> {
        let (_, first_magic) = header::whole_entry(&bytes)?;
        let mut compression = Compression::None;
        let mut rest = Scan(&bytes);
        while !rest.0.is_empty() {
            let (size, magic) = header::whole_entry(rest.0)?;
            if size > message_bytes_max {
                return Err(BatchError::TooLarge { bytes: size, bytes_max: message_bytes_max });
            }
            compression = Message::parse(rest.take(size)?)?.compression;
            if magic != first_magic {
                return Err(BatchError::Invalid("it mixes message formats"));
            }
            if compression == Compression::Zstd {
                return Err(BatchError::ZstdUnsupported);
            }
            if compression != Compression::None && size != bytes.len() {
                return Err(BatchError::Invalid("a compressed message must be the only one in its set"));
            }
        }
        Ok(Self { bytes, compression })
    }

    /// The messages that are not wrappers, end to end.
    pub fn payload(&self) -> Result<Payload, BatchError> {
        if self.compression == Compression::None {
            return Ok(Payload::new(self.bytes.clone(), Compression::None, 0));
        }
        let wrapper = Message::parse(&self.bytes)?;
        let value = wrapper.record.value.ok_or(BatchError::Invalid("a compressed message has a null value"))?;
        Ok(Payload::new(self.bytes.slice_ref(value), self.compression, wrapper.magic))
    }

    /// Shows `visit` every message that is not a wrapper.
    pub fn walk(
        &self,
        allowance: &mut Allowance,
        mut visit: impl FnMut(Message<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        if self.compression == Compression::None {
            return walk_payload(self.payload()?, allowance, visit);
        }
        let wrapper = Message::parse(&self.bytes)?;
        walk_payload(self.payload()?, allowance, |mut inner| {
            if inner.magic != wrapper.magic {
                return Err(BatchError::Invalid("a compressed message holds one of another magic"));
            }
            if inner.compression != Compression::None {
                return Err(BatchError::Invalid("a compressed message holds another compressed message"));
            }
            inner.log_append_time = wrapper.log_append_time;
            if wrapper.log_append_time {
                inner.record.timestamp = wrapper.record.timestamp;
            }
            visit(inner)
        })
    }
}

fn walk_payload(
    mut payload: Payload,
    allowance: &mut Allowance,
    mut visit: impl FnMut(Message<'_>) -> Result<(), BatchError>,
) -> Result<(), BatchError> {
    loop {
        let ahead = payload.peek(FRAMING_BYTES, allowance)?;
        if ahead.is_empty() {
            return Ok(());
        }
        let size = header::entry_size(ahead)?;
        visit(Message::parse(&payload.take(size, allowance)?)?)?;
    }
}

/// Appends the batch's records from `from_offset` on as a message set of magic 0 or 1, in the batch's compression.
/// Those formats have no headers and no control batches, so these are dropped. An error leaves `out` as it was.
pub fn convert_down(batch: &Batch, magic: i8, from_offset: i64, out: &mut Vec<u8>) -> Result<(), BatchError> {
    let Ok(magic @ (0 | 1)) = u8::try_from(magic) else {
        return Err(BatchError::Invalid("it can be converted only to magic 0 or 1"));
    };
    if batch.is_control() {
        return Ok(());
    }
    if batch.compression() == Compression::Zstd {
        return Err(BatchError::ZstdUnsupported);
    }
    let start = out.len();
    let mut writer = SetWriter {
        magic,
        compression: batch.compression(),
        log_append_time: magic > 0 && batch.is_log_append_time(),
        wrapper: None,
        out,
    };
    batch
        .walk(&mut Allowance::stored(), |record| if record.offset < from_offset { Ok(()) } else { writer.push(record) })
        .and_then(|_| writer.close_wrapper())
        .inspect_err(|_| out.truncate(start))
}

struct SetWriter<'a> {
    magic: u8,
    compression: Compression,
    log_append_time: bool,
    wrapper: Option<Wrapper>,
    out: &'a mut Vec<u8>,
}

struct Wrapper {
    first_offset: i64,
    last_offset: i64,
    max_timestamp: i64,
    plain: Vec<u8>,
}

impl SetWriter<'_> {
    fn message<'a>(&self, compression: Compression, record: RecordView<'a>) -> Message<'a> {
        Message { magic: self.magic, compression, log_append_time: self.log_append_time, record }
    }

    fn push(&mut self, record: RecordView<'_>) -> Result<(), BatchError> {
        let mut message = self.message(Compression::None, record);
        if self.compression == Compression::None {
            message.write(self.out);
            return Ok(());
        }
        let wrapper = self.wrapper.get_or_insert_with(|| Wrapper {
            first_offset: record.offset,
            last_offset: record.offset,
            max_timestamp: record.timestamp,
            plain: Vec::new(),
        });
        wrapper.last_offset = record.offset;
        wrapper.max_timestamp = wrapper.max_timestamp.max(record.timestamp);
        // Inner offsets are absolute in magic 0 and relative in magic 1.
        if self.magic > 0 {
            message.record.offset = record.offset.wrapping_sub(wrapper.first_offset);
        }
        message.write(&mut wrapper.plain);
        if wrapper.plain.len() < WRAPPER_PLAIN_BYTES { Ok(()) } else { self.close_wrapper() }
    }

    fn close_wrapper(&mut self) -> Result<(), BatchError> {
        let Some(Wrapper { last_offset, max_timestamp, plain, .. }) = self.wrapper.take() else { return Ok(()) };
        let value = self.compression.compress(&plain, None, self.magic)?;
        let record = RecordView {
            offset: last_offset,
            timestamp: max_timestamp,
            key: None,
            value: Some(&value),
            headers: NO_HEADERS,
        };
        self.message(self.compression, record).write(self.out);
        Ok(())
    }
}
