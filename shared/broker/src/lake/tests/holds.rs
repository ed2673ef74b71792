use wadi_protocol::ErrorCode;
use wadi_protocol::messages::delete_records::{self, DeleteRecordsPartition, DeleteRecordsTopic};

use super::*;
use crate::testing::ask;

#[tokio::test]
async fn race_15_retention_waits_for_the_table_and_then_goes_on() {
    for limit in [("retention.ms", "1000"), ("retention.bytes", "0")] {
        let rig = Rig::new(1, &[COPY, limit]).await;
        rig.produce(0, "a").await;
        rig.catch_up().await;
        rig.produce(0, "b").await;

        rig.let_hours_pass().await;
        assert_eq!(rig.head().await.start, 1, "{limit:?}");

        rig.catch_up().await;
        rig.let_hours_pass().await;
        assert_eq!((rig.head().await.start, rig.values().len()), (2, 2), "{limit:?}");
    }
}

#[tokio::test]
async fn turning_it_off_lets_retention_go_on() {
    let rig = Rig::new(1, &[COPY, ("retention.ms", "1000")]).await;
    rig.produce(0, "a").await;
    rig.let_hours_pass().await;
    assert_eq!(rig.head().await.start, 0);

    rig.configure(&[("wadi.lake", "off")]).await.unwrap();
    rig.let_hours_pass().await;

    assert_eq!(rig.head().await.start, 1);
}

#[tokio::test]
async fn compaction_waits_for_the_table_which_gets_every_version_of_a_key() {
    let rig = Rig::new(1, &[COPY, ("cleanup.policy", "compact")]).await;
    for value in ["a", "b", "c"] {
        rig.produce(0, value).await;
    }
    rig.let_hours_pass().await;
    assert_eq!(rig.node.records_from(TOPIC, 0, 0).await.len(), 3);

    rig.catch_up().await;
    rig.let_hours_pass().await;

    assert_eq!(rig.values(), ["a", "b", "c"]);
    assert_eq!(rig.node.records_from(TOPIC, 0, 0).await.len(), 1);
}

#[tokio::test]
async fn records_can_be_deleted_only_once_the_table_has_them() {
    let rig = Rig::new(1, &[COPY]).await;
    let delete = async || {
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: -1 }];
        let topics = vec![DeleteRecordsTopic { name: TOPIC.to_owned(), partitions }];
        let response = ask!(rig.node, DeleteRecords, 2, delete_records::Request { topics, timeout_ms: 1 });
        response.topics[0].partitions[0].error_code
    };
    rig.produce(0, "a").await;

    assert_eq!(delete().await, ErrorCode::POLICY_VIOLATION);
    rig.catch_up().await;
    assert_eq!((delete().await, rig.head().await.start), (ErrorCode::NONE, 1));
}

#[tokio::test]
async fn a_sink_lets_go_of_its_log_and_of_its_objects() {
    let rig = Rig::new(1, &[COPY]).await;
    rig.produce(0, "a").await;
    rig.catch_up().await;
    rig.configure(&[("wadi.lake", "sink")]).await.unwrap();
    rig.catch_up().await;
    rig.produce(0, "b").await;
    assert_eq!(rig.head().await.start, 1);

    rig.catch_up().await;
    rig.let_hours_pass().await;
    assert_eq!(rig.head().await.start, 2);
    assert!(rig.cluster.store.blobs.list("", None, 9).await.unwrap().is_empty());

    rig.configure(&[COPY]).await.unwrap();
    rig.produce(0, "c").await;
    rig.catch_up().await;
    assert_eq!((rig.head().await.start, rig.values().len()), (2, 3));
}

#[tokio::test]
async fn settings_that_cannot_be_honoured_are_refused_by_name() {
    let rig = Rig::new(1, &[("cleanup.policy", "compact")]).await;
    for mode in ["sink", "single-copy"] {
        assert!(rig.configure(&[("wadi.lake", mode)]).await.unwrap_err().to_string().contains("cleanup.policy"));
    }
    let copy = TopicConfig::check([("wadi.lake".to_owned(), "copy".to_owned())].into()).unwrap();
    let check = |node: &Node, name: &str, before| super::super::check(&node.context(), name, before, &copy);
    assert!(check(&rig.node, &"x".repeat(249), None).unwrap_err().to_string().contains(".dlq"));

    let without_lake = Cluster::new().node().await;
    assert!(check(&without_lake, TOPIC, None).unwrap_err().to_string().contains("--data-lake"));
    assert_eq!(check(&without_lake, TOPIC, Some(&copy)), Ok(()));
}
