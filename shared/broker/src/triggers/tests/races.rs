use futures::future::{Either, select};
use futures::{FutureExt, join};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wadi_store::testing::Fault;

use super::*;

#[tokio::test]
async fn race_20_a_writer_that_dies_after_its_commit_has_listed_the_task() {
    let rig = Rig::new(|_| {}).await;
    let committed = rig.writer.tap.hold_after(puts("|head"));

    select(rig.write(&["a"]).boxed_local(), committed.reached().boxed_local()).await;
    assert!(rig.take_tasks().is_empty());
    rig.schedule().await;

    assert_eq!(rig.batches(), ["a"]);
}

#[tokio::test]
async fn race_20_a_runner_between_the_listing_and_the_commit_makes_the_writer_list_again() {
    let rig = Rig::new(|_| {}).await;
    let commit = rig.writer.tap.hold(puts("|head"));

    join!(rig.write(&["a"]), async {
        commit.reached().await;
        rig.runner.broker.nudge_overdue().await.unwrap();
        rig.follow_nudges().await;
        commit.release();
    });
    rig.schedule().await;

    assert_eq!(rig.batches(), ["a"]);
}

#[tokio::test]
async fn race_20_a_write_just_before_the_task_is_removed_keeps_it() {
    let rig = Rig::new(|_| {}).await;
    let removal = rig.runner.tap.hold(|operation| operation.kind == Kind::Delete);
    rig.write(&["a"]).await;

    join!(rig.follow_nudges(), async {
        removal.reached().await;
        rig.write(&["b"]).await;
        rig.take_tasks();
        removal.release();
    });

    assert_eq!(rig.batches(), ["a", "b"]);
}

#[tokio::test]
async fn race_20_a_writer_that_began_before_the_trigger_was_created_still_nudges() {
    let rig = Rig::without_trigger().await;
    let commit = rig.writer.tap.hold(puts("|head"));

    join!(rig.write(&["a"]), async {
        commit.reached().await;
        rig.create(Start::Latest, |_| {}).await;
        commit.release();
    });
    rig.follow_nudges().await;

    assert_eq!(rig.batches(), ["a"]);
}

#[tokio::test]
async fn race_20_a_resume_that_dies_half_way_is_finished_by_the_schedule() {
    let rig = Rig::new(|_| {}).await;
    rig.operator().pause_trigger(TENANT, NAME).await.unwrap();
    rig.write(&["a"]).await;
    rig.follow_nudges().await;
    let resumed = rig.runner.tap.hold_after(puts("default/triggers|"));

    select(rig.operator().resume_trigger(TENANT, NAME).boxed_local(), resumed.reached().boxed_local()).await;
    rig.schedule().await;

    assert_eq!(rig.batches(), ["a"]);
    rig.assert_quiet().await;
}

#[tokio::test]
async fn race_21_a_second_runner_stays_out_even_after_a_late_writer_has_listed_the_task_again() {
    let rig = Rig::new(|_| {}).await;
    let (late, second) = (rig.cluster.node().await, rig.cluster.node().await);
    let (listing, release) = (late.tap.hold(puts("due-triggers")), rig.hang());
    let late_write = late.produce(TOPIC, batch(&["b"])).shared();

    let _ = join!(late_write.clone(), async {
        listing.reached().await;
        rig.write(&["a"]).await;
        let task = rig.take_tasks().remove(0);
        join!(rig.run(&rig.runner, &task), async {
            rig.until_deliveries(1).await;
            listing.release();
            late_write.await.unwrap();
            rig.run(&second, &task).await;
            assert_eq!(rig.batches(), ["a"]);
            drop(release);
        });
    });

    assert_eq!(rig.batches(), ["a", "b"]);
}

#[tokio::test]
async fn race_21_a_killed_runners_batch_comes_again_once_its_lease_has_lapsed() {
    let rig = Rig::new(|_| {}).await;
    let _never = rig.hang();
    rig.write(&["a"]).await;
    select(rig.follow_nudges().boxed_local(), rig.until_deliveries(1).boxed_local()).await;

    rig.cluster.advance(30_000);
    rig.runner.broker.nudge_overdue().await.unwrap();
    assert!(rig.take_tasks().is_empty());
    rig.schedule().await;

    assert_eq!(rig.batches(), ["a", "a"]);
}

