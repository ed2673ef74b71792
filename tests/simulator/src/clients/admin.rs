//! The administrator: changes settings, deletes records, deletes and recreates a topic, and pauses the trigger.

use wadi_protocol::messages::create_topics::{self, CreatableTopic, CreatableTopicConfig};
use wadi_protocol::messages::delete_records::{self, DeleteRecordsPartition, DeleteRecordsTopic};
use wadi_protocol::messages::delete_topics;
use wadi_protocol::messages::incremental_alter_configs::{self, AlterConfigsResource, AlterableConfig};
use wadi_protocol::messages::metadata::{self, MetadataRequestTopic};
use wadi_protocol::{ErrorCode, Response, Uuid};

use super::connection::Client;
use crate::cluster::TRIGGER;
use crate::dice::{below, between, one_in, pick};
use crate::history::LogId;
use crate::mix::{RECORD_AGE_MS_MAX, Topic};
use crate::timeline::sleep;
use crate::world::World;

const TOPIC_RESOURCE: i8 = 2;
/// A front gives any shorter time-out this long.
const TIMEOUT_MS: i32 = 8_000;
const OPERATOR_AWAITS: i64 = 40;
const UNKNOWN_TOPIC: ErrorCode = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;

type Settings = &'static [(&'static str, &'static str)];

const SETTINGS: [Settings; 7] = [
    &[("wadi.storage.class", "inline")],
    &[("wadi.storage.class", "object")],
    &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), ("delete.retention.ms", "10000")],
    &[("cleanup.policy", "compact,delete"), ("retention.ms", "60000")],
    &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")],
    &[("retention.ms", "20000")],
    &[("retention.bytes", "5000")],
];
const CREATE_TIME: Settings = &[("message.timestamp.type", "CreateTime")];
const LOG_APPEND_TIME: Settings = &[("message.timestamp.type", "LogAppendTime")];

/// Tells the history what these settings allow, before they can take effect.
fn draw_settings(world: &World, topic: Topic) -> Settings {
    let settings = pick(if world.mix.alters_topics { &SETTINGS } else { &SETTINGS[..2] });
    let is_single_copy = world.mix.lake.is_some_and(|lake| lake.topic == topic && lake.is_single_copy);
    if is_single_copy && settings[0].1.contains("compact") {
        return &[];
    }
    let mut history = world.history();
    let policy = history.policy(topic);
    for (name, value) in settings {
        match (*name, value.parse::<i64>()) {
            ("cleanup.policy", _) => policy.compacts |= value.contains("compact"),
            ("retention.ms", Ok(ms @ 0..)) => policy.retention_ms = Some(policy.retention_ms.unwrap_or(ms).min(ms)),
            ("retention.bytes", Ok(0..)) => policy.limits_bytes = true,
            _ => {}
        }
    }
    settings
}

pub async fn look_up(client: &mut Client, topic: Topic) -> Option<Uuid> {
    let topics = Some(vec![MetadataRequestTopic { name: Some(topic.name().to_owned()), ..Default::default() }]);
    let request = metadata::Request { topics, allow_auto_topic_creation: false, ..Default::default() };
    match client.ask(request, 12, 1, &[UNKNOWN_TOPIC, ErrorCode::LEADER_NOT_AVAILABLE]).await {
        Ok(Response::Metadata(response)) => response.topics.first().map(|topic| topic.topic_id),
        _ => None,
    }
}

pub async fn create_topics(client: &mut Client) {
    let mix = &client.world.clone().mix;
    let has_copies = mix.groups.iter().any(|group| group.is_transactional);
    for topic in Topic::ALL {
        if mix.topics.contains(&topic) || (topic == Topic::Output && has_copies) {
            create(client, topic).await;
        }
    }
}

pub async fn run(mut client: Client) {
    let world = client.world.clone();
    let mix = &world.mix;
    loop {
        sleep(between(0, 1_000 + 4 * mix.think_ms)).await;
        if world.is_healed() {
            return;
        }
        match (below(5), pick(&mix.topics)) {
            (0, topic) if mix.alters_topics => _ = alter(&mut client, topic, draw_settings(&world, topic)).await,
            (1, topic) if mix.deletes_records => delete_records(&mut client, topic).await,
            (2, _) if mix.topics.contains(&Topic::Churn) => recreate(&mut client).await,
            (3, _) if mix.trigger.is_some() && mix.pauses_trigger => pause_trigger(&client).await,
            (_, topic) if mix.flips_timestamps => flip_timestamps(&mut client, topic).await,
            _ => {}
        }
    }
}

