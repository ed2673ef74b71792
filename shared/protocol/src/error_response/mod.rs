//! The response to a request that failed as a whole, with the code wherever that API's clients look for it.

mod access;
mod admin;
mod groups;
mod log;
mod sasl;
mod transactions;

use std::cell::Cell;

use crate::{ErrorCode, Request, Response, api_versions};

/// The most text that one response spends on repeating its message. Without a limit, a long message and a request
/// of many partitions would multiply. Entries past it carry the code alone.
const MESSAGES_BYTES_MAX: usize = 256 * 1024;

/// Stands for an unknown offset, epoch or node. Clients have taken a 0 beside an error for success.
const UNKNOWN: i8 = -1;

struct Failure<'a> {
    version: i16,
    code: ErrorCode,
    text: Option<&'a str>,
    text_bytes_left: Cell<usize>,
}

impl Failure<'_> {
    fn message(&self) -> Option<String> {
        let text = self.text?;
        self.text_bytes_left.set(self.text_bytes_left.get().checked_sub(text.len())?);
        Some(text.to_owned())
    }
}

impl Request {
    /// Fails every topic, partition or group of this request with `code`. `message` goes where the API has room.
    pub fn error_response(&self, version: i16, code: ErrorCode, message: Option<&str>) -> Response {
        let text = message.map(|text| &text[..text.floor_char_boundary(crate::STRING_BYTES_MAX)]);
        let failure = &Failure { version, code, text, text_bytes_left: Cell::new(MESSAGES_BYTES_MAX) };
        match self {
            Self::ApiVersions(_) if code == ErrorCode::UNSUPPORTED_VERSION => api_versions::unsupported(),
            Self::Produce(request) => log::produce(request, failure).into(),
            Self::Fetch(request) => log::fetch(request, failure).into(),
            Self::ListOffsets(request) => log::list_offsets(request, failure).into(),
            Self::DeleteRecords(request) => log::delete_records(request, failure).into(),
            Self::OffsetForLeaderEpoch(request) => log::offset_for_leader_epoch(request, failure).into(),
            Self::DescribeProducers(request) => log::describe_producers(request, failure).into(),
            Self::OffsetCommit(request) => groups::offset_commit(request, failure).into(),
            Self::OffsetFetch(request) => groups::offset_fetch(request, failure).into(),
            Self::FindCoordinator(request) => groups::find_coordinator(request, failure).into(),
            Self::JoinGroup(_) => groups::join_group(failure).into(),
            Self::Heartbeat(_) => groups::heartbeat(failure).into(),
            Self::LeaveGroup(_) => groups::leave_group(failure).into(),
            Self::SyncGroup(_) => groups::sync_group(failure).into(),
            Self::ListGroups(_) => groups::list_groups(failure).into(),
            Self::OffsetDelete(_) => groups::offset_delete(failure).into(),
            Self::DescribeGroups(request) => groups::describe_groups(request, failure).into(),
            Self::DeleteGroups(request) => groups::delete_groups(request, failure).into(),
            Self::ConsumerGroupHeartbeat(_) => groups::consumer_group_heartbeat(failure).into(),
            Self::ConsumerGroupDescribe(request) => groups::consumer_group_describe(request, failure).into(),
            Self::InitProducerId(_) => transactions::init_producer_id(failure).into(),
            Self::AddPartitionsToTxn(request) => transactions::add_partitions_to_txn(request, failure).into(),
            Self::AddOffsetsToTxn(_) => transactions::add_offsets_to_txn(failure).into(),
            Self::EndTxn(_) => transactions::end_txn(failure).into(),
            Self::ListTransactions(_) => transactions::list_transactions(failure).into(),
            Self::TxnOffsetCommit(request) => transactions::txn_offset_commit(request, failure).into(),
            Self::DescribeTransactions(request) => transactions::describe_transactions(request, failure).into(),
            Self::SaslHandshake(_) => sasl::handshake(failure).into(),
            Self::SaslAuthenticate(_) => sasl::authenticate(failure).into(),
            Self::ApiVersions(_) => admin::api_versions(failure).into(),
            Self::DescribeAcls(_) => access::describe_acls(failure).into(),
            Self::CreateAcls(request) => access::create_acls(request, failure).into(),
            Self::DeleteAcls(request) => access::delete_acls(request, failure).into(),
            Self::DescribeClientQuotas(_) => access::describe_quotas(failure).into(),
            Self::AlterClientQuotas(request) => access::alter_quotas(request, failure).into(),
            Self::DescribeUserScramCredentials(_) => access::describe_credentials(failure).into(),
            Self::AlterUserScramCredentials(request) => access::alter_credentials(request, failure).into(),
            Self::Metadata(request) => admin::metadata(request, failure).into(),
            Self::DescribeTopicPartitions(request) => admin::describe_topic_partitions(request, failure).into(),
            Self::CreateTopics(request) => admin::create_topics(request, failure).into(),
            Self::DeleteTopics(request) => admin::delete_topics(request, failure).into(),
            Self::CreatePartitions(request) => admin::create_partitions(request, failure).into(),
            Self::DescribeConfigs(request) => admin::describe_configs(request, failure).into(),
            Self::AlterConfigs(request) => admin::alter_configs(request, failure).into(),
            Self::IncrementalAlterConfigs(request) => admin::incremental_alter_configs(request, failure).into(),
            Self::DescribeLogDirs(_) => admin::describe_log_dirs(failure).into(),
            Self::DescribeCluster(_) => admin::describe_cluster(failure).into(),
            Self::ElectLeaders(request) => admin::elect_leaders(request, failure).into(),
            Self::ListPartitionReassignments(_) => admin::list_partition_reassignments(failure).into(),
        }
    }
}

fn each<T, U>(asked: &[T], answer: impl FnMut(&T) -> U) -> Vec<U> {
    asked.iter().map(answer).collect()
}
