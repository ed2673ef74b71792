//! Entries, which say where a run of batches is, and the immutable pages that hold them.

use bytes::Bytes;
use wadi_envelope::TimedId;

use super::Partition;
use super::lake::{InLake, Part};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::parts::upload_name;
use crate::storage::{ItemKey, key_number};

/// Whole batches, one after another, from the first one's base offset to just past the last one's last offset.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    #[prost(int64, tag = "1")]
    pub base: i64,
    #[prost(int64, tag = "2")]
    pub end: i64,
    #[prost(sint64, tag = "3")]
    pub max_timestamp: i64,
    #[prost(uint64, tag = "4")]
    pub size: u64,
    /// Absent for a marker, and in the archive.
    #[prost(message, optional, tag = "5")]
    pub origin: Option<Origin>,
    #[prost(oneof = "Place", tags = "6, 7, 8, 11")]
    pub place: Option<Place>,
    /// The transactions that a marker in this entry aborted.
    #[prost(message, repeated, tag = "9")]
    pub aborts: Vec<Abort>,
    /// In the archive: a time by which those of its batches that have no timestamp had been written.
    #[prost(int64, optional, tag = "10")]
    pub undated_ms: Option<i64>,
}

impl Entry {
    pub fn in_lake(&self) -> Option<&InLake> {
        match &self.place {
            Some(Place::Lake(place)) => Some(place),
            _ => None,
        }
    }

    pub fn lake_parts(&self) -> &[Part] {
        self.in_lake().map_or(&[], |place| &place.parts)
    }

    /// What reading it gives, which for rows of a table is more than is stored.
    pub fn served_size(&self) -> u64 {
        self.in_lake().map_or(self.size, |place| place.plain_size)
    }

    /// How many objects or files a reader goes to.
    pub fn source_count(&self) -> usize {
        self.lake_parts().len().max(1)
    }

    /// For a reader that wants nothing before `from`. Files that have only such records may be gone.
    pub fn narrowed(mut self, from: i64) -> Self {
        if let Some(Place::Lake(place)) = &mut self.place {
            place.parts.retain(|part| part.range.end > from);
        }
        self
    }
}

/// Which batches of which flush an entry holds, so that a copy of the flush finds them.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Origin {
    #[prost(message, required, tag = "1")]
    pub flush: TimedId,
    /// The partition's position in the flush.
    #[prost(uint32, tag = "2")]
    pub slot: u32,
    #[prost(uint32, tag = "3")]
    pub first_batch: u32,
    #[prost(uint32, tag = "4")]
    pub batch_count: u32,
}

/// Only in the archive do batches carry their offsets. Elsewhere they follow densely from the entry's base, because the
/// bytes were stored before the offsets were known.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Place {
    #[prost(message, tag = "6")]
    Upload(Upload),
    #[prost(bytes = "bytes", tag = "7")]
    Inline(Bytes),
    #[prost(message, tag = "8")]
    Segment(Segment),
    #[prost(message, tag = "11")]
    Lake(InLake),
}

/// A position in the object that one attempt at the entry's flush uploaded.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Upload {
    #[prost(fixed32, tag = "1")]
    pub attempt: u32,
    #[prost(uint64, tag = "2")]
    pub start: u64,
}

impl Upload {
    pub fn blob_name(flush: TimedId, attempt: u32) -> String {
        upload_name(flush, format_args!("{attempt:08x}"))
    }
}

/// A position in an object that upkeep wrote for this partition alone.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Segment {
    #[prost(message, required, tag = "1")]
    pub id: TimedId,
    #[prost(uint64, tag = "2")]
    pub start: u64,
}

impl Segment {
    /// What the names of all a topic's segments start with.
    pub fn blob_prefix(topic_id: uuid::Uuid) -> String {
        format!("segments/{topic_id}/")
    }

