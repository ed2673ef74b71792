//! For the outbox and records in SQL, which live in the engine's database. Like the operator they need no credential.

use std::ops::Range;

use uuid::Uuid;
use wadi_envelope::{Flush, FlushBatch, FlushPartition, FlushProducer, PartitionOutcome, PartitionState};
use wadi_protocol::ErrorCode;
use wadi_protocol::records::{Batch, BatchOptions, Record};
use wadi_store::Key;

use crate::access::{Principal, STATUS_AGE_MS_MAX, Tenant, tenants};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, LoadedHead, Partition, Reader};
use crate::topics::{self, Topic, TopicRef, sql};
use crate::{Broker, api};

const STEP_TIMEOUT_MS: i64 = 30_000;
const PRODUCE_VERSION: i32 = 13;
const READ_RECORDS_MAX: usize = 20_000;
/// A read takes no further record once it has this much.
const READ_BYTES: usize = 8 * 1024 * 1024;
/// The errors that the same records would meet again.
const FINAL: [ErrorCode; 7] = [
    ErrorCode::CORRUPT_MESSAGE,
    ErrorCode::INVALID_RECORD,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::INVALID_TIMESTAMP,
    ErrorCode::INVALID_TOPIC_EXCEPTION,
    ErrorCode::MESSAGE_TOO_LARGE,
    ErrorCode::RESOURCE_NOT_FOUND,
];

#[derive(Clone, Copy)]
pub struct Bridge<'a>(&'a Broker);

/// Why records were not acknowledged.
#[derive(Debug)]
pub enum Setback {
    /// Surely not written. `records` has the positions of those at fault, where the broker can tell.
    Refused { cause: String, records: Vec<(usize, String)> },
    /// Worth another try. They may have been written.
    NotNow(String),
}

impl From<Error> for Setback {
    fn from(failure: Error) -> Self {
        match failure {
            Error::Kafka(code, cause) if FINAL.contains(&code) => Self::Refused { cause, records: Vec::new() },
            failure => Self::NotNow(failure.to_string()),
        }
    }
}

pub struct Destination {
    tenant: Tenant,
    topic: Topic,
}

impl Destination {
    pub fn partitions(&self) -> i32 {
        self.topic.partitions
    }

    pub fn batch_bytes_max(&self) -> usize {
        self.topic.config.max_message_bytes
    }

    /// [`Bridge::produce`] writes this item exactly when it appends the partition's batch.
    pub fn commit_key(&self, index: i32) -> Key {
        let key = Partition { topic_id: self.topic.id, index }.head_key();
        Key::new(format!("{}/{}", self.tenant.scope, key.partition), key.sort)
    }
}

/// A topic that has `wadi.sql.records`.
pub struct SqlTopic {
    tenant: Tenant,
    topic: Topic,
    extents: Vec<Extent>,
}

/// The offsets of a partition's committed records.
#[non_exhaustive]
pub struct Extent {
    pub partition: i32,
    pub start: i64,
    pub end: i64,
    /// Changes with each erasure, and each pass of compaction, which removes records only below `compacted_end`.
    pub compaction: i64,
    pub compacted_end: i64,
}

impl SqlTopic {
    pub fn tenant(&self) -> &str {
        self.tenant.name()
    }

    pub fn name(&self) -> &str {
        &self.topic.name
    }

    pub fn id(&self) -> String {
        self.topic.id.to_string()
    }

    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }
}

impl Broker {
    pub fn bridge(&self) -> Bridge<'_> {
        Bridge(self)
    }
}

