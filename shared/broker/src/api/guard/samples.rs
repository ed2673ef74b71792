//! A request of every API, aimed at one topic, group and transactional id.

use uuid::Uuid;
use wadi_protocol::messages::*;
use wadi_protocol::{ApiKey, Request};

pub struct Target {
    pub topic: String,
    pub topic_id: Uuid,
    /// Also the transactional id, and the user.
    pub group: String,
}

macro_rules! with {
    ($($type:ident)::+ { $($field:ident: $value:expr),* }) => {{
        let mut message = $($type)::+::default();
        $(message.$field = $value;)*
        message
    }};
}

/// `None` for what the front answers, and for Produce, which is a flush.
#[rustfmt::skip]
#[allow(clippy::field_reassign_with_default)]
pub fn sample(api: ApiKey, version: i16, target: &Target) -> Option<Request> {
    let (topic, group, id) = (|| target.topic.clone(), || target.group.clone(), target.topic_id);
    fn one<T: Default>() -> Vec<T> {
        vec![T::default()]
    }
    Some(match api {
        ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate | ApiKey::Produce => return None,
        ApiKey::Fetch => with!(fetch::Request { topics: vec![with!(fetch::FetchTopic { topic: topic(), topic_id: id, partitions: one() })] }).into(),
        ApiKey::ListOffsets => with!(list_offsets::Request { topics: vec![with!(list_offsets::ListOffsetsTopic { name: topic(), partitions: one() })] }).into(),
        ApiKey::Metadata if version >= 12 => with!(metadata::Request { topics: Some(vec![with!(metadata::MetadataRequestTopic { topic_id: id })]) }).into(),
        ApiKey::Metadata => with!(metadata::Request { topics: Some(vec![with!(metadata::MetadataRequestTopic { name: Some(topic()) })]) }).into(),
        ApiKey::OffsetCommit => with!(offset_commit::Request { group_id: group(), topics: vec![with!(offset_commit::OffsetCommitRequestTopic { name: topic(), partitions: one() })] }).into(),
        ApiKey::OffsetFetch => with!(offset_fetch::Request {
            group_id: group(),
            topics: Some(vec![with!(offset_fetch::OffsetFetchRequestTopic { name: topic(), partition_indexes: one() })]),
            groups: vec![with!(offset_fetch::OffsetFetchRequestGroup { group_id: group(), topics: Some(vec![with!(offset_fetch::OffsetFetchRequestTopics { name: topic(), partition_indexes: one() })]) })]
        }).into(),
        ApiKey::FindCoordinator => with!(find_coordinator::Request { key: group(), coordinator_keys: vec![group()] }).into(),
        ApiKey::JoinGroup => with!(join_group::Request { group_id: group(), session_timeout_ms: 10_000, protocol_type: "consumer".into(), protocols: one() }).into(),
        ApiKey::Heartbeat => with!(heartbeat::Request { group_id: group() }).into(),
        ApiKey::LeaveGroup => with!(leave_group::Request { group_id: group(), members: one() }).into(),
        ApiKey::SyncGroup => with!(sync_group::Request { group_id: group() }).into(),
        ApiKey::ConsumerGroupHeartbeat => with!(consumer_group_heartbeat::Request { group_id: group(), member_id: "m".into(), subscribed_topic_names: Some(vec![topic()]) }).into(),
        ApiKey::DescribeGroups => with!(describe_groups::Request { groups: vec![group()] }).into(),
        ApiKey::ConsumerGroupDescribe => with!(consumer_group_describe::Request { group_ids: vec![group()] }).into(),
        ApiKey::ListGroups => list_groups::Request::default().into(),
        ApiKey::DeleteGroups => with!(delete_groups::Request { groups_names: vec![group()] }).into(),
        ApiKey::OffsetDelete => with!(offset_delete::Request { group_id: group(), topics: vec![with!(offset_delete::OffsetDeleteRequestTopic { name: topic(), partitions: one() })] }).into(),
        ApiKey::CreateTopics => with!(create_topics::Request { topics: vec![with!(create_topics::CreatableTopic { name: topic(), num_partitions: 1, replication_factor: 1 })] }).into(),
        ApiKey::DeleteTopics => with!(delete_topics::Request { topic_names: vec![topic()], topics: vec![with!(delete_topics::DeleteTopicState { name: None, topic_id: id })] }).into(),
        ApiKey::DeleteRecords => with!(delete_records::Request { topics: vec![with!(delete_records::DeleteRecordsTopic { name: topic(), partitions: vec![with!(delete_records::DeleteRecordsPartition { offset: -1 })] })] }).into(),
        ApiKey::CreatePartitions => with!(create_partitions::Request { topics: vec![with!(create_partitions::CreatePartitionsTopic { name: topic(), count: 2, assignments: None })] }).into(),
        ApiKey::OffsetForLeaderEpoch => with!(offset_for_leader_epoch::Request { topics: vec![with!(offset_for_leader_epoch::OffsetForLeaderTopic { topic: topic(), partitions: one() })] }).into(),
        ApiKey::InitProducerId => with!(init_producer_id::Request { transactional_id: Some(group()), transaction_timeout_ms: 60_000 }).into(),
        ApiKey::AddPartitionsToTxn => with!(add_partitions_to_txn::Request { v3_and_below_transactional_id: group(), v3_and_below_topics: vec![with!(add_partitions_to_txn::AddPartitionsToTxnTopic { name: topic(), partitions: one() })] }).into(),
        ApiKey::AddOffsetsToTxn => with!(add_offsets_to_txn::Request { transactional_id: group(), group_id: group() }).into(),
        ApiKey::EndTxn => with!(end_txn::Request { transactional_id: group() }).into(),
        ApiKey::TxnOffsetCommit => with!(txn_offset_commit::Request { transactional_id: group(), group_id: group(), topics: vec![with!(txn_offset_commit::TxnOffsetCommitRequestTopic { name: topic(), partitions: one() })] }).into(),
        ApiKey::DescribeProducers => with!(describe_producers::Request { topics: vec![with!(describe_producers::TopicRequest { name: topic(), partition_indexes: one() })] }).into(),
        ApiKey::DescribeTransactions => with!(describe_transactions::Request { transactional_ids: vec![group()] }).into(),
        ApiKey::ListTransactions => list_transactions::Request::default().into(),
        ApiKey::DescribeConfigs => with!(describe_configs::Request { resources: vec![with!(describe_configs::DescribeConfigsResource { resource_type: 2, resource_name: topic(), configuration_keys: None })] }).into(),
        ApiKey::AlterConfigs => with!(alter_configs::Request { resources: vec![with!(alter_configs::AlterConfigsResource { resource_type: 2, resource_name: topic() })] }).into(),
        ApiKey::IncrementalAlterConfigs => with!(incremental_alter_configs::Request { resources: vec![with!(incremental_alter_configs::AlterConfigsResource { resource_type: 2, resource_name: topic() })] }).into(),
        ApiKey::DescribeLogDirs => with!(describe_log_dirs::Request { topics: None }).into(),
        ApiKey::ElectLeaders => with!(elect_leaders::Request { topic_partitions: Some(vec![with!(elect_leaders::TopicPartitions { topic: topic(), partitions: one() })]) }).into(),
        ApiKey::ListPartitionReassignments => list_partition_reassignments::Request::default().into(),
        ApiKey::DescribeCluster => describe_cluster::Request::default().into(),
        ApiKey::DescribeTopicPartitions => with!(describe_topic_partitions::Request { topics: vec![with!(describe_topic_partitions::TopicRequest { name: topic() })] }).into(),
        ApiKey::DescribeAcls => with!(describe_acls::Request { resource_type_filter: 1, pattern_type_filter: 1, operation: 1, permission_type: 1 }).into(),
        ApiKey::DeleteAcls => with!(delete_acls::Request { filters: vec![with!(delete_acls::DeleteAclsFilter { resource_type_filter: 1, pattern_type_filter: 1, operation: 1, permission_type: 1 })] }).into(),
        ApiKey::CreateAcls => with!(create_acls::Request { creations: vec![with!(create_acls::AclCreation { resource_type: 2, resource_name: topic(), principal: "User:*".into(), host: "*".into(), operation: 2, permission_type: 3 })] }).into(),
        ApiKey::DescribeClientQuotas => describe_client_quotas::Request::default().into(),
        ApiKey::AlterClientQuotas => with!(alter_client_quotas::Request { entries: vec![with!(alter_client_quotas::EntryData { entity: vec![with!(alter_client_quotas::EntityData { entity_type: "tenant".into(), entity_name: Some("victim".into()) })], ops: vec![with!(alter_client_quotas::OpData { key: "partitions".into(), value: 1.0 })] })] }).into(),
        ApiKey::DescribeUserScramCredentials => describe_user_scram_credentials::Request::default().into(),
        ApiKey::AlterUserScramCredentials => with!(alter_user_scram_credentials::Request { deletions: vec![with!(alter_user_scram_credentials::ScramCredentialDeletion { name: group(), mechanism: 1 })] }).into(),
    })
}
