//! Writing one request's records to a topic, as a flush of its own.

use tokio::sync::Semaphore;
use wadi_envelope::{
    CallBody, Flush, FlushBatch, FlushPartition, FlushProducer, PartitionOutcome, PartitionState, ReplyBody,
};
use wadi_protocol::messages::metadata::{self, MetadataRequestTopic};
use wadi_protocol::records::Record;
use wadi_protocol::{ErrorCode, Response};

use super::layout::{LaidBatch, Layout};
use super::{Session, idempotency};
use crate::access::acls::{Operation, Resource};
use crate::api::produce::INLINE_BYTES_MAX;
use crate::api::sole_writer::{KEY_TAKEN, SoleWriter};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics::{self, Topic, TopicRef, names};

const PRODUCE_VERSION: i32 = 11;
const METADATA_VERSION: i16 = 12;
/// A flush is safe to send again, which also finds out what became of a write that timed out.
const SENDS_MAX: u32 = 3;
/// Only one writer of a head wins each round, so the rest of a crowd waits in the process, in order.
/// A few may go at once, so that their uploads overlap.
const WRITERS_PER_QUEUE: u32 = 4;
const QUEUES: usize = 256;

pub struct Turns([Semaphore; QUEUES]);

impl Default for Turns {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Semaphore::new(WRITERS_PER_QUEUE as usize)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Publication {
    pub topic: String,
    /// Their offsets and timestamps are ignored.
    pub records: Vec<Record>,
    /// Overrules the records' keys.
    pub partition: Option<i32>,
    pub idempotency_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// By partition. Each is stored whole, or not at all.
    pub shares: Vec<Share>,
    /// Set if a rule was broken, as opposed to storage failing.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub partition: i32,
    /// Positions in the request, in the order of their offsets.
    pub records: Vec<usize>,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Stored { base_offset: i64 },
    NotStored,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
    /// The position in the request of the first record to blame, if one is.
    pub record: Option<usize>,
}

impl Session {
    /// An error means that this call stored nothing.
    pub async fn publish(&self, publication: &Publication) -> Result<Published> {
        let cx = self.context();
        self.require(Operation::Write, Resource::Topic, &publication.topic).await?;
        let topic = self.find_or_create(&cx, &publication.topic).await?;
        if let Some(partition) = publication.partition.filter(|partition| !topic.has_partition(*partition)) {
            let message = format!("The topic has no partition {partition}.");
            return Err(Error::kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message));
        }
        loop {
            cx.check_deadline()?;
            let (layout, claim) = match &publication.idempotency_key {
                Some(key) => idempotency::look_up(&cx, &topic, publication, key).await?,
                None => (Layout::new(&cx, &topic), None),
            };
            let is_retry = layout.producer_id.is_some() && claim.is_none();
            let batches = layout.batches(publication, cx.now_ms())?.into_iter().collect();
            let writer = SoleWriter { topic: topic.clone(), claim, first_send: None };
            let published = Box::pin(self.send(&cx, writer, batches, is_retry)).await;
            if published.refusal.as_ref().is_none_or(|refusal| refusal.code != KEY_TAKEN) {
                return Ok(published);
            }
        }
    }

