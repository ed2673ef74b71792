use wadi_envelope::{AnswerBody, CallBody, GroupCall, ReplyBody};
use wadi_protocol::messages::{create_acls, metadata};
use wadi_protocol::{ApiKey, ErrorCode, Request, Response};

use super::samples::{Target, sample};
use crate::access::acls::{ACLS_AGE_MS_MAX, Operation, Resource};
use crate::access::tenants;
use crate::log::testing::batch;
use crate::testing::{Cluster, Node, ask, kafka_request};

const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
/// They refuse nobody, and show only what the caller may describe.
const LISTINGS: [ApiKey; 3] = [ApiKey::ListGroups, ApiKey::ListTransactions, ApiKey::DescribeCluster];

fn newest(api: ApiKey) -> i16 {
    *api.versions().end()
}

fn every_request(target: &Target) -> impl Iterator<Item = (ApiKey, i16, Request)> {
    let versions = ApiKey::ALL.iter().flat_map(|api| api.versions().map(|version| (*api, version)));
    versions.filter_map(|(api, version)| Some((api, version, sample(api, version, target)?)))
}

/// The response as text; empty if the request is parked.
async fn send(node: &Node, target: &Target, request: &Request, version: i16) -> String {
    use ApiKey::{ConsumerGroupHeartbeat, Heartbeat, JoinGroup, LeaveGroup, SyncGroup};
    let (api, envelope) = (request.api_key(), kafka_request(request, version));
    let call = if [JoinGroup, SyncGroup, Heartbeat, LeaveGroup, ConsumerGroupHeartbeat].contains(&api) {
        CallBody::Group(GroupCall { group_id: target.group.clone(), requests: vec![envelope], ..Default::default() })
    } else {
        CallBody::Request(envelope)
    };
    let Some(ReplyBody::Answers(mut answers)) = node.call(call).await.body else { panic!("{api} {version} failed") };
    match answers.answers.remove(0).body {
        Some(AnswerBody::Response(body)) => format!("{:?}", Response::decode(api, version, body).unwrap()),
        _ => String::new(),
    }
}

async fn send_newest(node: &Node, target: &Target, api: ApiKey) -> String {
    send(node, target, &sample(api, newest(api), target).unwrap(), newest(api)).await
}

/// A topic with a record, a group with an offset, and a transactional id.
async fn furnish(admin: &Node, topic: &str, group: &str) -> Target {
    let mut target = Target { topic: topic.to_owned(), topic_id: Default::default(), group: group.to_owned() };
    let Some(Request::CreateTopics(create)) = sample(ApiKey::CreateTopics, 7, &target) else { panic!() };
    target.topic_id = ask!(admin, CreateTopics, 7, create).topics[0].topic_id;
    admin.produce(topic, batch(&["confidential"])).await.unwrap();
    for api in [ApiKey::OffsetCommit, ApiKey::InitProducerId] {
        assert!(send_newest(admin, &target, api).await.contains("NONE"));
    }
    target
}

async fn add_acl(admin: &Node, permission_type: i8, operation: Operation, resource: Resource, pattern: i8, name: &str) {
    let creation = create_acls::AclCreation {
        resource_type: resource as i8,
        resource_name: name.to_owned(),
        resource_pattern_type: pattern,
        principal: "User:bob".to_owned(),
        host: "*".to_owned(),
        operation: operation as i8,
        permission_type,
    };
    let response = ask!(admin, CreateAcls, 3, create_acls::Request { creations: vec![creation] });
    assert_eq!(response.results[0].error_code, ErrorCode::NONE);
}

