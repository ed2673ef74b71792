use futures::join;
use wadi_envelope::{CallBody, ReplyBody};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::offset_delete::{self, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use wadi_protocol::messages::offset_fetch::{self, OffsetFetchRequestGroup, OffsetFetchRequestTopic};
use wadi_store::testing::{Fault, Kind, Operation};

use super::store::Shards;
use super::testing::{GROUP, commit, commit_request, committed, fetch_request};
use crate::groups::Usage;
use crate::testing::{Cluster, Node, ask, kafka_request};
use crate::topics::testing::create;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

fn is_shard_write(operation: &Operation) -> bool {
    operation.kind.is_write() && operation.name.contains("/offsets/")
}

async fn start(partitions: i32) -> (Cluster, Node) {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    create(&node, "t", partitions, &[]).await;
    (cluster, node)
}

/// Topic, partition and offset, as a tool that asks for everything sees them.
async fn all(node: &Node) -> Vec<(String, i32, i64)> {
    let request = offset_fetch::Request { group_id: GROUP.to_owned(), topics: None, ..Default::default() };
    let response = ask!(node, OffsetFetch, 7, request);
    assert_eq!(response.error_code, ErrorCode::NONE);
    let mut found = Vec::new();
    for topic in response.topics {
        found.extend(topic.partitions.iter().map(|it| (topic.name.clone(), it.partition_index, it.committed_offset)));
    }
    found
}

#[tokio::test]
async fn every_version_reads_what_every_version_wrote() {
    let (_, node) = start(1).await;
    for written_as in 0..=9 {
        let mut request = commit_request("t", [(0, written_as.into())]);
        request.topics[0].partitions[0].committed_leader_epoch = 3;
        request.topics[0].partitions[0].committed_metadata = Some("état".to_owned());
        assert_eq!(ask!(node, OffsetCommit, written_as, request).topics[0].partitions[0].error_code, ErrorCode::NONE);

        for read_as in 0..=9 {
            let topics = Some(vec![OffsetFetchRequestTopic { name: "t".to_owned(), partition_indexes: vec![0] }]);
            let request = offset_fetch::Request { group_id: GROUP.to_owned(), topics, ..fetch_request("t", [0]) };
            let mut response = ask!(node, OffsetFetch, read_as, request);
            let found = if read_as < 8 {
                let found = response.topics.remove(0).partitions.remove(0);
                (found.committed_offset, found.committed_leader_epoch, found.metadata)
            } else {
                let found = response.groups.remove(0).topics.remove(0).partitions.remove(0);
                (found.committed_offset, found.committed_leader_epoch, found.metadata)
            };
            let leader_epoch = if written_as >= 6 && read_as >= 5 { 3 } else { -1 };
            assert_eq!(found, (written_as.into(), leader_epoch, Some("état".to_owned())));
        }
    }
}

#[tokio::test]
async fn a_bad_partition_fails_alone() {
    let (_, node) = start(2).await;
    let mut request = commit_request("t", [(0, 5), (1, 5), (2, 5), (-1, 5)]);
    request.topics[0].partitions[0].committed_metadata = Some("é".repeat(4096));
    request.topics[0].partitions[1].committed_metadata = Some("x".repeat(4097));
    request.topics.extend(commit_request("absent", [(0, 5)]).topics);

    let response = ask!(node, OffsetCommit, 9, request);

    let codes: Vec<_> = response.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error_code).collect();
    let unknown = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    assert_eq!(codes, [ErrorCode::NONE, ErrorCode::OFFSET_METADATA_TOO_LARGE, unknown, unknown, unknown]);
    assert_eq!(all(&node).await, [("t".to_owned(), 0, 5)]);
    assert_eq!(committed(&node, "absent").await, Ok(-1));
}

#[tokio::test]
async fn an_unchanged_commit_is_written_only_now_and_then() {
    let (cluster, node) = start(1).await;

    for _ in 0..120 {
        assert_eq!(commit(&node, "t", 5).await, ErrorCode::NONE);
        cluster.advance(60_000);
    }

    assert_eq!(node.tap.operations().iter().filter(|operation| is_shard_write(operation)).count(), 2);
}

#[tokio::test]
async fn a_failed_read_is_never_a_missing_offset_and_costs_only_its_group() {
    for failing in ["/offsets/g|", "group", "topic"] {
        let (_, node) = start(1).await;
        commit(&node, "t", 5).await;
        node.tap.fail(move |operation| operation.name.contains(failing), usize::MAX, Fault::Unavailable);
        assert_eq!(committed(&node, "t").await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE), "{failing}");
    }
    let (_, node) = start(1).await;
    commit(&node, "t", 5).await;
    node.tap.fail(|operation| operation.name.contains("/offsets/g|"), usize::MAX, Fault::Unavailable);
    let mut request = fetch_request("t", [0]);
    request.groups.push(OffsetFetchRequestGroup { group_id: "other".to_owned(), ..request.groups[0].clone() });

    let codes: Vec<_> = ask!(node, OffsetFetch, 9, request).groups.iter().map(|group| group.error_code).collect();

    assert_eq!(codes, [ErrorCode::COORDINATOR_NOT_AVAILABLE, ErrorCode::NONE]);
}

