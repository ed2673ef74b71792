//! A partition's committed records, one at a time. It keeps its place, so that a large batch is read and decompressed
//! once however many steps it is taken in.

use std::collections::VecDeque;

use wadi_protocol::records::{Batch, BatchError, Record};

use super::{Abort, LoadedHead, Reading};
use crate::context::Context;
use crate::error::{Error, Result};

const LOAD_BYTES_MAX: u64 = 1024 * 1024;
const LOAD_ENTRIES_MAX: usize = 128;
/// Enough to fill a trigger's event. It bounds a step through aborted records.
const LOADS_PER_STEP_MAX: usize = 16;

pub struct Reader {
    /// Everything before this has been handed out or passed over.
    position: i64,
    loaded_to: i64,
    batches: VecDeque<(i64, Batch)>,
    records: Box<dyn Iterator<Item = Result<Record, BatchError>> + Send>,
    is_log_append_time: bool,
    turned_down: Option<Record>,
}

impl Reader {
    pub fn at(position: i64) -> Self {
        let (batches, records) = (VecDeque::new(), Box::new(std::iter::empty()));
        Self { position, loaded_to: position, batches, records, is_log_append_time: false, turned_down: None }
    }

    pub fn position(&self) -> i64 {
        self.position
    }

    /// Offers `take` the records before `upto`, with whether their time is the broker's, until it turns one down.
    /// `upto` is at most the stable offset. After an error the reader is of no further use.
    pub async fn read(
        &mut self,
        cx: &Context<'_>,
        loaded: &LoadedHead,
        upto: i64,
        mut take: impl FnMut(&Record, bool) -> bool,
    ) -> Result<()> {
        for _ in 0..LOADS_PER_STEP_MAX {
            while let Some(record) = self.next_record()? {
                if record.offset >= upto || !take(&record, self.is_log_append_time) {
                    (self.position, self.turned_down) = (record.offset.min(upto), Some(record));
                    return Ok(());
                }
            }
            self.position = self.loaded_to.min(upto);
            if self.position == upto {
                break;
            }
            self.load(cx, loaded).await?;
        }
        Ok(())
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        let position = self.position;
        let damaged = |cause| Error::Unreadable(format!("a batch at or after offset {position} is damaged: {cause}"));
        loop {
            if let Some(record) = self.turned_down.take().map(Ok).or_else(|| self.records.next()) {
                match record.map_err(damaged)? {
                    record if record.offset >= position => return Ok(Some(record)),
                    _ => continue,
                }
            }
            let Some((base, batch)) = self.batches.pop_front() else { return Ok(None) };
            batch.verify_checksum().map_err(damaged)?;
            self.is_log_append_time = batch.is_log_append_time();
            self.records = Box::new(batch.at_offset(base).records());
        }
    }

    async fn load(&mut self, cx: &Context<'_>, loaded: &LoadedHead) -> Result<()> {
        let (from, stable) = (self.loaded_to, loaded.head.last_stable_offset());
        let reading = Reading { offsets: from..stable, bytes_max: LOAD_BYTES_MAX, entries_max: LOAD_ENTRIES_MAX };
        let entries = super::plan(cx, loaded, reading).await?.entries;
        let upto = entries.last().map_or(stable, |last| last.end.min(stable));
        let aborts = super::aborts(cx, loaded, from..upto).await?;
        let wanted: Vec<_> = entries.iter().map(|entry| (loaded.partition, entry)).collect();
        for (entry, bytes) in entries.iter().zip(super::load(cx, &wanted).await) {
            for (base, batch) in super::batches(entry, bytes?)? {
                let is_wanted = base < upto && base + batch.offset_count() > from;
                if is_wanted && !batch.is_control() && !is_aborted(&aborts, base, &batch) {
                    self.batches.push_back((base, batch));
                }
            }
        }
        self.loaded_to = upto;
        Ok(())
    }
}

fn is_aborted(aborts: &[Abort], base: i64, batch: &Batch) -> bool {
    let covers = |abort: &Abort| (abort.first_offset..abort.marker_offset).contains(&base);
    batch.is_transactional() && aborts.iter().any(|abort| abort.producer_id == batch.producer_id() && covers(abort))
}
