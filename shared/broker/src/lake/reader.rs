//! A partition's committed records, in slices of a bounded size.

use wadi_protocol::records::Record;

use super::LakeTopic;
use crate::dead_letters::weight;
use crate::error::{Error, Result};
use crate::log::{self, LoadedHead, Partition, REREADS_MAX, Reader};

/// What a record takes besides its bytes, as a record and as a row.
const RECORD_OVERHEAD_BYTES: usize = 192;
/// Bounds a slice's way through aborted records, and through entries that each hold very little.
const STEPS_PER_SLICE_MAX: usize = 8;

/// Says which state of a partition records were read from.
#[derive(Clone, Copy, Debug)]
pub struct ReadMark {
    pub(super) index: i32,
    erasures: u64,
}

/// It ends at what was the stable offset when it was opened.
pub struct LakeReader {
    loaded: LoadedHead,
    mark: ReadMark,
    stable: i64,
    reader: Reader,
}

impl LakeTopic {
    async fn heads(&self, indexes: impl Iterator<Item = i32>) -> Result<Vec<LoadedHead>> {
        let partitions: Vec<Partition> = indexes.map(|index| self.partition(index)).collect();
        log::heads(&self.cx(), &partitions).await
    }

    /// Takes partitions, each with the offset that the table has come to.
    pub async fn readers(&self, offsets: &[(i32, i64)]) -> Result<Vec<LakeReader>> {
        let heads = self.heads(offsets.iter().map(|(index, _)| *index)).await?;
        let open = |(loaded, &(index, offset)): (LoadedHead, &(i32, i64))| {
            loaded.check_unsealed()?;
            let head = &loaded.head;
            let (mark, from) = (ReadMark { index, erasures: head.erasures }, offset.max(head.start));
            Ok(LakeReader { mark, stable: head.last_stable_offset().max(from), reader: Reader::at(from), loaded })
        };
        heads.into_iter().zip(offsets).map(open).collect()
    }

    /// Whether all that was read under these marks may still be stored.
    pub async fn is_unerased(&self, marks: &[ReadMark]) -> Result<bool> {
        let heads = self.heads(marks.iter().map(|mark| mark.index)).await?;
        Ok(heads.iter().zip(marks).all(|(loaded, mark)| loaded.head.erasures == mark.erasures))
    }
}

impl LakeReader {
    pub fn index(&self) -> i32 {
        self.mark.index
    }

    pub fn mark(&self) -> ReadMark {
        self.mark
    }

    /// Everything before this has been handed out, or is nothing for a table.
    pub fn position(&self) -> i64 {
        self.reader.position()
    }

    pub fn is_at_end(&self) -> bool {
        self.position() >= self.stable
    }

    pub(super) fn log_end(&self) -> i64 {
        self.loaded.head.end
    }

    /// Whether some table has been given records of this partition before.
    pub fn was_taken_from(&self) -> bool {
        self.loaded.head.lake_end > 0
    }

    /// Stops at `bytes_max`, or before a record that `admits` turns down. The first record always comes, but
    /// there may be none although the reader has moved.
    pub async fn slice(
        &mut self,
        topic: &LakeTopic,
        bytes_max: usize,
        mut admits: impl FnMut(&Record) -> bool + Send,
    ) -> Result<Vec<Record>> {
        let (mut records, mut bytes, mut is_full, mut rereads) = (Vec::new(), 0, false, 0);
        for _ in 0..STEPS_PER_SLICE_MAX {
            if is_full || self.is_at_end() {
                break;
            }
            let cx = topic.cx();
            let take = |record: &Record, _: bool| {
                bytes += weight(record) + RECORD_OVERHEAD_BYTES;
                is_full = (!admits(record) || bytes > bytes_max) && !records.is_empty();
                if !is_full {
                    records.push(record.clone());
                }
                !is_full
            };
            match self.reader.read(&cx, &self.loaded, self.stable, take).await {
                Err(Error::Vanished(_)) if rereads < REREADS_MAX => {
                    rereads += 1;
                    self.loaded = log::head(&cx, self.loaded.partition).await?;
                    self.loaded.check_unsealed()?;
                    self.reader = Reader::at(self.position().max(self.loaded.head.start));
                }
                read => read?,
            }
        }
        Ok(records)
    }
}
