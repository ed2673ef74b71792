//! Learns what is stored from each write as it lands, before any other request can run.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use prost::Message;
use wadi_broker::Broker;
use wadi_envelope::{AnswerBody, Call, CallBody, KafkaRequest, ReplyBody};
use wadi_protocol::messages::fetch::PartitionData;
use wadi_protocol::{ApiKey, ErrorCode, Request, Response, Uuid, records};
use wadi_store::Key;

use super::{Event, LogId, Position, check_table, fetch_request};
use crate::audit;
use crate::cluster::Observer;
use crate::timeline::unix_ms;
use crate::trace::{self, ensure};
use crate::world::World;

const FETCH_VERSION: i16 = 16;

pub enum Sighting {
    /// `None` for a deletion.
    Item(Key, Option<Bytes>),
    Delivery(Event),
    /// A write to the lake that may have changed what its table holds.
    Table,
    FilesDeleted,
}

/// The few fields of a stored head that the checkers go by. Records are read through the handlers.
#[derive(prost::Message)]
struct Head {
    #[prost(int64, tag = "1")]
    start: i64,
    #[prost(int64, tag = "2")]
    end: i64,
    #[prost(bool, tag = "12")]
    sealed: bool,
}

#[derive(prost::Message)]
struct TopicItem {
    #[prost(bytes = "vec", tag = "2")]
    id: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "4")]
    configs: BTreeMap<String, String>,
}

#[derive(prost::Message)]
struct Shard {
    #[prost(message, repeated, tag = "3")]
    committed: Vec<Offset>,
    #[prost(message, repeated, tag = "4")]
    pending: Vec<Pending>,
}

#[derive(prost::Message)]
struct Pending {
    #[prost(message, repeated, tag = "2")]
    offsets: Vec<Offset>,
}

#[derive(prost::Message)]
struct Offset {
    #[prost(int32, tag = "1")]
    partition: i32,
    #[prost(int64, tag = "2")]
    offset: i64,
    #[prost(string, tag = "4")]
    metadata: String,
}

/// `observer` reads the engine itself, which never makes it wait.
pub async fn observe(world: Rc<World>, observer: Observer, mut sightings: UnboundedReceiver<Sighting>) {
    while let Some(sighting) = sightings.next().await {
        match sighting {
            Sighting::Delivery(event) => world.history().delivered(&event),
            Sighting::Table => check_table(&world, &observer).await,
            Sighting::FilesDeleted => {
                check_table(&world, &observer).await;
                audit::read_single_copy(&world).await;
            }
            Sighting::Item(key, _) if key.partition == "default/lake-catalog" => check_table(&world, &observer).await,
            Sighting::Item(key, value) => {
                let is_read = item_written(&world, &observer.broker, &key, value).await.is_some();
                ensure!(is_read, "simulator", "{key:?} is not stored as the checkers expect");
            }
        }
    }
}

async fn item_written(world: &World, observer: &Broker, key: &Key, value: Option<Bytes>) -> Option<()> {
    // After the format's byte.
    let fields = value.map_or_else(Bytes::new, |value| value.slice(1..));
    if key.partition == "default/topics" && !fields.is_empty() {
        let TopicItem { id, configs } = TopicItem::decode(fields).ok()?;
        let is_log_append_time = configs.get("message.timestamp.type").is_some_and(|value| value == "LogAppendTime");
        world.history().settings_written(Uuid::from_slice(&id).ok()?, is_log_append_time);
    } else if let Some(group) = key.partition.strip_prefix("default/offsets/") {
        let (topic_id, shard) = (key.sort.split('/').next()?.parse().ok()?, Shard::decode(fields).ok()?);
        let all: Vec<_> = shard.committed.iter().map(|it| (it.partition, it.offset, it.metadata.as_str())).collect();
        world.history().offsets_written(group, topic_id, &all);
        for Offset { offset, metadata, .. } in shard.pending.iter().flat_map(|pending| &pending.offsets) {
            world.history().offset_pending(Position { tenure: metadata.parse().ok()?, offset: *offset });
        }
    } else if let Some((topic_id, partition)) =
        key.partition.strip_prefix("default/log/").and_then(|it| it.split_once('/'))
    {
        let id = LogId { topic_id: topic_id.parse().ok()?, partition: partition.parse().ok()? };
        let Head { start, end, sealed } = Head::decode(fields).ok()?;
        world.history().head_written(id, start, end, sealed);
        if !sealed {
            read_on(world, observer, id, end).await;
        }
    }
    Some(())
}

async fn read_on(world: &World, observer: &Broker, id: LogId, end: i64) {
    loop {
        let from = world.history().log(id).end();
        if from >= end || trace::has_failed() {
            return;
        }
        let data = fetch_directly(observer, id, from, false).await;
        let mut history = world.history();
        if data.error_code == ErrorCode::UNKNOWN_TOPIC_ID {
            return ensure!(!history.is_alive(id.topic_id), "lost-topic", "{id} is hidden, and nobody is deleting it");
        }
        records::split(data.records.unwrap_or_default()).flatten().for_each(|batch| history.batch_appended(id, &batch));
        let code = data.error_code;
        ensure!(history.log(id).end() > from, "dangling-object", "{id} has committed {from}, which reads as {code}");
    }
}

/// A fetch with no front and no transport.
pub async fn fetch_directly(broker: &Broker, id: LogId, from: i64, read_committed: bool) -> PartitionData {
    let request = KafkaRequest {
        api_key: ApiKey::Fetch.code().into(),
        version: FETCH_VERSION.into(),
        body: Request::from(fetch_request(&[(id, from)], read_committed, i32::MAX)).encode(FETCH_VERSION),
        ..KafkaRequest::default()
    };
    let call = Call { deadline_ms: unix_ms() + 60_000, body: Some(CallBody::Request(request)), ..Call::default() };
    if let Some(ReplyBody::Answers(mut reply)) = broker.handle(call).await.body
        && let Some(AnswerBody::Response(body)) = reply.answers.pop().and_then(|answer| answer.body)
        && let Ok(Response::Fetch(mut response)) = Response::decode(ApiKey::Fetch, FETCH_VERSION, body)
        && let Some(data) = response.responses.pop().and_then(|mut topic| topic.partitions.pop())
    {
        return data;
    }
    PartitionData { error_code: ErrorCode::KAFKA_STORAGE_ERROR, ..PartitionData::default() }
}
