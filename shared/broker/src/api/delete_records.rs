//! DeleteRecords 0-2. The records are hidden at once, and upkeep frees their bytes.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::delete_records::{
    DeleteRecordsPartition, DeleteRecordsPartitionResult, DeleteRecordsTopicResult, Request, Response,
};

use super::{Caller, partitions};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::concurrently;
use crate::topics::{self, Topic, TopicRef};
use crate::{lake, log};

const HIGH_WATERMARK: i64 = -1;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let names: Vec<&String> = request.topics.iter().map(|asked| &asked.name).collect();
    let found = topics::find_named(cx, names).await?;
    let mut work = Vec::new();
    for (asked, topic) in request.topics.iter().zip(&found) {
        work.extend(asked.partitions.iter().map(|partition| answer(cx, &asked.name, topic.as_ref(), partition)));
    }
    let mut results = concurrently(work).await.into_iter();
    let topics = request.topics.iter().map(|asked| DeleteRecordsTopicResult {
        name: asked.name.clone(),
        partitions: results.by_ref().take(asked.partitions.len()).collect(),
    });
    Ok(Response { topics: topics.collect(), ..Response::default() })
}

async fn answer(
    cx: &Context<'_>,
    name: &str,
    topic: Option<&Topic>,
    asked: &DeleteRecordsPartition,
) -> DeleteRecordsPartitionResult {
    // Boxed, so that the partitions that wait their turn take little memory.
    let (low_watermark, error_code) = match Box::pin(delete(cx, name, topic, asked)).await {
        Ok(start) => (start, ErrorCode::NONE),
        Err(failure) => (-1, failure.for_client(ErrorCode::REQUEST_TIMED_OUT).0),
    };
    DeleteRecordsPartitionResult { partition_index: asked.partition_index, low_watermark, error_code }
}

async fn delete(cx: &Context<'_>, name: &str, topic: Option<&Topic>, asked: &DeleteRecordsPartition) -> Result<i64> {
    let partition = partitions::locate(TopicRef::Name(name), topic, asked.partition_index)?;
    if topic.is_some_and(|topic| !topic.config.deletes) {
        return Err(Error::kafka(ErrorCode::POLICY_VIOLATION, "The topic's cleanup.policy does not include delete."));
    }
    let mut offset = (asked.offset != HIGH_WATERMARK).then_some(asked.offset);
    if let Some(topic) = topic.filter(|topic| topic.config.lake.is_on()) {
        let head = log::head(cx, partition).await?.head;
        let offset = *offset.get_or_insert(head.end);
        if offset > lake::held_from(&head, &topic.config) && offset <= head.end {
            return Err(Error::kafka(ErrorCode::POLICY_VIOLATION, "The topic's table has yet to take these records."));
        }
    }
    log::advance_start(cx, partition, offset).await
}
