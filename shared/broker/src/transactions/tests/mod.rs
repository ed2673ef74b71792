mod expiry;
mod races;
mod rules;

use wadi_envelope::{Flush, FlushProducer};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::add_partitions_to_txn::{self, AddPartitionsToTxnTopic};
use wadi_protocol::messages::txn_offset_commit::{self, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};
use wadi_protocol::messages::{add_offsets_to_txn, describe_transactions, end_txn, init_producer_id};
use wadi_protocol::records::BatchOptions;
use wadi_store::testing::{Kind, Operation};

use crate::log::testing::{batch_of, fetch_request, offsets, record, share};
use crate::offsets::testing::GROUP;
use crate::testing::{Cluster, Node, ask};
use crate::topics;

const ID: &str = "x";
const TOPIC: &str = "t";
const TIMEOUT_MS: i32 = 60_000;
const COMMIT: bool = true;
const ABORT: bool = false;

type Outcome<T = ()> = Result<T, ErrorCode>;

fn outcome(code: ErrorCode) -> Outcome {
    if code == ErrorCode::NONE { Ok(()) } else { Err(code) }
}

fn writes(part_of_name: &'static str) -> impl Fn(&Operation) -> bool + Send + 'static {
    move |operation| operation.kind == Kind::Put && operation.name.contains(part_of_name)
}

/// A topic of two partitions, and a producer at epoch 0.
async fn start() -> (Cluster, Node, Client) {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    topics::testing::create(&node, TOPIC, 2, &[]).await;
    let client = Client::NEW.init(&node, 5).await.unwrap();
    (cluster, node, client)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Client {
    id: i64,
    epoch: i16,
}

impl Client {
    const NEW: Self = Self { id: -1, epoch: -1 };

    fn at(self, epoch: i16) -> Self {
        Self { epoch, ..self }
    }

    fn init_request(self) -> init_producer_id::Request {
        init_producer_id::Request {
            transactional_id: Some(ID.to_owned()),
            transaction_timeout_ms: TIMEOUT_MS,
            producer_id: self.id,
            producer_epoch: self.epoch,
        }
    }

    async fn init(self, node: &Node, version: i16) -> Outcome<Self> {
        let response = ask!(node, InitProducerId, version, self.init_request());
        outcome(response.error_code).map(|()| Self { id: response.producer_id, epoch: response.producer_epoch })
    }

    async fn add(self, node: &Node, version: i16, partitions: &[i32]) -> Vec<ErrorCode> {
        let request = add_partitions_to_txn::Request {
            v3_and_below_transactional_id: ID.to_owned(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic {
                name: TOPIC.to_owned(),
                partitions: partitions.into(),
            }],
        };
        let topic = ask!(node, AddPartitionsToTxn, version, request).results_by_topic_v3_and_below.remove(0);
        topic.results_by_partition.iter().map(|result| result.partition_error_code).collect()
    }

    async fn add_group(self, node: &Node, version: i16) -> Outcome {
        let request = add_offsets_to_txn::Request {
            transactional_id: ID.to_owned(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            group_id: GROUP.to_owned(),
        };
        outcome(ask!(node, AddOffsetsToTxn, version, request).error_code)
    }

    fn flush(self, node: &Node, version: i32, partition: i32, base_sequence: i32) -> Flush {
        let options = BatchOptions {
            producer_id: self.id,
            producer_epoch: self.epoch,
            base_sequence,
            transactional: true,
            ..BatchOptions::default()
        };
        let batch = batch_of([record(None, Some("v"), 1)], &options);
        let producers =
            vec![FlushProducer { version, transactional_id: Some(ID.to_owned()), ..FlushProducer::default() }];
        Flush { producers, ..node.new_flush(vec![share(TOPIC, partition, [batch])]) }
    }

    async fn produce(self, node: &Node, version: i32, partition: i32, base_sequence: i32) -> Outcome<i64> {
        offsets(&node.flush(&self.flush(node, version, partition, base_sequence)).await[0])[0]
    }

    /// For partition 0.
    async fn send_offset(self, node: &Node, version: i16, committed_offset: i64) -> Outcome {
        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let request = txn_offset_commit::Request {
            transactional_id: ID.to_owned(),
            group_id: GROUP.to_owned(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            topics: vec![TxnOffsetCommitRequestTopic { name: TOPIC.to_owned(), partitions }],
            ..Default::default()
        };
        outcome(ask!(node, TxnOffsetCommit, version, request).topics[0].partitions[0].error_code)
    }

    fn end_request(self, committed: bool) -> end_txn::Request {
        end_txn::Request {
            transactional_id: ID.to_owned(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            committed,
        }
    }

    /// Gives the identity to go on with.
    async fn end(self, node: &Node, version: i16, commit: bool) -> Outcome<Self> {
        let response = ask!(node, EndTxn, version, self.end_request(commit));
        let next = Self { id: response.producer_id, epoch: response.producer_epoch };
        outcome(response.error_code).map(|()| if version >= 5 { next } else { self })
    }

    /// Opens a transaction with a record in each partition, and an offset.
    async fn work(self, node: &Node, sequence: i32, offset: i64) {
        assert_eq!(self.add(node, 3, &[0, 1]).await, [ErrorCode::NONE; 2]);
        for partition in 0..2 {
            self.produce(node, 11, partition, sequence).await.unwrap();
        }
        self.add_group(node, 4).await.unwrap();
        self.send_offset(node, 4, offset).await.unwrap();
    }
}

async fn describe(node: &Node) -> describe_transactions::TransactionState {
    let request = describe_transactions::Request { transactional_ids: vec![ID.to_owned()] };
    ask!(node, DescribeTransactions, 0, request).transaction_states.remove(0)
}

/// What a `read_committed` consumer is told: the last stable offset, the end, and where aborted transactions start.
async fn stable(node: &Node, partition: i32) -> (i64, i64, Vec<i64>) {
    let mut request = fetch_request(TOPIC, partition, 0);
    request.isolation_level = 1;
    let data = node.fetch(request).await;
    let aborted = data.aborted_transactions.iter().flatten().map(|aborted| aborted.first_offset).collect();
    (data.last_stable_offset, data.high_watermark, aborted)
}
