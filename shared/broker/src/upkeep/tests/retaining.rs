use super::*;
use crate::upkeep::shift::{DAY_MS, HOUR_MS};

const A_DAY: (&str, &str) = ("retention.ms", "86400000");

#[tokio::test]
async fn an_idle_topic_costs_nothing_until_its_records_expire() {
    let world = World::new(&Limits::STANDARD, 1, &[A_DAY]).await;
    for _ in 0..20 {
        world.write(&["a"]).await;
        world.settle().await;
    }
    assert_eq!(world.due().await.len(), 1);
    world.node.tap.take_operations();

    world.after(DAY_MS - 41 * SETTLE_MS).await;
    assert!(world.node.tap.take_operations().iter().all(is(Kind::Scan, "_global/due")));
    assert_eq!(world.stored().await.len(), 20);

    world.after(3 * HOUR_MS).await;
    assert_eq!(world.head().await.start, 20);
    assert_eq!((world.blobs("").await, world.due().await), (vec![], vec![]));
    assert_eq!(world.write(&["b"]).await, 20);
}

#[tokio::test]
async fn a_trickle_expires_on_time_with_or_without_timestamps() {
    for is_dated in [true, false] {
        let world = World::new(&Limits::STANDARD, 1, &[A_DAY]).await;
        for hour in 0..100 {
            let timestamp = if is_dated { world.cluster.now_ms() } else { -1 };
            let batch = batch_of([record(None, Some("a"), timestamp)], &BatchOptions::default());
            world.node.produce(TOPIC, batch).await.unwrap();
            world.after(HOUR_MS).await;

            let kept = hour + 1 - world.head().await.start;
            assert!((hour.min(23) + 1..=26).contains(&kept), "{kept} records after {hour} hours");
            assert!(world.segment_bytes().await <= 2 * 26 * 70 && world.due().await.len() <= 2);
        }
        world.audit().await;
    }
}

#[tokio::test]
async fn an_old_record_behind_a_young_one_stays() {
    let world = World::new(&TINY, 1, &[A_DAY]).await;
    for timestamp in [1, 2, world.cluster.now_ms(), 3] {
        world.node.produce(TOPIC, batch_of([record(None, Some("a"), timestamp)], &Default::default())).await.unwrap();
    }

    world.settle().await;

    assert_eq!(world.stored().await, ["2 a", "3 a"]);
}

#[tokio::test]
async fn the_size_limit_keeps_just_enough_batches() {
    let world = World::new(&TINY, 1, &[FOR_EVER, ("retention.bytes", "1000")]).await;
    let size = world.batch(&["a"], &BatchOptions::default()).len();
    for round in 1..=4 {
        for _ in 0..50 {
            world.write(&["a"]).await;
        }
        world.settle().await;
        world.settle().await;

        assert_eq!(world.head().await.start as usize, 50 * round - 1000_usize.div_ceil(size));
        assert!(world.segment_bytes().await < 2000);
    }
    assert_eq!(world.due().await, [""; 0]);
    world.audit().await;
}

#[tokio::test]
async fn retention_waits_at_an_open_transaction() {
    let world = World::new(&TINY, 1, &[("retention.ms", "1000")]).await;
    world.write(&["a"]).await;
    world.write_in(7, 1, &["b"]).await;
    world.write(&["c"]).await;

    world.after(HOUR_MS).await;
    assert_eq!(world.stored().await, ["1 b", "2 c"]);

    world.end(7, 1, false).await;
    world.settle().await;
    assert_eq!(world.head().await.start, 4);
    world.audit().await;
}

#[tokio::test]
async fn deleted_records_free_their_bytes_whether_or_not_they_were_merged() {
    for is_merged in [true, false] {
        let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await;
        for _ in 0..50 {
            world.write(&["a", "b"]).await;
        }
        if is_merged {
            world.settle().await;
        }

        world.delete_before(97).await;
        world.settle().await;

        assert_eq!(world.stored().await, ["97 b", "98 a", "99 b"]);
        assert!(world.segment_bytes().await < 200);
        world.delete_before(100).await;
        world.settle().await;
        assert_eq!((world.blobs("").await, world.due().await), (vec![], vec![]));
        world.audit().await;
    }
}

#[tokio::test]
async fn a_changed_limit_reaches_every_idle_partition() {
    let world = World::new(&TINY, 15, &[A_DAY]).await;
    let share = |index| log::testing::share(TOPIC, index, [world.batch(&["a"], &BatchOptions::default())]);
    world.node.flush(&world.node.new_flush((0..15).map(share).collect())).await;
    world.settle().await;

    world.configure(&[FOR_EVER]).await;
    world.after(2 * DAY_MS).await;
    assert_eq!(world.blobs("").await.len(), 15);

    world.configure(&[A_DAY]).await;
    world.settle().await;
    assert_eq!(world.blobs("").await, []);
}