#[tokio::test]
async fn a_small_request_cannot_ask_for_a_huge_response() {
    let (_, node) = start(1).await;
    let mut request = commit_request("t", [(0, 5)]);
    request.topics[0].partitions[0].committed_metadata = Some("x".repeat(4096));
    ask!(node, OffsetCommit, 9, request);

    let response = ask!(node, OffsetFetch, 9, fetch_request("t", vec![0; 200_000]));

    assert_eq!(response.groups[0].error_code, ErrorCode::INVALID_REQUEST);
}

#[tokio::test]
async fn rivals_for_one_shard_both_commit() {
    let (cluster, node) = start(2).await;
    let slow = cluster.node().await;
    let gate = slow.tap.hold(is_shard_write);

    let rival = async {
        gate.reached().await;
        ask!(node, OffsetCommit, 9, commit_request("t", [(1, 7)]));
        gate.release();
    };
    assert_eq!(join!(commit(&slow, "t", 5), rival).0, ErrorCode::NONE);

    assert_eq!(all(&node).await, [("t".to_owned(), 0, 5), ("t".to_owned(), 1, 7)]);
}

#[tokio::test]
async fn race_09_a_commit_that_stalls_past_its_deadline_does_not_rewind() {
    for stalls_at in [Kind::Get, Kind::Put] {
        let (cluster, node) = start(1).await;
        let slow = cluster.node().await;
        let gate = slow.tap.hold(move |operation| operation.kind == stalls_at && operation.name.contains("/offsets/"));
        let mut call = slow.envelope(CallBody::Request(kafka_request(&commit_request("t", [(0, 5)]).into(), 9)));
        call.deadline_ms = cluster.now_ms() + 1_000;

        let go_on = async {
            gate.reached().await;
            cluster.advance(1_000);
            commit(&node, "t", 9).await;
            gate.release();
        };
        let (late, ()) = join!(slow.broker.handle(call), go_on);

        assert!(matches!(late.body, Some(ReplyBody::Failure(_))));
        assert_eq!(committed(&node, "t").await, Ok(9));
    }
}

#[tokio::test]
async fn race_11_a_stalled_commit_does_not_land_after_the_new_owner_has_read() {
    for (stalls_at, before) in [(Kind::Get, -1), (Kind::Put, -1), (Kind::Get, 1), (Kind::Put, 1)] {
        let (cluster, node) = start(2).await;
        ask!(node, OffsetCommit, 9, commit_request("t", [(0, before)].into_iter().filter(|_| before > 0)));
        let slow = cluster.node().await;
        let gate = slow.tap.hold(move |operation| operation.kind == stalls_at && operation.name.contains("/offsets/"));

        let take_over = async {
            gate.reached().await;
            subscribe(&node, "t").await;
            assert_eq!(committed(&node, "t").await, Ok(before));
            gate.release();
        };
        let (late, ()) = join!(commit(&slow, "t", 5), take_over);

        assert_eq!(late, ErrorCode::UNKNOWN_MEMBER_ID);
        assert_eq!(committed(&node, "t").await, Ok(before));
    }
}

#[tokio::test]
async fn race_16_ten_thousand_partitions_fit_with_the_longest_metadata() {
    let (_, node) = start(10_000).await;
    let mut request = commit_request("t", (0..10_000).map(|partition| (partition, partition.into())));
    request.topics[0].partitions.iter_mut().for_each(|it| it.committed_metadata = Some("x".repeat(4096)));

    let response = ask!(node, OffsetCommit, 9, request);
    assert!(response.topics[0].partitions.iter().all(|it| it.error_code == ErrorCode::NONE));
    let found = ask!(node, OffsetFetch, 9, fetch_request("t", 0..10_000)).groups.remove(0).topics.remove(0).partitions;
    assert!(found.iter().map(|it| it.committed_offset).eq(0..10_000));
    assert!(found.iter().all(|it| it.metadata.as_ref().unwrap().len() == 4096));
    assert_eq!(all(&node).await.len(), 10_000);

    // Without metadata, a member's commit costs one write unit however many partitions the group has.
    ask!(node, OffsetCommit, 9, commit_request("t", (0..16).map(|partition| (partition, 1 << 50))));
    node.tap.take_operations();
    commit(&node, "t", 1).await;
    let sizes: Vec<_> = node.tap.operations().into_iter().filter(is_shard_write).map(|write| write.bytes).collect();
    assert!(matches!(sizes[..], [..512]), "{sizes:?}");
}

