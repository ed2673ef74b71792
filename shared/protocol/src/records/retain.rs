//! Compaction's rewrite of one batch.

use super::build::Builder;
use super::header::{Header, NO_TIMESTAMP};
use super::limits::Allowance;
use super::{Batch, BatchError, Compression, Record};

impl Batch {
    /// This batch with only the records that `keep` wants, which sees each once and in order. The offset range and
    /// the producer's fields stay. If nothing changes, so do the bytes.
    ///
    /// `delete_horizon` is stamped on a batch that has none yet and keeps a tombstone or a marker. For a marker, pass
    /// it only once the transaction's records are gone.
    ///
    /// A batch that keeps no record is a bare header, as in Kafka: its max timestamp stays, and it has neither
    /// compression nor a delete horizon.
    pub fn retain(
        &self,
        mut keep: impl FnMut(&Record) -> bool,
        delete_horizon: Option<i64>,
    ) -> Result<Self, BatchError> {
        let mut verdicts = Vec::new();
        let mut keeps_expiring = false;
        for record in self.records() {
            let record = record?;
            let kept = keep(&record);
            keeps_expiring |= kept && (record.value.is_none() || self.is_control());
            verdicts.push(kept);
        }
        let new_horizon = delete_horizon.filter(|_| keeps_expiring && self.delete_horizon().is_none());
        if new_horizon.is_none() && !verdicts.contains(&false) {
            return Ok(self.clone());
        }
        if !verdicts.contains(&true) {
            return Ok(self.emptied());
        }

        let mut builder = Builder::new(match new_horizon {
            Some(first_timestamp) => Header { has_delete_horizon: true, first_timestamp, ..self.header },
            None => self.header,
        });
        let mut verdicts = verdicts.into_iter();
        self.walk(&mut Allowance::stored(), |record| match verdicts.next() {
            Some(true) => builder.push(record),
            _ => Ok(()),
        })?;
        builder.finish(None)
    }

    fn emptied(&self) -> Self {
        let header = Header {
            compression: Compression::None,
            has_delete_horizon: false,
            first_timestamp: NO_TIMESTAMP,
            record_count: 0,
            ..self.header
        };
        Self::assemble(header, &[])
    }
}
