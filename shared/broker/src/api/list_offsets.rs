//! ListOffsets 0-10. Nothing is tiered: the earliest local offset is the earliest, and there is no latest tiered one.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::list_offsets::{
    EARLIEST, LATEST, ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsTopic, ListOffsetsTopicResponse,
    Request, Response,
};

use super::Caller;
use super::partitions::{self, check_leader_epoch};
use crate::cluster::LEADER_EPOCH;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Found, LoadedHead, REREADS_MAX};
use crate::storage::concurrently;
use crate::topics::TopicRef;

const LARGEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let indexes = |topic: &ListOffsetsTopic| topic.partitions.iter().map(|asked| asked.partition_index).collect();
    let wanted: Vec<_> = request.topics.iter().map(|topic| (TopicRef::Name(&topic.name), indexes(topic))).collect();
    let query = Query { version: caller.version, read_committed: request.isolation_level == 1 };
    let opened = partitions::open_for_reading(cx, &wanted, query.read_committed).await?;
    let heads = opened.into_iter().flat_map(|topic| topic.heads);
    let asked = request.topics.iter().flat_map(|topic| &topic.partitions);
    let answers = asked.zip(heads).map(|(asked, loaded)| query.answer(cx, asked, loaded)).collect();
    let mut answers = concurrently(answers).await.into_iter();
    let topic = |topic: &ListOffsetsTopic| ListOffsetsTopicResponse {
        name: topic.name.clone(),
        partitions: answers.by_ref().take(topic.partitions.len()).collect(),
    };
    Ok(Response { topics: request.topics.iter().map(topic).collect(), ..Response::default() })
}

#[derive(Clone, Copy)]
struct Query {
    version: i16,
    read_committed: bool,
}

impl Query {
    async fn answer(
        self,
        cx: &Context<'_>,
        asked: &ListOffsetsPartition,
        loaded: Result<LoadedHead>,
    ) -> ListOffsetsPartitionResponse {
        let nothing = ListOffsetsPartitionResponse { partition_index: asked.partition_index, ..Default::default() };
        match self.find_rereading(cx, asked, loaded).await {
            Ok(Some(Found { offset, timestamp })) => ListOffsetsPartitionResponse {
                old_style_offsets: if asked.max_num_offsets > 0 { vec![offset] } else { Vec::new() },
                timestamp,
                offset,
                leader_epoch: LEADER_EPOCH,
                ..nothing
            },
            Ok(None) => nothing,
            Err(failure) => ListOffsetsPartitionResponse {
                error_code: failure.for_client(ErrorCode::KAFKA_STORAGE_ERROR).0,
                ..nothing
            },
        }
    }

    async fn find_rereading(
        self,
        cx: &Context<'_>,
        asked: &ListOffsetsPartition,
        loaded: Result<LoadedHead>,
    ) -> Result<Option<Found>> {
        let mut loaded = loaded?;
        check_leader_epoch(asked.current_leader_epoch)?;
        for _ in 0..REREADS_MAX {
            match self.find(cx, &loaded, asked.timestamp).await {
                Err(Error::Vanished(_)) => loaded = log::head(cx, loaded.partition).await?,
                found => return found,
            }
        }
        self.find(cx, &loaded, asked.timestamp).await
    }

    async fn find(self, cx: &Context<'_>, loaded: &LoadedHead, timestamp: i64) -> Result<Option<Found>> {
        loaded.check_unsealed()?;
        let end = loaded.head.visible_end(self.read_committed);
        let at = |offset| Some(Found { offset, timestamp: -1 });
        let found = match (timestamp, self.version) {
            (LATEST, _) => return Ok(at(end)),
            (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => return Ok(at(loaded.head.start)),
            (LARGEST_TIMESTAMP, 7..) => log::largest_timestamp(cx, loaded).await?,
            (LATEST_TIERED, 9..) => None,
            (0.., _) => log::first_at_or_after(cx, loaded, timestamp).await?,
            _ => return Err(Error::kafka(ErrorCode::UNSUPPORTED_VERSION, "This version has no such query.")),
        };
        // Version 0 can't say "none": it asks where to start so as to miss nothing from that time on.
        Ok(found.filter(|found| found.offset < end).or(at(end).filter(|_| self.version == 0)))
    }
}
