//! DescribeTopicPartitions 0: topics in order of name, a page of partitions at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionResult,
    DescribeTopicPartitionsResponseTopic as TopicResult, Request, Response,
};

use super::{Caller, admin};
use crate::access::acls::{Operation, Permits, Resource};
use crate::cluster::{BROKER_ID, LEADER_EPOCH};
use crate::context::Context;
use crate::error::Result;
use crate::topics::{self, Topic, names};

/// Kafka's `max.request.partition.size.limit`.
const PARTITIONS_PER_PAGE_MAX: i32 = 2000;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request, permits: &Permits<'_>) -> Result<Response> {
    let start = request.cursor.clone().unwrap_or_default();
    if start.partition_index < 0 {
        return Err(admin::invalid_request("The cursor's partition must not be negative."));
    }
    let mut room = request.response_partition_limit.clamp(1, PARTITIONS_PER_PAGE_MAX);
    let mut response = Response::default();
    for (name, topic) in topics_from(cx, request, &start.topic_name).await? {
        let is_visible = permits.allow(Operation::Describe, Resource::Topic, &name);
        if !is_visible && request.topics.is_empty() {
            continue;
        }
        if room == 0 {
            response.next_cursor = Some(Cursor { topic_name: name, partition_index: 0 });
            break;
        }
        if permits.require(Operation::Describe, Resource::Topic, &name).is_err() {
            response.topics.push(TopicResult { error_code: Resource::Topic.refusal(), ..missing(name) });
            continue;
        }
        let Some(topic) = topic else {
            response.topics.push(missing(name));
            continue;
        };
        let first = if name == start.topic_name { start.partition_index.min(topic.partitions) } else { 0 };
        let end = topic.partitions.min(first + room);
        room -= end - first;
        response.topics.push(describe(&topic, first..end));
        if end < topic.partitions {
            response.next_cursor = Some(Cursor { topic_name: name, partition_index: end });
            break;
        }
    }
    Ok(response)
}

async fn topics_from(cx: &Context<'_>, request: &Request, first: &String) -> Result<Vec<(String, Option<Topic>)>> {
    if request.topics.is_empty() {
        let all = topics::list(cx).await?.into_iter().filter(|topic| topic.name >= *first);
        return Ok(all.map(|topic| (topic.name.clone(), Some(topic))).collect());
    }
    let names: BTreeSet<&String> =
        request.topics.iter().map(|topic| &topic.name).filter(|name| *name >= first).collect();
    if request.cursor.is_some() && !names.contains(first) {
        return Err(admin::invalid_request("The list of topics must contain the cursor's topic."));
    }
    let found = topics::find_named(cx, names.clone()).await?;
    Ok(names.into_iter().cloned().zip(found).collect())
}

fn missing(name: String) -> TopicResult {
    let error_code = match names::check(&name) {
        Ok(()) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        Err(_) => ErrorCode::INVALID_TOPIC_EXCEPTION,
    };
    TopicResult {
        error_code,
        name: Some(name),
        topic_authorized_operations: admin::TOPIC_OPERATIONS,
        ..Default::default()
    }
}

fn describe(topic: &Topic, indexes: Range<i32>) -> TopicResult {
    let partition = PartitionResult {
        leader_id: BROKER_ID,
        leader_epoch: LEADER_EPOCH,
        replica_nodes: vec![BROKER_ID],
        isr_nodes: vec![BROKER_ID],
        eligible_leader_replicas: Some(Vec::new()),
        last_known_elr: Some(Vec::new()),
        ..Default::default()
    };
    TopicResult {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        partitions: indexes.map(|partition_index| PartitionResult { partition_index, ..partition.clone() }).collect(),
        topic_authorized_operations: admin::TOPIC_OPERATIONS,
        ..Default::default()
    }
}
