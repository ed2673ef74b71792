use wadi_envelope::PartitionState;
use wadi_protocol::ErrorCode;
use wadi_store::testing::Fault;

use super::*;
use crate::log::testing::{offsets, share};

const DLQ: [(&str, &str); 1] = [("wadi.schema.on.invalid", "dlq")];

#[tokio::test]
async fn sequences_carry_on_past_dead_letters_and_a_retry_adds_none() {
    let (_, node) = start(&DLQ).await;
    let send = |base_sequence, values| {
        node.produce(
            TOPIC,
            framed(
                1,
                values,
                &BatchOptions { producer_id: 7, producer_epoch: 0, base_sequence, ..BatchOptions::default() },
            ),
        )
    };

    let sent = [
        send(0, &["1", "a", "3"]).await,
        send(3, &["b"]).await,
        send(0, &["1", "a", "3"]).await,
        send(4, &["5"]).await,
    ];

    assert_eq!(sent, [Ok(0), Ok(3), Ok(0), Ok(4)]);
    assert_eq!(stored(&node, TOPIC).await, ["0:1", "2:3", "4:5"]);
    assert_eq!(stored(&node, "t.dlq").await, ["0:a", "1:b"]);
}

#[tokio::test]
async fn whichever_write_fails_a_flush_that_is_sent_again_stores_each_record_once() {
    for fault in [Fault::Unavailable, Fault::UnknownApplied] {
        for healthy_writes in 0.. {
            let (cluster, node) = start(&DLQ).await;
            let flush = node.new_flush(vec![share(TOPIC, 0, [framed(1, &["1", "a"], &BatchOptions::default())])]);
            let seen = std::sync::atomic::AtomicUsize::new(0);
            let is_late = move |operation: &Operation| {
                operation.kind.is_write() && seen.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= healthy_writes
            };
            node.tap.fail(is_late, usize::MAX, fault);

            let first = node.flush(&flush).await.remove(0);
            let healthy = cluster.node().await;
            if !stored(&healthy, TOPIC).await.is_empty() {
                assert_eq!(stored(&healthy, "t.dlq").await, ["0:a"], "the letter comes first");
            }
            assert_eq!(offsets(&healthy.flush(&flush).await[0]), [Ok(0)]);

            assert_eq!([stored(&healthy, TOPIC).await, stored(&healthy, "t.dlq").await], [["0:1"], ["0:a"]]);
            if first.state() == PartitionState::Settled {
                assert!(healthy_writes >= 5);
                break;
            }
        }
    }
}

#[tokio::test]
async fn race_09_a_late_copy_of_a_flush_puts_no_letter_in_the_next_dead_letter_topic() {
    let (cluster, node) = start(&DLQ).await;
    let flush = node.new_flush(vec![share(TOPIC, 0, [framed(1, &["1", "old"], &BatchOptions::default())])]);
    node.flush(&flush).await;
    let old = topics::find_one(&node.context(), topics::TopicRef::Name("t.dlq")).await.unwrap().unwrap();
    topics::delete(&node.context(), &old.name, old.id).await.unwrap();
    cluster.advance(1);

    node.flush(&flush).await;
    node.produce(TOPIC, framed(1, &["new"], &BatchOptions::default())).await.unwrap();

    assert_eq!([stored(&node, TOPIC).await, stored(&node, "t.dlq").await], [["0:1"], ["0:new"]]);
}

#[tokio::test]
async fn a_letter_that_could_not_be_kept_refuses_its_batch() {
    let (_, node) = start(&DLQ).await;
    topics::testing::create(&node, "t.dlq", 1, &[("cleanup.policy", "compact")]).await;

    assert_eq!(
        node.produce(TOPIC, framed(1, &["1", "a"], &BatchOptions::default())).await,
        Err(ErrorCode::INVALID_RECORD)
    );
    assert!(stored(&node, TOPIC).await.is_empty());
}

#[tokio::test]
async fn upkeep_keeps_the_offsets_around_dead_letters() {
    let (cluster, node) = start(&DLQ).await;
    for values in [["a", "1"], ["b", "c"], ["4", "d"], ["e", "f"]] {
        node.produce(TOPIC, framed(1, &values, &BatchOptions::default())).await.unwrap();
    }
    topics::change(&node.context(), TOPIC, false, |topic| {
        topic.config.overrides.insert("retention.ms".into(), "-1".into());
        Ok(())
    })
    .await
    .unwrap();

    for _ in 0..4 {
        cluster.advance(3_600_000);
        node.upkeep().await;
    }

    assert_eq!(stored(&node, TOPIC).await, ["1:1", "4:4"]);
    assert_eq!(stored(&node, "t.dlq").await.len(), 6);
}
