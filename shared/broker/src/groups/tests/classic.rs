use super::*;

fn static_join(member_id: &str, instance_id: &str) -> join_group::Request {
    join_group::Request { group_instance_id: Some(instance_id.to_owned()), ..join(member_id) }
}

#[tokio::test]
async fn every_version_joins_syncs_beats_and_leaves() {
    for version in ApiKey::JoinGroup.versions() {
        let cluster = Cluster::new();
        let node = cluster.node().await;
        let mut member_id = String::new();
        if version >= 4 {
            let demand = send(&node, at(version, join(""))).await.joined();
            assert_eq!(demand.error_code, ErrorCode::MEMBER_ID_REQUIRED);
            member_id = demand.member_id;
        }

        let joined = gather(&cluster, &node, vec![at(version, join(&member_id))]).await.remove(0);
        let synced = send(&node, at(version.min(5), sync(&joined))).await;
        let beaten = send(&node, at(version.min(4), beat(&joined))).await;
        let member_id = joined.member_id.clone();
        let members = vec![leave_group::MemberIdentity { member_id: member_id.clone(), ..Default::default() }];
        let left =
            send(&node, at(version.min(5), leave_group::Request { group_id: GROUP.into(), member_id, members })).await;

        assert!(joined.member_id.starts_with("test-"));
        assert_eq!((joined.generation_id, &joined.leader), (1, &joined.member_id));
        assert_eq!(joined.members[0].metadata, "wish");
        assert_eq!(synced.synced().assignment, joined.member_id);
        assert_eq!((beaten.beaten().error_code, beaten.timeout_ms()), (ErrorCode::NONE, Some(SESSION_MS)));
        assert_eq!((left.left().error_code, left.timeout_ms()), (ErrorCode::NONE, Some(0)));
        assert_eq!(listed(&node).await, ["classic Empty"]);
    }
}

#[tokio::test]
async fn a_heartbeat_and_a_repeated_request_only_read() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = form(&cluster, &node, 2).await;
    let parked = send(&node, at(3, join(""))).await;
    cluster.advance(REBALANCE_MS - 1);
    node.warm_up().await;

    assert_eq!(pulse(&node, &members[1]).await, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(again(&node, &parked).await.parked().unwrap().retry_after_ms, 1);

    assert_eq!(kinds(node.tap.take_operations()), [Kind::Get, Kind::Get]);
}

#[tokio::test]
async fn each_early_member_extends_the_first_wait() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let first = send(&node, at(3, join(""))).await;
    cluster.advance(400);
    send(&node, at(3, join(""))).await;
    cluster.advance(400);

    assert_eq!(again(&node, &first).await.parked().unwrap().retry_after_ms, 100);
    cluster.advance(100);
    assert_eq!(again(&node, &first).await.joined().members.len(), 2);
}

#[tokio::test]
async fn a_parked_request_gets_its_result_though_the_next_rebalance_has_begun() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = form(&cluster, &node, 2).await;
    let slow_join = send(&node, at(3, join(""))).await;
    let rejoined = send_all(&node, members.iter().map(|member| at(9, join(&member.member_id))).collect()).await;
    let (leader, follower) = (rejoined[0].joined(), rejoined[1].joined());
    let slow_sync = send(&node, at(5, sync(&follower))).await;
    send(&node, at(5, sync(&leader))).await;
    send(&node, at(9, join(&leader.member_id))).await;

    let (joined, synced) = (again(&node, &slow_join).await.joined(), again(&node, &slow_sync).await.synced());

    assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (ErrorCode::NONE, 2, &leader.member_id));
    assert_eq!((synced.error_code, synced.assignment), (ErrorCode::NONE, follower.member_id.clone().into()));
    assert_eq!(send(&node, at(5, sync(&joined))).await.synced().error_code, ErrorCode::REBALANCE_IN_PROGRESS);
}

#[tokio::test]
async fn a_parked_sync_is_sent_back_when_the_leader_leaves() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = gather(&cluster, &node, vec![at(3, join("")); 2]).await;
    let parked = send(&node, at(5, sync(&members[1]))).await;

    leave(&node, &members[0].member_id).await;

    assert_eq!(again(&node, &parked).await.synced().error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(send(&node, at(9, join(&members[1].member_id))).await.joined().leader, members[1].member_id);
}

