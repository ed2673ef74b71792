//! Holds one flush's records to their topics' schemas.
//!
//! Records are looked at in the walk that checks their batch anyway. Only a batch in doubt is read a second time.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;
use wadi_protocol::ErrorCode;
use wadi_protocol::records::{self, Batch, BatchError, Budget, RECORD_ERRORS_MAX, Record, Rejection, Rules};
use wadi_schema::TopicSchema;

use super::dead_letters::{self, Fault, Letters};
use super::gate::Gate;
use super::memory::SubjectIds;
use super::registry::items::{self, Subject};
use super::{Framing, Part};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::Append;
use crate::storage::concurrently;
use crate::topics::Topic;

/// Kafka Streams gives these topics subjects, and wraps or extends the frames that it writes to them.
const STREAMS_SUFFIXES: [&str; 4] = ["-changelog", "-repartition", "-registration-topic", "-response-topic"];
/// One unreadable file holds back only its topic. More suggest an outage, in which each try may wait for a time-out.
const UNAVAILABLE_FILES_MAX: usize = 1;
const RECORDS_PER_DEADLINE_CHECK: i32 = 4096;

pub struct Screening {
    /// By topic. One without schemas has no entry.
    gates: BTreeMap<Uuid, Result<Vec<Gate>>>,
    /// By slot, and then by the batch's position.
    letters: BTreeMap<u32, Vec<(usize, Letters)>>,
    letter_bytes: usize,
}

fn framing(topic: &Topic, part: Part) -> Framing {
    match if part == Part::Key { topic.config.key_framing } else { topic.config.value_framing } {
        Framing::IfRegistered if STREAMS_SUFFIXES.iter().any(|suffix| topic.name.ends_with(suffix)) => Framing::Never,
        framing => framing,
    }
}

async fn subjects(
    cx: &Context<'_>,
    topics: &BTreeMap<Uuid, &Topic>,
) -> Result<BTreeMap<(Uuid, &'static str), SubjectIds>> {
    let (mut known, mut unread, now_ms) = (BTreeMap::new(), Vec::new(), cx.now_ms());
    for topic in topics.values() {
        for part in Part::BOTH.into_iter().filter(|part| framing(topic, *part) != Framing::Never) {
            match cx.schemas().subject(topic, part, now_ms) {
                Some(ids) => drop(known.insert((topic.id, part.name()), ids)),
                None => unread.push((topic, part)),
            }
        }
    }
    let keys: Vec<_> = unread.iter().map(|(topic, part)| items::subject_key(&part.subject(&topic.name))).collect();
    for ((topic, part), subject) in unread.into_iter().zip(cx.storage().get_many::<Subject>(&keys).await?) {
        let ids = subject.and_then(|subject| subject.value.ids());
        cx.schemas().remember_subject(topic, part, ids.clone(), now_ms);
        known.insert((topic.id, part.name()), ids);
    }
    Ok(known)
}

async fn file(cx: &Context<'_>, topic: &Topic) -> Result<Option<Arc<TopicSchema>>> {
    let refusal = |cause: String| {
        tracing::warn!(tenant = cx.tenant().name(), topic = topic.name, cause, "a topic refuses all records");
        Error::kafka(ErrorCode::INVALID_RECORD, format!("No record can be checked, because {cause}"))
    };
    super::files::of_topic(cx, &topic.name, refusal).await
}

impl Screening {
    pub async fn load(cx: &Context<'_>, topics: &[Option<Topic>]) -> Result<Self> {
        let topics: BTreeMap<_, _> = topics.iter().flatten().map(|topic| (topic.id, topic)).collect();
        let mut subjects = subjects(cx, &topics).await?;
        let (mut gates, mut unavailable) = (BTreeMap::new(), 0);
        // One at a time, since the first listing serves them all.
        for topic in topics.values() {
            let found = file(cx, topic).await;
            if let Err(failure @ Error::Unavailable(_)) = &found {
                unavailable += 1;
                if unavailable > UNAVAILABLE_FILES_MAX {
                    return Err(failure.clone());
                }
            }
            let gate = |(part, schema)| {
                let ids = subjects.remove(&(topic.id, Part::name(part))).flatten();
                Gate::new(topic, part, schema, ids, framing(topic, part) == Framing::Always)
            };
            let own = found.map(|file| {
                let (key, value) = file.map_or((None, None), |file| (file.key.clone(), file.value.clone()));
                [(Part::Key, key), (Part::Value, value)].into_iter().filter_map(gate).collect::<Vec<_>>()
            });
            if !own.as_ref().is_ok_and(Vec::is_empty) {
                gates.insert(topic.id, own);
            }
        }
        Ok(Self { gates, letters: BTreeMap::new(), letter_bytes: 0 })
    }

