use std::time::Duration;

use futures::future::{Either, join, join_all, select};
use wadi_protocol::messages::metadata;
use wadi_protocol::records::Record;
use wadi_store::testing::{Fault, Kind, Operation as Seen, Tap};

use super::*;
use crate::access::acls::{self, ACLS_AGE_MS_MAX, Acl};
use crate::access::testing::PASSWORD;
use crate::access::{STATUS_AGE_MS_MAX, tenants};
use crate::log::testing::{batch, record};
use crate::testing::{Cluster, Node};
use crate::{NewToken, Secret, TokenScope, topics};

const TOPIC: &str = "events";
const HOUR_MS: i64 = 3_600_000;

/// A process of the http function.
struct Host {
    broker: Arc<Broker>,
    tap: Tap,
}

impl Host {
    async fn new(cluster: &Cluster) -> Self {
        let node = cluster.node().await;
        Self { broker: Arc::new(node.broker), tap: node.tap }
    }

    async fn log_in(&self, credential: Credential<'_>) -> Result<Session> {
        self.broker.log_in(credential, "192.0.2.1", Duration::from_secs(3600)).await
    }

    async fn publish(&self, publication: &Publication) -> Result<Published> {
        self.log_in(Credential::None).await?.publish(publication).await
    }
}

async fn cluster_with(partitions: i32, configs: &[(&str, &str)]) -> (Cluster, Node, Host) {
    let cluster = Cluster::new();
    let (node, host) = (cluster.node().await, Host::new(&cluster).await);
    topics::testing::create(&node, TOPIC, partitions, configs).await;
    (cluster, node, host)
}

/// Each value is its record's key too.
fn keyed(count: usize, idempotency_key: Option<&str>) -> Publication {
    let records = (0..count).map(|n| n.to_string()).map(|n| record(Some(&n), Some(&n), 0)).collect();
    Publication { topic: TOPIC.to_owned(), records, partition: None, idempotency_key: idempotency_key.map(Into::into) }
}

fn is_commit(seen: &Seen) -> bool {
    seen.kind == Kind::Put && seen.name.ends_with("|head")
}

fn code<T>(outcome: Result<T>) -> ErrorCode {
    outcome.map_or_else(|error| error.for_client(ErrorCode::UNKNOWN_SERVER_ERROR).0, |_| ErrorCode::NONE)
}

async fn stored(node: &Node, partitions: i32) -> Vec<Vec<Record>> {
    join_all((0..partitions).map(|partition| node.records_from(TOPIC, partition, 0))).await
}

/// The topic holds each of the request's records once, where `published` says.
async fn assert_stored_once(node: &Node, partitions: i32, publication: &Publication, published: &Published) {
    let log = stored(node, partitions).await;
    assert_eq!(log.concat().len(), publication.records.len());
    for Share { partition, records, fate } in &published.shares {
        assert_eq!(*fate, Fate::Stored { base_offset: 0 });
        let values = log[*partition as usize].iter().map(|record| &record.value);
        assert!(values.eq(records.iter().map(|position| &publication.records[*position].value)));
    }
}

#[tokio::test]
async fn one_refused_record_keeps_every_partition_empty_and_the_key_unused() {
    let (_, node, host) = cluster_with(4, &[("cleanup.policy", "compact")]).await;
    let mut publication = keyed(2000, Some("k"));
    publication.records[1234].key = None;

    let Published { shares, refusal } = host.publish(&publication).await.unwrap();

    assert!(shares.iter().all(|share| share.fate == Fate::NotStored));
    assert_eq!(refusal.map(|it| (it.code, it.record)), Some((ErrorCode::INVALID_RECORD, Some(1234))));
    assert!(!host.tap.operations().iter().any(|seen| seen.kind.is_write() && !seen.name.contains("keys|grants")));
    let mended = keyed(2000, Some("k"));
    assert_stored_once(&node, 4, &mended, &host.publish(&mended).await.unwrap()).await;
}

