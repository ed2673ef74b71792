//! One magic-2 batch, read without changing it.

use std::{fmt, iter};

use bytes::Bytes;

use super::header::{self, HEADER_BYTES, Header, MAGIC};
use super::limits::Allowance;
use super::payload::Payload;
use super::record::{RecordReader, RecordView};
use super::{BatchError, Compression, Record};

/// One whole magic-2 batch with a sane header. Cloning shares the bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Batch {
    pub(super) bytes: Bytes,
    pub(super) header: Header,
}

/// The batches that lie end to end in `bytes`. The first error ends the iteration; a last batch that is cut short
/// gives [`BatchError::Truncated`].
pub fn split(mut bytes: Bytes) -> impl Iterator<Item = Result<Batch, BatchError>> {
    until_error(move || {
        if bytes.is_empty() {
            return Ok(None);
        }
        let (size, _) = header::whole_entry(&bytes)?;
        Batch::parse(bytes.split_to(size)).map(Some)
    })
}

fn until_error<T>(
    mut next: impl FnMut() -> Result<Option<T>, BatchError>,
) -> impl Iterator<Item = Result<T, BatchError>> {
    let mut ended = false;
    iter::from_fn(move || {
        let item = if ended { None } else { next().transpose() };
        ended = !matches!(item, Some(Ok(_)));
        item
    })
}

impl Batch {
    /// Checks the header alone: neither the checksum nor the records.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        let (size, magic) = header::whole_entry(&bytes)?;
        if magic != MAGIC {
            return Err(BatchError::Invalid("its magic is not 2"));
        }
        if size != bytes.len() {
            return Err(BatchError::Invalid("more bytes follow it"));
        }
        let batch = Self { header: Header::read(&bytes)?, bytes };
        if batch.last_offset_delta() < 0 || !(0..=batch.offset_count()).contains(&batch.record_count().into()) {
            return Err(BatchError::Invalid("its record count does not fit its offset range"));
        }
        Ok(batch)
    }

    pub(super) fn assemble(header: Header, payload: &[u8]) -> Self {
        Self { bytes: header.write(payload).into(), header }
    }

    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        header::verify_checksum(&self.bytes)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn base_offset(&self) -> i64 {
        self.header.base_offset
    }

    pub fn last_offset_delta(&self) -> i32 {
        self.header.last_offset_delta
    }

    pub fn last_offset(&self) -> i64 {
        self.base_offset().wrapping_add(self.last_offset_delta().into())
    }

    /// How many offsets the batch spans. After compaction it has fewer records than that.
    pub fn offset_count(&self) -> i64 {
        i64::from(self.last_offset_delta()) + 1
    }

    pub fn record_count(&self) -> i32 {
        self.header.record_count
    }

    pub fn max_timestamp(&self) -> i64 {
        self.header.max_timestamp
    }

    pub fn producer_id(&self) -> i64 {
        self.header.producer_id
    }

    pub fn producer_epoch(&self) -> i16 {
        self.header.producer_epoch
    }

    pub fn base_sequence(&self) -> i32 {
        self.header.base_sequence
    }

    /// Sequences wrap from `i32::MAX` to 0. A batch without one gives -1.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence() < 0 {
            return -1;
        }
        self.base_sequence().wrapping_add(self.last_offset_delta()) & i32::MAX
    }

    pub fn compression(&self) -> Compression {
        self.header.compression
    }

    pub fn is_transactional(&self) -> bool {
        self.header.transactional
    }

    pub fn is_control(&self) -> bool {
        self.header.control
    }

    pub fn is_log_append_time(&self) -> bool {
        self.header.log_append_time
    }

    /// The time from which compaction may drop the batch's tombstones or its marker.
    pub fn delete_horizon(&self) -> Option<i64> {
        self.header.has_delete_horizon.then_some(self.header.first_timestamp)
    }

    /// Appends a copy with that base offset and leader epoch 0.
    pub fn write_at(&self, base_offset: i64, out: &mut Vec<u8>) {
        header::write_stamped(&self.bytes, base_offset, out);
    }

    /// A copy with that base offset and leader epoch 0.
    pub fn at_offset(&self, base_offset: i64) -> Self {
        let mut bytes = Vec::new();
        self.write_at(base_offset, &mut bytes);
        Self { bytes: bytes.into(), header: Header { base_offset, ..self.header } }
    }

    /// Decompresses as it goes; the first error ends the iteration. Keys and values share the buffer that they were
    /// read from, so copy those that are kept for long.
    pub fn records(&self) -> impl Iterator<Item = Result<Record, BatchError>> + use<> {
        let header = self.header;
        let mut reader = self.reader();
        let mut allowance = Allowance::stored();
        until_error(move || {
            let Some(body) = reader.next_body(&mut allowance)? else { return Ok(None) };
            RecordView::parse(&body, &header)?.to_record(&body).map(Some)
        })
    }

    /// Shows every record to `visit`. Returns whether the compressed stream [is portable](Payload::is_portable).
    pub(super) fn walk(
        &self,
        allowance: &mut Allowance,
        mut visit: impl FnMut(RecordView<'_>) -> Result<(), BatchError>,
    ) -> Result<bool, BatchError> {
        let mut reader = self.reader();
        while let Some(body) = reader.next_body(allowance)? {
            visit(RecordView::parse(&body, &self.header)?)?;
        }
        Ok(reader.payload.is_portable())
    }

    pub(super) fn payload(&self) -> Payload {
        Payload::new(self.bytes.slice(HEADER_BYTES..), self.compression(), MAGIC)
    }

    fn reader(&self) -> RecordReader {
        RecordReader { payload: self.payload(), records_left: self.record_count() }
    }
}

/// Leaves out the records, which are users' data.
impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Batch").field("size", &self.size()).field("header", &self.header).finish()
    }
}
