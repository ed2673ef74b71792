//! Records that could not go where they were meant to, on their way to a topic that keeps them.
//!
//! That topic's size limit and schema are not applied: either would stop just the records that need this.

use bytes::Bytes;
use futures::future::ready;
use wadi_envelope::TimedId;
use wadi_protocol::records::{Batch, BatchOptions, Compression, Record};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Append, Appended, Candidate, Partition, Stored, Upload};
use crate::parts;
use crate::storage::format;
use crate::topics::{self, Creation, TopicConfig, config};

const HEADER_PREFIX: &str = "wadi.dead-letter.";
/// Letters share a batch up to here, which consumers on default settings can fetch.
const SHARED_BATCH_BYTES_MAX: usize = 512 * 1024;
/// The largest batch that a topic takes, and room for the headers that are added.
const BATCH_BYTES_MAX: usize = 18 * 1024 * 1024;
/// What a header takes in memory, besides its text.
const HEADER_OVERHEAD_BYTES: usize = 64;
/// No share of a flush has it, so a front does not take the letters for records that it sent.
const NO_SLOT: u32 = u32::MAX;
const REASON_BYTES_MAX: usize = 500;

/// Where the records of `topic` go that fit no schema, or no table.
pub fn topic_for(topic: &str) -> String {
    format!("{topic}.dlq")
}

pub fn shortened(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(REASON_BYTES_MAX)]
}

/// Letters that all have the same headers added.
#[derive(Default)]
pub struct Bundle {
    /// Each is to be a batch, and has its size.
    groups: Vec<(usize, Vec<Record>)>,
    added_headers: usize,
}

impl Bundle {
    /// The letter gets a new timestamp, so that retention counts from now.
    pub fn add(&mut self, record: Record, now_ms: i64, headers: &[(&str, String)]) {
        let timestamp = header("timestamp", &record.timestamp.to_string());
        let mut letter = Record { offset: 0, timestamp: now_ms, ..record };
        letter.headers.extend(headers.iter().map(|(name, value)| header(name, value)).chain([timestamp]));
        self.added_headers = headers.len() + 1;
        let size = weight(&letter);
        match self.groups.last_mut().filter(|(total, _)| total + size <= SHARED_BATCH_BYTES_MAX) {
            Some((total, group)) => {
                *total += size;
                group.push(letter);
            }
            None => self.groups.push((size, vec![letter])),
        }
    }

    pub fn bytes(&self) -> usize {
        self.groups.iter().map(|(size, _)| size).sum()
    }

    pub fn groups(&self) -> impl Iterator<Item = &[Record]> {
        self.groups.iter().map(|(_, group)| group.as_slice())
    }

    /// When this returns they are durable. After an error they may be there too.
    pub async fn write(self, cx: &Context<'_>, partition: Partition, flush: TimedId) -> Result<()> {
        let candidate = |(size, group)| {
            build(size, group, self.added_headers).map(|batch| Candidate { batch, upload: None, transaction: None })
        };
        let candidates = self.groups.into_iter().map(candidate).collect::<Result<_>>()?;
        append(cx, partition, flush, candidates).await?.into_iter().try_for_each(|stored| stored.map(drop))
    }
}

/// Roughly what a record takes in memory, besides its fixed part.
pub fn weight(record: &Record) -> usize {
    let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    let headers = record.headers.iter().map(|(name, value)| name.len() + length(value) + HEADER_OVERHEAD_BYTES);
    length(&record.key) + length(&record.value) + headers.sum::<usize>()
}

fn header(name: &str, value: &str) -> (Bytes, Option<Bytes>) {
    (format!("{HEADER_PREFIX}{name}").into(), Some(value.to_owned().into()))
}

fn build(size: usize, mut letters: Vec<Record>, added_headers: usize) -> Result<Batch> {
    let compression = if size > SHARED_BATCH_BYTES_MAX { Compression::Zstd } else { Compression::None };
    let built = Batch::build(&letters, &BatchOptions { compression, ..BatchOptions::default() });
    if let Some(batch) = built.ok().filter(|batch| batch.size() <= BATCH_BYTES_MAX) {
        return Ok(batch);
    }
    // A record at the very limit of a batch has no room for more headers. They still say where it is.
    for letter in &mut letters {
        (letter.key, letter.value) = (None, None);
        letter.headers = letter.headers.split_off(letter.headers.len() - added_headers);
        letter.headers.push(header("omitted", "true"));
    }
    Batch::build(&letters, &BatchOptions::default()).map_err(|cause| Error::Unreadable(cause.to_string()))
}

/// Where in the topic `name` the letters of a source's partition go. A missing topic is created, to keep them for ever.
pub async fn destination(cx: &Context<'_>, name: &str, source_index: i32, flush: TimedId) -> Result<Partition> {
    let for_ever = TopicConfig::check([("retention.ms".to_owned(), "-1".to_owned())].into())?;
    let (Creation::Created(topic) | Creation::Exists(topic)) = topics::create(cx, name, 1, &for_ever).await?;
    if topic.config.compacts {
        return Err(config::invalid("It is compacted, which would erase dead letters.".to_owned()));
    }
    if topic.predecessor_may_have(flush) {
        return Err(Error::Unavailable(format!("the write is older than the topic {name}")));
    }
    Ok(Partition { topic_id: topic.id, index: source_index % topic.partitions })
}

/// Gives what became of each batch. A copy of `flush` finds them already there.
pub async fn append(
    cx: &Context<'_>,
    partition: Partition,
    flush: TimedId,
    mut candidates: Vec<Candidate>,
) -> Result<Vec<Result<Stored>>> {
    let (mut object, attempt) = (vec![format::FORMAT], cx.random() as u32);
    for candidate in &mut candidates {
        candidate.upload = Some(Upload { attempt, start: object.len() as u64 });
        object.extend_from_slice(candidate.batch.bytes());
    }
    parts::upload(cx, &Upload::blob_name(flush, attempt), object.into()).await?;
    let batches = candidates.into_iter().map(Ok).collect();
    let share = Append { partition, flush, slot: NO_SLOT, after: None, batches, voucher: None };
    match log::append(cx, &share, ready(Ok(()))).await? {
        Appended::Settled { batches, .. } => Ok(batches),
        Appended::Blocked | Appended::Fenced => Err(Error::Unavailable("the write took too long".to_owned())),
    }
}
