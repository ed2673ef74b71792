//! A partition's log. One small item, the head, says all that there is; its conditional write is the only commit.
//!
//! Offsets below `Head::archived_end` are in the archive, a tree that upkeep alone writes. Then come the spilled pages
//! under `Head::roots`, and last the head's own entries.

mod append;
mod commit;
mod control;
mod guess;
mod head;
mod index;
pub mod lake;
mod markers;
mod producers;
mod read;
mod reader;
mod search;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod voucher;
mod walk;

use uuid::Uuid;

pub use append::{Admitted, Append, Appended, Candidate, Stored, append, repeated_batches};
pub use commit::{DIRTY_PARTITION, Dirty, Fence, fence_key};
pub use control::{advance_start, seal};
pub use head::{Head, LoadedHead, OpenTransaction, head, heads};
pub use index::{Abort, Entry, Origin, Page, PageRef, Place, Segment, Tree, Upload};
pub use markers::{Marker, write_marker};
pub use producers::{Producer, producers};
pub use read::{Plan, Reading, batches, load, plan};
pub use reader::Reader;
pub use search::{Found, aborts, first_at_or_after, largest_timestamp, size_bytes};
pub use voucher::{Voucher, void_vouchers};
pub use walk::Walk;

use crate::storage::ItemKey;

/// How often a reader starts again because upkeep moved what it was reading.
pub const REREADS_MAX: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic_id: Uuid,
    pub index: i32,
}

impl std::fmt::Display for Partition {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.topic_id, self.index)
    }
}

impl Partition {
    /// The inverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let (topic_id, index) = text.split_once('/')?;
        Some(Self { topic_id: topic_id.parse().ok()?, index: index.parse().ok()? })
    }

    pub fn head_key(self) -> ItemKey {
        ItemKey::new(format!("log/{self}"), "head")
    }
}
