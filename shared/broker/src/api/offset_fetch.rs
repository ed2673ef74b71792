//! OffsetFetch 0-9. Version 2 can ask for every topic, 7 for stable offsets only, 8 for several groups, and 9 names
//! the member (KIP-848).
//!
//! A failure is always the whole group's. Clients take an offset of -1 as "start afresh", and a partition's error as fatal.

use futures::{StreamExt, stream};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics, Request, Response,
};

use super::Caller;
use crate::context::Context;
use crate::error::Result;
use crate::offsets::{self, FetchedTopic, Offset, Position, Reader, ResponseBudget};

/// Each may hold all of its group's offsets in memory.
const GROUPS_AT_ONCE_MAX: usize = 8;

/// The layouts before and after version 8 differ only in their types' names.
macro_rules! topics {
    ($fetched:expr, $topic:ident, $partition:ident) => {{
        let partition = |Position { partition, found }| {
            let error_code = found.as_ref().err().copied().unwrap_or(ErrorCode::NONE);
            let offset = found.unwrap_or(Offset { offset: -1, leader_epoch: -1, ..Offset::default() });
            $partition {
                partition_index: partition,
                committed_offset: offset.offset,
                committed_leader_epoch: offset.leader_epoch,
                metadata: Some(offset.metadata),
                error_code,
            }
        };
        let topic = |FetchedTopic { name, positions }| $topic {
            name,
            partitions: positions.into_iter().map(partition).collect(),
        };
        $fetched.into_iter().map(topic).collect()
    }};
}

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let (require_stable, budget) = (request.require_stable, ResponseBudget::default());
    if caller.version >= 8 {
        let groups: Vec<_> =
            request.groups.iter().map(|group| fetch_group(cx, group, require_stable, &budget)).collect();
        let groups = stream::iter(groups).buffered(GROUPS_AT_ONCE_MAX).collect().await;
        return Ok(Response { groups, ..Response::default() });
    }
    let reader = Reader { group_id: &request.group_id, member_id: None, member_epoch: -1, require_stable };
    let wanted: Option<Vec<_>> = (request.topics.as_ref())
        .map(|topics| topics.iter().map(|topic| (&*topic.name, &*topic.partition_indexes)).collect());
    let fetched = offsets::fetch(cx, reader, wanted.as_deref(), &budget).await?;
    Ok(Response {
        topics: topics!(fetched, OffsetFetchResponseTopic, OffsetFetchResponsePartition),
        ..Response::default()
    })
}

async fn fetch_group(
    cx: &Context<'_>,
    group: &OffsetFetchRequestGroup,
    require_stable: bool,
    budget: &ResponseBudget,
) -> OffsetFetchResponseGroup {
    let member_id = group.member_id.as_deref();
    let reader = Reader { group_id: &group.group_id, member_id, member_epoch: group.member_epoch, require_stable };
    let wanted: Option<Vec<_>> = (group.topics.as_ref())
        .map(|topics| topics.iter().map(|topic| (&*topic.name, &*topic.partition_indexes)).collect());
    let (topics, error_code) = match offsets::fetch(cx, reader, wanted.as_deref(), budget).await {
        Ok(fetched) => (topics!(fetched, OffsetFetchResponseTopics, OffsetFetchResponsePartitions), ErrorCode::NONE),
        Err(failure) => (Vec::new(), failure.for_client(ErrorCode::COORDINATOR_NOT_AVAILABLE).0),
    };
    OffsetFetchResponseGroup { group_id: group.group_id.clone(), topics, error_code }
}
