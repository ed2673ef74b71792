use wadi_envelope::FlushProducer;
use wadi_protocol::messages::add_partitions_to_txn::{self, AddPartitionsToTxnTopic};
use wadi_protocol::messages::{end_txn, init_producer_id};
use wadi_store::testing::{Fault, Kind, Operation};

use super::*;
use crate::Credential;
use crate::access::Tenant;
use crate::testing::ask;

#[tokio::test]
async fn a_lone_record_goes_in_at_once_and_a_stream_once_an_interval() {
    let rig = Rig::new(3, &[COPY]).await;
    rig.produce(0, "a").await;
    assert_eq!(rig.work(&rig.nudged()[0]).await, LakeProgress::Settled);

    let until_ms = rig.cluster.now_ms() + INTERVAL_MS;
    for partition in [0, 1, 2, 1] {
        rig.cluster.advance(1_000);
        rig.produce(partition, "b").await;
    }
    let task = rig.nudged().remove(0);
    assert_eq!(rig.work(&task).await, LakeProgress::Wait { until_ms });
    assert_eq!((rig.values().len(), rig.status().await.lag), (1, 4));

    rig.cluster.advance(until_ms - rig.cluster.now_ms());
    assert_eq!(rig.work(&task).await, LakeProgress::Settled);
    assert_eq!((rig.values().len(), rig.status().await.lag, rig.table.0.lock().unwrap().commits), (5, 0, 2));
}

#[tokio::test]
async fn a_quiet_topic_causes_no_work() {
    let rig = Rig::new(100, &[COPY]).await;
    rig.produce(7, "a").await;
    rig.catch_up().await;
    let heads_touched = rig.writer_tap.take_operations().into_iter().filter(|it| it.name.contains("/log/"));
    assert!(heads_touched.into_iter().all(|operation| operation.name.ends_with("/7|head")));

    rig.let_hours_pass().await;
    rig.node.tap.take_operations();
    rig.node.broker.nudge_overdue().await.unwrap();

    let kinds: Vec<Kind> = rig.node.tap.take_operations().iter().map(|operation| operation.kind).collect();
    assert_eq!(kinds, [Kind::Scan; 2]);
    assert!(rig.nudged().is_empty());
}

#[tokio::test]
async fn race_15_a_write_beside_any_step_of_a_round_is_never_left_waiting() {
    for step in 0.. {
        let rig = Rig::new(1, &[COPY]).await;
        rig.produce(0, "a").await;
        let (task, seen) = (rig.nudged().remove(0), Mutex::new(0));
        let gate = rig.writer_tap.hold(move |_| {
            let mut seen = seen.lock().unwrap();
            *seen += 1;
            *seen > step
        });
        let mut round = Box::pin(rig.work(&task));
        tokio::select! {
            _ = &mut round => return assert!(step > 8),
            () = gate.reached() => {}
        }
        rig.produce(0, "b").await;
        gate.release();
        if round.await != LakeProgress::Settled {
            rig.inbox.0.lock().unwrap().push(task.clone());
        }

        rig.catch_up().await;
        assert_eq!(rig.values(), ["a", "b"], "step {step}");
    }
}

#[tokio::test]
async fn only_committed_transactions_reach_the_table() {
    let rig = Rig::new(1, &[COPY]).await;
    let (node, id) = (&rig.node, "x".to_owned());
    let init = init_producer_id::Request {
        transactional_id: Some(id.clone()),
        transaction_timeout_ms: 900_000,
        producer_id: -1,
        producer_epoch: -1,
    };
    let init_producer_id::Response { producer_id, producer_epoch, .. } = ask!(node, InitProducerId, 4, init);
    for (base_sequence, value, committed) in [(0, "aborted", false), (1, "committed", true)] {
        let add = add_partitions_to_txn::Request {
            v3_and_below_transactional_id: id.clone(),
            v3_and_below_producer_id: producer_id,
            v3_and_below_producer_epoch: producer_epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: TOPIC.to_owned(), partitions: vec![0] }],
        };
        ask!(node, AddPartitionsToTxn, 3, add);
        let options =
            BatchOptions { producer_id, producer_epoch, base_sequence, transactional: true, ..Default::default() };
        let mut flush = node.new_flush(vec![share(TOPIC, 0, [batch_of([record(None, Some(value), 1)], &options)])]);
        flush.producers = vec![FlushProducer { version: 11, transactional_id: Some(id.clone()), ..Default::default() }];
        rig.produce(0, "before").await;
        offsets(&node.flush(&flush).await[0])[0].unwrap();
        rig.produce(0, "after").await;

        rig.catch_up().await;
        assert_eq!(rig.values().last().unwrap(), "before");

        ask!(
            node,
            EndTxn,
            3,
            end_txn::Request { transactional_id: id.clone(), producer_id, producer_epoch, committed }
        );
        rig.catch_up().await;
    }
    assert_eq!(rig.values(), ["before", "after", "before", "committed", "after"]);
    assert_eq!(rig.status().await.lag, 0);
}

