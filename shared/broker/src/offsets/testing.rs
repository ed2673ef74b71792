//! Commits and reads offsets through the same requests as a client.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::offset_commit::{self, OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use wadi_protocol::messages::offset_fetch::{self, OffsetFetchRequestGroup, OffsetFetchRequestTopics};

use crate::testing::{Node, ask};

pub const GROUP: &str = "g";

/// From a consumer that is no member. Takes partitions and offsets.
pub fn commit_request(topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> offset_commit::Request {
    let partition = |(partition_index, committed_offset)| OffsetCommitRequestPartition {
        partition_index,
        committed_offset,
        ..Default::default()
    };
    let topic =
        OffsetCommitRequestTopic { name: topic.to_owned(), partitions: offsets.into_iter().map(partition).collect() };
    offset_commit::Request { group_id: GROUP.to_owned(), topics: vec![topic], ..Default::default() }
}

pub fn fetch_request(topic: &str, partitions: impl IntoIterator<Item = i32>) -> offset_fetch::Request {
    let topic =
        OffsetFetchRequestTopics { name: topic.to_owned(), partition_indexes: partitions.into_iter().collect() };
    let group = OffsetFetchRequestGroup { group_id: GROUP.to_owned(), topics: Some(vec![topic]), ..Default::default() };
    offset_fetch::Request { groups: vec![group], require_stable: true, ..Default::default() }
}

/// In partition 0.
pub async fn commit(node: &Node, topic: &str, offset: i64) -> ErrorCode {
    ask!(node, OffsetCommit, 9, commit_request(topic, [(0, offset)])).topics[0].partitions[0].error_code
}

/// The stable offset of partition 0, or -1.
pub async fn committed(node: &Node, topic: &str) -> Result<i64, ErrorCode> {
    let group = ask!(node, OffsetFetch, 9, fetch_request(topic, [0])).groups.remove(0);
    match (group.error_code, group.topics.first().map(|topic| &topic.partitions[0])) {
        (ErrorCode::NONE, Some(found)) if found.error_code == ErrorCode::NONE => Ok(found.committed_offset),
        (ErrorCode::NONE, Some(found)) => Err(found.error_code),
        (code, _) => Err(code),
    }
}