#[tokio::test]
async fn members_that_do_not_rejoin_or_do_not_sync_in_time_are_dropped() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = form(&cluster, &node, 3).await;
    let parked = send_all(&node, members[..2].iter().map(|member| at(9, join(&member.member_id))).collect()).await;

    cluster.advance(REBALANCE_MS);
    let (leader, idler) = (again(&node, &parked[0]).await.joined(), again(&node, &parked[1]).await.joined());
    assert_eq!(leader.members.len(), 2);
    assert_eq!(pulse(&node, &members[2]).await, ErrorCode::UNKNOWN_MEMBER_ID);

    send(&node, at(5, sync(&leader))).await;
    cluster.advance(REBALANCE_MS - 1);
    assert_eq!(pulse(&node, &idler).await, ErrorCode::NONE);
    cluster.advance(1);
    assert_eq!(pulse(&node, &idler).await, ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(pulse(&node, &leader).await, ErrorCode::REBALANCE_IN_PROGRESS);
}

#[tokio::test]
async fn a_rebalance_waits_for_an_id_that_was_handed_out_until_it_lapses() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = form(&cluster, &node, 1).await;
    let invited = send(&node, at(9, join(""))).await.joined();
    let parked = send(&node, at(9, join(&members[0].member_id))).await;

    assert_eq!(parked.parked().unwrap().retry_after_ms, SESSION_MS);
    cluster.advance(SESSION_MS);

    assert_eq!(again(&node, &parked).await.joined().generation_id, 2);
    assert_eq!(send(&node, at(9, join(&invited.member_id))).await.joined().error_code, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test]
async fn only_a_leader_or_a_changed_subscription_disturbs_a_stable_group() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = form(&cluster, &node, 2).await;
    let follower = &members[1].member_id;

    assert_eq!(send(&node, at(9, join(follower))).await.joined().generation_id, 1);
    assert_eq!(pulse(&node, &members[0]).await, ErrorCode::NONE);

    let changed =
        send(&node, at(9, join_group::Request { protocols: vec![offer("plain", "more")], ..join(follower) })).await;
    let roster = send(&node, at(9, join(&members[0].member_id))).await.joined().members;
    assert_eq!(roster.iter().find(|member| member.member_id == *follower).unwrap().metadata, "more");
    assert_eq!(again(&node, &changed).await.joined().generation_id, 2);
}

#[tokio::test]
async fn the_common_protocol_with_most_votes_is_chosen() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let offering = |names: &[&'static str]| {
        at(3, join_group::Request { protocols: names.iter().map(|name| offer(name, *name)).collect(), ..join("") })
    };

    let members =
        gather(&cluster, &node, vec![offering(&["a", "b"]), offering(&["c", "b", "a"]), offering(&["c", "b", "a"])])
            .await;

    assert_eq!(members[0].protocol_name.as_deref(), Some("b"));
    assert!(members[0].members.iter().all(|member| member.metadata == "b"));
    assert_eq!(send(&node, offering(&["c"])).await.joined().error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
}