#[tokio::test]
async fn a_failure_is_shown_and_tried_again_later_and_later() {
    let rig = Rig::new(1, &[COPY]).await;
    rig.table.0.lock().unwrap().problem = Some("the catalog is down".to_owned());
    rig.produce(0, "a").await;
    let task = rig.nudged().remove(0);

    for wait_ms in [1_000, 2_000, 4_000] {
        let wait = LakeProgress::Wait { until_ms: rig.cluster.now_ms() + wait_ms };
        assert_eq!([rig.work(&task).await, rig.work(&task).await], [wait; 2]);
        rig.cluster.advance(wait_ms);
    }
    assert_eq!(rig.status().await.problem.as_deref(), Some("the catalog is down"));

    rig.table.0.lock().unwrap().problem = None;
    assert_eq!(rig.work(&task).await, LakeProgress::Settled);
    assert_eq!((rig.values().len(), rig.status().await.problem), (1, None));
}

#[tokio::test]
async fn turning_it_on_takes_in_the_log_and_off_and_on_again_repeats_nothing() {
    let rig = Rig::new(2, &[]).await;
    rig.produce(0, "a").await;
    assert!(rig.nudged().is_empty());
    rig.configure(&[COPY]).await.unwrap();
    rig.catch_up().await;
    rig.produce(1, "b").await;
    rig.catch_up().await;

    rig.configure(&[("wadi.lake", "off")]).await.unwrap();
    for value in ["c", "d"] {
        rig.produce(0, value).await;
        rig.catch_up().await;
    }
    assert_eq!(rig.values(), ["a", "b"]);

    rig.configure(&[COPY]).await.unwrap();
    rig.catch_up().await;
    assert_eq!(rig.values(), ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn a_call_that_dies_after_turning_it_on_is_finished_by_the_schedule() {
    let rig = Rig::new(1, &[]).await;
    rig.produce(0, "a").await;
    let gate = rig.node.tap.hold_after(|it: &Operation| it.kind == Kind::Put && it.name.contains("topics|"));
    tokio::select! {
        _ = rig.configure(&[COPY]) => panic!("the call was not stopped"),
        () = gate.reached() => {}
    }

    rig.cluster.advance(120_000);
    rig.node.broker.nudge_overdue().await.unwrap();
    rig.catch_up().await;
    assert_eq!(rig.values(), ["a"]);
}

#[tokio::test]
async fn added_partitions_and_a_topic_created_again_go_on_in_the_same_table() {
    let rig = Rig::new(1, &[COPY]).await;
    let cx = rig.node.context();
    let add = |topic: &mut Topic| {
        topic.partitions = 2;
        Ok(())
    };
    topics::change(&cx, TOPIC, false, add).await.unwrap();
    rig.produce(1, "a").await;
    rig.catch_up().await;

    rig.produce(1, "deleted").await;
    topics::delete(&cx, TOPIC, rig.topic.id).await.unwrap();
    topics::testing::create(&rig.node, TOPIC, 2, &[COPY]).await;
    rig.cluster.advance(1);
    rig.produce(1, "b").await;
    rig.catch_up().await;

    assert_eq!(rig.values(), ["a", "b"]);
    rig.node.broker.nudge_overdue().await.unwrap();
    assert!(rig.nudged().is_empty());
}

#[tokio::test]
async fn a_table_that_is_ahead_of_its_log_is_stopped_until_it_is_moved_away() {
    let rig = Rig::new(1, &[COPY]).await;
    rig.table.0.lock().unwrap().offsets.insert(Partition { topic_id: rig.topic.id, index: 0 }, 5);
    rig.produce(0, "a").await;

    let task = rig.nudged().remove(0);

    for _ in 0..7 {
        rig.work(&task).await;
        assert!(rig.status().await.problem.unwrap().contains("put back in time"));
        rig.produce(0, "b").await;
        rig.cluster.advance(10 * INTERVAL_MS);
    }

    rig.table.0.lock().unwrap().offsets.clear();
    assert_eq!((rig.work(&task).await, rig.values().len()), (LakeProgress::Settled, 8));
}

#[tokio::test]
async fn the_engines_catalog_swaps_only_from_what_it_has() {
    let rig = Rig::new(1, &[COPY]).await;
    let topic = rig.writer.lake_topic("default", TOPIC).await.unwrap().unwrap();
    rig.writer_tap.fail(|it| it.kind == Kind::Put, 1, Fault::UnknownApplied);

    assert_eq!(topic.swap_metadata_location(None, "1").await, Ok(true));
    assert_eq!(topic.swap_metadata_location(None, "2").await, Ok(false));
    assert_eq!(topic.swap_metadata_location(Some("1"), "3").await, Ok(true));

    let session = rig.writer.log_in(Credential::None, "127.0.0.1", Duration::from_secs(9)).await.unwrap();
    assert_eq!(session.lake_namespace().as_deref(), Some("wadi"));
    assert_eq!(session.lake_tables().await.unwrap(), [TOPIC]);
    assert_eq!(session.lake_table(TOPIC).await.unwrap().as_deref(), Some("3"));
}

#[test]
fn a_tenant_does_not_get_the_namespace_of_an_earlier_one_of_its_name() {
    let of = |scope: &str| LakeOptions::new("").namespace_of(&Tenant { scope: scope.to_owned(), ..Tenant::default() });

    assert_eq!(of("Big-Co.0123456789abcdef"), "wadi_big_co_01234567");
    assert_eq!(of("Big-Co.fedcba9876543210"), "wadi_big_co_fedcba98");
}
