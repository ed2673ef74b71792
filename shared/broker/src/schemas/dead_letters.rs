//! `wadi.schema.on.invalid=dlq`: invalid records go to `TOPIC.dlq`, before the rest of their batch commits.
//!
//! So none is lost, and a failure between the two writes can at worst repeat a letter.

use std::fmt;

use sha2::{Digest, Sha256};
use wadi_envelope::TimedId;
use wadi_protocol::ErrorCode;
use wadi_protocol::records::{Batch, BatchOptions, Record};
use wadi_schema::Invalid;

use super::Part;
use crate::context::Context;
use crate::dead_letters::{self, Bundle};
use crate::error::{Error, Result};
use crate::log::{self, Append, Candidate, Partition};
use crate::topics::Topic;
use crate::transactions::{self, Producer};

/// Of one batch's letters. A tiny record grows a hundredfold with its headers.
const LETTERS_BYTES_MAX: usize = 64 * 1024 * 1024;

pub struct Fault {
    pub(super) part: Part,
    pub invalid: Invalid,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "The {} does not fit its schema: {}", self.part.name(), self.invalid)
    }
}

/// The invalid records of one batch.
pub struct Letters {
    topic: String,
    partition: i32,
    options: BatchOptions,
    now_ms: i64,
    /// Their places in the batch, ascending.
    offsets: Vec<i64>,
    bundle: Bundle,
}

impl Letters {
    pub fn new(topic: &Topic, partition: i32, batch: &Batch, now_ms: i64) -> Self {
        let mut options = BatchOptions { compression: batch.compression(), ..BatchOptions::default() };
        if batch.is_transactional() {
            // They have no sequence numbers, so the producer's own are left alone.
            (options.producer_id, options.producer_epoch, options.transactional) =
                (batch.producer_id(), batch.producer_epoch(), true);
        }
        Self { topic: topic.name.clone(), partition, options, now_ms, offsets: Vec::new(), bundle: Bundle::default() }
    }

    pub fn add(&mut self, record: Record, fault: &Fault) -> Result<()> {
        let added = [
            ("reason", fault.to_string()),
            ("part", fault.part.name().to_owned()),
            ("field", fault.invalid.field().to_owned()),
            ("topic", self.topic.clone()),
            ("partition", self.partition.to_string()),
        ];
        self.offsets.push(record.offset);
        self.bundle.add(record, self.now_ms, &added);
        if self.bytes() > LETTERS_BYTES_MAX {
            let message = format!("The batch's dead letters would take more than {LETTERS_BYTES_MAX} bytes.");
            return Err(Error::kafka(ErrorCode::MESSAGE_TOO_LARGE, message));
        }
        Ok(())
    }

    pub fn holds(&self, record: &Record) -> bool {
        self.offsets.binary_search(&record.offset).is_ok()
    }

    pub fn bytes(&self) -> usize {
        self.bundle.bytes()
    }
}

/// `letters` has the position of each one's batch in `append`.
pub async fn write(cx: &Context<'_>, letters: Vec<(usize, Letters)>, append: &mut Result<Append>) {
    let Ok(source) = append else { return };
    if let Err(failure) = Box::pin(write_share(cx, letters, source)).await {
        // Whatever became of the letters, nothing of the share is committed.
        *append = Err(Error::Unavailable(format!("cannot write dead letters: {failure}")));
    }
}

async fn write_share(cx: &Context<'_>, mut letters: Vec<(usize, Letters)>, source: &mut Append) -> Result<()> {
    // A producer's retry of a batch that has committed has had its letters written.
    let repeats = log::repeated_batches(cx, source).await?;
    letters.retain(|(position, _)| source.batches[*position].is_ok() && !repeats[*position]);
    let Some((_, first)) = letters.first() else { return Ok(()) };
    let destination = destination(cx, &first.topic, first.partition, source.flush).await;

    let (mut positions, mut candidates, mut identity) = (Vec::new(), Vec::new(), Sha256::new());
    for (position, letters) in &letters {
        let Ok(rest) = &source.batches[*position] else { continue };
        match address(cx, letters, rest, &destination).await {
            Ok(own) => {
                identity.update(format!("{position}{:?}", letters.offsets));
                positions.extend(own.iter().map(|_| *position));
                candidates.extend(own);
            }
            Err(refusal @ Error::Kafka(..)) => source.batches[*position] = Err(refusal),
            Err(failure) => return Err(failure),
        }
    }
    let (Ok(partition), false) = (destination, candidates.is_empty()) else { return Ok(()) };

    // A copy of the flush finds its letters already there, unless a schema has changed and they are other letters.
    identity.update(format!("{}/{}", source.flush.nonce, source.slot));
    let nonce = identity.finalize().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
    let batches = dead_letters::append(cx, partition, TimedId { nonce, ..source.flush }, candidates).await?;
    for (position, stored) in positions.into_iter().zip(batches) {
        if let Err(refusal) = stored {
            source.batches[position] = Err(refusal);
        }
    }
    Ok(())
}

async fn destination(cx: &Context<'_>, topic: &str, partition: i32, flush: TimedId) -> Result<Partition> {
    let name = dead_letters::topic_for(topic);
    let refusal = |cause: &str| {
        Error::kafka(
            ErrorCode::INVALID_RECORD,
            format!("A record does not fit its schema, and can't go to {name}. {cause}"),
        )
    };
    match dead_letters::destination(cx, &name, partition, flush).await {
        Err(Error::Kafka(_, cause)) => Err(refusal(&cause)),
        found => found,
    }
}

/// The letters as batches. Those of a transaction join it, and so commit or abort with `rest`.
async fn address(
    cx: &Context<'_>,
    letters: &Letters,
    rest: &Candidate,
    destination: &Result<Partition>,
) -> Result<Vec<Candidate>> {
    let partition = destination.clone()?;
    if let Some((transactional_id, admitted)) = &rest.transaction {
        let producer = Producer { transactional_id, id: rest.batch.producer_id(), epoch: rest.batch.producer_epoch() };
        let joined = transactions::extend(cx, producer, admitted.clone()?, partition).await;
        joined.map_err(|refusal| transactions::refusal(refusal, false))?;
    }
    let candidate = |group: &[Record]| match Batch::build(group, &letters.options) {
        Ok(batch) => Ok(Candidate { batch, upload: None, transaction: rest.transaction.clone() }),
        Err(cause) => Err(Error::kafka(cause.code(), cause.to_string())),
    };
    letters.bundle.groups().map(candidate).collect()
}
