//! OffsetForLeaderEpoch 0-4. There is one epoch, and it ends where the log does.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderPartition, OffsetForLeaderTopicResult, Request, Response,
};

use super::{Caller, partitions};
use crate::cluster::LEADER_EPOCH;
use crate::context::Context;
use crate::error::Result;
use crate::log::LoadedHead;
use crate::topics::TopicRef;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let wanted: Vec<(TopicRef<'_>, Vec<i32>)> = (request.topics.iter())
        .map(|asked| (TopicRef::Name(&asked.topic), asked.partitions.iter().map(|asked| asked.partition).collect()))
        .collect();
    let opened = partitions::open(cx, &wanted).await?;
    let topics = request.topics.iter().zip(opened).map(|(asked, opened)| OffsetForLeaderTopicResult {
        topic: asked.topic.clone(),
        partitions: asked.partitions.iter().zip(opened.heads).map(|(asked, head)| answer(asked, head)).collect(),
    });
    Ok(Response { topics: topics.collect(), ..Response::default() })
}

fn answer(asked: &OffsetForLeaderPartition, head: Result<LoadedHead>) -> EpochEndOffset {
    let unknown = EpochEndOffset { partition: asked.partition, ..Default::default() };
    match head.and_then(|head| partitions::check_leader_epoch(asked.current_leader_epoch).map(|()| head)) {
        Ok(loaded) if asked.leader_epoch == LEADER_EPOCH => {
            EpochEndOffset { leader_epoch: LEADER_EPOCH, end_offset: loaded.head.end, ..unknown }
        }
        Ok(_) => unknown,
        Err(failure) => EpochEndOffset { error_code: failure.for_client(ErrorCode::KAFKA_STORAGE_ERROR).0, ..unknown },
    }
}
