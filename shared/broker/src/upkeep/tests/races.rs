use futures::future::{Either, select};
use futures::join;
use wadi_envelope::PartitionState;
use wadi_store::testing::Gate;

use super::*;
use crate::log::testing::{batch, offsets, share};
use crate::upkeep::shift::DAY_MS;

async fn world() -> World {
    World::new(&Limits::STANDARD, 1, &[FOR_EVER]).await
}

/// Runs `actor` up to the gate, then `meanwhile`, then the rest of `actor`.
pub async fn stalled<T>(gate: Gate, actor: impl Future<Output = T>, meanwhile: impl Future<Output = ()>) -> T {
    let others = async {
        gate.reached().await;
        meanwhile.await;
        gate.release();
    };
    join!(actor, others).0
}

async fn killed(gate: Gate, actor: impl Future) {
    assert!(matches!(select(Box::pin(actor), Box::pin(gate.reached())).await, Either::Right(_)));
}

#[tokio::test]
async fn race_02_a_copy_of_a_merged_flush_is_fenced_and_a_newer_one_is_recognised() {
    let world = world().await;
    let flush = |value| world.node.new_flush(vec![share(TOPIC, 0, [batch(&[value])])]);
    let old = flush("old");
    world.node.flush(&old).await;
    world.cluster.advance(2 * SETTLE_MS);
    let new = flush("new");
    world.node.flush(&new).await;

    world.upkeep().await;

    assert_eq!(world.head().await.archived_end, 1);
    assert_eq!(world.node.flush(&old).await[0].state(), PartitionState::Fenced);
    assert_eq!(offsets(&world.node.flush(&new).await[0]), [Ok(1)]);
    assert_eq!(world.node.values(TOPIC).await, ["old", "new"]);
}

#[tokio::test]
async fn race_02_the_write_that_erases_a_flush_id_is_the_one_that_fences_it() {
    let world = world().await;
    let flush = world.node.new_flush(vec![share(TOPIC, 0, [batch(&["once"])])]);
    world.node.flush(&flush).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;

    killed(runner.tap.hold_after(is(Kind::Put, "|head")), runner.upkeep()).await;

    assert_eq!(world.node.flush(&flush).await[0].state(), PartitionState::Fenced);
    assert_eq!(world.node.values(TOPIC).await, ["once"]);
}

#[tokio::test]
async fn race_04_a_stalled_spiller_brings_back_no_merged_page() {
    let world = world().await;
    for _ in 0..12 {
        world.write(&["a"]).await;
    }
    world.cluster.advance(2 * SETTLE_MS);
    let writer = world.cluster.node().await;
    let gate = writer.tap.hold(is(Kind::Put, "spilled/"));

    let offset = stalled(gate, writer.produce(TOPIC, batch(&["late"])), world.upkeep()).await;

    assert_eq!(offset, Ok(12));
    assert_eq!(world.node.values(TOPIC).await.len(), 13);
    world.settle().await;
    world.audit().await;
}

#[tokio::test]
async fn race_04_a_stalled_merge_can_not_commit_what_has_been_collected() {
    // The other run's merges fail, so only the journal's own write of the head stands in the way.
    let world = world().await;
    world.write(&["a"]).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;
    let meanwhile = async {
        world.node.tap.fail(is(Kind::BlobGet, "uploads/"), usize::MAX, wadi_store::testing::Fault::Unavailable);
        world.settle().await;
        assert_eq!(world.blobs("segments/").await, []);
        assert_ne!(world.head().await.ledger.version, 0);
        world.node.tap.heal();
    };

    stalled(runner.tap.hold(is(Kind::Put, "|head")), runner.upkeep(), meanwhile).await;

    assert_eq!(world.node.values(TOPIC).await, ["a"]);
    world.settle().await;
    world.audit().await;
}

#[tokio::test]
async fn a_segment_that_lands_after_its_journal_has_gone_is_still_collected() {
    let world = world().await;
    world.write(&["a"]).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;
    let meanwhile = async {
        world.after(2 * DAY_MS).await;
        assert_eq!(world.due().await, [""; 0]);
    };

    stalled(runner.tap.hold(is(Kind::BlobPut, "segments/")), runner.upkeep(), meanwhile).await;

    world.settle().await;
    world.audit().await;
}

#[tokio::test]
async fn race_05_a_writer_whose_upload_was_collected_can_not_commit() {
    // Stalled at the commit, the writer is on the dirty list and meets the head's fence. Stalled before it joins that
    // list, it meets the tenant's.
    for (stop, is_written) in [("|head", false), ("|head", true), ("dirty|", false)] {
        let world = world().await;
        if is_written {
            world.write(&["first"]).await;
        }
        let writer = world.cluster.node().await;
        let flush = writer.new_flush(vec![share(TOPIC, 0, [batch(&["late"])])]);
        let meanwhile = async {
            assert_eq!(world.blobs("uploads/").await.len(), 1 + usize::from(is_written));
            world.settle().await;
            assert_eq!(world.blobs("uploads/").await, []);
        };

        let outcomes = stalled(writer.tap.hold(is(Kind::Put, stop)), writer.flush(&flush), meanwhile).await;

        assert_eq!(outcomes[0].state(), PartitionState::Fenced);
        assert_eq!(world.node.values(TOPIC).await.len(), usize::from(is_written));
    }
}

