use wadi_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};

use super::*;
use crate::topics::testing::create;

fn of_topic(partitions: &[i32]) -> Vec<TopicPartition> {
    vec![TopicPartition { topic: "t".to_owned(), partitions: partitions.to_vec() }]
}

fn consumer_join(member_id: &str, owned: &[i32]) -> KafkaRequest {
    let subscription = ConsumerProtocolSubscription {
        topics: vec!["t".into()],
        owned_partitions: of_topic(owned),
        ..Default::default()
    };
    let protocols = vec![offer("cooperative-sticky", subscription.encode(3))];
    at(3, join_group::Request { protocol_type: "consumer".into(), protocols, ..join(member_id) })
}

/// A classic group whose one member has all four partitions.
async fn start(user_data: &'static str) -> (Cluster, Node, join_group::Response) {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    create(&node, "t", 4, &[]).await;
    let member = gather(&cluster, &node, vec![consumer_join("", &[])]).await.remove(0);
    let assignment =
        ConsumerProtocolAssignment { assigned_partitions: of_topic(&[0, 1, 2, 3]), user_data: Some(user_data.into()) };
    let mut request = sync(&member);
    request.assignments[0].assignment = assignment.encode(0);
    send(&node, at(5, request)).await;
    (cluster, node, member)
}

async fn rejoin(node: &Node, member: &mut join_group::Response, owned: &[i32]) -> Vec<i32> {
    *member = send(node, consumer_join(&member.member_id, owned)).await.joined();
    let assignment = ConsumerProtocolAssignment::decode(send(node, at(5, sync(member))).await.synced().assignment);
    assignment.unwrap().assigned_partitions.into_iter().flat_map(|topic| topic.partitions).collect()
}

#[tokio::test]
async fn a_running_group_changes_protocol_and_back() {
    let (_cluster, node, mut old) = start("").await;
    let mut new = Consumer::new("new", &["t"]);

    new.beat(&node).await;
    assert_eq!(listed(&node).await, ["consumer Reconciling"]);
    assert_eq!(pulse(&node, &old).await, ErrorCode::REBALANCE_IN_PROGRESS);
    assert!(commit_via(&node, &old.member_id, 1, CommitVia::OffsetCommit { version: 7 }).await.is_ok());
    let kept = rejoin(&node, &mut old, &[0, 1, 2, 3]).await;
    new.beat(&node).await;
    assert_eq!((kept.len(), new.owned.len()), (2, 0));

    assert_eq!(rejoin(&node, &mut old, &kept).await, kept);
    new.beat(&node).await;
    assert!(new.owned.len() == 2 && new.owned.iter().all(|(_, number)| !kept.contains(number)));
    assert_eq!(pulse(&node, &old).await, ErrorCode::NONE);
    let types: BTreeSet<i8> = describe_consumers(&node).await.members.iter().map(|member| member.member_type).collect();
    assert_eq!(types, BTreeSet::from([0, 1]));

    new.leave(&node, -1).await;
    assert_eq!(listed(&node).await, ["classic PreparingRebalance"]);
    assert_eq!(pulse(&node, &old).await, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(send(&node, consumer_join(&old.member_id, &kept)).await.joined().leader, old.member_id);
}

#[tokio::test]
async fn a_group_that_goes_back_and_forth_gives_away_nothing_that_a_classic_member_still_works_on() {
    let (_cluster, node, mut old) = start("").await;
    let mut first = Consumer::new("first", &["t"]);
    first.beat(&node).await;
    // An eager member's subscription names nothing that it owns.
    let kept = rejoin(&node, &mut old, &[]).await;
    first.leave(&node, -1).await;

    let mut second = Consumer::new("second", &["t"]);
    second.beat(&node).await;
    second.beat(&node).await;

    assert_eq!((kept.len(), second.owned.len()), (2, 2));
    assert!(second.owned.iter().all(|(_, number)| !kept.contains(number)), "{kept:?} and {:?}", second.owned);
    assert_eq!(rejoin(&node, &mut old, &[]).await, kept);
}

#[tokio::test]
async fn race_11_a_late_join_gives_away_nothing_while_its_generation_lasts() {
    let (_cluster, node, mut old) = start("").await;
    let mut first = Consumer::new("first", &["t"]);
    first.beat(&node).await;
    // Without its join, no new generation begins.
    rejoin(&node, &mut join_group::Response::default(), &[]).await;
    let kept = rejoin(&node, &mut old, &[]).await;
    first.leave(&node, -1).await;
    send(&node, consumer_join(&old.member_id, &[])).await;

    let mut second = Consumer::new("second", &["t"]);
    second.beat(&node).await;

    assert!(commit_via(&node, &old.member_id, old.generation_id, CommitVia::Transaction).await.is_ok());
    assert_eq!(described_holding(&node, &old.member_id).await, kept);
    assert!(second.owned.iter().all(|(_, number)| !kept.contains(number)), "{kept:?} and {:?}", second.owned);
}

async fn described_holding(node: &Node, member_id: &str) -> Vec<i32> {
    let member = describe_consumers(node).await.members.into_iter().find(|member| member.member_id == member_id);
    member.unwrap().assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions).collect()
}

#[tokio::test]
async fn a_classic_member_is_called_back_when_its_partitions_are_free() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    create(&node, "t", 4, &[]).await;
    let mut first = [Consumer::new("first", &["t"])];
    settle(&node, &mut first).await;
    let mut late = join_group::Response::default();

    assert!(rejoin(&node, &mut late, &[]).await.is_empty());
    assert_eq!(pulse(&node, &late).await, ErrorCode::NONE);
    assert_eq!(settle(&node, &mut first).await, [2]);
    assert_eq!(pulse(&node, &late).await, ErrorCode::REBALANCE_IN_PROGRESS);

    cluster.advance(REBALANCE_MS);
    assert_eq!(settle(&node, &mut first).await, [4], "it did not come, and has been evicted");
    assert_eq!(send(&node, at(3, join(""))).await.joined().error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
}

#[tokio::test]
async fn a_group_with_an_assignor_of_its_own_converts_only_when_empty() {
    let (cluster, node, old) = start("private").await;
    let mut new = Consumer::new("new", &["t"]);
    assert_eq!(new.beat(&node).await, ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!(pulse(&node, &old).await, ErrorCode::NONE);
    assert_eq!(describe_consumers(&node).await.error_code, ErrorCode::GROUP_ID_NOT_FOUND);

    leave(&node, &old.member_id).await;
    assert_eq!((new.beat(&node).await, new.owned.len()), (ErrorCode::NONE, 4));
    assert_eq!(describe(&node).await.group_state, "Dead");

    new.leave(&node, -1).await;
    assert_eq!(listed(&node).await, ["consumer Empty"]);
    form(&cluster, &node, 1).await;
    assert_eq!(describe(&node).await.protocol_type, "connect");
}