#[tokio::test]
async fn bad_requests_get_kafkas_codes_and_change_nothing() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    assert_eq!(send(&node, at(9, join("nobody"))).await.joined().error_code, ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(leave(&node, "nobody").await, ErrorCode::UNKNOWN_MEMBER_ID);
    assert!(listed(&node).await.is_empty());
    let member = form(&cluster, &node, 1).await.remove(0);
    node.tap.take_operations();

    let with = |protocols| join_group::Request { protocols, ..join("") };
    for (request, code) in [
        (join_group::Request { session_timeout_ms: 5_999, ..join("") }, ErrorCode::INVALID_SESSION_TIMEOUT),
        (join_group::Request { session_timeout_ms: 1_800_001, ..join("") }, ErrorCode::INVALID_SESSION_TIMEOUT),
        (join_group::Request { protocol_type: "other".into(), ..join("") }, ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (with(vec![]), ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (with(vec![offer("plain", ""); 17]), ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (with(vec![offer("plain", ""), offer(&"x".repeat(256), "")]), ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (with(vec![offer("plain", vec![0; 64 << 20])]), ErrorCode::GROUP_MAX_SIZE_REACHED),
        (static_join(&member.member_id, "unknown"), ErrorCode::UNKNOWN_MEMBER_ID),
    ] {
        assert_eq!(send(&node, at(9, request)).await.joined().error_code, code);
    }
    let stale = join_group::Response { generation_id: 0, ..member.clone() };
    assert_eq!(pulse(&node, &stale).await, ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(send(&node, at(5, sync(&stale))).await.synced().error_code, ErrorCode::ILLEGAL_GENERATION);
    let confused = sync_group::Request { protocol_name: Some("other".into()), ..sync(&member) };
    assert_eq!(send(&node, at(5, confused)).await.synced().error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    assert!(node.tap.take_operations().iter().all(|operation| !operation.kind.is_write()));
}

#[tokio::test]
async fn a_static_leader_restarts_without_a_rebalance_and_fences_its_old_self() {
    for version in [5, 9] {
        let cluster = Cluster::new();
        let node = cluster.node().await;
        let members = gather(&cluster, &node, vec![at(9, static_join("", "pod-0")), at(3, join(""))]).await;
        sync_all(&node, &members).await;
        let fence = commit(&node, &members[0].member_id, 1).await.unwrap();

        let new = send(&node, at(version, static_join("", "pod-0"))).await.joined();

        assert!(new.member_id.starts_with("pod-0-") && new.member_id != members[0].member_id);
        let leader = if version == 9 { &new.member_id } else { &members[0].member_id };
        assert_eq!((new.generation_id, &new.leader, new.skip_assignment), (1, leader, version == 9));
        assert_eq!(send(&node, at(5, sync(&new))).await.synced().assignment, members[0].member_id);
        let zombie = heartbeat::Request { group_instance_id: Some("pod-0".into()), ..beat(&members[0]) };
        assert_eq!(send(&node, at(4, zombie)).await.beaten().error_code, ErrorCode::FENCED_INSTANCE_ID);
        assert_eq!(pulse(&node, &members[1]).await, ErrorCode::NONE);
        assert!(commit(&node, &new.member_id, 1).await.unwrap() > fence);
    }
}

#[tokio::test]
async fn a_static_member_keeps_its_place_through_a_rebalance_until_it_is_removed() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = gather(&cluster, &node, vec![at(9, static_join("", "pod-0"))]).await;
    sync_all(&node, &members).await;
    let fenced = send(&node, at(9, static_join("", "pod-1"))).await;
    let parked = send(&node, at(9, static_join("", "pod-1"))).await;
    assert_eq!(again(&node, &fenced).await.joined().error_code, ErrorCode::FENCED_INSTANCE_ID);

    cluster.advance(REBALANCE_MS);
    let leader = again(&node, &parked).await.joined();
    assert_eq!((&leader.leader, leader.members.len()), (&leader.member_id, 2));

    let named = |id: &str| leave_group::MemberIdentity { group_instance_id: Some(id.into()), ..Default::default() };
    let members = vec![named("pod-0"), named("pod-9")];
    let left = send(&node, at(5, leave_group::Request { group_id: GROUP.into(), members, ..Default::default() })).await;
    let codes: Vec<_> = left.left().members.iter().map(|member| member.error_code).collect();
    assert_eq!(codes, [ErrorCode::NONE, ErrorCode::UNKNOWN_MEMBER_ID]);
    assert_eq!(describe(&node).await.members.len(), 1);
}

#[tokio::test]
async fn commits_are_checked_against_the_generation() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let old_version = CommitVia::OffsetCommit { version: 8 };
    assert_eq!(commit(&node, "a", 1).await, Err(ErrorCode::GROUP_ID_NOT_FOUND));
    assert_eq!(commit_via(&node, "a", 1, old_version).await, Err(ErrorCode::ILLEGAL_GENERATION));
    let simple_fence = commit(&node, "", -1).await.unwrap();

    let members = gather(&cluster, &node, vec![at(3, join(""))]).await;
    let id = &members[0].member_id;
    assert_eq!(commit(&node, id, 1).await, Err(ErrorCode::REBALANCE_IN_PROGRESS));
    assert!(commit_via(&node, id, 1, CommitVia::Transaction).await.unwrap() > simple_fence);

    sync_all(&node, &members).await;
    send(&node, at(3, join(""))).await;
    assert!(commit(&node, id, 1).await.is_ok(), "a member commits before it joins again");
    assert_eq!(commit(&node, id, 0).await, Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(commit(&node, "", -1).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert!(commit_via(&node, "", -1, CommitVia::Transaction).await.is_ok());
}
