use wadi_store::testing::Fault;

use super::*;
use crate::log::Producer;
use crate::log::testing::{batch, idempotent, share};
use crate::upkeep::shift::{DAY_MS, HOUR_MS};

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

#[tokio::test]
async fn replaying_100_000_flushes_takes_tens_of_gets() {
    let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await;
    let values = numbers(100_000);
    for chunk in values.chunks(10_000) {
        for value in chunk {
            world.node.produce(TOPIC, batch(&[value])).await.unwrap();
            world.cluster.advance(1);
        }
        world.settle().await;
        world.node.tap.take_operations();
    }

    let reader = world.cluster.node().await;
    assert_eq!(reader.values(TOPIC).await, values);

    let operations = reader.tap.take_operations();
    assert!(count(&operations, Kind::BlobGet) <= 20 && operations.len() <= 60, "{operations:#?}");
    world.audit().await;
}

#[tokio::test]
async fn a_trickle_ends_in_few_objects_and_is_not_copied_quadratically() {
    let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await;
    let value = "x".repeat(10_000);
    for _ in 0..300 {
        world.write(&[&value]).await;
        world.settle().await;
    }

    let operations = world.node.tap.take_operations();
    let copies = operations.iter().filter(|operation| is(Kind::BlobPut, "segments/")(operation));
    assert!(copies.map(|operation| operation.bytes).sum::<usize>() < 10 * 300 * value.len());
    assert!(world.blobs("").await.len() <= 8);
    world.audit().await;
}

#[tokio::test]
async fn partitions_that_share_an_upload_share_its_get() {
    let world = World::new(&Limits::STANDARD, 50, &[FOR_EVER]).await;
    for value in numbers(20) {
        let shares = (0..50).map(|index| share(TOPIC, index, [batch(&[&value])])).collect();
        world.node.flush(&world.node.new_flush(shares)).await;
    }
    world.node.tap.take_operations();

    world.settle().await;

    assert!(count(&world.node.tap.take_operations(), Kind::BlobGet) <= 22);
    assert_eq!(world.node.records_from(TOPIC, 49, 0).await.len(), 20);
    world.audit().await;
}

#[tokio::test]
async fn an_upload_takes_one_get_for_each_bundle_whatever_the_order_of_its_flush() {
    const THREE_TO_A_BUNDLE: Limits = Limits { segment_bytes: 80_000, ..Limits::STANDARD };
    let (world, value) = (World::new(&THREE_TO_A_BUNDLE, 12, &[FOR_EVER]).await, "x".repeat(100_000));
    let shares = (0..12).map(|index| share(TOPIC, index * 5 % 12, [batch(&[&value])])).collect();
    world.node.flush(&world.node.new_flush(shares)).await;
    world.node.tap.take_operations();

    world.settle().await;

    let operations = world.node.tap.take_operations();
    assert_eq!(operations.iter().filter(|operation| is(Kind::BlobGet, "uploads/")(operation)).count(), 4);
    world.audit().await;
}

#[tokio::test]
async fn a_backlog_is_worked_off_in_slices_into_a_deep_tree() {
    let world = World::new(&TINY, 5, &[FOR_EVER]).await;
    for value in numbers(200) {
        let shares = (0..5).map(|index| share(TOPIC, index, [batch(&[&value])])).collect();
        world.node.flush(&world.node.new_flush(shares)).await;
    }

    world.settle().await;
    world.settle().await;

    assert_eq!(world.node.values(TOPIC).await, numbers(200));
    assert!(world.head().await.archive.unwrap().height >= 2);
    world.audit().await;
}

#[tokio::test]
async fn a_partition_that_is_never_quiet_still_loses_its_old_uploads() {
    let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await;
    for value in numbers(1200) {
        world.write(&[&value]).await;
        world.after(SETTLE_MS / 100).await;
    }

    assert!(world.blobs("uploads/").await.len() <= 200);
    assert!(world.items(&log::Tree::Spilled.pages(world.partition)).await.len() <= 20);
    assert_eq!(world.node.values(TOPIC).await, numbers(1200));
}

#[tokio::test]
async fn the_storage_class_can_be_switched_back_and_forth() {
    let world = World::new(&TINY, 1, &[FOR_EVER]).await;
    for (number, value) in numbers(40).iter().enumerate() {
        world.configure(&[FOR_EVER, ("wadi.storage.class", ["inline", "object"][number / 5 % 2])]).await;
        world.write(&[value]).await;
    }
    assert_eq!(world.blobs("uploads/").await.len(), 20);

    world.settle().await;
    world.settle().await;

    assert_eq!(world.node.values(TOPIC).await, numbers(40));
    world.audit().await;
}