async fn create(client: &mut Client, topic: Topic) {
    let world = client.world.clone();
    let config = |&(name, value): &(&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
    let lake = world.mix.lake.filter(|lake| lake.topic == topic);
    let lake = lake.map(|lake| ("wadi.lake", if lake.is_single_copy { "single-copy" } else { "copy" }));
    let age_ms_max = RECORD_AGE_MS_MAX.to_string();
    let age = world.mix.flips_timestamps.then_some(("message.timestamp.before.max.ms", age_ms_max.as_str()));
    let topics = vec![CreatableTopic {
        name: topic.name().to_owned(),
        num_partitions: world.mix.partitions,
        replication_factor: -1,
        assignments: Vec::new(),
        configs: draw_settings(&world, topic).iter().chain(&lake).chain(&age).map(config).collect(),
    }];
    let request = create_topics::Request { topics, timeout_ms: TIMEOUT_MS, validate_only: false };
    let _ = client.ask(request, 7, usize::MAX, &[ErrorCode::TOPIC_ALREADY_EXISTS]).await;
    loop {
        // A front may repeat what it last said of this name.
        if let Some(id) = look_up(client, topic).await.filter(|id| !world.history().was_deleted(*id)) {
            return world.history().topic_created(topic, id);
        }
        client.back_off().await;
    }
}

async fn recreate(client: &mut Client) {
    let (world, topic) = (client.world.clone(), Topic::Churn);
    let Some(id) = world.history().topic_id(topic) else { return };
    client.outwait_doubt().await;
    world.history().topic_deleting(id);
    let topic_names = vec![topic.name().to_owned()];
    let request = delete_topics::Request { topic_names, timeout_ms: TIMEOUT_MS, ..Default::default() };
    let _ = client.ask(request, 5, usize::MAX, &[UNKNOWN_TOPIC]).await;
    world.history().topic_deleted(id);
    // A deletion by name that got no answer would take the new topic too, with Kafka as well.
    client.outwait_doubt().await;
    create(client, topic).await;
}

async fn flip_timestamps(client: &mut Client, topic: Topic) {
    let (world, is_log_append_time) = (client.world.clone(), one_in(2));
    let Some(topic_id) = world.history().topic_id(topic) else { return };
    let before = world.history().stamping(topic_id);
    if alter(client, topic, if is_log_append_time { LOG_APPEND_TIME } else { CREATE_TIME }).await {
        world.history().stamping_acknowledged(topic_id, before, is_log_append_time);
    }
}

/// Whether it was acknowledged.
async fn alter(client: &mut Client, topic: Topic, settings: Settings) -> bool {
    let config = |&(name, value): &(&str, &str)| AlterableConfig {
        name: name.into(),
        config_operation: 0,
        value: Some(value.into()),
    };
    let configs = settings.iter().map(config).collect();
    let resources =
        vec![AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: topic.name().into(), configs }];
    client.ask(incremental_alter_configs::Request { resources, validate_only: false }, 1, 1, &[]).await.is_ok()
}

async fn delete_records(client: &mut Client, topic: Topic) {
    let world = client.world.clone();
    let Some(topic_id) = world.history().topic_id(topic) else { return };
    let partition_index = below(world.mix.partitions as usize) as i32;
    let (start, end) = world.history().bounds(LogId { topic_id, partition: partition_index });
    let offset = between(start, end);
    {
        let mut history = world.history();
        let before = history.policy(topic).deleted_before.entry(partition_index).or_default();
        *before = offset.max(*before);
    }
    let partitions = vec![DeleteRecordsPartition { partition_index, offset }];
    let topics = vec![DeleteRecordsTopic { name: topic.name().to_owned(), partitions }];
    let expected = [ErrorCode::POLICY_VIOLATION, ErrorCode::KAFKA_STORAGE_ERROR];
    let _ = client.ask(delete_records::Request { topics, timeout_ms: TIMEOUT_MS }, 2, 1, &expected).await;
}

/// As `wadi trigger pause`, and then `resume` until that succeeds.
async fn pause_trigger(client: &Client) {
    let world = &client.world;
    if let Ok(broker) = world.functions.any().await {
        world.weather.expose(OPERATOR_AWAITS, broker.operator().pause_trigger("default", TRIGGER)).await;
    }
    loop {
        client.back_off().await;
        let Ok(broker) = world.functions.any().await else { continue };
        let resume = broker.operator().resume_trigger("default", TRIGGER);
        if world.weather.expose(OPERATOR_AWAITS, resume).await == Some(Ok(())) {
            return;
        }
    }
}
