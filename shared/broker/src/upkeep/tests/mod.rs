mod audit;
mod compacting;
mod merging;
mod races;
mod retaining;
mod simulation;
mod single_copy;

use bytes::Bytes;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::fetch::Request;
use wadi_protocol::records::{Batch, BatchOptions, Record};
use wadi_store::testing::{Kind, Operation};

use super::shift::Limits;
use super::{UpkeepProgress, run_slice_within};
use crate::log::testing::{batch_of, fetch_request, fetched_batches, record};
use crate::log::{self, Admitted, Append, Candidate, Head, Marker, Partition};
use crate::testing::{Cluster, Node};
use crate::topics::{self, TopicConfig};

const TOPIC: &str = "events";
const SETTLE_MS: i64 = 120_000;
const FOR_EVER: (&str, &str) = ("retention.ms", "-1");

/// A batch of one short record has about 70 bytes.
const TINY: Limits = Limits {
    entry_bytes: 200,
    segment_bytes: 800,
    page_bytes: 120,
    step_entries: 7,
    step_items: 3,
    step_partitions: 2,
    pass_keys: 3,
    steps: 3,
};

/// A cluster with one topic. Its methods are about partition 0.
struct World {
    cluster: Cluster,
    node: Node,
    partition: Partition,
    limits: &'static Limits,
}

impl World {
    async fn new(limits: &'static Limits, partitions: i32, configs: &[(&str, &str)]) -> Self {
        let cluster = Cluster::new();
        let node = cluster.node().await;
        let topic = topics::testing::create(&node, TOPIC, partitions, configs).await;
        Self { cluster, node, partition: Partition { topic_id: topic.id, index: 0 }, limits }
    }

    /// Runs all that is due.
    async fn upkeep(&self) {
        upkeep_on(&self.node, self.limits).await;
    }

    async fn after(&self, ms: i64) {
        self.cluster.advance(ms);
        self.upkeep().await;
    }

    /// Until what is written has been merged.
    async fn settle(&self) {
        self.after(2 * SETTLE_MS).await;
    }

    async fn head(&self) -> Head {
        log::head(&self.node.context(), self.partition).await.unwrap().head
    }

    /// `"k=v"` is a key and a value, `"k="` a tombstone, and `"v"` has no key.
    fn batch(&self, records: &[&str], options: &BatchOptions) -> Bytes {
        let parse = |text: &&str| match text.split_once('=') {
            Some((key, value)) => {
                record(Some(key), Some(value).filter(|value| !value.is_empty()), self.cluster.now_ms())
            }
            None => record(None, Some(text), self.cluster.now_ms()),
        };
        batch_of(records.iter().map(parse), options)
    }

    async fn write(&self, records: &[&str]) -> i64 {
        self.node.produce(TOPIC, self.batch(records, &BatchOptions::default())).await.unwrap()
    }

    /// In the producer's transaction of this number, with no coordinator involved.
    async fn write_in(&self, producer_id: i64, number: u64, records: &[&str]) {
        let cx = self.node.context();
        let known = log::producers(&cx, self.partition).await.unwrap();
        let last = known.iter().find(|(producer, _)| producer.id == producer_id);
        let base_sequence = last.map_or(0, |(producer, _)| producer.last_sequence() + 1);
        let options =
            BatchOptions { producer_id, producer_epoch: 0, base_sequence, transactional: true, ..Default::default() };
        let batch = Batch::parse(self.batch(records, &options)).unwrap();
        let transaction = Some(("job".to_owned(), Ok(Admitted { number, expires_ms: i64::MAX })));
        let batches = vec![Ok(Candidate { batch, upload: None, transaction })];
        let append =
            Append { partition: self.partition, flush: cx.timed_id(), slot: 0, after: None, batches, voucher: None };
        let appended = log::append(&cx, &append, std::future::ready(Ok(()))).await.unwrap();
        assert!(matches!(appended, log::Appended::Settled { batches, .. } if batches[0].is_ok()));
    }

    async fn end(&self, producer_id: i64, number: u64, commit: bool) {
        let marker = Marker { producer_id, producer_epoch: 0, number, commit };
        log::write_marker(&self.node.context(), self.partition, &marker).await.unwrap();
    }

