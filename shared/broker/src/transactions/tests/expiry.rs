use wadi_protocol::messages::list_offsets::{self, ListOffsetsPartition, ListOffsetsTopic};

use super::*;
use crate::log::{self, Partition};
use crate::offsets::testing::committed;

const DAY_MS: i64 = 24 * 3_600_000;

/// Looks at the head alone, which settles nothing.
async fn is_open(node: &Node, index: i32) -> bool {
    let cx = node.context();
    let topic = topics::find(&cx, &[topics::TopicRef::Name(TOPIC)]).await.unwrap().remove(0).unwrap();
    !log::head(&cx, Partition { topic_id: topic.id, index }).await.unwrap().head.open.is_empty()
}

#[tokio::test]
async fn whoever_meets_an_overdue_transaction_aborts_it() {
    for comer in ["Fetch", "ListOffsets", "OffsetFetch", "Produce", "EndTxn", "DescribeTransactions", "upkeep"] {
        let (cluster, node, client) = start().await;
        client.work(&node, 0, 10).await;
        cluster.advance(i64::from(TIMEOUT_MS) - 1);
        node.upkeep().await;
        assert_eq!(stable(&node, 0).await, (0, 1, vec![]));
        cluster.advance(1);

        match comer {
            "Fetch" => assert_eq!(stable(&node, 0).await, (2, 2, vec![0])),
            "ListOffsets" => {
                let partitions = vec![ListOffsetsPartition { timestamp: -1, ..Default::default() }];
                let topics = vec![ListOffsetsTopic { name: TOPIC.to_owned(), partitions }];
                let request = list_offsets::Request { isolation_level: 1, topics, ..Default::default() };
                assert_eq!(ask!(node, ListOffsets, 7, request).topics[0].partitions[0].offset, 2);
            }
            "OffsetFetch" => assert_eq!(committed(&node, TOPIC).await, Ok(-1)),
            "Produce" => assert_eq!(client.produce(&node, 11, 0, 1).await, Err(ErrorCode::INVALID_PRODUCER_EPOCH)),
            "EndTxn" => assert_eq!(client.end(&node, 4, COMMIT).await, Err(ErrorCode::PRODUCER_FENCED)),
            "DescribeTransactions" => assert_eq!(describe(&node).await.transaction_state, "CompleteAbort"),
            _ => node.upkeep().await,
        }

        assert!(!is_open(&node, 0).await && !is_open(&node, 1).await, "{comer}");
        assert_eq!((stable(&node, 1).await, committed(&node, TOPIC).await), ((2, 2, vec![0]), Ok(-1)), "{comer}");
    }
}

#[tokio::test]
async fn with_kip_890_a_producer_recovers_from_a_time_out_by_aborting() {
    let (cluster, node, client) = start().await;
    client.produce(&node, 12, 0, 0).await.unwrap();
    cluster.advance(TIMEOUT_MS.into());

    assert_eq!(client.end(&node, 5, COMMIT).await, Err(ErrorCode::PRODUCER_FENCED));
    let client = client.end(&node, 5, ABORT).await.unwrap();

    assert_eq!(client.produce(&node, 12, 0, 0).await, Ok(2));
}

#[tokio::test]
async fn an_idle_id_is_forgotten_and_leaves_no_job() {
    let (cluster, node, client) = start().await;
    cluster.advance(6 * DAY_MS);
    client.add(&node, 3, &[0]).await;
    client.end(&node, 4, COMMIT).await.unwrap();

    for _ in 0..7 {
        node.upkeep().await;
        assert_eq!(describe(&node).await.transaction_state, "CompleteCommit");
        cluster.advance(DAY_MS);
    }
    cluster.advance(DAY_MS / 24);
    node.upkeep().await;

    assert_eq!(describe(&node).await.error_code, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND);
    assert_eq!(client.add(&node, 3, &[0]).await, [ErrorCode::INVALID_PRODUCER_ID_MAPPING]);
    let cx = node.context();
    let jobs = cx.global_lists().scan::<crate::upkeep::due::Job>("due", None, None, 100).await.unwrap();
    assert!(jobs.iter().all(|(_, job)| job.value.subject != ID));
    let next = client.init(&node, 5).await.unwrap();
    assert!(next.id != client.id && next.epoch == 0);
}

#[tokio::test]
async fn a_busy_producer_lists_one_job_and_writes_its_item_four_times_per_transaction() {
    let (cluster, node, mut client) = start().await;
    let upkeep = cluster.node().await;
    node.tap.take_operations();

    for offset in 0..100 {
        client.produce(&node, 12, 0, 0).await.unwrap();
        client.send_offset(&node, 5, offset).await.unwrap();
        client = client.end(&node, 5, COMMIT).await.unwrap();
        cluster.advance(5_000);
        upkeep.upkeep().await;
    }

    let count = |name| node.tap.operations().into_iter().filter(writes(name)).count();
    assert_eq!((count("/5/x"), count("transactions|"), count("offsets/")), (1, 400, 200));
}

#[tokio::test]
async fn race_12_a_transaction_that_begins_while_its_job_runs_is_still_aborted_on_time() {
    let (cluster, node, client) = start().await;
    client.add(&node, 3, &[0]).await;
    client.end(&node, 4, COMMIT).await.unwrap();
    cluster.advance(2 * i64::from(TIMEOUT_MS));
    let slow = cluster.node().await;
    let gate = slow.tap.hold(writes("transactions|"));

    let upkeep = async {
        gate.reached().await;
        node.upkeep().await;
        gate.release();
    };
    futures::join!(client.work(&slow, 0, 10), upkeep);
    cluster.advance(TIMEOUT_MS.into());
    node.upkeep().await;

    assert!(!is_open(&node, 0).await);
}
