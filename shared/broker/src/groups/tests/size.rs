use super::*;
use crate::groups::limits::{MEMBERS_MAX, PROTOCOLS_PER_MEMBER_MAX};
use crate::topics::testing::create;

fn bytes_of(operations: &[Operation], kind: Kind) -> usize {
    operations.iter().filter(|operation| operation.kind == kind).map(|operation| operation.bytes).sum()
}

fn large_join(member_id: &str, filler: u8) -> KafkaRequest {
    at(3, join_group::Request { protocols: vec![offer("plain", vec![filler; 20_000])], ..join(member_id) })
}

async fn packs(node: &Node) -> usize {
    node.context().storage().list_blobs("groups/", None, 1000).await.unwrap().len()
}

async fn collect(cluster: &Cluster, node: &Node) {
    cluster.advance(3 * cluster.settings.upkeep_settle_ms);
    node.upkeep().await;
}

#[tokio::test]
async fn race_16_a_thousand_members_move_each_subscription_and_assignment_once() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let request = at(3, join_group::Request { protocols: vec![offer("plain", vec![7; 2_000])], ..join("") });
    let mut parked = Vec::new();
    for batch in 0..20 {
        let reply = node.call(call_of(vec![request.clone(); 50], &[])).await;
        assert_eq!(reply.changed.is_empty(), batch > 0, "those who wait are not woken by each join");
        let Some(ReplyBody::Answers(reply)) = reply.body else { panic!("{reply:?}") };
        parked.extend(reply.answers.into_iter().map(|answer| Sent { request: request.clone(), answer }.repeated()));
    }
    cluster.advance(500);
    let members: Vec<_> = send_all(&node, parked).await.iter().map(Sent::joined).collect();
    assert_eq!(members[0].members.len(), 1000);
    for batch in members.chunks(50) {
        for (synced, member) in send_all(&node, batch.iter().map(|m| at(5, sync(m))).collect()).await.iter().zip(batch)
        {
            assert_eq!(synced.synced().assignment, member.member_id);
        }
    }

    let operations = node.tap.take_operations();
    assert!(bytes_of(&operations, Kind::BlobPut) < 2_200_000 && bytes_of(&operations, Kind::BlobGet) < 3_200_000);
    let writes: Vec<usize> = operations.iter().filter(|operation| writes_group(operation)).map(|it| it.bytes).collect();
    assert!(writes.len() == 41 && writes.iter().all(|bytes| *bytes < 90_000), "{writes:?}");
    assert_eq!(pulse(&node, &members[999]).await, ErrorCode::NONE);
    assert_eq!(kinds(node.tap.take_operations()), [Kind::Get]);
}

#[tokio::test]
async fn race_16_the_largest_group_with_the_longest_names_fits_and_the_next_member_is_refused() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let protocols: Vec<_> = (0..PROTOCOLS_PER_MEMBER_MAX).map(|n| offer(&format!("{n:255}"), "")).collect();
    let member = |number: usize| {
        let group_instance_id = Some(format!("{number:249}"));
        at(9, join_group::Request { group_instance_id, protocols: protocols.clone(), ..join("") })
    };
    let members = gather(&cluster, &node, (0..MEMBERS_MAX).map(member).collect()).await;
    sync_all(&node, &members).await;

    assert_eq!(send(&node, member(MEMBERS_MAX)).await.joined().error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
    assert_eq!(send(&node, member(7)).await.joined().error_code, ErrorCode::NONE, "a restart needs no room");
    let largest = node.tap.take_operations().into_iter().filter(writes_group).map(|write| write.bytes).max().unwrap();
    let (longest_id, two_packs_each) = (i16::MAX as usize, 2 * MEMBERS_MAX * 16);
    assert!(largest + longest_id + two_packs_each < wadi_store::ITEM_BYTES_MAX, "{largest}");
}