#[tokio::test]
async fn race_22_a_stalled_runner_neither_rewinds_the_offset_nor_goes_on() {
    let rig = Rig::new(|settings| settings.batch_size = 1).await;
    let (stalled, release) = (rig.cluster.node().await, rig.hang());
    rig.write(&["a", "b", "c"]).await;
    let task = rig.take_tasks().remove(0);

    join!(rig.run(&stalled, &task), async {
        rig.until_deliveries(1).await;
        rig.schedule().await;
        drop(release);
    });

    assert_eq!(rig.batches(), ["a", "a", "b", "c"]);
    assert_eq!(rig.progress().await.offset, Some(3));
}

#[tokio::test]
async fn race_22_an_offset_that_was_read_after_the_head_is_not_taken_to_be_past_the_end() {
    let rig = Rig::new(|settings| settings.timeout_ms = 100).await;
    let stalled = rig.cluster.node().await;
    rig.write(&["a"]).await;
    let task = rig.take_tasks().remove(0);
    let offset = stalled.tap.hold(|operation| operation.kind == Kind::Get && operation.name.contains("/offsets/"));

    join!(rig.run(&stalled, &task), async {
        offset.reached().await;
        rig.write(&["b"]).await;
        // Past the stalled runner's lease, and within its step's deadline.
        rig.cluster.advance(10_000);
        rig.run(&rig.runner, &task).await;
        offset.release();
    });

    assert_eq!(rig.batches(), ["ab"]);
    assert_eq!(rig.progress().await.offset, Some(2));
}

#[tokio::test]
async fn race_22_a_batch_under_way_is_not_counted_for_a_new_trigger_of_the_same_name() {
    let rig = Rig::new(|_| {}).await;
    let release = rig.hang();
    rig.write(&["a"]).await;

    join!(rig.follow_nudges(), async {
        rig.until_deliveries(1).await;
        rig.cluster.advance(1);
        rig.operator().delete_trigger(TENANT, NAME).await.unwrap();
        rig.create(Start::Earliest, |_| {}).await;
        drop(release);
    });

    assert_eq!(rig.batches(), ["a", "a"]);
}

/// Runners die at random requests, storage and the target fail, nudges get lost, and upkeep moves the records.
#[tokio::test]
async fn every_record_arrives_in_order_whatever_fails() {
    for seed in 0..20 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let rig = Rig::new(|settings| (settings.batch_size, settings.attempts) = (3, None)).await;
        let letters: Vec<String> = ('a'..='z').map(String::from).collect();
        for values in letters.chunks(2) {
            rig.write(&[&values[0], &values[1]]).await;
            let nth = |count: usize| {
                let seen = std::sync::atomic::AtomicUsize::new(0);
                move |_: &Operation| seen.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= count
            };
            let node = rig.cluster.node().await;
            let death = node.tap.hold_after(nth(random.random_range(0..40)));
            let fault =
                [Fault::Unavailable, Fault::UnknownApplied, Fault::UnknownNotApplied][random.random_range(0..3)];
            node.tap.fail(nth(random.random_range(0..40)), random.random_range(0..7), fault);
            rig.fail(random.random_range(0..2), Undelivered::Refused("no".to_owned()));
            rig.runner.broker.nudge_overdue().await.unwrap();
            for task in rig.take_tasks() {
                let run = node.broker.deliver(&rig.courier, &task, BUDGET);
                if let Either::Right(_) = select(run.boxed_local(), death.reached().boxed_local()).await {
                    break;
                }
            }
            rig.cluster.advance(random.random_range(0..100_000));
            rig.writer.upkeep().await;
        }
        while !rig.outside.answers.lock().unwrap().is_empty() && rig.progress().await.lag > 0 {
            rig.schedule().await;
        }
        rig.schedule().await;

        let taken = rig.outside.taken.lock().unwrap().clone();
        rig.outside.deliveries.lock().unwrap().retain(|(_, id, _)| taken.contains(id));
        let mut seen = String::new();
        for letter in rig.batches().concat().chars() {
            seen.extend((!seen.contains(letter)).then_some(letter));
        }
        assert_eq!(seen, letters.concat(), "seed {seed}");
        rig.assert_quiet().await;
    }
}
