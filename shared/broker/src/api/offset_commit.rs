//! OffsetCommit 0-9. Version 1 may give the commit's time, and 2 to 4 its retention. Kafka kept version 0's offsets
//! apart, in ZooKeeper; here they are like any others.

use wadi_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitResponsePartition, OffsetCommitResponseTopic, Request, Response,
};

use super::Caller;
use crate::context::Context;
use crate::error::Result;
use crate::groups::{CommitVia, Committer};
use crate::offsets::{self, Commit, Offset};

const NOT_GIVEN: i64 = -1;

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let now_ms = cx.now_ms();
    let offset = |partition: &OffsetCommitRequestPartition| Offset {
        partition: partition.partition_index,
        offset: partition.committed_offset,
        leader_epoch: partition.committed_leader_epoch,
        metadata: partition.committed_metadata.clone().unwrap_or_default(),
        commit_ms: if partition.commit_timestamp == NOT_GIVEN { now_ms } else { partition.commit_timestamp },
        expires_ms: (request.retention_time_ms != NOT_GIVEN).then(|| now_ms.saturating_add(request.retention_time_ms)),
        ..Offset::default()
    };
    let commit = Commit {
        group_id: &request.group_id,
        committer: Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id_or_member_epoch,
            via: CommitVia::OffsetCommit { version: caller.version },
        },
        transaction: None,
        topics: request
            .topics
            .iter()
            .map(|topic| (&*topic.name, topic.partitions.iter().map(offset).collect()))
            .collect(),
    };
    let topics = request.topics.iter().zip(offsets::commit(cx, &commit).await?).map(|(topic, codes)| {
        let partitions = topic.partitions.iter().zip(codes).map(|(partition, error_code)| {
            OffsetCommitResponsePartition { partition_index: partition.partition_index, error_code }
        });
        OffsetCommitResponseTopic { name: topic.name.clone(), partitions: partitions.collect() }
    });
    Ok(Response { topics: topics.collect(), ..Response::default() })
}
