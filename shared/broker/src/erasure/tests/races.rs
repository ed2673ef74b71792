use futures::future::{Either, select};
use futures::join;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use wadi_store::testing::Gate;

use super::*;
use crate::triggers::{Courier, Delivery, NewTrigger, Start, Targets, TriggerSettings, Undelivered};

/// Stops after the node's write of this number, from 0.
fn after_write(node: &Node, number: usize) -> Gate {
    let seen = AtomicUsize::new(0);
    node.tap.hold_after(move |operation| operation.kind.is_write() && seen.fetch_add(1, Ordering::Relaxed) == number)
}

/// False if the actor ended before it came to the gate.
async fn killed(gate: Gate, actor: impl Future) -> bool {
    matches!(select(Box::pin(actor), Box::pin(gate.reached())).await, Either::Right(_))
}

/// Runs `actor` up to the gate, then `meanwhile`, then the rest of `actor`. `None` if it never came there.
async fn stalled<T>(gate: Gate, actor: impl Future<Output = T>, meanwhile: impl Future) -> Option<T> {
    let Either::Right((_, rest)) = select(Box::pin(actor), Box::pin(gate.reached())).await else { return None };
    meanwhile.await;
    gate.release();
    Some(rest.await)
}

#[tokio::test]
async fn killed_after_any_write_it_loses_nothing_and_the_next_run_finishes() {
    for number in 0.. {
        let world = World::crowded().await;
        let (others, runner) = (without_the_person(world.keys().await), world.cluster.node().await);
        if !killed(after_write(&runner, number), runner.broker.erase(&by_key(), &[])).await {
            assert!(number > 30);
            break;
        }
        assert_eq!(without_the_person(world.keys().await), others, "{number}");

        assert_eq!(world.erase(&by_key()).await.causes, [""; 0], "{number}");

        world.assert_gone().await;
        assert_eq!(world.keys().await, others, "{number}");
    }
}

#[tokio::test]
async fn producers_upkeep_and_another_erasure_may_come_after_any_write() {
    for number in 0.. {
        let world = World::crowded().await;
        let (mut others, runner) = (without_the_person(world.keys().await), world.cluster.node().await);
        others.retain(|key| !key.ends_with(" c"));
        let meanwhile = async {
            others.push(format!("{} new", world.write(&["new"]).await));
            world.settle().await;
            assert_eq!(world.erase(&order(Criterion::Key("c".to_owned()))).await.causes, [""; 0]);
        };
        let order = by_key();
        let Some(report) = stalled(after_write(&runner, number), runner.broker.erase(&order, &[]), meanwhile).await
        else {
            break;
        };

        assert_eq!(report.unwrap().causes, [""; 0], "{number}");
        world.assert_gone().await;
        assert_eq!(world.keys().await, others, "{number}");
    }
}

#[tokio::test]
async fn upkeep_that_dies_after_any_write_leaves_no_copy_and_no_hash_of_the_key() {
    use sha2::Digest;
    let (hash, mut has_met_a_key_map) = (sha2::Sha256::digest(PERSON), false);
    for number in 0.. {
        let world = World::new(&[("cleanup.policy", "compact")]).await;
        world.write(&["a", PERSON, "a"]).await;
        world.cluster.advance(2 * SETTLE_MS);
        let runner = world.cluster.node().await;
        if !killed(after_write(&runner, number), runner.upkeep()).await {
            break;
        }
        has_met_a_key_map |= !world.traces(&hash[..16]).await.is_empty();

        world.erase(&by_key()).await;

        world.assert_gone().await;
        assert_eq!(world.traces(&hash[..16]).await, [""; 0]);
        world.settle().await;
        assert_eq!(world.keys().await, ["2 a"], "{number}");
    }
    assert!(has_met_a_key_map);
}

#[tokio::test]
async fn a_merge_that_stalls_over_the_erasure_brings_nothing_back() {
    let world = World::new(&[]).await;
    world.write(&[PERSON, "a"]).await;
    world.cluster.advance(2 * SETTLE_MS);
    let runner = world.cluster.node().await;
    let gate = runner.tap.hold(is(Kind::Put, "|head"));

    stalled(gate, runner.broker.upkeep(Duration::from_secs(60)), world.erase(&by_key())).await.unwrap().unwrap();

    world.assert_gone().await;
    assert_eq!(world.keys().await, ["1 a"]);
}

