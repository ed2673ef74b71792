use futures::future::{join, join_all};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wadi_envelope::{FlushPartition, PartitionState};
use wadi_protocol::ErrorCode;
use wadi_store::testing::{Fault, Kind};

use super::{TOPIC, cluster_with_topic, writes_to};
use crate::log;
use crate::log::testing::{batch, fetch_request, idempotent, offsets, share};

#[tokio::test]
async fn race_01_a_commit_that_timed_out_and_was_overtaken_is_found_rather_than_repeated() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    let other = cluster.node().await;
    node.tap.fail(writes_to("|head"), 1, Fault::UnknownApplied);
    let gate = node.tap.hold_after(writes_to("|head"));

    let overtake = async {
        gate.reached().await;
        other.produce(TOPIC, batch(&["b"])).await.unwrap();
        gate.release();
    };
    let (offset, ()) = join(node.produce(TOPIC, batch(&["a"])), overtake).await;

    assert_eq!(offset, Ok(0));
    assert_eq!(node.values(TOPIC).await, ["a", "b"]);
}

#[tokio::test]
async fn race_02_a_resent_flush_is_found_after_its_entry_was_spilled() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    let flush = node.new_flush(vec![share(TOPIC, 0, [batch(&["a", "b"]), batch(&["c"])])]);
    node.flush(&flush).await;
    for _ in 0..300 {
        cluster.advance(1);
        node.produce(TOPIC, batch(&["later"])).await.unwrap();
    }

    let again = cluster.node().await.flush(&flush).await;

    assert_eq!(offsets(&again[0]), [Ok(0), Ok(2)]);
    assert_eq!(node.values(TOPIC).await.len(), 303);
}

#[tokio::test]
async fn race_03_a_flush_commits_only_after_the_one_that_it_names() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    let first = node.new_flush(vec![share(TOPIC, 0, [batch(&["first"])])]);
    cluster.advance(1);
    let second =
        node.new_flush(vec![FlushPartition { after: Some(first.id), ..share(TOPIC, 0, [batch(&["second"])]) }]);

    assert_eq!(node.flush(&second).await[0].state(), PartitionState::Blocked);
    let (second, first) = join(node.flush(&second), node.flush(&first)).await;

    assert_eq!((offsets(&first[0]), offsets(&second[0])), (vec![Ok(0)], vec![Ok(1)]));
}

#[tokio::test]
async fn race_04_a_stalled_spiller_replaces_no_page() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    let stalled = cluster.node().await;
    for number in 0..12 {
        node.produce(TOPIC, batch(&[&number.to_string()])).await.unwrap();
    }
    let gate = stalled.tap.hold(writes_to("spilled/"));

    let others = async {
        gate.reached().await;
        for number in 12..200 {
            node.produce(TOPIC, batch(&[&number.to_string()])).await.unwrap();
        }
        gate.release();
    };
    join(stalled.produce(TOPIC, batch(&["200"])), others).await.0.unwrap();

    let mut pages: Vec<_> = [&node, &stalled].iter().flat_map(|node| node.tap.operations()).collect();
    pages.retain(writes_to("spilled/"));
    let names: std::collections::BTreeSet<_> = pages.iter().map(|page| &page.name).collect();
    assert_eq!(names.len(), pages.len());
    assert_eq!(cluster.node().await.values(TOPIC).await, (0..=200).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn race_06_a_missing_object_is_an_error_and_never_skipped() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    for value in ["a", "b", "c"] {
        cluster.advance(1);
        node.produce(TOPIC, batch(&[value])).await.unwrap();
    }
    let second = cluster.store.blobs.list("", None, 10).await.unwrap().remove(1);
    cluster.store.blobs.delete(&[second.name]).await.unwrap();

    let data = node.fetch(fetch_request(TOPIC, 0, 1)).await;

    assert_eq!((data.error_code, data.records.unwrap().len()), (ErrorCode::KAFKA_STORAGE_ERROR, 0));
}

#[tokio::test]
async fn race_07_a_stalled_eviction_does_not_rewind_a_producer() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    let stalled = cluster.node().await;
    let crowd_out = async |ids: std::ops::Range<i64>| {
        for id in ids {
            node.produce(TOPIC, idempotent(id, 0, 0, "other")).await.unwrap();
        }
    };
    crowd_out(0..64).await;
    let gate = stalled.tap.hold(|operation| operation.name.contains("producers/"));

    let others = async {
        gate.reached().await;
        let offset = node.produce(TOPIC, idempotent(0, 0, 1, "once")).await;
        crowd_out(100..200).await;
        gate.release();
        offset
    };
    let (_, offset) = join(stalled.produce(TOPIC, idempotent(99, 0, 0, "stalled")), others).await;

    assert_eq!(node.produce(TOPIC, idempotent(0, 0, 1, "once")).await, offset);
}

#[tokio::test]
async fn race_08_a_stalled_writer_is_not_acknowledged_by_a_sealed_head() {
    let (cluster, node, partition) = cluster_with_topic(1, &[]).await;
    let other = cluster.node().await;
    let gate = node.tap.hold(writes_to("|head"));

    let delete = async {
        gate.reached().await;
        log::seal(&other.context(), partition).await.unwrap();
        gate.release();
    };
    let (offset, ()) = join(node.produce(TOPIC, batch(&["a"])), delete).await;

    assert_eq!(offset, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
}

#[tokio::test]
async fn race_13_what_another_front_appended_is_never_out_of_range() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    node.produce(TOPIC, batch(&["a"])).await.unwrap();
    node.values(TOPIC).await;

    cluster.node().await.produce(TOPIC, batch(&["b", "c"])).await.unwrap();

    let data = node.fetch(fetch_request(TOPIC, 0, 3)).await;
    assert_eq!((data.error_code, data.high_watermark), (ErrorCode::NONE, 3));
}

/// Three writers, each flush delivered twice at once and until it settles, over storage that fails in every way.
#[tokio::test]
async fn every_acknowledged_record_is_at_its_offset_once_whatever_fails() {
    for seed in 0..8 {
        let (cluster, reader, _) = cluster_with_topic(1, &[]).await;
        let write = async |writer: u64| {
            let mut random = ChaCha8Rng::seed_from_u64(seed * 10 + writer);
            let nodes = [cluster.node().await, cluster.node().await];
            let mut acknowledged = Vec::new();
            for number in 0..40 {
                let value = format!("{writer}-{number}");
                let flush = nodes[0].new_flush(vec![share(TOPIC, 0, [batch(&[&value])])]);
                let mut settled = Vec::new();
                while settled.is_empty() {
                    for node in &nodes {
                        let fault = [Fault::Unavailable, Fault::UnknownApplied, Fault::UnknownNotApplied];
                        let kind = [Kind::Put, Kind::Put, Kind::BlobPut][random.random_range(0..3)];
                        node.tap.heal();
                        node.tap.fail(
                            move |it| it.kind == kind,
                            random.random_range(0..7),
                            fault[random.random_range(0..3)],
                        );
                    }
                    settled = join_all(nodes.iter().map(|node| node.flush(&flush))).await.concat();
                    settled.retain(|outcome| outcome.state() == PartitionState::Settled);
                }
                acknowledged.extend(settled.iter().map(|outcome| (offsets(outcome)[0].unwrap(), value.clone())));
            }
            acknowledged
        };

        let acknowledged = join_all((0..3).map(write)).await.concat();

        let values = reader.values(TOPIC).await;
        assert_eq!(values.len(), 120, "seed {seed}");
        assert!(acknowledged.iter().all(|(offset, value)| values[*offset as usize] == *value), "seed {seed}");
    }
}
