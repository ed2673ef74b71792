//! Reading and committing as a group, the way a Kafka consumer with assigned partitions does: without joining it.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use wadi_broker::{Operation, Resource};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::list_offsets::EARLIEST;
use wadi_protocol::messages::offset_commit::{self, OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use wadi_protocol::messages::offset_fetch::{self, OffsetFetchRequestTopic};

use super::Call;
use super::read::{ENDS, Page, offsets_json, out_of_range};
use crate::kafka::{self, Positions, ask, only};
use crate::problem::{Problem, Result, check};

/// Room for every partition of the widest topic.
const COMMIT_BYTES_MAX: usize = 2 * 1024 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Commit {
    offsets: Vec<Offset>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Offset {
    partition: i32,
    offset: i64,
}

async fn committed(
    Call { session, topic, group, .. }: &Call,
    partitions: Vec<i32>,
) -> Result<BTreeMap<i32, Option<i64>>> {
    let topics = Some(vec![OffsetFetchRequestTopic { name: topic.clone(), partition_indexes: partitions }]);
    let request = offset_fetch::Request { group_id: group.clone(), topics, require_stable: true, ..Default::default() };
    let response = ask!(session, OffsetFetch, 7, request);
    check(response.error_code, None)?;
    let mut offsets = BTreeMap::new();
    for found in response.topics.into_iter().flat_map(|topic| topic.partitions) {
        check(found.error_code, None)?;
        offsets.insert(found.partition_index, Some(found.committed_offset).filter(|offset| *offset >= 0));
    }
    Ok(offsets)
}

pub async fn offsets(call: Call) -> Result<Response> {
    let partitions = kafka::partitions(&call.session, &call.topic, None).await?;
    Ok(Json(json!({"offsets": offsets_json(committed(&call, partitions).await?)})).into_response())
}

/// Commits nothing, so an answer that is lost loses no record.
pub async fn read(call: Call) -> Result<Response> {
    let (Call { session, topic, query, .. }, page) = (&call, Page::asked(&call).await?);
    let reset = query.choice("reset", &ENDS)?.unwrap_or(EARLIEST);
    session.require(Operation::Read, Resource::Group, &call.group).await?;
    let committed = committed(&call, kafka::partitions(session, topic, query.partition()?).await?).await?;
    let mut positions: Positions =
        committed.iter().filter_map(|(partition, offset)| Some((*partition, (*offset)?))).collect();
    let unplaced: Vec<i32> = committed.into_keys().filter(|partition| !positions.contains_key(partition)).collect();
    positions.extend(kafka::positions_at(session, topic, &unplaced, reset).await?);
    let mut fetched = kafka::fetch(session, topic, &positions).await?;
    let outside = out_of_range(&fetched);
    if !outside.is_empty() {
        positions.extend(kafka::positions_at(session, topic, &outside, reset).await?);
        fetched = kafka::fetch(session, topic, &positions).await?;
    }
    page.respond(&call, positions, fetched).await
}

pub async fn commit(call: Call) -> Result<Response> {
    let (Call { session, topic, group, .. }, Commit { offsets }) = (&call, call.json(COMMIT_BYTES_MAX)?);
    // Kafka would commit the sound entries of a request and refuse the rest.
    let (count, mut positions) = (kafka::partition_count(session, topic).await?, Positions::new());
    for Offset { partition, offset } in offsets {
        if !(0..count).contains(&partition) {
            let message = format!("The topic has no partition {partition}.");
            return Err(Problem::of_kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(message)));
        }
        if offset < 0 || positions.insert(partition, offset).is_some() {
            return Err(Problem::invalid(format!("Give partition {partition} one offset, which is not negative.")));
        }
    }
    let entry = |(&partition_index, &committed_offset): (&i32, &i64)| OffsetCommitRequestPartition {
        partition_index,
        committed_offset,
        ..Default::default()
    };
    let topics =
        vec![OffsetCommitRequestTopic { name: topic.clone(), partitions: positions.iter().map(entry).collect() }];
    let request = offset_commit::Request { group_id: group.clone(), topics, ..Default::default() };
    for done in only(ask!(session, OffsetCommit, 8, request).topics)?.partitions {
        check(done.error_code, None)?;
    }
    let offsets = offsets_json(positions.into_iter().map(|(partition, offset)| (partition, Some(offset))));
    Ok(Json(json!({"offsets": offsets})).into_response())
}
