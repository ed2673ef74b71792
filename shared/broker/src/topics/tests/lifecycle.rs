use wadi_protocol::messages::metadata;
use wadi_store::testing::{Fault, Kind};

use super::*;
use crate::testing::Cluster;
use crate::topics::layout::PARTITIONS_PER_TOPIC_MAX;
use crate::topics::{self, testing};

async fn auto_create(node: &Node, name: &str) -> metadata::MetadataResponseTopic {
    let topic = metadata::MetadataRequestTopic { name: Some(name.to_owned()), ..Default::default() };
    ask!(node, Metadata, 12, metadata::Request { topics: Some(vec![topic]), ..Default::default() }).topics.remove(0)
}

#[tokio::test]
async fn the_largest_topic_is_created_in_two_writes() {
    let node = Cluster::new().node().await;

    assert_eq!(create(&node, "wide", PARTITIONS_PER_TOPIC_MAX).await, ErrorCode::NONE);

    assert_eq!(node.tap.operations().iter().filter(|operation| operation.kind.is_write()).count(), 2);
    assert_eq!(create(&node, "wider", PARTITIONS_PER_TOPIC_MAX + 1).await, ErrorCode::INVALID_PARTITIONS);
    assert_eq!(grow(&node, "wide", PARTITIONS_PER_TOPIC_MAX + 1).await, ErrorCode::INVALID_PARTITIONS);
}

#[tokio::test]
async fn a_request_past_its_limits_creates_nothing() {
    let node = Cluster::new().node().await;
    node.warm_up().await;
    for (topics, partitions) in [(6, PARTITIONS_PER_TOPIC_MAX), (10_001, 1)] {
        let asked = (0..topics).map(|number| new_topic(&format!("t{number}"), partitions)).collect();
        assert_eq!(create_all(&node, asked, false).await, vec![ErrorCode::POLICY_VIOLATION; topics]);
    }
    assert_eq!(node.tap.operations(), []);
}

#[tokio::test]
async fn a_lookup_reads_each_topic_once_and_tells_colliding_names_apart() {
    let node = Cluster::new().node().await;
    let topic = testing::create(&node, "a.b", 2, &[]).await;
    let by_name = ["a.b", "a_b", "a.b", "other", "not valid"].map(TopicRef::Name);
    let wanted = [&by_name[..], &[TopicRef::Id(topic.id), TopicRef::Id(Uuid::max())]].concat();
    node.tap.take_operations();

    let found = topics::find(&node.context(), &wanted).await.unwrap();

    let topic = Some(topic);
    assert_eq!(found, [topic.clone(), None, topic.clone(), None, None, topic, None]);
    let batch = node.tap.operations().pop().unwrap();
    assert_eq!((batch.kind, batch.name.as_str()), (Kind::GetMany, "default/topics|a_b default/topics|other"));
}

#[tokio::test]
async fn a_listing_is_whole_and_in_order_of_name() {
    let node = Cluster::new().node().await;
    let mut names: Vec<String> = (0..2000).map(|n| format!("t{}{n}", ['.', 'A'][n % 2])).collect();
    create_all(&node, names.iter().map(|name| new_topic(name, 1)).collect(), false).await;

    let listed = topics::list(&node.context()).await.unwrap();

    names.sort();
    assert!(listed.into_iter().map(|topic| topic.name).eq(names));
}

#[tokio::test]
async fn validating_answers_as_creating_does_and_writes_nothing() {
    let node = Cluster::new().node().await;
    testing::create(&node, "old.one", 1, &[]).await;
    let cases = [
        ("fine", -1, ErrorCode::NONE),
        ("old.one", 0, ErrorCode::TOPIC_ALREADY_EXISTS),
        ("old_one", 1, ErrorCode::INVALID_TOPIC_EXCEPTION),
        ("new.one", 1, ErrorCode::NONE),
        ("new_one", 1, ErrorCode::INVALID_TOPIC_EXCEPTION),
        ("..", 1, ErrorCode::INVALID_TOPIC_EXCEPTION),
        ("none", 0, ErrorCode::INVALID_PARTITIONS),
        ("__consumer_offsets", 1, ErrorCode::INVALID_REQUEST),
        ("twice", 1, ErrorCode::INVALID_REQUEST),
    ];
    let mut asked: Vec<_> = cases.iter().map(|&(name, partitions, _)| new_topic(name, partitions)).collect();
    asked.push(new_topic("twice", 2));
    node.tap.take_operations();

    assert_eq!(create_all(&node, asked.clone(), true).await, cases.map(|case| case.2));
    assert!(!node.tap.operations().iter().any(|operation| operation.kind.is_write()));
    assert_eq!(create_all(&node, asked, false).await, cases.map(|case| case.2));
}

#[tokio::test]
async fn an_ambiguous_deletion_deletes_nothing() {
    let node = Cluster::new().node().await;
    let (a, b) = (testing::create(&node, "a", 1, &[]).await, testing::create(&node, "b", 1, &[]).await);
    let nil = Uuid::nil();

    for named in [[(Some("a"), nil), (None, a.id)], [(Some("a"), b.id), (None, nil)]] {
        assert_eq!(delete_all(&node, &named).await, [ErrorCode::INVALID_REQUEST; 2]);
    }
    assert_eq!(delete_all(&node, &[(None, b.id); 2]).await, [ErrorCode::INVALID_REQUEST]);

    assert_eq!(topics::list(&node.context()).await.unwrap(), [a, b]);
}

#[tokio::test]
async fn failed_storage_is_never_reported_as_a_missing_topic() {
    let node = Cluster::new().node().await;
    node.tap.fail(|operation| operation.kind.is_write(), usize::MAX, Fault::Unavailable);

    assert_eq!(auto_create(&node, "t").await.error_code, ErrorCode::LEADER_NOT_AVAILABLE);
    assert_eq!(create(&node, "t", 1).await, ErrorCode::REQUEST_TIMED_OUT);

    node.tap.heal();
    assert_eq!(auto_create(&node, "t").await.partitions.len(), 1);
}

#[tokio::test]
async fn whoever_meets_a_half_deleted_topic_finishes_it_from_where_it_stopped() {
    for finisher in ["create", "auto-create", "delete", "job"] {
        let node = Cluster::new().node().await;
        let old = testing::create(&node, "t", 1500, &[]).await;
        node.tap.fail(|operation| operation.name.ends_with("/1200|head"), 1, Fault::Unavailable);
        assert_eq!(delete(&node, "t").await, ErrorCode::REQUEST_TIMED_OUT);
        assert_eq!((find(&node, "t").await, topics::deleted(&node.context(), old.id).await), (None, Ok(None)));
        node.tap.take_operations();

        let code = match finisher {
            "create" => create(&node, "t", 1).await,
            "auto-create" => auto_create(&node, "t").await.error_code,
            "delete" => delete(&node, "t").await,
            _ => topics::finish_deletion(&node.context(), old.id).await.map(|()| ErrorCode::NONE).unwrap(),
        };

        assert_eq!(code, ErrorCode::NONE, "{finisher}");
        assert_eq!(topics::deleted(&node.context(), old.id).await, Ok(Some(1500)));
        assert!(!node.tap.operations().iter().any(|operation| operation.name.ends_with("/999|head")));
        assert_eq!(topics::find(&node.context(), &[TopicRef::Id(old.id)]).await.unwrap(), [None]);
    }
}