    pub fn blob_name(Partition { topic_id, index }: Partition, id: TimedId) -> String {
        format!("{}{index}/{}-{:016x}", Self::blob_prefix(topic_id), key_number(id.time_ms), id.nonce)
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Abort {
    #[prost(sfixed64, tag = "1")]
    pub producer_id: i64,
    #[prost(int64, tag = "2")]
    pub first_offset: i64,
    #[prost(int64, tag = "3")]
    pub marker_offset: i64,
}

/// Its children's offsets come before those of its own entries.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Page {
    #[prost(message, repeated, tag = "1")]
    pub children: Vec<PageRef>,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Entry>,
}

/// Names a page, and sums up all that is under it, so that a search can pass it by unread.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct PageRef {
    #[prost(int64, tag = "1")]
    pub base: i64,
    #[prost(int64, tag = "2")]
    pub end: i64,
    /// Fresh on each try, so that a stalled writer can't replace a page that is in use.
    #[prost(fixed64, tag = "3")]
    pub nonce: u64,
    /// Zero for a page without children.
    #[prost(uint32, tag = "4")]
    pub height: u32,
    #[prost(sint64, tag = "5")]
    pub max_timestamp: i64,
    #[prost(uint64, tag = "6")]
    pub size: u64,
    /// The least first offset of the transactions aborted here.
    #[prost(int64, optional, tag = "7")]
    pub aborted_from: Option<i64>,
    #[prost(int64, optional, tag = "8")]
    pub oldest_flush_ms: Option<i64>,
    #[prost(int64, optional, tag = "9")]
    pub newest_flush_ms: Option<i64>,
    #[prost(uint64, tag = "10")]
    pub lake_entries: u64,
    /// The sum of their [`InLake::listing`].
    #[prost(fixed64, tag = "11")]
    pub lake_listing: u64,
    #[prost(bool, tag = "12")]
    pub names_dropped_file: bool,
}

impl PageRef {
    fn of_entry(entry: &Entry) -> Self {
        let flush_ms = entry.origin.map(|origin| origin.flush.time_ms);
        Self {
            base: entry.base,
            end: entry.end,
            max_timestamp: entry.max_timestamp,
            size: entry.size,
            aborted_from: entry.aborts.iter().map(|abort| abort.first_offset).min(),
            oldest_flush_ms: flush_ms,
            newest_flush_ms: flush_ms,
            lake_entries: entry.in_lake().is_some().into(),
            lake_listing: entry.in_lake().map_or(0, |place| place.listing),
            names_dropped_file: entry.lake_parts().iter().any(|part| part.is_dropped),
            ..Self::default()
        }
    }

    fn followed_by(self, next: Self) -> Self {
        let least = |one: Option<i64>, other| one.into_iter().chain(other).min();
        Self {
            end: next.end,
            max_timestamp: self.max_timestamp.max(next.max_timestamp),
            size: self.size + next.size,
            aborted_from: least(self.aborted_from, next.aborted_from),
            oldest_flush_ms: least(self.oldest_flush_ms, next.oldest_flush_ms),
            newest_flush_ms: self.newest_flush_ms.max(next.newest_flush_ms),
            lake_entries: self.lake_entries + next.lake_entries,
            lake_listing: self.lake_listing.wrapping_add(next.lake_listing),
            names_dropped_file: self.names_dropped_file || next.names_dropped_file,
            ..self
        }
    }
}

impl Page {
    pub fn reference(&self, nonce: u64) -> PageRef {
        let parts = self.children.iter().copied().chain(self.entries.iter().map(PageRef::of_entry));
        let height = self.children.iter().map(|child| child.height + 1).max().unwrap_or(0);
        PageRef { nonce, height, ..parts.reduce(PageRef::followed_by).unwrap_or_default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tree {
    /// Written by producers. A page is garbage exactly when it ends at or below `archived_end`.
    Spilled,
    Archive,
}

impl Tree {
    /// The table partition that holds the tree's pages, in order of their ends.
    pub fn pages(self, partition: Partition) -> String {
        match self {
            Self::Spilled => format!("spilled/{partition}"),
            Self::Archive => format!("archive/{partition}"),
        }
    }

    pub fn key(self, partition: Partition, page: &PageRef) -> ItemKey {
        ItemKey::new(self.pages(partition), format!("{}-{:016x}", key_number(page.end), page.nonce))
    }

    pub async fn read(self, cx: &Context<'_>, partition: Partition, page: &PageRef) -> Result<Page> {
        let key = self.key(partition, page);
        cx.storage().get_immutable(&key).await?.ok_or_else(|| Error::Vanished(format!("the index page {key:?}")))
    }
}
