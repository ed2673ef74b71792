//! What a caller may not see is taken out of a response, and the refusals of its denied entries are put in.

use wadi_protocol::Response;
use wadi_protocol::messages::consumer_group_describe::DescribedGroup;
use wadi_protocol::messages::{offset_delete, offset_fetch};

use crate::access::acls::Operation::{Describe, DescribeConfigs};
use crate::access::acls::Resource::{self, Cluster, Group, Topic, TransactionalId};
use crate::access::acls::{CLUSTER_NAME, Permits};

pub fn censor(permits: &Permits<'_>, response: &mut Response) {
    let sees = |resource, name: &str| permits.allow(Describe, resource, name);
    // The sign bit, which says that the client did not ask, stays.
    let narrow = |operations: &mut i32, resource: Resource, name: &str| {
        *operations &= permits.operations(resource, name) | i32::MIN;
    };
    match response {
        Response::ListGroups(response) if !permits.allow_on_cluster(Describe) => {
            response.groups.retain(|group| sees(Group, &group.group_id));
        }
        Response::ListTransactions(response) => {
            response.transaction_states.retain(|state| sees(TransactionalId, &state.transactional_id));
        }
        Response::DescribeTransactions(response) => {
            for state in &mut response.transaction_states {
                state.topics.retain(|topic| sees(Topic, &topic.topic));
            }
        }
        Response::OffsetFetch(response) => {
            response.topics.retain(|topic| sees(Topic, &topic.name));
            for group in &mut response.groups {
                group.topics.retain(|topic| sees(Topic, &topic.name));
            }
        }
        Response::DescribeGroups(response) => {
            for group in &mut response.groups {
                narrow(&mut group.authorized_operations, Group, &group.group_id);
            }
        }
        Response::ConsumerGroupDescribe(response) => {
            for group in &mut response.groups {
                narrow(&mut group.authorized_operations, Group, &group.group_id);
                let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
                if !assignments.flat_map(|it| &it.topic_partitions).all(|topic| sees(Topic, &topic.topic_name)) {
                    let error_message = Some("The group has topics that this user may not describe.".to_owned());
                    let (group_id, error_code) = (group.group_id.clone(), Topic.refusal());
                    *group = DescribedGroup { group_id, error_code, error_message, ..Default::default() };
                }
            }
        }
        Response::CreateTopics(response) => {
            for topic in response.topics.iter_mut().filter(|it| !permits.allow(DescribeConfigs, Topic, &it.name)) {
                (topic.configs, topic.num_partitions, topic.replication_factor) = (Some(Vec::new()), -1, -1);
                topic.topic_config_error_code = Topic.refusal();
            }
        }
        Response::Metadata(response) => {
            narrow(&mut response.cluster_authorized_operations, Cluster, CLUSTER_NAME);
            for topic in &mut response.topics {
                narrow(&mut topic.topic_authorized_operations, Topic, topic.name.as_deref().unwrap_or_default());
            }
        }
        Response::DescribeTopicPartitions(response) => {
            for topic in &mut response.topics {
                narrow(&mut topic.topic_authorized_operations, Topic, topic.name.as_deref().unwrap_or_default());
            }
        }
        Response::DescribeCluster(response) => {
            narrow(&mut response.cluster_authorized_operations, Cluster, CLUSTER_NAME)
        }
        _ => {}
    }
}

pub fn merge(response: &mut Response, refusal: Response) {
    macro_rules! lists {
        ($($api:ident . $field:ident),* $(,)?) => {
            match (response, refusal) {
                $((Response::$api(response), Response::$api(refusal)) => response.$field.extend(refusal.$field),)*
                (Response::OffsetFetch(response), Response::OffsetFetch(refusal)) => merge_offsets(response, refusal),
                _ => {}
            }
        };
    }
    lists!(
        AddPartitionsToTxn.results_by_topic_v3_and_below,
        AlterConfigs.responses,
        ConsumerGroupDescribe.groups,
        CreatePartitions.results,
        CreateTopics.topics,
        DeleteGroups.results,
        DeleteRecords.topics,
        DeleteTopics.responses,
        DescribeConfigs.results,
        DescribeGroups.groups,
        DescribeProducers.topics,
        DescribeTransactions.transaction_states,
        Fetch.responses,
        FindCoordinator.coordinators,
        IncrementalAlterConfigs.responses,
        ListOffsets.topics,
        OffsetCommit.topics,
        OffsetDelete.topics,
        OffsetForLeaderEpoch.topics,
        TxnOffsetCommit.topics,
    );
}

fn merge_offsets(response: &mut offset_fetch::Response, refusal: offset_fetch::Response) {
    response.topics.extend(refusal.topics);
    for refused in refusal.groups {
        if refused.error_code.is_error() {
            response.groups.push(refused);
        } else if let Some(group) = response.groups.iter_mut().find(|group| group.group_id == refused.group_id) {
            group.topics.extend(refused.topics);
        }
    }
}

pub fn refuse_offsets(group_id: &str, denied: Vec<offset_fetch::OffsetFetchRequestTopics>) -> Response {
    let partition = |partition_index| offset_fetch::OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: -1,
        error_code: Topic.refusal(),
        ..Default::default()
    };
    let topics = denied.into_iter().map(|topic| offset_fetch::OffsetFetchResponseTopics {
        name: topic.name,
        partitions: topic.partition_indexes.into_iter().map(partition).collect(),
    });
    let (group_id, topics) = (group_id.to_owned(), topics.collect());
    let group = offset_fetch::OffsetFetchResponseGroup { group_id, topics, ..Default::default() };
    offset_fetch::Response { groups: vec![group], ..Default::default() }.into()
}

pub fn refuse_offset_deletion(denied: impl Iterator<Item = offset_delete::OffsetDeleteRequestTopic>) -> Response {
    let partition = |asked: offset_delete::OffsetDeleteRequestPartition| offset_delete::OffsetDeleteResponsePartition {
        partition_index: asked.partition_index,
        error_code: Topic.refusal(),
    };
    let topics = denied.map(|topic| offset_delete::OffsetDeleteResponseTopic {
        name: topic.name,
        partitions: topic.partitions.into_iter().map(partition).collect(),
    });
    offset_delete::Response { topics: topics.collect(), ..Default::default() }.into()
}