#[tokio::test]
async fn every_advertised_api_refuses_a_user_without_acls_and_changes_nothing() {
    let cluster = Cluster::with_authentication();
    let (admin, bob) = (cluster.user("acme", "ann", true).await, cluster.user("acme", "bob", false).await);
    let target = furnish(&admin, "payroll", "payers").await;
    send_newest(&bob, &target, ApiKey::DescribeCluster).await;
    bob.tap.take_operations();

    for (api, version, request) in every_request(&target) {
        let response = send(&bob, &target, &request, version).await;
        if LISTINGS.contains(&api) || (api == ApiKey::DescribeLogDirs && version < 3) {
            assert!(!response.contains("pay"), "{version} {response}");
        } else {
            assert!(response.contains("AUTHORIZATION_FAILED"), "{version} {response}");
        }
    }

    assert_eq!(bob.produce("payroll", batch(&["x"])).await, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(bob.produce("missing", batch(&["x"])).await, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(ask!(bob, Metadata, 12, metadata::Request { topics: None, ..Default::default() }).topics, []);
    assert!(bob.tap.operations().iter().all(|operation| !operation.kind.is_write()));
}

#[tokio::test]
async fn each_api_needs_exactly_the_permissions_that_it_needs_in_kafka() {
    use ApiKey as Api;
    use Operation::*;
    use Resource::{Cluster as Whole, Group, Topic, TransactionalId};
    type Need = (Operation, Resource);
    let table: &[(&[Api], &[Need])] = &[
        (&[Api::Fetch, Api::DescribeProducers], &[(Read, Topic)]),
        (
            &[Api::ListOffsets, Api::Metadata, Api::OffsetForLeaderEpoch, Api::DescribeTopicPartitions],
            &[(Describe, Topic)],
        ),
        (&[Api::CreateTopics], &[(Create, Topic)]),
        (&[Api::DeleteTopics, Api::DeleteRecords], &[(Delete, Topic)]),
        (&[Api::CreatePartitions], &[(Alter, Topic)]),
        (&[Api::DescribeConfigs], &[(DescribeConfigs, Topic)]),
        (&[Api::AlterConfigs, Api::IncrementalAlterConfigs], &[(AlterConfigs, Topic)]),
        (&[Api::JoinGroup, Api::SyncGroup, Api::Heartbeat, Api::LeaveGroup], &[(Read, Group)]),
        (&[Api::ConsumerGroupHeartbeat], &[(Read, Group), (Describe, Topic)]),
        (&[Api::FindCoordinator, Api::DescribeGroups, Api::ConsumerGroupDescribe], &[(Describe, Group)]),
        (&[Api::DeleteGroups], &[(Delete, Group)]),
        (&[Api::OffsetCommit], &[(Read, Group), (Read, Topic)]),
        (&[Api::OffsetFetch], &[(Describe, Group), (Describe, Topic)]),
        (&[Api::OffsetDelete], &[(Delete, Group), (Read, Topic)]),
        (&[Api::InitProducerId, Api::EndTxn], &[(Write, TransactionalId)]),
        (&[Api::AddPartitionsToTxn], &[(Write, TransactionalId), (Write, Topic)]),
        (&[Api::AddOffsetsToTxn], &[(Write, TransactionalId), (Read, Group)]),
        (&[Api::TxnOffsetCommit], &[(Write, TransactionalId), (Read, Group), (Read, Topic)]),
        (&[Api::DescribeTransactions], &[(Describe, TransactionalId)]),
        (&[Api::DescribeAcls, Api::DescribeLogDirs, Api::DescribeUserScramCredentials], &[(Describe, Whole)]),
        (&[Api::ListPartitionReassignments], &[(Describe, Whole)]),
        (&[Api::CreateAcls, Api::DeleteAcls, Api::AlterUserScramCredentials, Api::ElectLeaders], &[(Alter, Whole)]),
        (&[Api::DescribeClientQuotas], &[(DescribeConfigs, Whole)]),
    ];
    for (api, needs) in table.iter().flat_map(|(apis, needs)| apis.iter().map(move |api| (*api, needs))) {
        let cluster = Cluster::with_authentication();
        let (admin, bob) = (cluster.user("acme", "ann", true).await, cluster.user("acme", "bob", false).await);
        let target = furnish(&admin, "payroll", "payers").await;
        for (operation, resource) in *needs {
            assert!(send_newest(&bob, &target, api).await.contains("AUTHORIZATION_FAILED"), "{api} {operation:?}");
            let (pattern, name) = if *resource == Whole { (LITERAL, "kafka-cluster") } else { (PREFIXED, "pay") };
            add_acl(&admin, ALLOW, *operation, *resource, pattern, name).await;
        }
        // Creating a topic does not entitle one to its settings.
        let response = send_newest(&bob, &target, api).await.replace("config_error_code: TOPIC_AUTH", "");
        assert!(!response.contains("AUTHORIZATION_FAILED"), "{response}");
    }
}

#[tokio::test]
async fn a_denial_beats_an_allowance_and_an_allowance_holds_at_once() {
    let cluster = Cluster::with_authentication();
    let (admin, bob) = (cluster.user("acme", "ann", true).await, cluster.user("acme", "bob", false).await);
    furnish(&admin, "payroll", "payers").await;
    furnish(&admin, "public", "payers").await;
    assert!(bob.produce("public", batch(&["x"])).await.is_err());

    add_acl(&admin, ALLOW, Operation::Write, Resource::Topic, LITERAL, "*").await;
    assert_eq!(bob.produce("payroll", batch(&["x"])).await, Ok(1));
    add_acl(&admin, DENY, Operation::Write, Resource::Topic, PREFIXED, "pay").await;
    cluster.advance(ACLS_AGE_MS_MAX);

    assert_eq!(bob.produce("payroll", batch(&["x"])).await, Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(bob.produce("public", batch(&["x"])).await, Ok(1));
    let topics = Some(vec![metadata::MetadataRequestTopic { name: Some("new".into()), ..Default::default() }]);
    let asked = metadata::Request { topics, allow_auto_topic_creation: true, ..Default::default() };
    assert_eq!(ask!(bob, Metadata, 12, asked).topics[0].error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
}

#[tokio::test]
async fn the_whole_api_as_one_tenant_touches_nothing_of_another() {
    let cluster = Cluster::with_authentication();
    let (mut node, intruder) = (cluster.user("victim", "ann", true).await, cluster.user("acme", "ann", true).await);
    let scope = async |name| tenants::named(&node.context(), name, 0).await.unwrap().unwrap().scope;
    let (victims, own) = (scope("victim").await, scope("acme").await);
    let real = furnish(&node, "payroll", "payers").await;
    let victims_cluster_id = send_newest(&node, &real, ApiKey::DescribeCluster).await;
    // One process serves both, so that its caches are in play.
    let victims_grants = std::mem::replace(&mut node.grants, intruder.grants.clone());
    node.tap.take_operations();

    let fetched = send_newest(&node, &real, ApiKey::Fetch).await;
    assert!(fetched.contains("UNKNOWN_TOPIC_ID"), "{fetched}");
    assert_ne!(send_newest(&node, &real, ApiKey::DescribeCluster).await, victims_cluster_id);
    let names = [
        ("payroll".to_owned(), "payers".to_owned()),
        (format!("../{victims}/topics"), format!("../../{victims}/groups/payers")),
        (format!("{victims}|payroll"), format!("/{victims}/payers|\0\n")),
        ("pay\u{202e}rol\u{301}l".to_owned(), "\u{1f4b0}".repeat(60)),
        ("p".repeat(249), "g".repeat(32_767)),
    ];
    for (topic, group) in names {
        let target = Target { topic, group, ..real };
        for (_, version, request) in every_request(&target) {
            let response = send(&node, &target, &request, version).await;
            assert!(!response.contains("confidential"), "{response}");
        }
        let _either = node.produce(&target.topic, batch(&["forged"])).await;
    }

    for operation in node.tap.take_operations() {
        let allowed = [format!("{own}/"), "_global/".to_owned()];
        let is_own = |name: &str| allowed.iter().any(|prefix| name.starts_with(prefix)) && !name.contains("/../");
        assert!(operation.name.split(' ').all(is_own) && !operation.name.ends_with("|victim"), "{operation:?}");
    }
    node.grants = victims_grants;
    assert_eq!(node.values("payroll").await, ["confidential"]);
}