impl<'a> Bridge<'a> {
    fn context(self, tenant: Tenant) -> Context<'a> {
        let mut cx = Context::new(&self.0.process, tenant, self.0.process.clock.now_ms() + STEP_TIMEOUT_MS);
        cx.principals = vec![Some(Principal::anonymous())];
        cx
    }

    /// Creates a missing topic, if a client's request would.
    pub async fn destination(self, tenant: &str, name: &str) -> Result<Destination, Setback> {
        let found = tenants::named(&self.context(Tenant::implicit()), tenant, 0).await?;
        let tenant = found.ok_or_else(|| tenants::missing(tenant))?;
        if tenant.is_suspended {
            return Err(Setback::NotNow("the tenant is suspended".to_owned()));
        }
        topics::names::check(name)?;
        let cx = self.context(tenant.clone());
        let topic = match topics::find_one(&cx, TopicRef::Name(name)).await? {
            Some(topic) => topic,
            None if cx.settings().auto_create_topics => api::auto_create(&cx, name).await?,
            None => {
                let cause = format!("there is no topic {name:?}, and --auto-create-topics is off");
                return Err(Setback::Refused { cause, records: Vec::new() });
            }
        };
        Ok(Destination { tenant, topic })
    }

    /// Appends each partition's records as one batch, under the topic's rules. The outcomes are in order.
    pub async fn produce(self, to: &Destination, batches: Vec<(i32, Vec<Record>)>) -> Result<Vec<Result<(), Setback>>> {
        let cx = self.context(to.tenant.clone());
        let share = |(partition, records): (i32, Vec<Record>)| {
            let batch = Batch::build(&records, &BatchOptions::default())
                .map_err(|cause| Setback::Refused { cause: cause.to_string(), records: Vec::new() })?;
            Ok(FlushPartition {
                topic_id: to.topic.id.as_bytes().to_vec().into(),
                partition,
                batches: vec![FlushBatch { producer: 0, records: batch.bytes().clone() }],
                ..FlushPartition::default()
            })
        };
        let shares: Vec<Result<_, Setback>> = batches.into_iter().map(share).collect();
        let producers = vec![FlushProducer { version: PRODUCE_VERSION, ..FlushProducer::default() }];
        let flush = Flush { id: cx.timed_id(), producers, partitions: shares.iter().flatten().cloned().collect() };
        let flushed = self.0.meter().call(Box::pin(api::produce::handle(&cx, &flush))).await;
        self.0.send_notices().await;
        let mut outcomes = flushed?.partitions.into_iter();
        Ok(shares.into_iter().map(|share| share.and_then(|_| verdict(outcomes.next().unwrap_or_default()))).collect())
    }

    /// By id. An error for one topic says nothing of whether it still exists.
    pub async fn sql_topics(self) -> Result<Vec<(String, Result<SqlTopic>)>> {
        let (outside, mut found) = (self.context(Tenant::implicit()), Vec::new());
        for listing in sql::listed(&outside).await? {
            match self.sql_topic(&listing.scope, listing.topic_id).await.transpose() {
                Some(topic) => found.push((listing.topic_id.to_string(), topic)),
                None => listing.remove_if_old(&outside).await?,
            }
        }
        Ok(found)
    }

    async fn sql_topic(self, scope: &str, id: Uuid) -> Result<Option<SqlTopic>> {
        let tenant = tenants::of_scope(&self.context(Tenant::implicit()), scope, STATUS_AGE_MS_MAX).await?;
        let Some(cx) = tenant.map(|tenant| self.context(tenant)) else { return Ok(None) };
        let topic = topics::find_one(&cx, TopicRef::Id(id)).await?;
        let Some(topic) = topic.filter(|topic| topic.config.sql_records) else { return Ok(None) };
        let partitions = topic.all_partitions();
        let extents = log::heads(&cx, &partitions).await?.iter().map(extent).collect();
        Ok(Some(SqlTopic { tenant: cx.tenant().clone(), topic, extents }))
    }

    /// The first committed records among `offsets`, and the offset that it has read up to.
    pub async fn read(self, from: &SqlTopic, index: i32, offsets: Range<i64>) -> Result<(Vec<Record>, i64)> {
        let cx = self.context(from.tenant.clone());
        let loaded = log::head(&cx, Partition { topic_id: from.topic.id, index }).await?;
        loaded.check_unsealed()?;
        let mut reader = Reader::at(offsets.start.max(loaded.head.start).min(offsets.end));
        let (mut records, mut bytes) = (Vec::new(), 0);
        let take = |record: &Record, _| {
            let has_room = records.len() < READ_RECORDS_MAX && bytes < READ_BYTES;
            if has_room {
                let fields = record.headers.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
                let fields = fields.chain([record.key.as_ref(), record.value.as_ref()]);
                bytes += fields.map(|field| size_of_val(&record.key) + field.map_or(0, |it| it.len())).sum::<usize>();
                records.push(record.clone());
            }
            has_room
        };
        reader.read(&cx, &loaded, offsets.end, take).await?;
        Ok((records, reader.position()))
    }
}

fn extent(LoadedHead { partition, head, .. }: &LoadedHead) -> Extent {
    let (compacted_end, horizon_ms) = (head.ledger.clean_end, head.ledger.horizon_ms.unwrap_or(0));
    let compaction = compacted_end ^ horizon_ms.reverse_bits() ^ head.erasures.rotate_left(40).cast_signed();
    Extent { partition: partition.index, start: head.start, end: head.last_stable_offset(), compaction, compacted_end }
}

fn verdict(mut outcome: PartitionOutcome) -> Result<(), Setback> {
    let Some(batch) = outcome.batches.pop().filter(|_| outcome.state() == PartitionState::Settled) else {
        return Err(Setback::NotNow(outcome.message));
    };
    let (code, cause) = (ErrorCode(batch.error_code as i16), batch.error_message.unwrap_or_default());
    let records = batch.record_errors.into_iter().map(|error| (error.index as usize, error.message)).collect();
    match code {
        ErrorCode::NONE => Ok(()),
        _ if FINAL.contains(&code) => Err(Setback::Refused { cause, records }),
        _ => Err(Setback::NotNow(cause)),
    }
}
