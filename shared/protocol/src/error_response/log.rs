//! Error responses of the APIs that write and read partitions.

use super::{Failure, UNKNOWN, each};
use crate::messages::*;

pub(super) fn produce(request: &produce::Request, failure: &Failure) -> produce::Response {
    use produce::*;
    Response {
        responses: each(&request.topic_data, |topic| TopicProduceResponse {
            name: topic.name.clone(),
            topic_id: topic.topic_id,
            partition_responses: each(&topic.partition_data, |partition| PartitionProduceResponse {
                index: partition.index,
                error_code: failure.code,
                error_message: failure.message(),
                base_offset: UNKNOWN.into(),
                ..Default::default()
            }),
        }),
        ..Default::default()
    }
}

/// Unlike Kafka's, this has no top-level code: Java acts on the code of each partition only when there is none.
pub(super) fn fetch(request: &fetch::Request, failure: &Failure) -> fetch::Response {
    use fetch::*;
    Response {
        responses: each(&request.topics, |topic| FetchableTopicResponse {
            topic: topic.topic.clone(),
            topic_id: topic.topic_id,
            partitions: each(&topic.partitions, |partition| PartitionData {
                partition_index: partition.partition,
                error_code: failure.code,
                high_watermark: UNKNOWN.into(),
                // Some clients can't read null records.
                records: Some(bytes::Bytes::new()),
                ..Default::default()
            }),
        }),
        ..Default::default()
    }
}

pub(super) fn list_offsets(request: &list_offsets::Request, failure: &Failure) -> list_offsets::Response {
    use list_offsets::*;
    Response {
        topics: each(&request.topics, |topic| ListOffsetsTopicResponse {
            name: topic.name.clone(),
            partitions: each(&topic.partitions, |partition| ListOffsetsPartitionResponse {
                partition_index: partition.partition_index,
                error_code: failure.code,
                ..Default::default()
            }),
        }),
        ..Default::default()
    }
}

pub(super) fn delete_records(request: &delete_records::Request, failure: &Failure) -> delete_records::Response {
    use delete_records::*;
    Response {
        topics: each(&request.topics, |topic| DeleteRecordsTopicResult {
            name: topic.name.clone(),
            partitions: each(&topic.partitions, |partition| DeleteRecordsPartitionResult {
                partition_index: partition.partition_index,
                error_code: failure.code,
                low_watermark: UNKNOWN.into(),
            }),
        }),
        ..Default::default()
    }
}

pub(super) fn offset_for_leader_epoch(
    request: &offset_for_leader_epoch::Request,
    failure: &Failure,
) -> offset_for_leader_epoch::Response {
    use offset_for_leader_epoch::*;
    Response {
        topics: each(&request.topics, |topic| OffsetForLeaderTopicResult {
            topic: topic.topic.clone(),
            partitions: each(&topic.partitions, |partition| EpochEndOffset {
                partition: partition.partition,
                error_code: failure.code,
                ..Default::default()
            }),
        }),
        ..Default::default()
    }
}

pub(super) fn describe_producers(
    request: &describe_producers::Request,
    failure: &Failure,
) -> describe_producers::Response {
    use describe_producers::*;
    Response {
        topics: each(&request.topics, |topic| TopicResponse {
            name: topic.name.clone(),
            partitions: each(&topic.partition_indexes, |&partition_index| PartitionResponse {
                partition_index,
                error_code: failure.code,
                error_message: failure.message(),
                ..Default::default()
            }),
        }),
        ..Default::default()
    }
}