    /// What the dead letters so far hold in memory.
    pub fn letter_bytes(&self) -> usize {
        self.letter_bytes
    }

    /// [`records::accept`], and the topic's schemas. The outer error is one that no record is to blame for.
    pub async fn accept(
        &mut self,
        cx: &Context<'_>,
        (topic, partition): (&Topic, i32),
        (slot, position): (u32, usize),
        sent: Bytes,
        rules: &Rules,
        budget: &mut Budget,
    ) -> Result<Result<Batch, Rejection>> {
        let Some(gates) = self.gates.get_mut(&topic.id) else { return Ok(records::accept(sent, rules, budget)) };
        let gates = gates.as_mut().map_err(|failure| failure.clone())?;
        let mut is_valid = true;
        let accepted = records::accept_seeing(sent, rules, budget, &mut |key, value| {
            let admits = |gate: &mut Gate| gate.surely_admits(cx, if gate.part() == Part::Key { key } else { value });
            is_valid = is_valid && gates.iter_mut().all(admits);
        });
        let batch = match accepted {
            Ok(batch) if !is_valid => batch,
            settled => return Ok(settled),
        };
        let mut letters = topic.config.dead_letters.then(|| Letters::new(topic, partition, &batch, cx.now_ms()));
        let (mut record_errors, mut fault_count) = (Vec::new(), 0);
        for (index, record) in (0..).zip(batch.records()) {
            if index % RECORDS_PER_DEADLINE_CHECK == 0 {
                cx.check_deadline()?;
            }
            let record = record.map_err(unreadable)?;
            let Some(fault) = first_fault(cx, gates, &record).await.map_err(holding_back_the_share)? else { continue };
            fault_count += 1;
            match &mut letters {
                Some(letters) => letters.add(record, &fault)?,
                None if record_errors.len() < RECORD_ERRORS_MAX => record_errors.push((index, fault.to_string())),
                None => {}
            }
        }
        if let Some((index, first)) = record_errors.first() {
            let total = batch.record_count();
            let message =
                format!("{fault_count} of {total} records were rejected, the first at index {index}: {first}");
            return Ok(Err(Rejection { code: ErrorCode::INVALID_RECORD, message, record_errors }));
        }
        let Some(letters) = letters.filter(|_| fault_count > 0) else { return Ok(Ok(batch)) };
        // The batch keeps its offsets and sequence numbers, as after compaction.
        let rest = batch.retain(|record| !letters.holds(record), None).map_err(unreadable)?;
        self.letter_bytes += letters.bytes();
        self.letters.entry(slot).or_default().push((position, letters));
        Ok(Ok(rest))
    }

    /// Call before any commit. A batch whose dead letters are not durable gets an error.
    pub async fn write_dead_letters(self, cx: &Context<'_>, appends: &mut [Result<Append>]) {
        let mut letters = self.letters;
        let shares = (0..).zip(appends).filter_map(|(slot, append)| Some((letters.remove(&slot)?, append)));
        concurrently(shares.map(|(letters, append)| dead_letters::write(cx, letters, append)).collect()).await;
    }
}

async fn first_fault(cx: &Context<'_>, gates: &mut [Gate], record: &Record) -> Result<Option<Fault>> {
    for gate in gates {
        let data = if gate.part() == Part::Key { &record.key } else { &record.value };
        if let Some(invalid) = gate.judge(cx, data.as_deref(), &record.headers).await? {
            return Ok(Some(Fault { part: gate.part(), invalid }));
        }
    }
    Ok(None)
}

fn unreadable(cause: BatchError) -> Error {
    Error::kafka(cause.code(), cause.to_string())
}

/// If the share's later batches committed, they would pass this one's retry.
fn holding_back_the_share(failure: Error) -> Error {
    if matches!(failure, Error::Kafka(..)) { failure } else { Error::Unavailable(failure.to_string()) }
}
