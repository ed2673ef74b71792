//! Writing new batches, transaction markers among them.

use std::ops::Range;

use super::header::{Header, MAGIC, NO_TIMESTAMP};
use super::record::{NO_HEADERS, RecordView};
use super::{BATCH_DECOMPRESSED_BYTES_MAX, Batch, BatchError, Compression, Record};

/// A marker's key is a version and then one of these types, each of 16 bits.
const ABORT: u8 = 0;
const COMMIT: u8 = 1;
/// A version of 16 bits and a coordinator epoch of 32, both 0.
const MARKER_VALUE: [u8; 6] = [0; 6];

/// The default is uncompressed and from no particular producer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchOptions {
    pub compression: Compression,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub transactional: bool,
}

impl Default for BatchOptions {
    fn default() -> Self {
        let Header { compression, producer_id, producer_epoch, base_sequence, transactional, .. } = Header::BLANK;
        Self { compression, producer_id, producer_epoch, base_sequence, transactional }
    }
}

impl Batch {
    /// The first record's offset is the base offset, and the others must ascend from it. Records whose offsets are
    /// all 0 are numbered 0, 1, 2 and so on.
    pub fn build(records: &[Record], options: &BatchOptions) -> Result<Self, BatchError> {
        let first = records.first().ok_or(BatchError::Invalid("it has no records"))?;
        let &BatchOptions { compression, producer_id, producer_epoch, base_sequence, transactional } = options;
        let mut builder = Builder::new(Header {
            base_offset: first.offset,
            compression,
            transactional,
            producer_id,
            producer_epoch,
            base_sequence,
            ..Header::BLANK
        });
        let unnumbered = records.iter().all(|record| record.offset == 0);
        let mut scratch = Vec::new();
        for (index, record) in (0..).zip(records) {
            let offset = if unnumbered { index } else { record.offset };
            builder.push(RecordView { offset, ..record.view(&mut scratch)? })?;
            if builder.plain_size() > BATCH_DECOMPRESSED_BYTES_MAX {
                return Err(BatchError::DecompressedTooLarge { bytes_max: BATCH_DECOMPRESSED_BYTES_MAX });
            }
        }
        builder.finish(None)
    }

    /// From no particular producer, and over all of `offsets`, although some or all have no record. With
    /// `log_append_time`, all records get the first one's timestamp.
    pub fn spanning(
        offsets: Range<i64>,
        records: &[Record],
        compression: Compression,
        log_append_time: bool,
    ) -> Result<Self, BatchError> {
        let last_offset_delta = i32::try_from(offsets.end - offsets.start - 1).ok().filter(|delta| *delta >= 0);
        let mut builder = Builder::new(Header {
            base_offset: offsets.start,
            compression,
            log_append_time,
            last_offset_delta: last_offset_delta.ok_or(BatchError::Invalid("it spans no offsets, or too many"))?,
            max_timestamp: records.first().map_or(NO_TIMESTAMP, |first| first.timestamp),
            ..Header::BLANK
        });
        let mut scratch = Vec::new();
        for record in records {
            builder.push(record.view(&mut scratch)?)?;
        }
        builder.finish(None)
    }

    /// The control batch that ends a producer's transaction in a partition.
    pub fn marker(producer_id: i64, producer_epoch: i16, commit: bool, timestamp: i64) -> Self {
        let header = Header {
            transactional: true,
            control: true,
            first_timestamp: timestamp,
            max_timestamp: timestamp,
            producer_id,
            producer_epoch,
            record_count: 1,
            ..Header::BLANK
        };
        let key = [0, 0, 0, if commit { COMMIT } else { ABORT }];
        let record =
            RecordView { offset: 0, timestamp, key: Some(&key), value: Some(&MARKER_VALUE), headers: NO_HEADERS };
        let mut payload = Vec::new();
        record.write(&header, &mut payload);
        Self::assemble(header, &payload)
    }

    /// Whether this marker commits or aborts. `None` for any other batch, and for a marker that compaction emptied.
    pub fn marker_commits(&self) -> Option<bool> {
        if !self.is_control() {
            return None;
        }
        match self.records().next()?.ok()?.key?.get(2..4)? {
            [0, ABORT] => Some(false),
            [0, COMMIT] => Some(true),
            _ => None,
        }
    }
}

pub(super) struct Builder {
    header: Header,
    plain: Vec<u8>,
    next_offset_delta: i64,
}

impl Builder {
    /// The records decide the count and the timestamps, except for a delete horizon or a log-append time in
    /// `template`. They widen its offset range if they pass it.
    pub fn new(template: Header) -> Self {
        let max_timestamp = if template.log_append_time { template.max_timestamp } else { NO_TIMESTAMP };
        Self { header: Header { record_count: 0, max_timestamp, ..template }, plain: Vec::new(), next_offset_delta: 0 }
    }

    pub fn push(&mut self, record: RecordView<'_>) -> Result<(), BatchError> {
        let header = &mut self.header;
        let offset_delta = record.offset.checked_sub(header.base_offset);
        let Some(offset_delta) = offset_delta.filter(|delta| (self.next_offset_delta..i32::MAX.into()).contains(delta))
        else {
            return Err(BatchError::Invalid("its records' offsets do not ascend, or lie too far apart"));
        };
        self.next_offset_delta = offset_delta + 1;
        header.last_offset_delta = header.last_offset_delta.max(offset_delta as i32);
        if header.record_count == 0 && !header.has_delete_horizon {
            header.first_timestamp = record.timestamp;
        }
        if !header.log_append_time {
            header.max_timestamp = header.max_timestamp.max(record.timestamp);
        }
        header.record_count += 1;
        record.write(header, &mut self.plain);
        Ok(())
    }

    pub fn plain_size(&self) -> usize {
        self.plain.len()
    }

    pub fn finish(self, level: Option<i32>) -> Result<Batch, BatchError> {
        Ok(Batch::assemble(self.header, &self.header.compression.compress(&self.plain, level, MAGIC)?))
    }
}