#[tokio::test]
async fn a_retry_after_death_at_any_write_and_after_upkeep_stores_each_record_once() {
    for writes_before_death in 0.. {
        // Small batches, so that a partition gets more than one producer's worth.
        let (cluster, node, dying) = cluster_with(3, &[("max.message.bytes", "300")]).await;
        let (publication, writes) = (keyed(300, Some("k")), std::sync::atomic::AtomicUsize::new(0));
        let count = move || writes.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let gate = dying.tap.hold_after(move |seen| seen.kind.is_write() && count() == writes_before_death);
        let has_survived =
            matches!(select(Box::pin(dying.publish(&publication)), Box::pin(gate.reached())).await, Either::Left(_));

        for _ in 0..23 {
            cluster.advance(HOUR_MS);
            node.upkeep().await;
        }
        let grow = |topic: &mut topics::Topic| {
            topic.partitions = 7;
            Ok(())
        };
        topics::change(&node.context(), TOPIC, false, grow).await.unwrap();
        let published = Host::new(&cluster).await.publish(&publication).await.unwrap();

        assert_stored_once(&node, 7, &publication, &published).await;
        if has_survived {
            assert!(writes_before_death > 6);
            break;
        }
    }
}

#[tokio::test]
async fn a_duplicate_that_overtakes_at_the_claim_or_at_the_commit_gives_both_the_same_offsets() {
    let is_claim = |seen: &Seen| seen.kind == Kind::Put && seen.name.contains("/idempotency|");
    for stall in [is_claim, is_commit] {
        let (cluster, node, slow) = cluster_with(8, &[]).await;
        let (mut publication, gate) = (keyed(20, Some("k")), slow.tap.hold(stall));
        publication.records.push(record(None, Some("keyless"), 0));

        let rival = async {
            gate.reached().await;
            let published = Host::new(&cluster).await.publish(&publication).await;
            gate.release();
            published
        };
        let (first, second) = join(slow.publish(&publication), rival).await;

        assert_eq!(first, second);
        assert_stored_once(&node, 8, &publication, &first.unwrap()).await;
    }
}

#[tokio::test]
async fn a_key_outlasts_many_others_is_refused_for_other_records_and_is_erased_after_a_day() {
    let (cluster, node, host) = cluster_with(1, &[]).await;
    let first = host.publish(&keyed(1, Some("0"))).await.unwrap();
    for n in 1..600 {
        host.publish(&keyed(1, Some(&n.to_string()))).await.unwrap();
    }

    assert_eq!(host.publish(&keyed(1, Some("0"))).await, Ok(first));
    assert_eq!(code(host.publish(&keyed(2, Some("0"))).await), ErrorCode::DUPLICATE_RESOURCE);
    cluster.advance(31 * HOUR_MS);
    node.upkeep().await;
    assert_eq!(cluster.store.table.keys("default/idempotency", None).await.unwrap().keys, []);
    assert_eq!(host.publish(&keyed(2, Some("0"))).await.unwrap().shares[0].fate, Fate::Stored { base_offset: 600 });
}