#[tokio::test]
async fn race_16_one_more_consumer_among_a_thousand_disturbs_only_those_who_give_it_partitions() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    create(&node, "t", 10_000, &[]).await;
    let mut consumers: Vec<_> = (0..1000).map(|number| Consumer::new(&format!("m{number}"), &["t"])).collect();
    assert_eq!(settle(&node, &mut consumers).await, [10; 1000]);
    cluster.advance(5_000);
    let mut newcomer = Consumer::new("new", &["t"]);
    newcomer.beat(&node).await;
    node.tap.take_operations();

    let before = consumers.clone();
    settle(&node, &mut consumers).await;
    newcomer.beat(&node).await;

    assert_eq!(newcomer.owned.len(), 9);
    assert_eq!(before.iter().zip(&consumers).filter(|(before, after)| before.owned != after.owned).count(), 9);
    let writes: Vec<usize> = node.tap.take_operations().into_iter().filter(writes_group).map(|it| it.bytes).collect();
    assert!(writes.len() == 3 && writes.iter().all(|bytes| *bytes < 110_000), "{writes:?}");
}

#[tokio::test]
async fn race_16_a_large_consumer_group_makes_targets_once_for_a_burst_of_joins() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    create(&node, "t", 220, &[]).await;
    let mut consumers: Vec<_> = (0..110).map(|number| Consumer::new(&format!("m{number}"), &["t"])).collect();
    settle(&node, &mut consumers[..100]).await;
    node.tap.take_operations();

    for consumer in &mut consumers[100..] {
        assert_eq!(consumer.beat(&node).await, ErrorCode::NONE);
    }
    assert_eq!(bytes_of(&node.tap.take_operations(), Kind::BlobGet), 0);
    assert_eq!(listed(&node).await, ["consumer Assigning"]);

    cluster.advance(1_000);
    assert_eq!(settle(&node, &mut consumers).await, [2; 110]);
}

#[tokio::test]
async fn race_16_packs_are_collected_when_replaced_and_kept_while_named() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    renew(&node, 30 * MINUTE_MS).await;
    let id = gather(&cluster, &node, vec![large_join("", 1)]).await.remove(0).member_id;
    sync_all(&node, &[send(&node, large_join(&id, 2)).await.joined()]).await;
    sync_all(&node, &[send(&node, large_join(&id, 2)).await.joined()]).await;
    assert_eq!(packs(&node).await, 2, "an unchanged subscription is not stored again");

    collect(&cluster, &node).await;
    assert_eq!(packs(&node).await, 1);
    assert_eq!(describe(&node).await.members[0].member_metadata, vec![2; 20_000]);

    leave(&node, &id).await;
    cluster.advance(20 * MINUTE_MS);
    node.upkeep().await;
    assert_eq!(packs(&node).await, 0);
}

#[tokio::test]
async fn race_16_a_stalled_writer_never_names_a_collected_pack() {
    for group_exists in [false, true] {
        let cluster = Cluster::new();
        let (writer, collector) = (cluster.node().await, cluster.node().await);
        if group_exists {
            commit(&writer, "", -1).await.unwrap();
        }
        let gate = writer.tap.hold(writes_group);

        let (parked, ()) = futures::join!(send(&writer, large_join("", 1)), async {
            gate.reached().await;
            collect(&cluster, &collector).await;
            assert_eq!(packs(&collector).await, 0);
            gate.release();
        });

        cluster.advance(500);
        assert_eq!(again(&writer, &parked).await.joined().members[0].metadata, vec![1; 20_000]);
    }
}

#[tokio::test]
async fn race_16_a_reader_whose_pack_is_collected_reads_the_group_again() {
    let cluster = Cluster::new();
    let (node, reader) = (cluster.node().await, cluster.node().await);
    renew(&node, 30 * MINUTE_MS).await;
    let members = gather(&cluster, &node, vec![large_join("", 1)]).await;
    sync_all(&node, &members).await;
    let gate = reader.tap.hold(|operation| operation.kind == Kind::BlobGet);

    let (described, ()) = futures::join!(describe(&reader), async {
        gate.reached().await;
        sync_all(&node, &[send(&node, large_join(&members[0].member_id, 2)).await.joined()]).await;
        collect(&cluster, &node).await;
        gate.release();
    });

    assert_eq!(described.members[0].member_metadata, vec![2; 20_000]);
}
