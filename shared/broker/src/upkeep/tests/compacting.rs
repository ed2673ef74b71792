use wadi_protocol::records::Compression;

use super::*;
use crate::upkeep::partition;
use crate::upkeep::shift::{DAY_MS, HOUR_MS, Shift};

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const EAGER: (&str, &str) = ("min.cleanable.dirty.ratio", "0");

#[tokio::test]
async fn more_keys_than_the_map_holds_take_several_passes_even_within_a_batch() {
    let world = World::new(&TINY, 1, &[COMPACT, EAGER]).await;
    for round in 0..4 {
        let records: Vec<String> = (0..20).map(|key| format!("{key}={round}")).collect();
        let records: Vec<&str> = records.iter().map(String::as_str).collect();
        let options = BatchOptions { compression: Compression::Gzip, ..BatchOptions::default() };
        world.node.produce(TOPIC, world.batch(&records, &options)).await.unwrap();
    }

    world.settle().await;

    assert_eq!(world.stored().await, (0..20).map(|key| format!("{} {key}=3", 60 + key)).collect::<Vec<_>>());
    assert_eq!((world.head().await.start, world.due().await), (0, vec![]));
    world.audit().await;
}

#[tokio::test]
async fn a_tombstone_stays_its_time_and_then_goes_from_an_idle_topic() {
    let world = World::new(&Limits::STANDARD, 1, &[COMPACT]).await;
    for record in ["a=1", "b=1", "a="] {
        world.write(&[record]).await;
    }

    world.settle().await;
    world.after(DAY_MS - 1).await;
    assert_eq!(world.stored().await, ["1 b=1", "2 a="]);

    world.after(HOUR_MS + 1).await;
    // Reading also shows that an emptied last batch takes the consumer to the end.
    assert_eq!(world.stored().await, ["1 b=1"]);
    assert_eq!(world.due().await, [""; 0]);
    world.audit().await;
}

#[tokio::test]
async fn a_pass_waits_for_the_dirty_ratio_or_the_maximum_lag() {
    let world = World::new(&Limits::STANDARD, 1, &[COMPACT, ("max.compaction.lag.ms", "86400000")]).await;
    let write = async |keys: std::ops::Range<i32>| {
        for key in keys {
            world.write(&[&format!("{key}=v")]).await;
            world.settle().await;
        }
    };
    for key in 0..10 {
        world.write(&[&format!("{key}=v")]).await;
    }
    world.settle().await;

    write(0..9).await;
    assert_eq!(world.stored().await.len(), 19);
    write(0..2).await;
    assert_eq!(world.stored().await.len(), 10);

    write(0..1).await;
    world.after(DAY_MS / 2).await;
    assert_eq!(world.stored().await.len(), 11);
    world.after(DAY_MS / 2 - 2 * SETTLE_MS).await;
    assert_eq!(world.stored().await.len(), 10);
}

#[tokio::test]
async fn young_records_are_not_cleaned_and_shadow_nothing() {
    for is_dated in [true, false] {
        let world = World::new(&Limits::STANDARD, 1, &[COMPACT, EAGER, ("min.compaction.lag.ms", "3600000")]).await;
        let write = async |value| {
            let timestamp = if is_dated { world.cluster.now_ms() } else { -1 };
            let batch = batch_of([record(Some("a"), Some(value), timestamp)], &BatchOptions::default());
            world.node.produce(TOPIC, batch).await.unwrap();
        };
        write("1").await;
        write("2").await;
        world.after(HOUR_MS / 2).await;
        write("3").await;
        write("4").await;
        world.settle().await;
        assert_eq!(world.stored().await.len(), 4);

        world.after(2 * HOUR_MS / 3).await;
        assert_eq!(world.stored().await, ["1 a=2", "2 a=3", "3 a=4"]);
        world.after(HOUR_MS / 2).await;
        assert_eq!(world.stored().await, ["3 a=4"]);
    }
}

