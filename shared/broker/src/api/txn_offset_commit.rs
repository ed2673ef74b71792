//! TxnOffsetCommit 0-5. Version 3 adds the group's member and generation (KIP-447), 4 TRANSACTION_ABORTABLE, and 5
//! needs no AddOffsetsToTxn (KIP-890). No version has PRODUCER_FENCED.

use wadi_protocol::messages::txn_offset_commit::{
    Request, Response, TxnOffsetCommitRequestPartition, TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};

use super::Caller;
use crate::context::Context;
use crate::error::Result;
use crate::groups::{CommitVia, Committer};
use crate::offsets::{self, Commit, InTransaction, Offset};
use crate::transactions::{Producer, before_abortable, before_producer_fenced};

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let commit_ms = cx.now_ms();
    let offset = |partition: &TxnOffsetCommitRequestPartition| Offset {
        partition: partition.partition_index,
        offset: partition.committed_offset,
        leader_epoch: partition.committed_leader_epoch,
        metadata: partition.committed_metadata.clone().unwrap_or_default(),
        commit_ms,
        ..Offset::default()
    };
    let producer = Producer {
        transactional_id: &request.transactional_id,
        id: request.producer_id,
        epoch: request.producer_epoch,
    };
    let commit = Commit {
        group_id: &request.group_id,
        committer: Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
            via: CommitVia::Transaction,
        },
        transaction: Some(InTransaction { producer, adds: caller.version >= 5 }),
        topics: request
            .topics
            .iter()
            .map(|topic| (&*topic.name, topic.partitions.iter().map(offset).collect()))
            .collect(),
    };
    let topics = request.topics.iter().zip(offsets::commit(cx, &commit).await?).map(|(topic, codes)| {
        let partitions = topic.partitions.iter().zip(codes).map(|(partition, code)| TxnOffsetCommitResponsePartition {
            partition_index: partition.partition_index,
            error_code: before_producer_fenced(if caller.version >= 4 { code } else { before_abortable(code) }),
        });
        TxnOffsetCommitResponseTopic { name: topic.name.clone(), partitions: partitions.collect() }
    });
    Ok(Response { topics: topics.collect(), ..Response::default() })
}
