use super::*;

#[tokio::test]
async fn race_14_a_member_stays_while_its_own_front_renews() {
    let cluster = Cluster::new();
    let (home, other) = (cluster.node().await, cluster.node().await);
    let members = form(&cluster, &home, 2).await;
    pulse(&other, &members[1]).await;

    for _ in 0..20 {
        cluster.advance(SESSION_MS * 2 / 3);
        renew(&home, SESSION_MS).await;
        expire(&other, &members[0].member_id).await;
        assert_eq!(pulse(&other, &members[1]).await, ErrorCode::NONE);
    }

    renew(&other, SESSION_MS).await;
    expire(&home, &members[0].member_id).await;
    assert_eq!(pulse(&other, &members[1]).await, ErrorCode::REBALANCE_IN_PROGRESS);
}

#[tokio::test]
async fn race_14_a_former_home_cannot_expire_a_member_that_has_moved() {
    let cluster = Cluster::new();
    let (former, new) = (cluster.node().await, cluster.node().await);
    let member = form(&cluster, &former, 1).await.remove(0);
    cluster.advance(SESSION_MS - 1);
    let gate = former.tap.hold(writes_group);

    futures::join!(expire(&former, &member.member_id), async {
        gate.reached().await;
        assert_eq!(pulse(&new, &member).await, ErrorCode::NONE);
        gate.release();
    });

    assert_eq!(pulse(&new, &member).await, ErrorCode::NONE);
}

#[tokio::test]
async fn race_14_a_dead_fronts_member_goes_one_session_after_its_lease() {
    let cluster = Cluster::new();
    let (dead, other) = (cluster.node().await, cluster.node().await);
    form(&cluster, &dead, 1).await;
    renew(&dead, 7_000).await;
    let mut parked = send(&other, at(3, join(""))).await;
    assert!(!kinds(other.tap.take_operations()).contains(&Kind::GetMany));
    let started_ms = cluster.now_ms();

    while let Some(not_yet) = parked.parked() {
        cluster.advance(not_yet.retry_after_ms);
        parked = again(&other, &parked).await;
    }

    assert_eq!((cluster.now_ms() - started_ms, parked.joined().members.len()), (7_000 + SESSION_MS, 1));
}

#[tokio::test]
async fn race_14_administrators_and_commits_see_a_dead_fronts_members_gone() {
    let cluster = Cluster::new();
    let (dead, other) = (cluster.node().await, cluster.node().await);
    let member = form(&cluster, &dead, 1).await.remove(0);
    cluster.advance(SESSION_MS - 1_000);
    other.tap.take_operations();
    assert!(commit(&other, &member.member_id, 1).await.is_ok());
    assert_eq!(kinds(other.tap.take_operations()), [Kind::Get], "no lease is read while nobody can be overdue");

    cluster.advance(1_000);

    assert_eq!(listed(&other).await, ["classic Empty"]);
    assert_eq!(commit(&other, &member.member_id, 1).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert!(commit(&other, "", -1).await.is_ok());
    assert!(describe(&other).await.members.is_empty());
}

#[tokio::test]
async fn a_member_whose_id_was_never_delivered_goes_though_its_front_lives() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let members = gather(&cluster, &node, vec![at(3, join("")); 2]).await;
    let parked = send(&node, at(5, sync(&members[1]))).await;

    cluster.advance(SESSION_MS);

    assert_eq!(again(&node, &parked).await.synced().error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(describe(&node).await.members.len(), 1);
}

#[tokio::test]
async fn a_request_left_parked_in_a_former_home_does_not_move_its_member_back() {
    let cluster = Cluster::new();
    let (former, new) = (cluster.node().await, cluster.node().await);
    let members = form(&cluster, &former, 2).await;
    let parked = send(&former, at(9, join(&members[0].member_id))).await;
    let moved = send(&new, at(9, join(&members[0].member_id))).await;

    assert_eq!(again(&former, &parked).await.timeout_ms(), Some(0));
    assert_eq!(again(&new, &moved).await.timeout_ms(), Some(SESSION_MS));
}

#[tokio::test]
async fn a_lease_is_erased_once_it_can_matter_to_nobody() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let leases = async || node.context().global_lists().scan::<()>("fronts", None, None, 9).await.unwrap().len();
    renew(&node, SESSION_MS).await;
    cluster.advance(20 * MINUTE_MS);
    renew(&node, 0).await;

    cluster.advance(30 * MINUTE_MS - 1);
    node.upkeep().await;
    assert_eq!(leases().await, 1);

    cluster.advance(1);
    node.upkeep().await;
    assert_eq!(leases().await, 0);
}