#[tokio::test]
async fn aborted_records_go_and_shadow_nothing_and_markers_follow_their_records() {
    let world = World::new(&TINY, 1, &[COMPACT, EAGER]).await;
    world.write_in(1, 1, &["a=kept"]).await;
    world.write_in(2, 1, &["a=aborted", "b="]).await;
    world.end(1, 1, true).await;
    world.end(2, 1, false).await;
    world.write_in(2, 2, &["c=old"]).await;
    world.end(2, 2, true).await;
    world.write(&["c=new"]).await;
    world.write_in(1, 2, &["a=open"]).await;
    world.write(&["c=unstable"]).await;

    world.settle().await;
    let unstable = ["7 c=new", "8 a=open", "9 c=unstable"];
    assert_eq!(world.stored().await, [&["0 a=kept", "3 COMMIT", "4 ABORT", "6 COMMIT"], &unstable[..]].concat());

    world.after(DAY_MS + HOUR_MS).await;
    assert_eq!(world.stored().await, [&["0 a=kept", "3 COMMIT"], &unstable[..]].concat());

    world.end(1, 2, false).await;
    world.settle().await;
    world.after(DAY_MS + HOUR_MS).await;
    assert_eq!(world.stored().await, ["0 a=kept", "3 COMMIT", "9 c=unstable", "10 ABORT"]);
    world.audit().await;
}

#[tokio::test]
async fn the_policy_can_be_switched_on_a_live_topic() {
    let world = World::new(&TINY, 1, &[FOR_EVER]).await;
    for record in ["a=1", "keyless", "a=2", "b=1"] {
        world.write(&[record]).await;
    }
    world.settle().await;

    world.configure(&[COMPACT, ("retention.ms", "1")]).await;
    world.settle().await;
    assert_eq!(world.stored().await, ["2 a=2", "3 b=1"]);

    world.configure(&[FOR_EVER, EAGER]).await;
    world.write(&["a=3", "a=4"]).await;
    world.after(DAY_MS).await;
    assert_eq!(world.stored().await.len(), 4);

    world.configure(&[("cleanup.policy", "compact,delete"), EAGER, ("retention.ms", "3600000")]).await;
    world.write(&["c=1", "c=2"]).await;
    world.settle().await;
    assert_eq!(world.stored().await, ["7 c=2"]);
    world.audit().await;
}

#[tokio::test]
async fn a_damaged_batch_is_not_given_a_new_checksum() {
    let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await;
    world.write(&["a=1", "a=2"]).await;
    world.settle().await;
    let (cx, name) = (world.node.context(), world.blobs("").await.remove(0).name);
    let mut bytes = cx.storage().get_blob(&name, None).await.unwrap().unwrap().to_vec();
    *bytes.iter_mut().rfind(|byte| **byte == b'2').unwrap() = b'3';
    cx.storage().put_blob(&name, bytes.into()).await.unwrap();

    world.configure(&[COMPACT]).await;
    world.settle().await;

    let batches = fetched_batches(&world.node.fetch(fetch_request(TOPIC, 0, 0)).await);
    assert!(batches[0].verify_checksum().is_err());
}

#[tokio::test]
async fn a_run_that_is_short_of_time_keeps_its_progress_within_a_segment() {
    let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await;
    for (number, record) in (1..).zip(["a=1", "b=1", "a=2", "b=2"]) {
        world.write_in(1, number, &[record]).await;
        world.end(1, number, number < 4).await;
    }
    world.settle().await;
    world.configure(&[COMPACT]).await;
    let (cx, subject) = (world.node.context(), world.partition.to_string());

    let mut runs = 1;
    let late = || Shift::new(&world.node.broker.process, &cx, world.limits, 0);
    while partition::run(&late(), &subject).await.unwrap() == Some(cx.now_ms()) {
        runs += 1;
        assert!(runs < 20);
    }

    // A run for each batch that is mapped, and for each that is cleaned.
    assert!(runs >= 16);
    assert_eq!(world.stored().await, ["1 COMMIT", "2 b=1", "3 COMMIT", "4 a=2", "5 COMMIT", "7 ABORT"]);
    world.audit().await;
}