    async fn delete_before(&self, offset: i64) {
        log::advance_start(&self.node.context(), self.partition, Some(offset)).await.unwrap();
    }

    async fn configure(&self, configs: &[(&str, &str)]) {
        let overrides = configs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let config = TopicConfig::check(overrides).unwrap();
        let edit = |topic: &mut topics::Topic| {
            topic.config = config.clone();
            Ok(())
        };
        topics::change(&self.node.context(), TOPIC, false, edit).await.unwrap();
    }

    /// All that is stored from the start on, as `"OFFSET TEXT"`, with aborted records and markers.
    async fn stored(&self) -> Vec<String> {
        let seen = consume(&self.node, self.head().await.start, false).await.unwrap();
        seen.iter().map(|(offset, text)| format!("{offset} {text}")).collect()
    }

    async fn blobs(&self, prefix: &str) -> Vec<wadi_store::BlobInfo> {
        self.node.context().storage().list_blobs(prefix, None, 100_000).await.unwrap()
    }

    async fn segment_bytes(&self) -> u64 {
        self.blobs("segments/").await.iter().map(|blob| blob.size).sum()
    }

    async fn items(&self, partition: &str) -> Vec<String> {
        let items = self.node.context().storage().scan::<()>(partition, None, None, 100_000).await.unwrap();
        items.into_iter().map(|(sort, _)| sort).collect()
    }

    /// The sort keys on both due lists.
    async fn due(&self) -> Vec<String> {
        let (cx, mut due) = (self.node.context(), Vec::new());
        for (list, _) in super::LISTS {
            let items = cx.global_lists().scan::<()>(list, None, None, 100_000).await.unwrap();
            due.extend(items.into_iter().map(|(sort, _)| sort));
        }
        due
    }
}

async fn upkeep_on(node: &Node, limits: &Limits) {
    for _ in 0..10_000 {
        if run_slice_within(&node.broker.process, limits, 60_000).await != Ok(UpkeepProgress::MoreDue) {
            return;
        }
    }
    panic!("upkeep never comes to rest");
}

fn text(record: &Record) -> String {
    let text = |bytes: &Option<Bytes>| String::from_utf8(bytes.clone().unwrap_or_default().to_vec()).unwrap();
    match record.key {
        Some(_) => format!("{}={}", text(&record.key), text(&record.value)),
        None => text(&record.value),
    }
}

/// Reads partition 0 to its end as a client does. Markers show as `COMMIT` and `ABORT`, unless `committed` is set.
async fn consume(node: &Node, mut offset: i64, committed: bool) -> Result<Vec<(i64, String)>, ErrorCode> {
    let mut seen = Vec::new();
    loop {
        let data = node.fetch(Request { isolation_level: committed.into(), ..fetch_request(TOPIC, 0, offset) }).await;
        if data.error_code != ErrorCode::NONE {
            return Err(data.error_code);
        }
        let batches = fetched_batches(&data);
        if batches.is_empty() {
            let end = if committed { data.last_stable_offset } else { data.high_watermark };
            assert!(offset >= end, "a consumer is stuck at {offset}, before {end}");
            return Ok(seen);
        }
        let mut aborts = data.aborted_transactions.unwrap_or_default();
        for batch in batches {
            batch.verify_checksum().unwrap();
            let covers = |abort: &wadi_protocol::messages::fetch::AbortedTransaction| {
                abort.producer_id == batch.producer_id() && abort.first_offset <= batch.last_offset()
            };
            if let Some(commits) = batch.marker_commits() {
                aborts.retain(|abort| commits || !covers(abort));
                let name = if commits { "COMMIT" } else { "ABORT" };
                seen.extend((!committed).then(|| (batch.base_offset(), name.to_owned())));
            } else if !(batch.is_transactional() && aborts.iter().any(covers)) {
                let records = batch.records().map(Result::unwrap).filter(|record| record.offset >= offset);
                seen.extend(records.map(|record| (record.offset, text(&record))));
            }
            offset = batch.last_offset() + 1;
        }
    }
}

fn is(kind: Kind, part: &'static str) -> impl Fn(&Operation) -> bool {
    move |operation| operation.kind == kind && operation.name.contains(part)
}

fn count(operations: &[Operation], kind: Kind) -> usize {
    operations.iter().filter(|operation| operation.kind == kind).count()
}
