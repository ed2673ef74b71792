//! Error responses of the APIs of groups and their offsets.

use super::{Failure, UNKNOWN, each};
use crate::messages::*;

pub(super) fn offset_commit(request: &offset_commit::Request, failure: &Failure) -> offset_commit::Response {
    use offset_commit::*;
    Response {
        topics: each(&request.topics, |topic| OffsetCommitResponseTopic {
            name: topic.name.clone(),
            partitions: each(&topic.partitions, |partition| OffsetCommitResponsePartition {
                partition_index: partition.partition_index,
                error_code: failure.code,
            }),
        }),
        ..Default::default()
    }
}

/// From version 2 the code belongs to the group. Java would treat it as fatal on a partition.
pub(super) fn offset_fetch(request: &offset_fetch::Request, failure: &Failure) -> offset_fetch::Response {
    use offset_fetch::*;
    match failure.version {
        ..=1 => Response {
            topics: each(request.topics.as_deref().unwrap_or_default(), |topic| OffsetFetchResponseTopic {
                name: topic.name.clone(),
                partitions: each(&topic.partition_indexes, |&partition_index| OffsetFetchResponsePartition {
                    partition_index,
                    committed_offset: UNKNOWN.into(),
                    error_code: failure.code,
                    ..Default::default()
                }),
            }),
            ..Default::default()
        },
        2..=7 => Response { error_code: failure.code, ..Default::default() },
        8.. => Response {
            groups: each(&request.groups, |group| OffsetFetchResponseGroup {
                group_id: group.group_id.clone(),
                error_code: failure.code,
                ..Default::default()
            }),
            ..Default::default()
        },
    }
}

pub(super) fn find_coordinator(request: &find_coordinator::Request, failure: &Failure) -> find_coordinator::Response {
    use find_coordinator::*;
    Response {
        error_code: failure.code,
        error_message: failure.message(),
        node_id: UNKNOWN.into(),
        port: UNKNOWN.into(),
        coordinators: each(&request.coordinator_keys, |key| Coordinator {
            key: key.clone(),
            node_id: UNKNOWN.into(),
            port: UNKNOWN.into(),
            error_code: failure.code,
            error_message: failure.message(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn join_group(failure: &Failure) -> join_group::Response {
    join_group::Response { error_code: failure.code, protocol_name: None, ..Default::default() }
}

pub(super) fn heartbeat(failure: &Failure) -> heartbeat::Response {
    heartbeat::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn leave_group(failure: &Failure) -> leave_group::Response {
    leave_group::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn sync_group(failure: &Failure) -> sync_group::Response {
    sync_group::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn list_groups(failure: &Failure) -> list_groups::Response {
    list_groups::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn offset_delete(failure: &Failure) -> offset_delete::Response {
    offset_delete::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn describe_groups(request: &describe_groups::Request, failure: &Failure) -> describe_groups::Response {
    use describe_groups::*;
    Response {
        groups: each(&request.groups, |group_id| DescribedGroup {
            group_id: group_id.clone(),
            error_code: failure.code,
            error_message: failure.message(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn delete_groups(request: &delete_groups::Request, failure: &Failure) -> delete_groups::Response {
    use delete_groups::*;
    Response {
        results: each(&request.groups_names, |group_id| DeletableGroupResult {
            group_id: group_id.clone(),
            error_code: failure.code,
        }),
        ..Default::default()
    }
}

pub(super) fn consumer_group_heartbeat(failure: &Failure) -> consumer_group_heartbeat::Response {
    consumer_group_heartbeat::Response {
        error_code: failure.code,
        error_message: failure.message(),
        ..Default::default()
    }
}

pub(super) fn consumer_group_describe(
    request: &consumer_group_describe::Request,
    failure: &Failure,
) -> consumer_group_describe::Response {
    use consumer_group_describe::*;
    Response {
        groups: each(&request.group_ids, |group_id| DescribedGroup {
            group_id: group_id.clone(),
            error_code: failure.code,
            error_message: failure.message(),
            ..Default::default()
        }),
        ..Default::default()
    }
}
