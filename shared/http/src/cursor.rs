//! From one partition's fetched bytes to its records.

use wadi_broker::Error;
use wadi_protocol::messages::fetch::PartitionData;
use wadi_protocol::records::{self, Aborts, Batch, BatchError, Record};

use crate::problem::{Result, check};

type Stream<T> = Box<dyn Iterator<Item = Result<T, BatchError>> + Send>;

/// Goes through one partition's fetched records as a `read_committed` consumer does, decompressing only as it goes.
pub struct Cursor {
    pub partition: i32,
    /// Past every record that has been given, and whatever had to be skipped.
    pub position: i64,
    pub stable_end: i64,
    batches: Stream<Batch>,
    /// What is left of the present batch, and where it ends.
    current: Option<(Stream<Record>, i64)>,
    aborts: Aborts,
}

impl Cursor {
    pub fn new(data: PartitionData, position: i64) -> Result<Self> {
        check(data.error_code, None)?;
        Ok(Self {
            partition: data.partition_index,
            position,
            stable_end: data.last_stable_offset,
            batches: Box::new(records::split(data.records.unwrap_or_default())),
            current: None,
            aborts: Aborts::new(&data.aborted_transactions.unwrap_or_default()),
        })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let damaged = |cause: BatchError| Error::Unreadable(cause.to_string());
        loop {
            if let Some((records, end)) = &mut self.current {
                match records.next().transpose().map_err(damaged)? {
                    Some(record) if record.offset < self.position => continue,
                    Some(record) => {
                        self.position = record.offset + 1;
                        return Ok(Some(record));
                    }
                    None => (self.position, self.current) = (self.position.max(*end), None),
                }
            }
            let Some(batch) = self.batches.next().transpose().map_err(damaged)? else { return Ok(None) };
            batch.verify_checksum().map_err(damaged)?;
            let records: Stream<Record> =
                if self.aborts.is_visible(&batch) { Box::new(batch.records()) } else { Box::new(std::iter::empty()) };
            self.current = Some((records, batch.last_offset() + 1));
        }
    }
}