#[tokio::test]
async fn a_reply_that_was_stored_just_before_the_rewrite_goes_too() {
    let world = World::new(&[]).await;
    world.write(&[PERSON]).await;
    world.settle().await;
    let (runner, order) = (world.cluster.node().await, by_key());
    let gate = runner.tap.hold(is(Kind::BlobPut, "segments/"));
    let fetch = async {
        let request = wadi_protocol::Request::Fetch(log::testing::fetch_request(TOPIC, 0, 0));
        let body = wadi_envelope::CallBody::Request(crate::testing::kafka_request(&request, 12));
        world.node.broker.handle(wadi_envelope::Call { reply_bytes_max: 100, ..world.node.envelope(body) }).await;
        assert!(world.traces(PERSON).await.iter().any(|name| name.ends_with("-reply")));
    };

    stalled(gate, runner.broker.erase(&order, &[]), fetch).await.unwrap().unwrap();

    world.assert_gone().await;
}

/// Refuses every batch, and remembers the tasks that it is told of.
#[derive(Default)]
struct Refuser(std::sync::Mutex<Vec<String>>);

#[async_trait]
impl Targets for Refuser {
    async fn deliver(&self, _: Delivery<'_>) -> Result<(), Undelivered> {
        Err(Undelivered::Refused("no".to_owned()))
    }
}

#[async_trait]
impl crate::Nudger for Refuser {
    async fn nudge(&self, nudge: crate::Nudge) {
        self.0.lock().unwrap().extend(nudge.tasks);
    }
}

impl World {
    /// Creates a trigger that gives every record up, and runs it on `node`.
    async fn give_up(&self, node: &Node) {
        let refuser = Arc::new(Refuser::default());
        node.broker.connect_nudger(refuser.clone());
        let settings = TriggerSettings { attempts: Some(1), ..TriggerSettings::new("n", "target".to_owned()) };
        let settings = TriggerSettings { dead_letter_topic: "failed".to_owned(), ..settings };
        let trigger = NewTrigger { name: "n", topic: TOPIC, start: Start::Earliest, is_paused: false, settings };
        node.broker.operator().create_trigger("default", trigger).await.unwrap();
        let courier = Courier::new(refuser.clone(), String::new());
        for _ in 0..3 {
            self.cluster.advance(301_000);
            node.broker.nudge_overdue().await.unwrap();
            let tasks = std::mem::take(&mut *refuser.0.lock().unwrap());
            for task in tasks {
                drop(node.broker.deliver(&courier, &task, Duration::from_secs(900)).await);
            }
        }
    }

    async fn dead_letters(&self) -> Vec<Bytes> {
        self.node.records_from("failed", 0, 0).await.into_iter().filter_map(|record| record.key).collect()
    }
}

#[tokio::test]
async fn a_triggers_dead_letters_go_even_if_they_are_written_during_the_erasure() {
    let world = World::new(&[]).await;
    world.write(&[PERSON, "a"]).await;
    world.settle().await;
    let (runner, trigger, order) = (world.cluster.node().await, world.cluster.node().await, by_key());
    let gate = runner.tap.hold(is(Kind::BlobPut, "segments/"));

    let report = stalled(gate, runner.broker.erase(&order, &[]), world.give_up(&trigger)).await.unwrap().unwrap();

    assert_eq!((erased(&report, "failed"), report.causes), (1, vec![]));
    world.assert_gone().await;
    assert_eq!(world.dead_letters().await, ["a"]);
}

#[tokio::test]
async fn a_shared_dead_letter_topic_keeps_what_other_topics_sent() {
    let world = World::new(&[]).await;
    world.write(&[PERSON]).await;
    world.give_up(&world.cluster.node().await).await;
    let headers = vec![("wadi.dead-letter.topic".into(), Some("other".into()))];
    let letter = Record { headers, ..record(Some(PERSON), None, world.cluster.now_ms()) };
    world.node.produce("failed", batch_of([letter], &BatchOptions::default())).await.unwrap();

    let order = by_key();
    let (report, ()) = join!(world.erase(&order), world.settle());

    assert_eq!(erased(&report, "failed"), 1);
    assert_eq!(world.dead_letters().await, [PERSON]);
}
