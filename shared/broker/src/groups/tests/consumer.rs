use wadi_protocol::messages::{create_partitions, delete_topics};

use super::*;
use crate::topics::testing::create;

async fn start(partitions: i32) -> (Cluster, Node) {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    create(&node, "t", partitions, &[]).await;
    (cluster, node)
}

fn static_consumer(member_id: &str) -> Consumer {
    let mut consumer = Consumer::new(member_id, &["t"]);
    consumer.full.instance_id = Some("pod-0".to_owned());
    consumer
}

#[tokio::test]
async fn a_partition_is_given_only_after_its_owner_has_reported_it_gone() {
    let (_cluster, node) = start(4).await;
    let (mut a, mut b) = (Consumer::new("a", &["t"]), Consumer::new("b", &["t"]));
    a.beat(&node).await;
    assert_eq!((a.epoch, a.owned.len()), (1, 4));

    b.beat(&node).await;
    a.beat(&node).await;
    b.beat(&node).await;
    assert_eq!((a.epoch, a.owned.len(), b.epoch, b.owned.len()), (1, 2, 2, 0));
    assert_eq!(listed(&node).await, ["consumer Reconciling"]);
    let fence = commit(&node, "a", 1).await.unwrap();

    a.beat(&node).await;
    b.beat(&node).await;
    assert_eq!((a.epoch, b.owned.len()), (2, 2));
    assert_eq!(commit(&node, "a", 1).await, Err(ErrorCode::STALE_MEMBER_EPOCH));
    assert_eq!(commit_via(&node, "a", 1, CommitVia::Transaction).await, Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(
        commit_via(&node, "a", 2, CommitVia::OffsetCommit { version: 8 }).await,
        Err(ErrorCode::UNSUPPORTED_VERSION)
    );
    assert!(commit(&node, "b", 2).await.unwrap() > fence);

    let described = describe_consumers(&node).await;
    assert_eq!((described.group_state.as_str(), described.assignor_name.as_str()), ("Stable", "uniform"));
    assert!(described.members.iter().all(|member| member.assignment == member.target_assignment));
    assert_eq!(described.members[0].assignment.topic_partitions[0].topic_name, "t");
}

#[tokio::test]
async fn heartbeats_write_nothing_and_most_read_only_the_group() {
    let (cluster, node) = start(4).await;
    let mut consumers: Vec<_> = (0..10).map(|number| Consumer::new(&number.to_string(), &["t"])).collect();
    settle(&node, &mut consumers).await;
    cluster.advance(MINUTE_MS);
    node.warm_up().await;

    for consumer in &mut consumers {
        assert_eq!(send(&node, consumer.request()).await.guided().assignment, None);
    }

    let operations = node.tap.take_operations();
    assert!(operations.iter().all(|operation| operation.kind == Kind::Get) && operations.len() == 12, "{operations:?}");
}

#[tokio::test]
async fn a_lost_response_is_made_good_but_a_wrong_epoch_is_fenced() {
    let (_cluster, node) = start(4).await;
    let mut pair = [Consumer::new("a", &["t"]), Consumer::new("b", &["t"])];
    settle(&node, &mut pair).await;
    let [a, b] = &mut pair;
    b.leave(&node, -1).await;
    send(&node, a.request()).await;

    assert_eq!((a.beat(&node).await, a.owned.len()), (ErrorCode::NONE, 4));

    a.epoch += 1;
    assert_eq!(a.beat(&node).await, ErrorCode::FENCED_MEMBER_EPOCH);
    assert_eq!((a.beat(&node).await, a.owned.len()), (ErrorCode::NONE, 4), "it joins again under the same id");
}

#[tokio::test]
async fn an_assignment_is_repeated_until_it_is_confirmed() {
    let (_cluster, node) = start(4).await;
    let mut pair = [Consumer::new("a", &["t"]), Consumer::new("b", &["t"])];
    settle(&node, &mut pair[..1]).await;
    pair[1].beat(&node).await;

    for consumer in &mut pair {
        send(&node, consumer.request()).await;
        consumer.beat(&node).await;
        assert_eq!(consumer.owned.len(), 2);
        assert_eq!(send(&node, consumer.request()).await.guided().assignment, None);
    }
}

#[tokio::test]
async fn a_member_that_has_yet_to_take_its_assignment_has_not_given_it_up() {
    let (_cluster, node) = start(4).await;
    let (mut a, mut b) = (Consumer::new("a", &["t"]), Consumer::new("b", &["t"]));
    a.beat(&node).await;
    b.beat(&node).await;
    let still_looking_up_topics = Consumer { owned: BTreeSet::new(), sends_everything: true, ..a.clone() };

    send_all(&node, vec![still_looking_up_topics.request(); 2]).await;
    b.beat(&node).await;

    assert!(b.owned.is_empty());
    assert_eq!(settle(&node, &mut [a, b]).await, [2, 2]);
}

#[tokio::test]
async fn a_member_that_holds_on_past_its_rebalance_timeout_is_evicted() {
    let (cluster, node) = start(4).await;
    let mut pair = [Consumer::new("a", &["t"]), Consumer::new("b", &["t"])];
    settle(&node, &mut pair[..1]).await;
    let [a, b] = &mut pair;
    b.beat(&node).await;
    send(&node, a.request()).await;

    cluster.advance(REBALANCE_MS - 1);
    assert_eq!((a.beat(&node).await, b.beat(&node).await, b.owned.len()), (ErrorCode::NONE, ErrorCode::NONE, 0));
    cluster.advance(1);
    assert_eq!((b.beat(&node).await, b.owned.len()), (ErrorCode::NONE, 4));
    assert_eq!(a.beat(&node).await, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test]
async fn a_static_member_gets_its_partitions_back_unless_its_session_ends() {
    let (_cluster, node) = start(4).await;
    let mut pair = [static_consumer("old"), Consumer::new("b", &["t"])];
    settle(&node, &mut pair).await;
    let (owned, epoch) = (pair[0].owned.clone(), pair[0].epoch);
    assert_eq!(static_consumer("new").beat(&node).await, ErrorCode::UNRELEASED_INSTANCE_ID);

    assert_eq!(pair[0].leave(&node, -2).await.member_epoch, -2);
    assert_eq!(settle(&node, &mut pair[1..]).await, [2]);
    let zombie = std::mem::replace(&mut pair[0], static_consumer("new"));
    pair[0].beat(&node).await;
    assert_eq!((&pair[0].owned, pair[0].epoch), (&owned, epoch));
    assert_eq!(Consumer { epoch, ..zombie }.beat(&node).await, ErrorCode::FENCED_INSTANCE_ID);

    pair[0].leave(&node, -2).await;
    expire(&node, "new").await;
    assert_eq!(settle(&node, &mut pair[1..]).await, [4]);
}

#[tokio::test]
async fn topics_that_are_created_grown_or_deleted_are_noticed() {
    let (_cluster, node) = start(1).await;
    let mut pair = [Consumer::new("named", &["t", "later"]), Consumer::new("pattern", &[])];
    pair[1].full.subscribed_topic_regex = Some(r"logs\..*".to_owned());
    assert_eq!(settle(&node, &mut pair).await, [1, 0]);

    for name in ["later", "logs.a", "my.logs.b"] {
        create(&node, name, 2, &[]).await;
    }
    assert_eq!(settle(&node, &mut pair).await, [3, 2]);

    let grown = create_partitions::CreatePartitionsTopic { name: "logs.a".into(), count: 5, assignments: None };
    ask!(node, CreatePartitions, 3, create_partitions::Request { topics: vec![grown], ..Default::default() });
    ask!(node, DeleteTopics, 5, delete_topics::Request { topic_names: vec!["later".into()], ..Default::default() });
    assert_eq!(settle(&node, &mut pair).await, [1, 5]);

    let subscribed = crate::groups::usage(&node.context(), GROUP).await.unwrap().unwrap().subscribed.unwrap();
    assert_eq!(Vec::from_iter(subscribed), ["later", "logs.a", "t"]);
    (pair[1].full.subscribed_topic_regex, pair[1].sends_everything) = (Some(String::new()), true);
    assert_eq!(settle(&node, &mut pair).await, [1, 0]);
}

#[tokio::test]
async fn named_topics_come_one_heartbeat_before_the_matches_of_an_expression() {
    let (_cluster, node) = start(1).await;
    create(&node, "logs.a", 2, &[]).await;
    let mut member = Consumer::new("both", &["t"]);
    member.full.subscribed_topic_regex = Some(r"logs\..*".to_owned());

    assert_eq!((member.beat(&node).await, member.owned.len()), (ErrorCode::NONE, 1));
    assert_eq!((member.beat(&node).await, member.owned.len()), (ErrorCode::NONE, 3));
}

#[tokio::test]
async fn the_assignor_is_the_one_that_most_members_ask_for() {
    let (_cluster, node) = start(3).await;
    create(&node, "u", 3, &[]).await;
    let mut pair = [Consumer::new("a", &["t", "u"]), Consumer::new("b", &["t", "u"])];
    assert_eq!(settle(&node, &mut pair).await, [3, 3]);

    (pair[1].full.server_assignor, pair[1].sends_everything) = (Some("range".to_owned()), true);

    assert_eq!(settle(&node, &mut pair).await, [4, 2]);
    assert_eq!(describe_consumers(&node).await.assignor_name, "range");
}

#[tokio::test]
async fn version_0_is_given_an_id() {
    let (_cluster, node) = start(1).await;
    let request =
        consumer_group_heartbeat::Request { topic_partitions: Some(vec![]), ..Consumer::new("", &["t"]).full };

    let response = send(&node, at(0, request)).await.guided();

    assert!(commit(&node, &response.member_id.unwrap(), response.member_epoch).await.is_ok());
}

#[tokio::test]
async fn bad_heartbeats_get_kafkas_codes_and_make_no_group() {
    type Request = consumer_group_heartbeat::Request;
    let (_cluster, node) = start(1).await;
    let good = || Request { topic_partitions: Some(vec![]), ..Consumer::new("a", &["t"]).full };
    for (request, code) in [
        (Request { member_id: String::new(), ..good() }, ErrorCode::INVALID_REQUEST),
        (Request { member_epoch: -3, ..good() }, ErrorCode::INVALID_REQUEST),
        (Request { member_epoch: -2, ..good() }, ErrorCode::INVALID_REQUEST),
        (Request { rebalance_timeout_ms: -1, ..good() }, ErrorCode::INVALID_REQUEST),
        (Request { topic_partitions: None, ..good() }, ErrorCode::INVALID_REQUEST),
        (Request { subscribed_topic_names: None, ..good() }, ErrorCode::INVALID_REQUEST),
        (Request { subscribed_topic_names: Some(vec![String::new(); 10_001]), ..good() }, ErrorCode::INVALID_REQUEST),
        (Request { server_assignor: Some("mine".into()), ..good() }, ErrorCode::UNSUPPORTED_ASSIGNOR),
        (Request { subscribed_topic_regex: Some("[".into()), ..good() }, ErrorCode::INVALID_REGULAR_EXPRESSION),
        (Request { member_epoch: 1, ..good() }, ErrorCode::UNKNOWN_MEMBER_ID),
    ] {
        let response = send(&node, at(1, request)).await.guided();
        assert!(response.error_code == code && response.error_message.is_some(), "{response:?}");
    }
    assert!(listed(&node).await.is_empty());
}
