use wadi_envelope::PartitionState;
use wadi_protocol::ErrorCode;
use wadi_protocol::records::BatchOptions;
use wadi_store::testing::{Fault, Kind};

use super::{TOPIC, cluster_with_topic, count, writes_to};
use crate::log;
use crate::log::testing::{batch, batch_of, idempotent, offsets, record, share};

#[tokio::test]
async fn a_warm_flush_costs_one_upload_and_about_one_small_write_for_each_partition() {
    let (cluster, node, _) = cluster_with_topic(3, &[]).await;
    node.tap.take_operations();

    for sequence in 0..600 {
        cluster.advance(10);
        let shares = (0..3).map(|index| share(TOPIC, index, [idempotent(1 << 62, 0, sequence, "x")])).collect();
        node.flush(&node.new_flush(shares)).await;
    }

    let operations = node.tap.take_operations();
    assert_eq!((count(&operations, Kind::BlobPut), count(&operations, Kind::BlobList)), (600, 0));
    assert!(count(&operations, Kind::Put) <= 3 * 600 * 11 / 10, "{}", count(&operations, Kind::Put));
    let heads: Vec<usize> = operations.iter().filter(|put| writes_to("|head")(put)).map(|put| put.bytes).collect();
    assert!(heads.iter().all(|bytes| *bytes < 1200), "{:?}", heads.iter().max());
}

#[tokio::test]
async fn an_inline_topic_uploads_only_what_is_large() {
    let (_, node, _) = cluster_with_topic(1, &[("wadi.storage.class", "inline")]).await;
    let mut sent = vec!["small".repeat(100); 40];
    sent.insert(20, "large".repeat(2000));

    for value in &sent {
        node.produce(TOPIC, batch(&[value])).await.unwrap();
    }

    assert_eq!(count(&node.tap.operations(), Kind::BlobPut), 1);
    assert_eq!(node.values(TOPIC).await, sent);
}

#[tokio::test]
async fn a_refused_batch_leaves_no_gap_and_its_copy_gets_the_same_answers() {
    let (_, node, _) = cluster_with_topic(1, &[]).await;
    let mut corrupt = batch(&["bad"]).to_vec();
    *corrupt.last_mut().unwrap() ^= 1;
    let batches =
        [batch(&["a", "b"]), corrupt.into(), idempotent(7, 0, 0, "c"), idempotent(7, 0, 0, "c"), batch(&["d"])];
    let flush = node.new_flush(vec![share(TOPIC, 0, batches), share(TOPIC, 1, [batch(&["nowhere"])])]);

    for _ in 0..2 {
        let outcomes = node.flush(&flush).await;
        assert_eq!(offsets(&outcomes[0]), [Ok(0), Err(ErrorCode::CORRUPT_MESSAGE), Ok(2), Ok(2), Ok(3)]);
        assert_eq!(offsets(&outcomes[1]), [Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)]);
    }
    assert_eq!(node.values(TOPIC).await, ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn sequences_and_epochs_follow_kafka() {
    let (_, node, _) = cluster_with_topic(1, &[]).await;
    let out_of_order = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    let steps = [
        (0, i32::MAX, Ok(0)),
        (0, 0, Ok(1)),
        (0, 2, out_of_order),
        (0, i32::MAX, Ok(0)),
        (1, 1, out_of_order),
        (1, 0, Ok(2)),
        (0, 1, Err(ErrorCode::INVALID_PRODUCER_EPOCH)),
    ];

    for (epoch, sequence, expected) in steps {
        assert_eq!(node.produce(TOPIC, idempotent(7, epoch, sequence, "x")).await, expected, "{epoch} {sequence}");
    }
}

#[tokio::test]
async fn producers_that_leave_the_head_are_still_recognised() {
    let (_, node, partition) = cluster_with_topic(1, &[]).await;
    for id in 0..200 {
        node.produce(TOPIC, idempotent(id, 0, 0, "x")).await.unwrap();
    }

    assert_eq!(log::head(&node.context(), partition).await.unwrap().head.producers.len(), 64);
    assert_eq!(log::producers(&node.context(), partition).await.unwrap().len(), 200);
    for id in 0..200 {
        assert_eq!(node.produce(TOPIC, idempotent(id, 0, 0, "x")).await, Ok(id));
    }
}

#[tokio::test]
async fn nothing_of_a_partition_commits_when_one_batchs_transaction_cannot_be_read() {
    let (_, node, _) = cluster_with_topic(1, &[]).await;
    let options =
        BatchOptions { producer_id: 7, producer_epoch: 0, base_sequence: 0, transactional: true, ..Default::default() };
    let first = batch_of([record(None, Some("first"), 1)], &options);
    let mut flush = node.new_flush(vec![share(TOPIC, 0, [first, batch(&["another's"])])]);
    flush.producers[0].transactional_id = Some("unreadable".to_owned());
    node.tap.fail(|operation| operation.name.contains("unreadable"), 100, Fault::Unavailable);

    assert_eq!(node.flush(&flush).await[0].state(), PartitionState::Unavailable);
    assert_eq!(node.values(TOPIC).await, [""; 0]);
}

#[tokio::test]
async fn nothing_commits_when_the_upload_fails() {
    let (_, node, _) = cluster_with_topic(1, &[]).await;
    node.tap.fail(|operation| operation.kind == Kind::BlobPut, 1, Fault::Unavailable);

    let outcomes = node.flush(&node.new_flush(vec![share(TOPIC, 0, [batch(&["a"])])])).await;

    assert_eq!(outcomes[0].state(), PartitionState::Unavailable);
    assert_eq!(node.values(TOPIC).await, [""; 0]);
}