#[tokio::test]
async fn failing_storage_leaves_whole_partitions_and_says_which() {
    for (fault, fate) in [(Fault::Unavailable, Fate::NotStored), (Fault::UnknownNotApplied, Fate::Unknown)] {
        let (_, node, host) = cluster_with(2, &[]).await;
        let publication = keyed(20, Some("k"));
        host.tap.fail(|seen| is_commit(seen) && seen.name.ends_with("/1|head"), usize::MAX, fault);

        let Published { shares, refusal } = host.publish(&publication).await.unwrap();

        assert_eq!((shares[0].fate, shares[1].fate, refusal), (Fate::Stored { base_offset: 0 }, fate, None));
        assert_eq!(stored(&node, 2).await.iter().map(Vec::len).collect::<Vec<_>>(), [shares[0].records.len(), 0]);
        host.tap.heal();
        assert_stored_once(&node, 2, &publication, &host.publish(&publication).await.unwrap()).await;
    }
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_is_found_without_a_key() {
    let (_, node, host) = cluster_with(1, &[]).await;
    host.tap.fail(is_commit, 5, Fault::UnknownApplied);

    let publication = keyed(3, None);
    assert_stored_once(&node, 1, &publication, &host.publish(&publication).await.unwrap()).await;
}

#[tokio::test]
async fn a_writer_that_always_loses_does_not_hurry_as_its_deadline_nears() {
    let (cluster, node, host) = cluster_with(1, &[]).await;
    let (rival, publication) = (Host::new(&cluster).await, keyed(1, None));
    let session = host.broker.log_in(Credential::None, "192.0.2.1", Duration::from_secs(25)).await.unwrap();
    let (mut losing, mut tries) = (Box::pin(session.publish(&publication)), 0);

    let published = loop {
        let gate = host.tap.hold(is_commit);
        if let Either::Left((published, _)) = select(&mut losing, Box::pin(gate.reached())).await {
            break published.unwrap();
        }
        tries += 1;
        cluster.advance(20);
        rival.publish(&publication).await.unwrap();
    };

    assert!((5..30).contains(&tries), "{tries} tries");
    assert_eq!((published.shares[0].fate, stored(&node, 1).await[0].len()), (Fate::NotStored, tries));
}

#[tokio::test]
async fn a_slow_try_that_loses_leaves_time_for_another() {
    let (cluster, node, host) = cluster_with(1, &[]).await;
    for slow_ms in [2_000, 17_000, 23_000].repeat(10) {
        let session = host.broker.log_in(Credential::None, "192.0.2.1", Duration::from_secs(25)).await.unwrap();
        let gate = host.tap.hold(is_commit);

        let rival = async {
            gate.reached().await;
            cluster.advance(slow_ms);
            node.produce(TOPIC, batch(&["other"])).await.unwrap();
            gate.release();
        };
        let (published, ()) = join(session.publish(&keyed(1, None)), rival).await;

        assert!(published.unwrap().is_stored(), "after a try of {slow_ms} ms");
    }
}

#[tokio::test]
async fn a_writer_that_others_have_passed_reads_their_pages_only_if_it_may_have_committed() {
    for is_answer_lost in [false, true] {
        let (_, node, host) = cluster_with(1, &[]).await;
        let gate = if is_answer_lost { host.tap.hold_after(is_commit) } else { host.tap.hold(is_commit) };
        host.tap.fail(is_commit, usize::from(is_answer_lost), Fault::UnknownApplied);

        let others_pass = async {
            gate.reached().await;
            for _ in 0..40 {
                node.produce(TOPIC, batch(&["other"])).await.unwrap();
            }
            gate.release();
        };
        let (published, ()) = join(host.publish(&keyed(1, None)), others_pass).await;

        let reads_page = |seen: &Seen| !seen.kind.is_write() && seen.name.contains("/spilled/");
        assert_eq!(host.tap.take_operations().iter().any(reads_page), is_answer_lost);
        assert_eq!(
            published.unwrap().shares[0].fate,
            Fate::Stored { base_offset: if is_answer_lost { 0 } else { 40 } }
        );
        assert_eq!(stored(&node, 1).await[0].len(), 41);
    }
}

#[tokio::test]
async fn only_a_large_request_is_uploaded() {
    let (_, _, host) = cluster_with(1, &[]).await;
    for (count, uploads) in [(3, 0), (1000, 1)] {
        host.publish(&keyed(count, None)).await.unwrap();
        assert_eq!(host.tap.take_operations().iter().filter(|seen| seen.kind == Kind::BlobPut).count(), uploads);
    }
}

async fn token(node: &Node, tenant: &str, scope: TokenScope) -> Secret {
    let new = NewToken { tenant, name: "site", scope, lifetime: Some(Duration::from_secs(3600)) };
    node.broker.operator().create_token(new).await.unwrap()
}

fn writing(requests_per_minute: Option<u64>) -> TokenScope {
    TokenScope { topics: vec![TOPIC.to_owned()], may_write: true, requests_per_minute, ..TokenScope::default() }
}

#[tokio::test]
async fn an_acl_can_take_from_a_token_but_give_it_nothing() {
    let (cluster, node, host) = cluster_with(1, &[]).await;
    let text = token(&node, "default", writing(None)).await;
    let session = host.log_in(Credential::Bearer(text.reveal())).await.unwrap();
    let add = async |allows, operation| {
        let acl = Acl::for_all(allows, operation, Resource::Topic, "*");
        acls::change(&node.context(), |acls| acls.insert(acl.clone())).await.unwrap();
        cluster.advance(ACLS_AGE_MS_MAX);
    };

    add(true, Operation::Read).await;
    assert!(session.publish(&keyed(1, None)).await.unwrap().is_stored());
    assert!(session.require(Operation::Read, Resource::Topic, TOPIC).await.is_err());
    let listed = session.request(metadata::Request { topics: None, ..Default::default() }, 12).await;
    assert!(matches!(listed, Ok(Response::Metadata(listed)) if listed.topics.is_empty()));
    add(false, Operation::Write).await;
    assert_eq!(code(session.publish(&keyed(1, None)).await), ErrorCode::TOPIC_AUTHORIZATION_FAILED);
}

#[tokio::test]
async fn a_token_ends_when_revoked_or_expired_and_with_its_tenant() {
    for ending in ["revoked", "expired", "suspended", "deleted"] {
        let cluster = Cluster::with_authentication();
        let (node, host) = (cluster.user("acme", "ann", true).await, Host::new(&cluster).await);
        let (text, operator) = (token(&node, "acme", writing(None)).await, node.broker.operator());
        let log_in = async |text: &str| code(host.log_in(Credential::Bearer(text)).await);
        assert_eq!(log_in(text.reveal()).await, ErrorCode::NONE);
        assert_eq!(log_in(&format!("{}x", text.reveal())).await, ErrorCode::SASL_AUTHENTICATION_FAILED);

        match ending {
            "revoked" => operator.revoke_token("acme", "site").await.unwrap(),
            "expired" => cluster.advance(HOUR_MS),
            "suspended" => drop(tenants::change(&node.context(), "acme", |it| it.is_suspended = true).await.unwrap()),
            _ => {
                operator.delete_tenant("acme").await.unwrap();
                assert_eq!(cluster.store.table.keys("acme.", None).await.unwrap().keys, []);
                cluster.user("acme", "ann", true).await;
            }
        }
        cluster.advance(STATUS_AGE_MS_MAX);

        assert_eq!(log_in(text.reveal()).await, ErrorCode::SASL_AUTHENTICATION_FAILED, "{ending}");
    }
}

#[tokio::test]
async fn a_remembered_login_costs_no_read_and_ends_with_its_password() {
    let cluster = Cluster::with_authentication();
    let (node, host) = (cluster.user("acme", "ann", true).await, Host::new(&cluster).await);
    let log_in = async |password: &str| code(host.log_in(Credential::Password { name: "acme/ann", password }).await);
    assert_eq!(log_in(PASSWORD).await, ErrorCode::NONE);
    host.tap.take_operations();

    assert_eq!((log_in(PASSWORD).await, host.tap.operations()), (ErrorCode::NONE, Vec::new()));
    assert_eq!(code(host.log_in(Credential::None).await), ErrorCode::SASL_AUTHENTICATION_FAILED);
    node.broker.operator().rotate_password("acme", "ann", &Secret::new("new"), Duration::ZERO).await.unwrap();
    cluster.advance(STATUS_AGE_MS_MAX);
    assert_eq!(log_in("new").await, ErrorCode::NONE);
    for _ in 0..30 {
        assert_eq!(log_in(PASSWORD).await, ErrorCode::SASL_AUTHENTICATION_FAILED);
    }
    assert_eq!((log_in("guess").await, log_in("new").await), (ErrorCode::THROTTLING_QUOTA_EXCEEDED, ErrorCode::NONE));
}

#[tokio::test]
async fn a_tokens_rate_holds_across_processes_and_a_flood_costs_few_requests() {
    let (cluster, node, _) = cluster_with(1, &[]).await;
    let text = token(&node, "default", writing(Some(600))).await;
    let hosts = join_all((0..10).map(|_| Host::new(&cluster))).await;
    let mut admitted = 0;

    // Two minutes of 100 requests a second.
    for host in hosts.iter().cycle().take(12_000) {
        let session = host.log_in(Credential::Bearer(text.reveal())).await.unwrap();
        admitted += usize::from(session.admit_request().await.unwrap().is_none());
        cluster.advance(10);
    }

    assert!((1750..=1800).contains(&admitted), "{admitted} of a full bucket and two minutes' more");
    let seen: Vec<Seen> = hosts.iter().flat_map(|host| host.tap.operations()).collect();
    // An empty bucket gives leases of one. Each write has its read, and a process's refusals share one a second.
    let (writes, refusal_reads, status_reads) = (seen.iter().filter(|seen| seen.kind.is_write()).count(), 1200, 200);
    assert!(writes < admitted, "{writes}");
    assert!(seen.len() <= 2 * writes + refusal_reads + status_reads, "{} with {writes} writes", seen.len());
}
