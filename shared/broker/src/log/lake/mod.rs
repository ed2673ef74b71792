//! Entries whose records are rows of a table's files. `docs/single-copy.md` has the design.

mod port;
mod remote;
mod side;

use std::ops::Range;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
pub use port::{LakeRange, LakeRows, read_rows};
pub use remote::{LakeCaller, RemoteLake};
pub use side::{Side, plain_size};
use wadi_envelope::TimedId;
use wadi_protocol::records::Record;

use super::{Entry, LoadedHead, PageRef, Partition, Walk};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics::{self, TopicRef};

/// Only in the archive, where it counts as a segment of one entry.
#[derive(Clone, PartialEq, prost::Message)]
pub struct InLake {
    /// Names the side object, as if that were a segment.
    #[prost(message, required, tag = "1")]
    pub id: TimedId,
    #[prost(message, repeated, tag = "2")]
    pub parts: Vec<Part>,
    #[prost(bool, tag = "3")]
    pub has_side: bool,
    /// Of its records, uncompressed. The entry's own size is its share of what is stored.
    #[prost(uint64, tag = "4")]
    pub plain_size: u64,
    #[prost(bool, tag = "5")]
    pub log_append_time: bool,
    /// The digest of the table's files over these offsets, when the entry was made.
    #[prost(fixed64, tag = "6")]
    pub listing: u64,
}

/// The rows that one file gives to an entry.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Part {
    #[prost(message, required, tag = "1")]
    pub range: LakeRange,
    #[prost(fixed64, tag = "2")]
    pub checksum: u64,
    /// The file has left the table, and no other has its rows.
    #[prost(bool, tag = "3")]
    pub is_dropped: bool,
}

/// A sum, so that it holds however the rows are shared out among files.
pub fn checksum<'a>(records: impl IntoIterator<Item = &'a Record>) -> u64 {
    let of_record = |record: &Record| {
        let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
        digest.update(&record.offset.to_be_bytes());
        digest.update(&record.timestamp.to_be_bytes());
        let headers = record.headers.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
        for field in [record.key.as_ref(), record.value.as_ref()].into_iter().chain(headers) {
            digest.update(&field.map_or(u64::MAX, |bytes| bytes.len() as u64).to_be_bytes());
            digest.update(field.map_or(&[][..], |bytes| &bytes[..]));
        }
        digest.finalize()
    };
    records.into_iter().map(of_record).fold(0, u64::wrapping_add)
}

/// The entry's batches, end to end and with their offsets.
pub async fn rebuild(cx: &Context<'_>, partition: Partition, entry: &Entry, place: &InLake) -> Result<Bytes> {
    let ranges: Vec<LakeRange> = place.parts.iter().map(|part| part.range.clone()).collect();
    let (side, found) = futures::join!(Side::read(cx, partition, place), read_rows(cx, &ranges));
    let (side, mut all) = (side?, Vec::new());
    for (part, rows) in place.parts.iter().zip(found?) {
        let Some(mut rows) = rows else { return Err(missing(cx, partition, &part.range).await) };
        rows.retain(|row| side.admits(row));
        if checksum(&rows) != part.checksum {
            return Err(fault(partition, &part.range, "has been changed"));
        }
        all.append(&mut rows);
    }
    side.assemble(all, entry.end, place.log_append_time)
}

/// [`rebuild`], from other files than the entry's own. `None` unless they give exactly the same rows.
pub async fn rebuild_from(
    cx: &Context<'_>,
    partition: Partition,
    entry: &Entry,
    place: &InLake,
    ranges: &[LakeRange],
) -> Result<Option<Bytes>> {
    let (side, mut all) = (Side::read(cx, partition, place).await?, Vec::new());
    for (range, rows) in ranges.iter().zip(read_rows(cx, ranges).await?) {
        all.extend(rows.ok_or_else(|| gone(partition, range))?.into_iter().filter(|row| side.admits(row)));
    }
    let is_the_same = checksum(&all) == place.parts.iter().map(|part| part.checksum).fold(0, u64::wrapping_add);
    is_the_same.then(|| side.assemble(all, entry.end, place.log_append_time)).transpose()
}

/// Whether a reader of this head may need the file, whose rows are all among `offsets`.
pub async fn names(cx: &Context<'_>, loaded: &LoadedHead, path: &str, offsets: Range<i64>) -> Result<bool> {
    let start = loaded.head.start;
    let mut walk = Walk::new(loaded, offsets.start.max(start));
    let enter = |page: &PageRef, _| page.lake_entries > 0 && page.base < offsets.end;
    while !loaded.head.sealed
        && let Some(entry) = walk.next_where(cx, enter).await?.filter(|entry| entry.base < offsets.end)
    {
        if entry.lake_parts().iter().any(|part| part.range.path == path && part.range.end > start) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Fails as a reader at `offset` does, if that is in the lake.
pub async fn check_files(cx: &Context<'_>, topic: &str, index: i32, offset: i64) -> Result<()> {
    let Some(topic) = topics::find_one(cx, TopicRef::Name(topic)).await? else { return Ok(()) };
    let loaded = super::head(cx, Partition { topic_id: topic.id, index }).await?;
    if let Some(entry) = Walk::new(&loaded, offset).next(cx).await?.map(|entry| entry.narrowed(offset))
        && let Some(place) = entry.in_lake()
    {
        rebuild(cx, loaded.partition, &entry, place).await?;
    }
    Ok(())
}

/// Wadi deletes a file only after the index has let go of it. So one that the index still names was another's doing.
async fn missing(cx: &Context<'_>, partition: Partition, range: &LakeRange) -> Error {
    let is_named = async { names(cx, &super::head(cx, partition).await?, &range.path, range.offsets()).await };
    match is_named.await {
        Ok(true) => gone(partition, range),
        Ok(false) => Error::Vanished(format!("the lake's file {}", range.path)),
        Err(failure) => failure,
    }
}

pub fn gone(partition: Partition, range: &LakeRange) -> Error {
    fault(partition, range, "has been removed")
}

fn fault(partition: Partition, LakeRange { path, base, end, .. }: &LakeRange, what: &str) -> Error {
    let (index, last) = (partition.index, end - 1);
    Error::LakeFile(format!(
        "the lake's file {path} {what}, and offsets {base} to {last} of partition {index} are read from it: \
         put it back, or delete the records before offset {end}"
    ))
}
