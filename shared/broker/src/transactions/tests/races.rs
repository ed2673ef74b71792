use std::sync::atomic::{AtomicUsize, Ordering};

use futures::join;
use wadi_envelope::{CallBody, ReplyBody};
use wadi_store::testing::Fault;

use super::*;
use crate::offsets::testing::committed;
use crate::testing::kafka_request;

fn is_any_write_from(first: usize) -> impl Fn(&Operation) -> bool + Send + 'static {
    let seen = AtomicUsize::new(0);
    move |operation| operation.kind.is_write() && seen.fetch_add(1, Ordering::SeqCst) >= first
}

#[tokio::test]
async fn an_end_that_dies_at_any_write_is_finished_by_whoever_comes_next() {
    // The decision, two markers, the offsets, and the completion.
    const WRITES: usize = 5;
    for (version, commit) in [(4, COMMIT), (4, ABORT), (5, COMMIT), (5, ABORT)] {
        for landed in 0..=WRITES {
            for comer in ["retry", "successor", "consumer", "upkeep"] {
                let case = format!("EndTxn {version}, commit {commit}, {landed} writes, then {comer}");
                let (cluster, node, client) = start().await;
                client.work(&node, 0, 10).await;
                let dying = cluster.node().await;
                dying.tap.fail(is_any_write_from(landed), usize::MAX, Fault::Unavailable);
                let reply =
                    dying.call(CallBody::Request(kafka_request(&client.end_request(commit).into(), version))).await;
                assert_eq!(matches!(reply.body, Some(ReplyBody::Answers(_))), landed == WRITES, "{case}");

                match comer {
                    "retry" => {
                        assert_eq!(client.end(&node, version, commit).await, Ok(client.at(version - 4)), "{case}")
                    }
                    "successor" => assert!(Client::NEW.init(&node, 5).await.is_ok(), "{case}"),
                    "consumer" => cluster.advance(TIMEOUT_MS.into()),
                    _ => {
                        cluster.advance(TIMEOUT_MS.into());
                        node.upkeep().await;
                        // So that the readers below can't be the ones who finish it.
                        node.tap.fail(
                            |operation| operation.name.contains("transactions|"),
                            usize::MAX,
                            Fault::Unavailable,
                        );
                    }
                }

                let is_committed = commit && (landed > 0 || comer == "retry");
                let (aborted, offset) = if is_committed { (vec![], 10) } else { (vec![0], -1) };
                for partition in 0..2 {
                    assert_eq!(stable(&node, partition).await, (2, 2, aborted.clone()), "{case}");
                }
                assert_eq!(committed(&node, TOPIC).await, Ok(offset), "{case}");
            }
        }
    }
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_takes_effect_once() {
    let (_, node, client) = start().await;
    let every_other = AtomicUsize::new(0);
    let lost = move |operation: &Operation| {
        writes("transactions|")(operation) && every_other.fetch_add(1, Ordering::SeqCst).is_multiple_of(2)
    };
    node.tap.fail(lost, usize::MAX, Fault::UnknownApplied);

    client.work(&node, 0, 10).await;

    assert_eq!(client.end(&node, 5, COMMIT).await, Ok(client.at(1)));
    assert_eq!((stable(&node, 0).await, committed(&node, TOPIC).await), ((2, 2, vec![]), Ok(10)));
}

#[tokio::test]
async fn race_09_a_late_end_does_not_end_the_next_transaction() {
    let (cluster, node, client) = start().await;
    client.work(&node, 0, 10).await;
    let slow = cluster.node().await;
    let gate = slow.tap.hold(writes("transactions|"));

    let retry_and_go_on = async {
        gate.reached().await;
        client.end(&node, 4, COMMIT).await.unwrap();
        client.work(&node, 1, 20).await;
        gate.release();
    };
    let (late, ()) = join!(client.end(&slow, 4, COMMIT), retry_and_go_on);

    assert_eq!(late, Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(stable(&node, 0).await, (2, 3, vec![]));
    assert_eq!(describe(&node).await.transaction_state, "Ongoing");
}

#[tokio::test]
async fn race_09_an_end_that_first_reads_after_its_deadline_ends_nothing() {
    let (cluster, node, client) = start().await;
    client.work(&node, 0, 10).await;
    let slow = cluster.node().await;
    let gate = slow.tap.hold(|operation| operation.name.contains("transactions|"));
    let mut call = slow.envelope(CallBody::Request(kafka_request(&client.end_request(COMMIT).into(), 4)));
    call.deadline_ms = cluster.now_ms() + 1_000;

    let retry_and_go_on = async {
        gate.reached().await;
        cluster.advance(1_000);
        client.end(&node, 4, COMMIT).await.unwrap();
        client.work(&node, 1, 20).await;
        gate.release();
    };
    let (late, ()) = join!(slow.broker.handle(call), retry_and_go_on);

    assert!(matches!(late.body, Some(ReplyBody::Failure(failure)) if failure.changed_nothing));
    assert_eq!(describe(&node).await.transaction_state, "Ongoing");
}

#[tokio::test]
async fn race_10_a_stalled_finisher_leaves_the_next_transaction_alone() {
    for stalls_at in ["/0|head", "offsets/"] {
        let (cluster, node, client) = start().await;
        client.work(&node, 0, 10).await;
        let slow = cluster.node().await;
        let gate = slow.tap.hold(writes(stalls_at));

        let finish_and_go_on = async {
            gate.reached().await;
            client.work(&node, 1, 20).await;
            gate.release();
        };
        let (ended, ()) = join!(client.end(&slow, 4, COMMIT), finish_and_go_on);

        assert_eq!(ended, Ok(client));
        assert_eq!(stable(&node, 0).await, (2, 3, vec![]));
        client.end(&node, 4, ABORT).await.unwrap();
        assert_eq!((stable(&node, 0).await, committed(&node, TOPIC).await), ((4, 4, vec![2]), Ok(10)));
    }
}

#[tokio::test]
async fn race_10_a_batch_admitted_before_the_abort_does_not_land_after_it() {
    let (cluster, node, client) = start().await;
    client.add(&node, 3, &[0]).await;
    let slow = cluster.node().await;
    let gate = slow.tap.hold(writes("/0|head"));

    let abort_and_go_on = async {
        gate.reached().await;
        client.end(&node, 4, ABORT).await.unwrap();
        client.add(&node, 3, &[0]).await;
        gate.release();
    };
    let (late, ()) = join!(client.produce(&slow, 11, 0, 0), abort_and_go_on);

    assert_eq!(late, Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(stable(&node, 0).await, (1, 1, vec![]));
}

#[tokio::test]
async fn race_10_offsets_admitted_before_the_abort_do_not_land_after_it() {
    let (cluster, node, client) = start().await;
    client.add_group(&node, 4).await.unwrap();
    let slow = cluster.node().await;
    let gate = slow.tap.hold(writes("offsets/"));

    let abort_and_go_on = async {
        gate.reached().await;
        client.end(&node, 4, ABORT).await.unwrap();
        client.add_group(&node, 4).await.unwrap();
        gate.release();
    };
    let (late, ()) = join!(client.send_offset(&slow, 4, 10), abort_and_go_on);

    assert_eq!(late, Err(ErrorCode::TRANSACTION_ABORTABLE));
    assert_eq!(committed(&node, TOPIC).await, Ok(-1));
    client.end(&node, 4, COMMIT).await.unwrap();
    assert_eq!(committed(&node, TOPIC).await, Ok(-1));
}

#[tokio::test]
async fn offsets_that_outlive_their_transaction_are_dropped_when_overdue() {
    let (cluster, node, client) = start().await;
    client.add_group(&node, 4).await.unwrap();
    let slow = cluster.node().await;
    let gate = slow.tap.hold(writes("offsets/"));

    let abort_and_erase_the_shard = async {
        gate.reached().await;
        client.end(&node, 4, ABORT).await.unwrap();
        crate::offsets::delete_all(&node.context(), GROUP, i64::MAX).await.unwrap();
        gate.release();
    };
    let _ = join!(client.send_offset(&slow, 4, 10), abort_and_erase_the_shard);
    assert_eq!(committed(&node, TOPIC).await, Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
    cluster.advance(TIMEOUT_MS.into());

    assert_eq!(committed(&node, TOPIC).await, Ok(-1));
}

#[tokio::test]
async fn a_commit_and_a_time_out_cannot_both_win() {
    let (cluster, node, client) = start().await;
    client.work(&node, 0, 10).await;
    let slow = cluster.node().await;
    let gate = slow.tap.hold(writes("transactions|"));

    let time_out = async {
        gate.reached().await;
        cluster.advance(TIMEOUT_MS.into());
        assert_eq!(stable(&node, 0).await, (2, 2, vec![0]));
        gate.release();
    };
    let (ended, ()) = join!(client.end(&slow, 4, COMMIT), time_out);

    assert_eq!(ended, Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!((stable(&node, 1).await, committed(&node, TOPIC).await), ((2, 2, vec![0]), Ok(-1)));
}
