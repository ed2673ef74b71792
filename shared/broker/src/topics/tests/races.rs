use futures::join;
use wadi_envelope::PartitionState;
use wadi_store::testing::{Fault, Kind, Operation};

use super::*;
use crate::log::testing::{batch, share};
use crate::log::{self, Partition};
use crate::testing::Cluster;
use crate::topics::{self, testing};
use crate::upkeep::due::{DUE_PARTITION, Job, JobKind};

fn writes_name(operation: &Operation) -> bool {
    operation.kind.is_write() && operation.name.contains("/topics|")
}

fn writes_head(operation: &Operation) -> bool {
    operation.kind == Kind::Put && operation.name.ends_with("|head")
}

async fn all_sealed(node: &Node, topic_id: Uuid, count: i32) -> bool {
    let partitions: Vec<Partition> = (0..count).map(|index| Partition { topic_id, index }).collect();
    log::heads(&node.context(), &partitions).await.unwrap().iter().all(|loaded| loaded.head.sealed)
}

async fn two_nodes() -> (Node, Node) {
    let cluster = Cluster::new();
    let first = cluster.node().await;
    first.warm_up().await;
    (first, cluster.node().await)
}

#[tokio::test]
async fn race_08_a_write_that_found_the_topic_is_not_acknowledged_after_its_deletion() {
    for was_written_before in [false, true] {
        let (writer, admin) = two_nodes().await;
        testing::create(&admin, "t", 1, &[]).await;
        if was_written_before {
            writer.produce("t", batch(&["old"])).await.unwrap();
        }
        let gate = writer.tap.hold(writes_head);

        let (written, ()) = join!(writer.produce("t", batch(&["late"])), async {
            gate.reached().await;
            assert_eq!((delete(&admin, "t").await, create(&admin, "t", 1).await), (ErrorCode::NONE, ErrorCode::NONE));
            gate.release();
        });

        assert_eq!(written, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
        assert!(admin.values("t").await.is_empty());
    }
}

#[tokio::test]
async fn race_08_a_partition_added_just_before_the_deletion_is_sealed() {
    let (deleter, grower) = two_nodes().await;
    let topic = testing::create(&grower, "t", 1, &[]).await;
    let gate = deleter.tap.hold(writes_name);

    let (deleted, ()) = join!(delete(&deleter, "t"), async {
        gate.reached().await;
        assert_eq!(grow(&grower, "t", 3).await, ErrorCode::NONE);
        gate.release();
    });

    assert_eq!(deleted, ErrorCode::NONE);
    assert!(all_sealed(&grower, topic.id, 3).await);
    assert_eq!(topics::deleted(&grower.context(), topic.id).await, Ok(Some(3)));
}

#[tokio::test]
async fn race_08_a_stalled_change_reaches_neither_the_deleted_topic_nor_its_successor() {
    let (grower, admin) = two_nodes().await;
    testing::create(&admin, "t", 1, &[]).await;
    let gate = grower.tap.hold(writes_name);

    let (grown, ()) = join!(grow(&grower, "t", 3), async {
        gate.reached().await;
        assert_eq!((delete(&admin, "t").await, create(&admin, "t", 2).await), (ErrorCode::NONE, ErrorCode::NONE));
        gate.release();
    });

    assert_eq!(grown, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(find(&admin, "t").await.unwrap().partitions, 2);
}

/// Holds the deleter's operation number `step`, or gives `None` if it makes fewer.
async fn delete_until<T>(deleter: &Node, step: usize, meanwhile: impl Future<Output = T>, dies: bool) -> Option<T> {
    let seen = std::sync::atomic::AtomicUsize::new(0);
    let gate = deleter.tap.hold(move |_| seen.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == step);
    let mut deletion = Box::pin(delete(deleter, "t"));
    tokio::select! {
        biased;
        _ = &mut deletion => return None,
        () = gate.reached() => {}
    }
    let result = meanwhile.await;
    if !dies {
        gate.release();
        assert_eq!(deletion.await, ErrorCode::NONE);
    }
    Some(result)
}

#[tokio::test]
async fn race_09_a_deleter_that_stalls_at_any_step_spares_the_recreated_topic() {
    // Step 0 resolves the name. Before it, only the call's deadline protects the new topic.
    for step in 1.. {
        let (late, admin) = two_nodes().await;
        testing::create(&admin, "t", 2, &[]).await;
        let recreate = async {
            assert_eq!(delete(&admin, "t").await, ErrorCode::NONE);
            testing::create(&admin, "t", 2, &[]).await
        };

        let Some(new) = delete_until(&late, step, recreate, false).await else { return assert!(step > 10) };

        assert_eq!(find(&admin, "t").await, Some(new), "step {step}");
        assert_eq!(admin.produce("t", batch(&["kept"])).await, Ok(0), "step {step}");
    }
}

#[tokio::test]
async fn race_09_a_deletion_that_starts_after_its_deadline_spares_the_recreated_topic() {
    let cluster = Cluster::new();
    let (late, admin) = (cluster.node().await, cluster.node().await);
    late.warm_up().await;
    let gate = late.tap.hold(|_| true);

    let (deleted, new) = join!(delete(&late, "t"), async {
        gate.reached().await;
        cluster.advance(late.context().time_left_ms());
        let new = testing::create(&admin, "t", 1, &[]).await;
        gate.release();
        new
    });

    assert_eq!((deleted, find(&admin, "t").await), (ErrorCode::REQUEST_TIMED_OUT, Some(new)));
}

#[tokio::test]
async fn a_deleter_that_dies_at_any_step_leaves_a_whole_topic_or_a_job_that_finishes_it() {
    for step in 0.. {
        let (deleter, admin) = two_nodes().await;
        let topic = testing::create(&admin, "t", 2, &[]).await;

        let Some(()) = delete_until(&deleter, step, async {}, true).await else { return assert!(step > 10) };

        let cx = admin.context();
        let jobs = cx.global_lists().scan::<Job>(DUE_PARTITION, None, None, 10).await.unwrap();
        for (_, job) in jobs.iter().filter(|(_, job)| job.value.kind() == JobKind::PurgeTopic) {
            topics::finish_deletion(&cx, job.value.subject.parse().unwrap()).await.unwrap();
        }
        if find(&admin, "t").await.is_some() {
            assert_eq!(admin.produce("t", batch(&["kept"])).await, Ok(0), "step {step}");
        } else {
            assert!(all_sealed(&admin, topic.id, 2).await, "step {step}");
            assert_eq!(topics::deleted(&cx, topic.id).await, Ok(Some(2)), "step {step}");
        }
    }
}

#[tokio::test]
async fn of_two_racing_creators_one_wins() {
    for (rival, refusal) in [("a.b", ErrorCode::TOPIC_ALREADY_EXISTS), ("a_b", ErrorCode::INVALID_TOPIC_EXCEPTION)] {
        let (slow, fast) = two_nodes().await;
        let gate = slow.tap.hold(writes_name);

        let (lost, winner) = join!(create(&slow, "a.b", 1), async {
            gate.reached().await;
            let winner = testing::create(&fast, rival, 2, &[]).await;
            gate.release();
            winner
        });

        assert_eq!((lost, topics::list(&fast.context()).await.unwrap()), (refusal, vec![winner]));
    }
}

#[tokio::test]
async fn a_creator_whose_answer_was_lost_knows_its_own_topic() {
    let (creator, grower) = two_nodes().await;
    creator.tap.fail(writes_name, 1, Fault::UnknownApplied);
    let gate = creator.tap.hold_after(writes_name);

    let (created, ()) = join!(create(&creator, "t", 1), async {
        gate.reached().await;
        assert_eq!(grow(&grower, "t", 2).await, ErrorCode::NONE);
        gate.release();
    });

    assert_eq!(created, ErrorCode::NONE);
}

#[tokio::test]
async fn race_09_a_late_copy_of_the_write_that_created_a_topic_does_not_bring_it_back() {
    let (creator, admin) = two_nodes().await;
    let stray = creator.tap.delay_write(writes_name);
    assert_eq!((create(&creator, "t", 1).await, delete(&admin, "t").await), (ErrorCode::NONE, ErrorCode::NONE));

    assert!(!stray.land().await);

    assert_eq!((find(&admin, "t").await, delete(&admin, "t").await), (None, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    assert_eq!(create(&admin, "t", 1).await, ErrorCode::NONE);
}

#[tokio::test]
async fn race_09_a_late_copy_of_a_flush_does_not_reach_the_next_topic_of_its_name() {
    // The entry is in the head or in a page, and an empty topic may come between.
    for (later_flushes, deletions) in [(0, 1), (100, 1), (0, 2)] {
        let cluster = Cluster::new();
        let node = cluster.node().await;
        testing::create(&node, "t", 2, &[]).await;
        let mut flush = node.new_flush(vec![share("t", 0, [batch(&["old"])])]);
        flush.id.time_ms += 5;
        node.flush(&flush).await;
        for _ in 0..later_flushes {
            node.produce("t", batch(&["from a front whose clock is behind"])).await.unwrap();
        }
        for _ in 0..deletions {
            assert_eq!((delete(&node, "t").await, create(&node, "t", 2).await), (ErrorCode::NONE, ErrorCode::NONE));
        }
        cluster.advance(6);

        assert_eq!(cluster.node().await.flush(&flush).await[0].state(), PartitionState::Fenced);

        node.produce("t", batch(&["new"])).await.unwrap();
        assert_eq!(node.values("t").await, ["new"]);
    }
}

#[tokio::test]
async fn a_flush_from_a_wild_clock_closes_the_next_topic_of_its_name_for_only_a_minute() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    testing::create(&node, "t", 1, &[]).await;
    let mut flush = node.new_flush(vec![share("t", 0, [batch(&["old"])])]);
    flush.id.time_ms += 365 * 86_400_000;
    assert_eq!(node.flush(&flush).await[0].state(), PartitionState::Settled);
    assert_eq!((delete(&node, "t").await, create(&node, "t", 1).await), (ErrorCode::NONE, ErrorCode::NONE));

    cluster.advance(60_001);

    assert_eq!(node.produce("t", batch(&["new"])).await, Ok(0));
}

#[tokio::test]
async fn upkeep_forgets_a_deleted_name_after_a_day_unless_a_new_topic_has_it() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    for name in ["gone", "reused"] {
        assert_eq!((create(&node, name, 1).await, delete(&node, name).await), (ErrorCode::NONE, ErrorCode::NONE));
    }
    let new = testing::create(&node, "reused", 1, &[]).await;

    for _ in 0..2 {
        node.upkeep().await;
        cluster.advance(26 * 3_600_000);
    }

    let cx = node.context();
    let names = cx.storage().scan_all::<topics::NameItem>(topics::NAMES_PARTITION).await.unwrap();
    assert_eq!((names.len(), topics::list(&cx).await.unwrap()), (1, vec![new]));
}
