//! Takes a transaction from InitProducerId to EndTxn, in the original protocol or in KIP-890's.

use wadi_protocol::messages::add_partitions_to_txn::{self, AddPartitionsToTxnTopic};
use wadi_protocol::messages::txn_offset_commit::{self, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};
use wadi_protocol::messages::{add_offsets_to_txn, end_txn, init_producer_id};
use wadi_protocol::{ErrorCode, Response};

use super::batches::{Outgoing, Sender};
use super::connection::Client;
use crate::dice::{one_in, pick};
use crate::history::{Position, TransactionId};
use crate::mix::Topic;
use crate::timeline::now;
use crate::weather::Fault;

/// The producer was fenced, its transaction timed out, its topic was deleted, or its member has lost its place.
const EXPECTED: &[ErrorCode] = &[
    ErrorCode::PRODUCER_FENCED,
    ErrorCode::INVALID_PRODUCER_EPOCH,
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::TRANSACTION_ABORTABLE,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::OPERATION_NOT_ATTEMPTED,
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::UNKNOWN_MEMBER_ID,
];

pub struct Transactor {
    client: Client,
    pub writer: usize,
    transactional_id: String,
    sender: Sender,
    is_kip_890: bool,
    /// Whether something is in doubt that only a new epoch settles.
    needs_epoch: bool,
    tries: usize,
}

/// A member's offsets in [`Topic::Events`], by partition.
pub struct Offsets<'a> {
    pub group_id: &'a str,
    pub member_id: &'a str,
    pub generation: i32,
    pub positions: &'a [(i32, Position)],
}

impl Transactor {
    pub fn new(client: Client, transactional_id: String) -> Self {
        let (is_kip_890, writer) = (one_in(2), client.world.history().new_writer());
        let sender = Sender::new(Some(transactional_id.clone()), if is_kip_890 { 12 } else { 9 });
        Self { client, writer, transactional_id, sender, is_kip_890, needs_epoch: true, tries: pick(&[1, 3, 20]) }
    }

    /// Ends whatever the id has left open. False if it has to be tried again.
    pub async fn prepare(&mut self) -> bool {
        if !self.needs_epoch {
            return true;
        }
        let (producer_id, producer_epoch) = self.sender.identity.unwrap_or((-1, -1));
        let request = init_producer_id::Request {
            transactional_id: Some(self.transactional_id.clone()),
            transaction_timeout_ms: self.client.world.mix.transaction_timeout_ms as i32,
            producer_id,
            producer_epoch,
        };
        match self.client.ask(request, 4, self.tries, EXPECTED).await {
            Ok(Response::InitProducerId(given)) => {
                self.sender.start_as(Some((given.producer_id, given.producer_epoch)));
                (self.needs_epoch, self.client.doubt_until) = (false, 0);
            }
            _ => self.sender.start_as(None),
        }
        !self.needs_epoch
    }

    /// Whether it is known to have committed. Some are aborted for no reason.
    pub async fn run(&mut self, id: TransactionId, batches: &[Outgoing], offsets: Option<Offsets<'_>>) -> bool {
        let Some(identity) = self.prepare().await.then_some(self.sender.identity).flatten() else { return false };
        let world = self.client.world.clone();
        let mut is_written = self.write(identity, batches).await;
        if let Some(offsets) = offsets.as_ref().filter(|_| is_written) {
            is_written = self.write_offsets(identity, id, offsets).await;
        }
        self.needs_epoch = true;
        if world.weather.strikes(Fault::ClientCrashed) {
            self.client.hang_up();
            self.sender.start_as(None);
            world.weather.stall().await;
            return false;
        }
        let committed = is_written && !one_in(5);
        if committed {
            world.history().committing(id);
        }
        let (transactional_id, (producer_id, producer_epoch)) = (self.transactional_id.clone(), identity);
        let request = end_txn::Request { transactional_id, producer_id, producer_epoch, committed };
        let version = if self.is_kip_890 { 5 } else { 3 };
        let Ok(Response::EndTxn(ended)) = self.client.ask(request, version, self.tries, EXPECTED).await else {
            return false;
        };
        world.history().transaction_ended(id, committed);
        if self.is_kip_890 {
            self.sender.start_as(Some((ended.producer_id, ended.producer_epoch)));
        } else {
            // In this protocol a late request of one transaction would act on the next, with Kafka too.
            self.client.outwait_doubt().await;
        }
        self.needs_epoch = !self.is_kip_890 && !is_written;
        committed
    }

    async fn write(&mut self, (producer_id, producer_epoch): (i64, i16), batches: &[Outgoing]) -> bool {
        if !self.is_kip_890 && !batches.is_empty() {
            let topic = |topic: Topic| {
                let mut partitions: Vec<i32> =
                    batches.iter().filter(|it| it.topic == topic).map(|it| it.partition).collect();
                partitions.sort_unstable();
                partitions.dedup();
                (!partitions.is_empty()).then(|| AddPartitionsToTxnTopic { name: topic.name().to_owned(), partitions })
            };
            let request = add_partitions_to_txn::Request {
                v3_and_below_transactional_id: self.transactional_id.clone(),
                v3_and_below_producer_id: producer_id,
                v3_and_below_producer_epoch: producer_epoch,
                v3_and_below_topics: Topic::ALL.into_iter().filter_map(topic).collect(),
            };
            if self.client.ask(request, 3, self.tries, EXPECTED).await.is_err() {
                return false;
            }
        }
        self.sender.deliver(&mut self.client, batches, self.tries).await
    }

    async fn write_offsets(&mut self, identity: (i64, i16), id: TransactionId, offsets: &Offsets<'_>) -> bool {
        let (world, (producer_id, producer_epoch)) = (self.client.world.clone(), identity);
        let (transactional_id, group_id) = (self.transactional_id.clone(), offsets.group_id.to_owned());
        if !self.is_kip_890 {
            let (transactional_id, group_id) = (transactional_id.clone(), group_id.clone());
            let request = add_offsets_to_txn::Request { transactional_id, producer_id, producer_epoch, group_id };
            if self.client.ask(request, 3, self.tries, EXPECTED).await.is_err() {
                return false;
            }
        }
        let partition = |&(partition_index, position): &(i32, Position)| {
            world.history().commit_sending(position, Some(id));
            TxnOffsetCommitRequestPartition {
                partition_index,
                committed_offset: position.offset,
                committed_metadata: Some(position.tenure.to_string()),
                ..Default::default()
            }
        };
        let partitions = offsets.positions.iter().map(partition).collect();
        let request = txn_offset_commit::Request {
            transactional_id,
            group_id,
            producer_id,
            producer_epoch,
            generation_id: offsets.generation,
            member_id: offsets.member_id.to_owned(),
            group_instance_id: None,
            topics: vec![TxnOffsetCommitRequestTopic { name: Topic::Events.name().to_owned(), partitions }],
        };
        let answer = self.client.ask(request, if self.is_kip_890 { 5 } else { 3 }, self.tries, EXPECTED).await;
        for (_, position) in offsets.positions {
            world.history().commit_over(*position, self.client.doubt_until.max(now()));
            if !self.is_kip_890 && self.client.doubt_until > now() {
                world.history().commit_may_return(*position);
            }
        }
        answer.is_ok()
    }
}
