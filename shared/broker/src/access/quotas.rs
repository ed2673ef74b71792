//! The quotas that the handlers apply: partitions and stored bytes. A tenant without them pays nothing for this.

use std::collections::BTreeMap;

use wadi_envelope::Quotas;
use wadi_protocol::ErrorCode;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Partition};
use crate::storage::{Change, ItemKey, concurrently};
use crate::topics::{self, Topic};

/// Longer than any call, so a reservation outlasts the write that it was made for.
const RESERVATION_MS: i64 = 60_000;
/// With names of the greatest length, they still fit one item.
const RESERVATIONS_MAX: usize = 1200;
/// A refusal is based on a count at most this old, so a request full of them lists the topics once.
const RECOUNT_MS: i64 = 1_000;
/// Stored bytes are measured this often while a tenant writes, and less often the more partitions there are to read.
const MEASURE_MS_MIN: i64 = 5_000;
const MEASURE_MS_PER_PARTITION: i64 = 10;
const HEADS_PER_READ: usize = 1000;

/// Topics are separate items, so creators that race are counted here, by one conditional write each.
#[derive(Clone, PartialEq, prost::Message)]
struct PartitionLedger {
    /// The last count, and all that has been reserved since.
    #[prost(uint64, tag = "1")]
    at_most: u64,
    #[prost(int64, tag = "2")]
    counted_ms: i64,
    /// By topic name.
    #[prost(btree_map = "string, message", tag = "3")]
    reserved: BTreeMap<String, Reservation>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Reservation {
    #[prost(uint64, tag = "1")]
    partitions: u64,
    #[prost(int64, tag = "2")]
    expires_ms: i64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Measurement {
    #[prost(uint64, tag = "1")]
    bytes: u64,
    #[prost(int64, tag = "2")]
    measured_ms: i64,
    #[prost(int64, tag = "3")]
    lasts_ms: i64,
}

/// What Kafka's client quota APIs call a tenant.
pub const ENTITY_TYPE: &str = "tenant";

/// Each quota under its name in those APIs.
pub fn by_key(quotas: &mut Quotas) -> [(&'static str, &mut Option<u64>); 6] {
    [
        ("producer_byte_rate", &mut quotas.bytes_in_per_second),
        ("consumer_byte_rate", &mut quotas.bytes_out_per_second),
        ("request_rate", &mut quotas.requests_per_second),
        ("connections", &mut quotas.connections),
        ("partitions", &mut quotas.partitions),
        ("stored_bytes", &mut quotas.stored_bytes),
    ]
}

fn ledger_key() -> ItemKey {
    ItemKey::new("cluster", "partitions")
}

fn over_quota(message: String) -> Error {
    Error::kafka(ErrorCode::POLICY_VIOLATION, message)
}

pub fn partition_count(topics: &[Topic]) -> u64 {
    topics.iter().map(|topic| u64::from(topic.partitions.unsigned_abs())).sum()
}

/// Call before a topic is made to go from `before` partitions to `after`.
pub async fn reserve_partitions(
    cx: &Context<'_>,
    name: &str,
    before: i32,
    after: i32,
    validate_only: bool,
) -> Result<()> {
    let Some(quota) = cx.tenant().quotas.partitions else { return Ok(()) };
    let [before, after] = [before, after].map(|count| u64::from(count.unsigned_abs()));
    let mut attempt = 0;
    loop {
        cx.pace(attempt).await?;
        let (ledger, read) = cx.storage().get(&ledger_key()).await?.map(|item| (item.value, item.version)).unzip();
        let (mut ledger, now_ms): (PartitionLedger, _) = (ledger.unwrap_or_default(), cx.now_ms());
        ledger.reserved.retain(|_, reservation| now_ms < reservation.expires_ms);
        let counted = ledger.reserved.get(name).map_or(0, |reservation| reservation.partitions).max(before);
        let added = after.saturating_sub(counted);
        let age_ms_max = if ledger.at_most + added > quota { RECOUNT_MS } else { RESERVATION_MS };
        let recounts = !(0..age_ms_max).contains(&(now_ms - ledger.counted_ms));
        if recounts {
            (ledger.at_most, ledger.counted_ms) = (recount(cx, &ledger.reserved).await?, now_ms);
        }
        let total = ledger.at_most + added;
        if total > quota {
            if recounts {
                cx.storage().try_save(&ledger_key(), &ledger, read).await?;
            }
            return Err(over_quota(format!("That would make {total} partitions, and the tenant's quota is {quota}.")));
        }
        if ledger.reserved.len() >= RESERVATIONS_MAX {
            let message = format!("A tenant with a partition quota may create {RESERVATIONS_MAX} topics a minute.");
            return Err(Error::kafka(ErrorCode::THROTTLING_QUOTA_EXCEEDED, message));
        }
        ledger.at_most = total;
        let reservation = Reservation { partitions: after.max(counted), expires_ms: now_ms + RESERVATION_MS };
        ledger.reserved.insert(name.to_owned(), reservation);
        if validate_only || cx.storage().save(&ledger_key(), &ledger, read).await?.is_some() {
            return Ok(());
        }
        attempt += 1;
    }
}

async fn recount(cx: &Context<'_>, reserved: &BTreeMap<String, Reservation>) -> Result<u64> {
    let topics = topics::list(cx).await?;
    let actual = |name: &String| {
        let position = topics.binary_search_by(|topic| topic.name.cmp(name));
        position.map_or(0, |position| partition_count(&topics[position..=position]))
    };
    let pending = reserved.iter().map(|(name, reservation)| reservation.partitions.saturating_sub(actual(name)));
    Ok(partition_count(&topics) + pending.sum::<u64>())
}

/// Makes a deleted topic's partitions available at once. Call once it is hidden, before its name is freed.
pub async fn release_partitions(cx: &Context<'_>, name: &str) -> Result<()> {
    if cx.tenant().quotas.partitions.is_none() {
        return Ok(());
    }
    let release = |ledger: Option<PartitionLedger>| {
        let Some(mut ledger) = ledger else { return Ok((Change::Keep, ())) };
        ledger.reserved.remove(name);
        Ok((Change::Put(PartitionLedger { counted_ms: 0, ..ledger }), ()))
    };
    cx.storage().update(&ledger_key(), release).await
}

/// The inner error is for the producer. A tenant can pass its quota by what it writes between two measurements.
pub async fn check_stored_bytes(cx: &Context<'_>) -> Result<Result<()>> {
    let Some(quota) = cx.tenant().quotas.stored_bytes else { return Ok(Ok(())) };
    let (key, now_ms) = (ItemKey::new("cluster", "stored-bytes"), cx.now_ms());
    let stored = cx.storage().get::<Measurement>(&key).await?.map(|item| item.value);
    let bytes = match stored.filter(|last| (0..last.lasts_ms).contains(&(now_ms - last.measured_ms))) {
        Some(last) => last.bytes,
        None => {
            let topics = topics::list(cx).await?;
            let bytes = measure_bytes(cx, &topics).await?;
            let lasts_ms = MEASURE_MS_MIN.max(partition_count(&topics) as i64 * MEASURE_MS_PER_PARTITION);
            cx.storage().overwrite(&key, &Measurement { bytes, measured_ms: now_ms, lasts_ms }).await?;
            bytes
        }
    };
    let message = || format!("The tenant stores {bytes} bytes, and its quota is {quota}: delete records or topics.");
    Ok(if bytes < quota { Ok(()) } else { Err(over_quota(message())) })
}

/// The bytes of the batches that consumers can read.
pub async fn measure_bytes(cx: &Context<'_>, topics: &[Topic]) -> Result<u64> {
    let partitions: Vec<Partition> = topics.iter().flat_map(Topic::all_partitions).collect();
    let mut bytes = 0;
    for partitions in partitions.chunks(HEADS_PER_READ) {
        let heads = log::heads(cx, partitions).await?;
        for size in concurrently(heads.iter().map(|loaded| log::size_bytes(cx, loaded)).collect()).await {
            bytes += size?;
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use futures::future::join;
    use wadi_store::testing::Kind;

    use super::*;
    use crate::access::tenants;
    use crate::log::testing::batch;
    use crate::testing::{Cluster, Node};
    use crate::topics::TopicConfig;

    async fn inside(node: &Node) -> Context<'_> {
        let outside = node.context();
        outside.switch_to(tenants::named(&outside, "default", 0).await.unwrap().unwrap())
    }

    async fn create(node: &Node, name: &str, partitions: i32) -> Result<(), ErrorCode> {
        let config = TopicConfig::check(Default::default()).unwrap();
        let created = topics::create(&inside(node).await, name, partitions, &config).await;
        created.map(drop).map_err(|refusal| refusal.for_client(ErrorCode::UNKNOWN_SERVER_ERROR).0)
    }

    #[tokio::test]
    async fn creators_that_race_do_not_pass_the_partition_quota_and_a_deletion_makes_room() {
        let cluster = Cluster::new();
        let (stalled, node) = (cluster.node().await, cluster.node().await);
        let old = topics::testing::create(&node, "old", 4, &[]).await;
        node.broker.operator().change_quotas("default", |quotas| quotas.partitions = Some(10)).await.unwrap();
        let gate = stalled.tap.hold(|operation| operation.kind == Kind::Put && operation.name.ends_with("|first"));

        let rival = async {
            gate.reached().await;
            cluster.advance(RECOUNT_MS);
            let outcomes = (create(&node, "second", 4).await, create(&node, "third", 2).await);
            gate.release();
            outcomes
        };
        assert_eq!(
            join(create(&stalled, "first", 4), rival).await,
            (Ok(()), (Err(ErrorCode::POLICY_VIOLATION), Ok(())))
        );

        topics::delete(&inside(&node).await, "old", old.id).await.unwrap();
        assert_eq!(create(&node, "second", 4).await, Ok(()));
    }

    #[tokio::test]
    async fn a_tenant_at_its_byte_quota_writes_again_once_it_has_deleted_records() {
        let cluster = Cluster::new();
        let node = cluster.node().await;
        let topic = topics::testing::create(&node, "events", 1, &[]).await;
        node.broker.operator().change_quotas("default", |quotas| quotas.stored_bytes = Some(1000)).await.unwrap();
        let (node, large) = (cluster.node().await, batch(&[&"x".repeat(1000)]));

        assert_eq!(node.produce("events", large.clone()).await, Ok(0));
        cluster.advance(MEASURE_MS_MIN);
        assert_eq!(node.produce("events", large.clone()).await, Err(ErrorCode::POLICY_VIOLATION));

        log::advance_start(&node.context(), Partition { topic_id: topic.id, index: 0 }, None).await.unwrap();
        cluster.advance(MEASURE_MS_MIN);
        assert_eq!(node.produce("events", large).await, Ok(1));
    }
}