    async fn find_or_create(&self, cx: &Context<'_>, name: &str) -> Result<Topic> {
        names::check(name)?;
        if let Some(topic) = topics::find_one(cx, TopicRef::Name(name)).await? {
            return Ok(topic);
        }
        let missing =
            || Error::kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "There is no such topic: create it first.");
        if self.principal.token.is_some() {
            return Err(missing());
        }
        let topics = Some(vec![MetadataRequestTopic { name: Some(name.to_owned()), ..Default::default() }]);
        let request = metadata::Request { topics, allow_auto_topic_creation: true, ..Default::default() };
        let Response::Metadata(response) = self.request(request, METADATA_VERSION).await? else {
            return Err(missing());
        };
        match response.topics.first().map_or(ErrorCode::NONE, |topic| topic.error_code) {
            ErrorCode::NONE => topics::find_one(cx, TopicRef::Name(name)).await?.ok_or_else(missing),
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::TOPIC_AUTHORIZATION_FAILED => Err(missing()),
            code => Err(Error::kafka(code, format!("The topic does not exist, and could not be created: {code}."))),
        }
    }

    async fn send(
        &self,
        cx: &Context<'_>,
        mut writer: SoleWriter,
        batches: Vec<(i32, Vec<LaidBatch>)>,
        is_retry: bool,
    ) -> Published {
        let size: usize = batches.iter().flat_map(|(_, batches)| batches).map(|batch| batch.bytes.len()).sum();
        // There is nobody to share a PUT with. But a tenant's own key covers only its objects.
        writer.topic.config.inline |= size <= INLINE_BYTES_MAX && self.tenant.kms_key.is_none();
        let first_partition = batches.first().map_or(0, |(partition, _)| *partition);
        let queue = (writer.topic.id.as_u128() as usize).wrapping_add(first_partition as usize) % QUEUES;
        let has_upload = !writer.topic.config.inline || size > INLINE_BYTES_MAX;
        let _turn =
            self.broker.sessions.turns.0[queue].acquire_many(if has_upload { 1 } else { WRITERS_PER_QUEUE }).await;

        let flush = self.flush(cx, &writer.topic, &batches);
        let share = |(partition, batches): &(i32, Vec<LaidBatch>)| Share {
            partition: *partition,
            records: batches.iter().flat_map(|batch| &batch.records).copied().collect(),
            fate: if is_retry { Fate::Unknown } else { Fate::NotStored },
        };
        let mut published = Published { shares: batches.iter().map(share).collect(), refusal: None };
        for send in 0..SENDS_MAX {
            writer.first_send = (send == 0).then_some(flush.id);
            let call = self.call(CallBody::Flush(flush.clone()));
            let reply = self.broker.handle_for(call, Some(writer.clone())).await;
            // A flush fails as a whole only before its first commit.
            if let Some(ReplyBody::Flushed(flushed)) = reply.body {
                published.learn(&batches, &flushed.partitions);
            }
            if published.refusal.is_some() || published.is_stored() || cx.check_deadline().is_err() {
                break;
            }
        }
        published
    }

    fn flush(&self, cx: &Context<'_>, topic: &Topic, batches: &[(i32, Vec<LaidBatch>)]) -> Flush {
        let share = |(partition, batches): &(i32, Vec<LaidBatch>)| FlushPartition {
            topic: topic.name.clone(),
            partition: *partition,
            batches: batches.iter().map(|batch| FlushBatch { producer: 0, records: batch.bytes.clone() }).collect(),
            ..FlushPartition::default()
        };
        let producer = FlushProducer { version: PRODUCE_VERSION, client_host: self.host.clone(), ..Default::default() };
        Flush { id: cx.timed_id(), producers: vec![producer], partitions: batches.iter().map(share).collect() }
    }
}

impl Published {
    pub fn is_stored(&self) -> bool {
        self.shares.iter().all(|share| matches!(share.fate, Fate::Stored { .. }))
    }

    /// Adds what one attempt says to what earlier ones did.
    fn learn(&mut self, batches: &[(i32, Vec<LaidBatch>)], outcomes: &[PartitionOutcome]) {
        let mut refusals = Vec::new();
        for ((share, (_, batches)), outcome) in self.shares.iter_mut().zip(batches).zip(outcomes) {
            match (outcome.state(), outcome.batches.first()) {
                _ if matches!(share.fate, Fate::Stored { .. }) => {}
                (PartitionState::Settled, Some(first)) if outcome.batches.iter().all(|batch| batch.error_code == 0) => {
                    share.fate = Fate::Stored { base_offset: first.base_offset };
                }
                (PartitionState::Settled, _) => {
                    refusals.extend(batches.iter().zip(&outcome.batches).filter_map(refusal));
                    // Dead letters that can't be written refuse their own batch, after the others have passed.
                    if outcome.batches.iter().any(|batch| batch.error_code == 0) {
                        share.fate = Fate::Unknown;
                    }
                }
                (PartitionState::Unknown | PartitionState::Fenced, _) => share.fate = Fate::Unknown,
                (PartitionState::Blocked | PartitionState::Unavailable, _) => {}
            }
        }
        self.refusal = refusals.into_iter().min_by_key(|refusal| refusal.record.unwrap_or(usize::MAX));
    }
}

fn refusal((batch, outcome): (&LaidBatch, &wadi_envelope::BatchOutcome)) -> Option<Refusal> {
    let code = ErrorCode(outcome.error_code as i16);
    if code.is_none() || code == ErrorCode::OPERATION_NOT_ATTEMPTED {
        return None;
    }
    let blamed = outcome.record_errors.first();
    let index = blamed.map(|error| error.index as usize).or((code == ErrorCode::MESSAGE_TOO_LARGE).then_some(0));
    Some(Refusal {
        code,
        message: blamed.map(|error| error.message.clone()).or(outcome.error_message.clone()).unwrap_or_default(),
        record: index.and_then(|index| batch.records.get(index).copied()),
    })
}
