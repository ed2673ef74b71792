//! A round that is killed, stalled or left in doubt at each of its requests in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use wadi_broker::lake::LakeFormat;
use wadi_store::testing::Fault;

use super::rig::{FORMATS, Rig, Steps, dense};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mishap {
    Killed,
    /// It goes on after another writer has done its work and more.
    Overtaken,
    AnswerLost,
}

/// The round creates the table, or else it also evolves the table, merges its files and collects. False if the round
/// has no such step.
async fn survives(format: LakeFormat, earlier_commits: i64, mishap: Mishap, step: i64) -> bool {
    let rig = Rig::new(format).await;
    for _ in 0..earlier_commits {
        rig.produce(0, b"{}").await;
        rig.catch_up().await;
    }
    rig.advance(60_000);
    rig.produce(0, b"not JSON").await;
    rig.produce(1, b"{}").await;
    let task = rig.due().await.remove(0);
    let steps =
        Arc::new(Steps { left: AtomicI64::new(step), loses_answer: mishap == Mishap::AnswerLost, ..Steps::default() });
    let (writer, tap) = rig.writer(steps.clone()).await;
    let counted = steps.clone();
    let mut round = Box::pin(writer.work(&task, Duration::MAX));

    if mishap == Mishap::AnswerLost {
        tap.fail(move |_| counted.is_picked(), 1, Fault::UnknownApplied);
        drop(round.await);
        if steps.left.load(Ordering::SeqCst) > 0 {
            return false;
        }
        rig.produce(0, b"{}").await;
    } else {
        let gate = tap.hold(move |_| counted.is_picked());
        tokio::select! {
            _ = &mut round => return false,
            () = gate.reached() => {}
            () = steps.reached.notified() => {}
        }
        rig.produce(0, b"{}").await;
        if mishap == Mishap::Overtaken {
            rig.catch_up().await;
            gate.release();
            steps.released.notify_one();
            drop((&mut round).await);
        }
        drop(round);
    }

    rig.catch_up().await;
    let place = format!("{format:?} after {earlier_commits} commits, {mishap:?} at step {step}");
    assert_eq!(rig.rows().await, dense([earlier_commits + 2, 1]), "{place}");
    assert_eq!(rig.status().await.lag, 0, "{place}");
    true
}

async fn at_every_step(mishap: Mishap) {
    for format in FORMATS {
        for earlier_commits in [0, 7] {
            let mut step = 1;
            while survives(format, earlier_commits, mishap, step).await {
                step += 1;
            }
            assert!(step > 15, "{format:?} has only {step} steps");
        }
    }
}

#[tokio::test]
async fn race_15_each_record_appears_once_wherever_a_writer_is_killed() {
    at_every_step(Mishap::Killed).await;
}

#[tokio::test]
async fn race_15_each_record_appears_once_wherever_a_second_writer_overtakes_the_first() {
    at_every_step(Mishap::Overtaken).await;
}

#[tokio::test]
async fn race_15_each_record_appears_once_whichever_answer_is_lost() {
    at_every_step(Mishap::AnswerLost).await;
}
