use wadi_protocol::messages::delete_groups;

use super::*;
use crate::groups::check_fetch;
use crate::topics::testing::create;

async fn delete(node: &Node) -> ErrorCode {
    let request = delete_groups::Request { groups_names: vec![GROUP.to_owned()] };
    ask!(node, DeleteGroups, 2, request).results[0].error_code
}

async fn run_upkeep_for(cluster: &Cluster, node: &Node, minutes: i64) {
    for _ in 0..minutes / 10 {
        cluster.advance(10 * MINUTE_MS);
        node.upkeep().await;
    }
}

#[tokio::test]
async fn only_an_empty_group_is_deleted() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    assert_eq!(delete(&node).await, ErrorCode::GROUP_ID_NOT_FOUND);
    let member = form(&cluster, &node, 1).await.remove(0);
    assert_eq!(delete(&node).await, ErrorCode::NON_EMPTY_GROUP);
    leave(&node, &member.member_id).await;

    assert_eq!((delete(&node).await, delete(&node).await), (ErrorCode::NONE, ErrorCode::GROUP_ID_NOT_FOUND));

    assert!(listed(&node).await.is_empty());
    let described = describe(&node).await;
    assert_eq!((described.error_code, described.group_state.as_str()), (ErrorCode::NONE, "Dead"));
    let request = describe_groups::Request { groups: vec![GROUP.to_owned()], ..Default::default() };
    assert_eq!(ask!(node, DescribeGroups, 6, request).groups[0].error_code, ErrorCode::GROUP_ID_NOT_FOUND);
}

#[tokio::test]
async fn race_11_the_fence_rises_across_deletion_though_the_clock_steps_back() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let first = commit(&node, "", -1).await.unwrap();
    cluster.advance(-60 * MINUTE_MS);
    delete(&node).await;
    let second = commit(&node, "", -1).await.unwrap();
    run_upkeep_for(&cluster, &node, 26 * 60).await;
    assert_eq!(check_fetch(&node.context(), GROUP, None, -1).await, Ok(None));

    let third = commit(&node, "", -1).await.unwrap();

    assert!(first < second && second < third);
}

#[tokio::test]
async fn a_group_whose_front_died_leaves_nothing_behind() {
    let cluster = Cluster::new();
    let (dead, node) = (cluster.node().await, cluster.node().await);
    form(&cluster, &dead, 2).await;
    renew(&dead, SESSION_MS).await;

    run_upkeep_for(&cluster, &node, 60).await;
    assert!(listed(&node).await.is_empty());

    run_upkeep_for(&cluster, &node, 25 * 60).await;
    let cx = node.context();
    assert!(cx.storage().scan::<()>("groups", None, None, 9).await.unwrap().is_empty());
    assert!(cx.global_lists().scan::<()>("due", None, None, 9).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_group_with_offsets_outlives_its_members_and_takes_them_along_when_deleted() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    create(&node, "t", 1, &[]).await;
    store_offset(&node, 7).await;

    run_upkeep_for(&cluster, &node, 3 * 24 * 60).await;
    assert_eq!((listed(&node).await, stored_offset(&node).await), (vec!["classic Empty".to_owned()], 7));

    node.tap.fail(|operation| operation.kind == Kind::Delete, usize::MAX, wadi_store::testing::Fault::Unavailable);
    assert_eq!(delete(&node).await, ErrorCode::NONE);
    node.tap.heal();
    form(&cluster, &node, 1).await;
    assert_eq!(stored_offset(&node).await, -1, "whoever comes next finishes the deletion");
}

#[tokio::test]
async fn a_commit_that_lands_as_its_group_expires_is_kept() {
    let cluster = Cluster::new();
    let (committer, node) = (cluster.node().await, cluster.node().await);
    create(&node, "t", 1, &[]).await;
    commit(&node, "", -1).await.unwrap();
    let gate = committer.tap.hold(|operation| operation.kind == Kind::Put);

    futures::join!(store_offset(&committer, 7), async {
        gate.reached().await;
        run_upkeep_for(&cluster, &node, 20).await;
        assert!(listed(&node).await.is_empty());
        gate.release();
    });

    assert_eq!(stored_offset(&node).await, 7);
    run_upkeep_for(&cluster, &node, 20).await;
    assert_eq!(listed(&node).await, ["classic Empty"]);
}

#[tokio::test]
async fn groups_are_listed_past_one_page_and_filtered_by_state_and_type() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let outsider = Committer { member_id: "", instance_id: None, generation: -1, via: CommitVia::Transaction };
    for number in 0..400 {
        crate::groups::check_commit(&node.context(), &format!("simple {number}"), outsider).await.unwrap();
    }
    Consumer::new("a", &["t"]).beat(&node).await;
    let count = async |states: &[&str], types: &[&str]| {
        let strings = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let request = list_groups::Request { states_filter: strings(states), types_filter: strings(types) };
        ask!(node, ListGroups, 5, request).groups.len()
    };

    assert_eq!(count(&[], &[]).await, 401);
    assert_eq!(count(&["EMPTY"], &[]).await, 400);
    assert_eq!(count(&["Stable", "Empty"], &["Consumer"]).await, 1);
    assert_eq!(count(&[], &["share"]).await, 0);
}

async fn store_offset(node: &Node, committed_offset: i64) {
    use wadi_protocol::messages::offset_commit::{OffsetCommitRequestPartition, OffsetCommitRequestTopic, Request};
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: "t".to_owned(), partitions }];
    let request = Request { group_id: GROUP.to_owned(), topics, ..Default::default() };
    assert_eq!(ask!(node, OffsetCommit, 8, request).topics[0].partitions[0].error_code, ErrorCode::NONE);
}

async fn stored_offset(node: &Node) -> i64 {
    use wadi_protocol::messages::offset_fetch::{OffsetFetchRequestTopic, Request};
    let topics = Some(vec![OffsetFetchRequestTopic { name: "t".to_owned(), partition_indexes: vec![0] }]);
    let request = Request { group_id: GROUP.to_owned(), topics, ..Default::default() };
    ask!(node, OffsetFetch, 7, request).topics[0].partitions[0].committed_offset
}