#[tokio::test]
async fn a_broken_partition_keeps_its_uploads_and_does_not_stop_the_others() {
    let world = World::new(&Limits::STANDARD, 2, &[FOR_EVER]).await;
    for index in 0..2 {
        world.node.flush(&world.node.new_flush(vec![share(TOPIC, index, [batch(&["a"])])])).await;
    }
    let broken = format!("{}/1|head", world.partition.topic_id);
    world.node.tap.fail(move |operation| operation.name.ends_with(&broken), usize::MAX, Fault::Unavailable);

    world.settle().await;

    assert_eq!(world.head().await.archived_end, 1);
    assert_eq!(world.blobs("uploads/").await.len(), 2);
    world.node.tap.heal();
    world.settle().await;
    assert_eq!(world.node.records_from(TOPIC, 1, 0).await.len(), 1);
    world.audit().await;
}

#[tokio::test]
async fn a_merge_that_meets_a_producer_does_not_copy_again() {
    let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await;
    world.write(&["0"]).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;
    let gate = runner.tap.hold(is(Kind::Put, "|head"));

    futures::join!(runner.upkeep(), async {
        gate.reached().await;
        world.write(&["1"]).await;
        gate.release();
    });

    assert_eq!(count(&runner.tap.operations(), Kind::BlobPut), 1);
    assert_eq!(world.head().await.archived_end, 1);
    assert_eq!(world.node.values(TOPIC).await, numbers(2));
}

#[tokio::test]
async fn producers_are_forgotten_after_a_day_unless_their_transaction_is_open() {
    let world = World::new(&TINY, 1, &[FOR_EVER]).await;
    let known = async || {
        let producers = log::producers(&world.node.context(), world.partition).await.unwrap();
        producers.into_iter().map(|(producer, _)| producer.id).collect::<Vec<_>>()
    };
    world.write_in(99, 1, &["open"]).await;
    for id in 0..12 {
        world.node.produce(TOPIC, idempotent(id, 0, 0, "a")).await.unwrap();
        world.cluster.advance(31_000);
    }
    world.settle().await;
    assert!(world.items(&Producer::items(world.partition)).await.len() > TINY.step_items);

    world.after(23 * HOUR_MS).await;
    assert_eq!(known().await.len(), 13);
    world.node.produce(TOPIC, idempotent(3, 0, 1, "b")).await.unwrap();
    world.after(3 * HOUR_MS).await;
    assert_eq!(known().await, [3, 99]);

    world.end(99, 1, true).await;
    for _ in 0..4 {
        world.after(DAY_MS).await;
    }
    assert_eq!(known().await, [0; 0]);
    assert_eq!(world.due().await, [""; 0]);
}

#[tokio::test]
async fn a_deleted_topic_leaves_only_bare_sealed_heads() {
    let world = World::new(&TINY, 9, &[FOR_EVER]).await;
    for id in 0..90 {
        let shares = [0, 8].map(|index| share(TOPIC, index, [idempotent(id, 0, 0, "a")])).into();
        world.node.flush(&world.node.new_flush(shares)).await;
        if id < 60 {
            world.after(31_000).await
        }
    }
    let cx = world.node.context();
    let newest_flush_ms = log::head(&cx, world.partition).await.unwrap().head.newest_flush_ms();

    topics::delete(&cx, TOPIC, world.partition.topic_id).await.unwrap();
    world.settle().await;

    assert!(log::seal(&cx, world.partition).await.unwrap() >= newest_flush_ms);
    let is_erased = async || {
        assert_eq!(world.blobs("").await, []);
        assert_eq!(world.items(log::DIRTY_PARTITION).await, [""; 0]);
        for partition in (0..9).map(|index| Partition { index, ..world.partition }) {
            let head = log::head(&cx, partition).await.unwrap().head;
            assert_eq!(head, Head { sealed: true, fence_ms: head.fence_ms, ..Head::default() });
            for kind in ["spilled", "archive", "producers"] {
                assert_eq!(world.items(&format!("{kind}/{partition}")).await, [""; 0]);
            }
        }
    };
    is_erased().await;
    let stalled = log::Tree::Spilled.key(world.partition, &log::PageRef::default());
    cx.storage().overwrite(&stalled, &log::Page::default()).await.unwrap();
    world.after(2 * DAY_MS).await;
    is_erased().await;
    assert_eq!(world.due().await, [""; 0]);
}