async fn delete(node: &Node, group_id: &str, topic: &str, partition_index: i32) -> ErrorCode {
    let partitions = vec![OffsetDeleteRequestPartition { partition_index }];
    let topics = vec![OffsetDeleteRequestTopic { name: topic.to_owned(), partitions }];
    let response = ask!(node, OffsetDelete, 0, offset_delete::Request { group_id: group_id.to_owned(), topics });
    if response.error_code == ErrorCode::NONE {
        response.topics[0].partitions[0].error_code
    } else {
        response.error_code
    }
}

#[tokio::test]
async fn only_offsets_that_no_member_needs_can_be_deleted() {
    let (_, node) = start(2).await;
    create(&node, "u", 1, &[]).await;
    ask!(node, OffsetCommit, 9, commit_request("t", [(0, 5), (1, 6)]));
    commit(&node, "u", 7).await;
    subscribe(&node, "u").await;

    assert_eq!(delete(&node, "", "t", 0).await, ErrorCode::INVALID_GROUP_ID);
    assert_eq!(delete(&node, "absent", "t", 0).await, ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!(delete(&node, GROUP, "t", 2).await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(delete(&node, GROUP, "u", 0).await, ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
    assert_eq!(delete(&node, GROUP, "t", 0).await, ErrorCode::NONE);

    assert_eq!(all(&node).await, [("t".to_owned(), 1, 6), ("u".to_owned(), 0, 7)]);
}

#[tokio::test]
async fn an_offset_expires_a_week_after_its_last_commit_and_leaves_nothing() {
    let (cluster, node) = start(2).await;
    ask!(node, OffsetCommit, 9, commit_request("t", [(0, 5), (1, 6)]));
    cluster.advance(3 * DAY_MS);
    commit(&node, "t", 5).await;
    let mut left = Vec::new();

    for _ in 0..3 {
        cluster.advance(3 * DAY_MS);
        node.upkeep().await;
        left.push(all(&node).await.len());
    }

    assert_eq!(left, [2, 1, 0]);
    assert!(Shards::of(&node.context(), GROUP).read_all().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_commit_may_name_its_own_retention() {
    let (cluster, node) = start(2).await;
    for (partition, retention_time_ms) in [(0, HOUR_MS), (1, 30 * DAY_MS)] {
        let mut request = commit_request("t", [(partition, 5)]);
        request.retention_time_ms = retention_time_ms;
        ask!(node, OffsetCommit, 2, request);
    }

    for wait_ms in [3 * HOUR_MS, 29 * DAY_MS] {
        cluster.advance(wait_ms);
        node.upkeep().await;
        assert_eq!(all(&node).await, [("t".to_owned(), 1, 5)]);
    }
}

#[tokio::test]
async fn offsets_last_while_they_are_used_and_for_a_week_after() {
    let (cluster, node) = start(1).await;
    create(&node, "u", 1, &[]).await;
    commit(&node, "t", 5).await;
    commit(&node, "u", 7).await;
    cluster.advance(30 * DAY_MS);
    let expire = async |subscribed: Option<&[&str]>, empty_since_ms| {
        let subscribed = subscribed.map(|names| names.iter().map(|name| name.to_string()).collect());
        let usage = Usage { fence: i64::MAX, protocol_type: "consumer".to_owned(), empty_since_ms, subscribed };
        let again_ms = super::expire(&node.context(), GROUP, &usage).await.unwrap();
        (all(&node).await.len(), again_ms.is_some())
    };

    assert_eq!(expire(None, None).await, (2, true));
    assert_eq!(expire(Some(&["t"]), None).await, (1, true));
    assert_eq!(expire(Some(&[]), Some(cluster.now_ms() - 6 * DAY_MS)).await, (1, true));
    assert_eq!(expire(Some(&[]), Some(cluster.now_ms() - 7 * DAY_MS)).await, (0, false));
}

#[tokio::test]
async fn a_late_deletion_spares_a_later_groups_offsets() {
    let (_, node) = start(1).await;
    commit(&node, "t", 5).await;
    let fence = crate::groups::usage(&node.context(), GROUP).await.unwrap().unwrap().fence;

    super::delete_all(&node.context(), GROUP, fence - 1).await.unwrap();
    assert_eq!(committed(&node, "t").await, Ok(5));
    super::delete_all(&node.context(), GROUP, fence).await.unwrap();
    assert_eq!(committed(&node, "t").await, Ok(-1));
}

/// Gives the group a member.
async fn subscribe(node: &Node, topic: &str) {
    let request = wadi_protocol::messages::consumer_group_heartbeat::Request {
        group_id: GROUP.to_owned(),
        member_id: "m".to_owned(),
        rebalance_timeout_ms: 60_000,
        subscribed_topic_names: Some(vec![topic.to_owned()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    let requests = vec![kafka_request(&request.into(), 1)];
    node.call(CallBody::Group(wadi_envelope::GroupCall { group_id: GROUP.to_owned(), requests, ..Default::default() }))
        .await;
}