#[tokio::test]
async fn race_05_an_upload_that_commits_just_before_the_fence_is_kept() {
    let world = world().await;
    world.write(&["first"]).await;
    let late = world.node.new_flush(vec![share(TOPIC, 0, [batch(&["late"])])]);
    world.cluster.advance(2 * SETTLE_MS);
    // An unsettled flush ahead of it keeps it from being merged.
    world.write(&["new"]).await;
    let runner = world.cluster.node().await;
    let meanwhile = async { assert_eq!(offsets(&world.node.flush(&late).await[0]), [Ok(2)]) };

    stalled(runner.tap.hold(is(Kind::Put, "|head")), runner.upkeep(), meanwhile).await;

    assert_eq!(world.node.values(TOPIC).await, ["first", "new", "late"]);
}

#[tokio::test]
async fn race_06_a_fetch_that_is_held_across_a_merge_skips_nothing() {
    let stops =
        [(Kind::BlobGet, "uploads/"), (Kind::BlobGet, "segments/"), (Kind::Get, "spilled/"), (Kind::Get, "archive/")];
    for (kind, part) in stops {
        let world = world().await;
        for number in 0..30 {
            world.write(&[&number.to_string()]).await;
            if number == 4 {
                world.settle().await;
            }
        }
        let reader = world.cluster.node().await;

        let values = stalled(reader.tap.hold(is(kind, part)), reader.values(TOPIC), world.settle()).await;

        assert_eq!(values, (0..30).map(|number| number.to_string()).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn race_12_a_sweep_between_the_listing_and_the_commit_loses_no_partition() {
    // A marker has no flush, so no fence stops it: only the sweep's write of the head does.
    let world = world().await;
    world.write(&["a"]).await;
    world.settle().await;
    let (writer, marker) =
        (world.cluster.node().await, Marker { producer_id: 1, producer_epoch: 0, number: 1, commit: true });
    let cx = writer.context();
    let meanwhile = async {
        // A sweep at the same time as the last, which has no fence to raise.
        let cx = world.node.context();
        crate::upkeep::due::schedule(&cx, crate::upkeep::due::JobKind::Sweep, "", cx.now_ms()).await.unwrap();
        world.upkeep().await;
        assert_eq!(world.items(log::DIRTY_PARTITION).await, [""; 0]);
    };

    stalled(writer.tap.hold(is(Kind::Put, "|head")), log::write_marker(&cx, world.partition, &marker), meanwhile)
        .await
        .unwrap();

    world.settle().await;
    world.audit().await;
}

#[tokio::test]
async fn race_12_a_write_just_after_the_flag_is_cleared_stays_listed() {
    let world = world().await;
    world.write(&["a"]).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;
    let meanwhile = async { assert_eq!(world.write(&["b"]).await, 1) };

    stalled(runner.tap.hold(is(Kind::Delete, "dirty|")), runner.upkeep(), meanwhile).await;

    world.settle().await;
    assert_eq!(world.node.values(TOPIC).await, ["a", "b"]);
    world.audit().await;
}

#[tokio::test]
async fn race_12_a_late_copy_of_an_old_listing_does_not_hide_a_new_one() {
    let world = world().await;
    let stray = world.node.tap.delay_write(is(Kind::Put, "dirty|"));
    world.write(&["a"]).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;
    let meanwhile = async {
        assert_eq!(world.write(&["b"]).await, 1);
        assert!(stray.land().await);
    };

    stalled(runner.tap.hold(is(Kind::Delete, "dirty|")), runner.upkeep(), meanwhile).await;

    world.settle().await;
    assert_eq!(world.cluster.node().await.values(TOPIC).await, ["a", "b"]);
    world.audit().await;
}

#[tokio::test]
async fn race_12_what_a_dead_writer_left_is_merged_or_collected() {
    for (kind, part, values) in [(Kind::BlobPut, "uploads/", 0), (Kind::Put, "|head", 1)] {
        let world = world().await;
        let writer = world.cluster.node().await;

        killed(writer.tap.hold_after(is(kind, part)), writer.produce(TOPIC, batch(&["a"]))).await;

        assert_eq!(world.blobs("uploads/").await.len(), 1);
        world.settle().await;
        assert_eq!(world.node.values(TOPIC).await.len(), values);
        world.audit().await;
    }
}

#[tokio::test]
async fn a_second_run_leaves_a_claimed_sweep_alone() {
    let world = world().await;
    world.write(&["a"]).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;
    world.node.tap.take_operations();

    stalled(runner.tap.hold(is(Kind::BlobGet, "uploads/")), runner.upkeep(), world.upkeep()).await;

    assert!(world.node.tap.operations().iter().all(|operation| operation.kind == Kind::Scan));
    world.audit().await;
}

#[tokio::test]
async fn a_stray_copy_of_a_page_that_lands_after_the_page_was_replaced_is_collected() {
    let world = world().await;
    world.write(&["a"]).await;
    let stray = world.node.tap.delay_write(is(Kind::Put, "archive/"));
    world.settle().await;
    world.write(&["b"]).await;
    world.settle().await;

    assert!(stray.land().await);

    world.after(2 * DAY_MS).await;
    world.audit().await;
}

#[tokio::test]
async fn inline_records_are_merged_although_a_fast_clock_ran_their_sweep_early() {
    let world = World::new(&Limits::STANDARD, 1, &[FOR_EVER, ("wadi.storage.class", "inline")]).await;
    world.write(&["a"]).await;
    world.settle().await;
    let flush = world.node.new_flush(vec![share(TOPIC, 0, [batch(&["b"])])]);
    world.cluster.advance(-2 * SETTLE_MS);
    // The process has listed this period's sweep already, so it does not list it again.
    assert_eq!(offsets(&world.node.flush(&flush).await[0]), [Ok(1)]);

    world.cluster.advance(3 * SETTLE_MS);
    for _ in 0..13 {
        world.write(&["c"]).await;
    }
    world.settle().await;

    world.audit().await;
}
