//! Error responses of the APIs of topics, settings and the cluster.

use super::{Failure, each};
use crate::messages::*;

pub(super) fn api_versions(failure: &Failure) -> api_versions::Response {
    api_versions::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn metadata(request: &metadata::Request, failure: &Failure) -> metadata::Response {
    use metadata::*;
    Response {
        error_code: failure.code,
        topics: each(request.topics.as_deref().unwrap_or_default(), |topic| MetadataResponseTopic {
            name: Some(topic.name.clone().unwrap_or_default()),
            topic_id: topic.topic_id,
            error_code: failure.code,
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn describe_topic_partitions(
    request: &describe_topic_partitions::Request,
    failure: &Failure,
) -> describe_topic_partitions::Response {
    use describe_topic_partitions::*;
    Response {
        topics: each(&request.topics, |topic| DescribeTopicPartitionsResponseTopic {
            name: Some(topic.name.clone()),
            error_code: failure.code,
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn create_topics(request: &create_topics::Request, failure: &Failure) -> create_topics::Response {
    use create_topics::*;
    Response {
        topics: each(&request.topics, |topic| CreatableTopicResult {
            name: topic.name.clone(),
            error_code: failure.code,
            error_message: failure.message(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn delete_topics(request: &delete_topics::Request, failure: &Failure) -> delete_topics::Response {
    use delete_topics::*;
    let result = |name, topic_id| DeletableTopicResult {
        name,
        topic_id,
        error_code: failure.code,
        error_message: failure.message(),
    };
    let responses = match failure.version {
        ..=5 => each(&request.topic_names, |name| result(Some(name.clone()), uuid::Uuid::nil())),
        6.. => each(&request.topics, |topic| result(topic.name.clone(), topic.topic_id)),
    };
    Response { responses, ..Default::default() }
}

pub(super) fn create_partitions(
    request: &create_partitions::Request,
    failure: &Failure,
) -> create_partitions::Response {
    use create_partitions::*;
    Response {
        results: each(&request.topics, |topic| CreatePartitionsTopicResult {
            name: topic.name.clone(),
            error_code: failure.code,
            error_message: failure.message(),
        }),
        ..Default::default()
    }
}

pub(super) fn describe_configs(request: &describe_configs::Request, failure: &Failure) -> describe_configs::Response {
    use describe_configs::*;
    Response {
        results: each(&request.resources, |resource| DescribeConfigsResult {
            error_code: failure.code,
            error_message: failure.message(),
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn alter_configs(request: &alter_configs::Request, failure: &Failure) -> alter_configs::Response {
    use alter_configs::*;
    Response {
        responses: each(&request.resources, |resource| AlterConfigsResourceResponse {
            error_code: failure.code,
            error_message: failure.message(),
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
        }),
        ..Default::default()
    }
}

pub(super) fn incremental_alter_configs(
    request: &incremental_alter_configs::Request,
    failure: &Failure,
) -> incremental_alter_configs::Response {
    use incremental_alter_configs::*;
    Response {
        responses: each(&request.resources, |resource| AlterConfigsResourceResponse {
            error_code: failure.code,
            error_message: failure.message(),
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
        }),
        ..Default::default()
    }
}

pub(super) fn describe_log_dirs(failure: &Failure) -> describe_log_dirs::Response {
    describe_log_dirs::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn describe_cluster(failure: &Failure) -> describe_cluster::Response {
    describe_cluster::Response { error_code: failure.code, error_message: failure.message(), ..Default::default() }
}

pub(super) fn elect_leaders(request: &elect_leaders::Request, failure: &Failure) -> elect_leaders::Response {
    use elect_leaders::*;
    Response {
        error_code: failure.code,
        replica_election_results: each(request.topic_partitions.as_deref().unwrap_or_default(), |topic| {
            ReplicaElectionResult {
                topic: topic.topic.clone(),
                partition_result: each(&topic.partitions, |&partition_id| PartitionResult {
                    partition_id,
                    error_code: failure.code,
                    error_message: failure.message(),
                }),
            }
        }),
        ..Default::default()
    }
}

pub(super) fn list_partition_reassignments(failure: &Failure) -> list_partition_reassignments::Response {
    list_partition_reassignments::Response {
        error_code: failure.code,
        error_message: failure.message(),
        ..Default::default()
    }
}
