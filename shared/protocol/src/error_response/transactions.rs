//! Error responses of the APIs of producer ids and transactions.

use super::{Failure, UNKNOWN, each};
use crate::messages::*;

pub(super) fn init_producer_id(failure: &Failure) -> init_producer_id::Response {
    init_producer_id::Response { error_code: failure.code, producer_epoch: UNKNOWN.into(), ..Default::default() }
}

pub(super) fn add_partitions_to_txn(
    request: &add_partitions_to_txn::Request,
    failure: &Failure,
) -> add_partitions_to_txn::Response {
    use add_partitions_to_txn::*;
    Response {
        results_by_topic_v3_and_below: each(&request.v3_and_below_topics, |topic| AddPartitionsToTxnTopicResult {
            name: topic.name.clone(),
            results_by_partition: each(&topic.partitions, |&partition_index| AddPartitionsToTxnPartitionResult {
                partition_index,
                partition_error_code: failure.code,
            }),
        }),
        ..Default::default()
    }
}

pub(super) fn add_offsets_to_txn(failure: &Failure) -> add_offsets_to_txn::Response {
    add_offsets_to_txn::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn end_txn(failure: &Failure) -> end_txn::Response {
    end_txn::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn list_transactions(failure: &Failure) -> list_transactions::Response {
    list_transactions::Response { error_code: failure.code, ..Default::default() }
}

pub(super) fn txn_offset_commit(
    request: &txn_offset_commit::Request,
    failure: &Failure,
) -> txn_offset_commit::Response {
    use txn_offset_commit::*;
    Response {
        topics: each(&request.topics, |topic| TxnOffsetCommitResponseTopic {
            name: topic.name.clone(),
            partitions: each(&topic.partitions, |partition| TxnOffsetCommitResponsePartition {
                partition_index: partition.partition_index,
                error_code: failure.code,
            }),
        }),
        ..Default::default()
    }
}

pub(super) fn describe_transactions(
    request: &describe_transactions::Request,
    failure: &Failure,
) -> describe_transactions::Response {
    use describe_transactions::*;
    Response {
        transaction_states: each(&request.transactional_ids, |id| TransactionState {
            transactional_id: id.clone(),
            error_code: failure.code,
            ..Default::default()
        }),
        ..Default::default()
    }
}
