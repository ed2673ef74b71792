mod matching;
mod races;

use bytes::Bytes;
use wadi_envelope::PartitionState;
use wadi_protocol::records::{Batch, BatchOptions, Compression, Record};
use wadi_store::testing::{Kind, Operation};

use super::{Criterion, Order, Report, Undecodable};
use crate::log::testing::{batch_of, offsets, record, share};
use crate::log::{self, Admitted, Append, Candidate, Marker, Partition};
use crate::testing::{Cluster, Node};
use crate::topics;

const TOPIC: &str = "events";
const PERSON: &str = "ann@example.com";
const SETTLE_MS: i64 = 120_000;

struct World {
    cluster: Cluster,
    node: Node,
    partition: Partition,
}

fn order(criterion: Criterion) -> Order {
    let (tenant, topic) = ("default".to_owned(), TOPIC.to_owned());
    Order { tenant, topic, criterion, undecodable: Undecodable::Report, is_dry_run: false, is_table_gone: false }
}

fn by_key() -> Order {
    order(Criterion::Key(PERSON.to_owned()))
}

fn erased(report: &Report, topic: &str) -> u64 {
    report.places.get(&(topic.to_owned(), "log")).map_or(0, |tally| tally.erased)
}

fn is(kind: Kind, part: &'static str) -> impl Fn(&Operation) -> bool {
    move |operation| operation.kind == kind && operation.name.contains(part)
}

impl World {
    async fn new(configs: &[(&str, &str)]) -> Self {
        let cluster = Cluster::new();
        let node = cluster.node().await;
        let topic = topics::testing::create(&node, TOPIC, 2, configs).await;
        Self { cluster, node, partition: Partition { topic_id: topic.id, index: 0 } }
    }

    /// The person is in a segment, below the log's start, in an aborted transaction, in a spilled page, in the head,
    /// and in an upload that another topic shares.
    async fn crowded() -> Self {
        let world = Self::new(&[("wadi.storage.class", "inline")]).await;
        topics::testing::create(&world.node, "other", 1, &[]).await;
        world.write(&[PERSON, "a"]).await;
        world.write(&["b", PERSON, "c"]).await;
        world.settle().await;
        log::advance_start(&world.node.context(), world.partition, Some(2)).await.unwrap();
        world.write_in(7, &[PERSON, "aborted"]).await;
        world.end(7, false).await;
        for key in [PERSON, "d"].repeat(7) {
            world.write(&[key]).await;
        }
        let large = Record { value: Some(vec![0; 5000].into()), ..record(Some(PERSON), None, world.cluster.now_ms()) };
        let shares = vec![
            share(TOPIC, 1, [batch_of([large], &BatchOptions::default())]),
            share("other", 0, [world.batch(&["e"])]),
        ];
        world.node.flush(&world.node.new_flush(shares)).await;
        world.write(&[PERSON]).await;
        world
    }

    fn batch_with(&self, keys: &[&str], options: &BatchOptions) -> Bytes {
        batch_of(keys.iter().map(|key| record(Some(key), Some("v"), self.cluster.now_ms())), options)
    }

    fn batch(&self, keys: &[&str]) -> Bytes {
        self.batch_with(keys, &BatchOptions::default())
    }

    async fn write(&self, keys: &[&str]) -> i64 {
        self.node.produce(TOPIC, self.batch(keys)).await.unwrap()
    }

    async fn write_in(&self, producer_id: i64, keys: &[&str]) {
        let cx = self.node.context();
        let options = BatchOptions {
            producer_id,
            producer_epoch: 0,
            base_sequence: 0,
            transactional: true,
            ..Default::default()
        };
        let batch = Batch::parse(self.batch_with(keys, &options)).unwrap();
        let transaction = Some(("job".to_owned(), Ok(Admitted { number: 1, expires_ms: i64::MAX })));
        let batches = vec![Ok(Candidate { batch, upload: None, transaction })];
        let append =
            Append { partition: self.partition, flush: cx.timed_id(), slot: 0, after: None, batches, voucher: None };
        log::append(&cx, &append, std::future::ready(Ok(()))).await.unwrap();
    }

    async fn end(&self, producer_id: i64, commit: bool) {
        let marker = Marker { producer_id, producer_epoch: 0, number: 1, commit };
        log::write_marker(&self.node.context(), self.partition, &marker).await.unwrap();
    }

    async fn settle(&self) {
        self.cluster.advance(2 * SETTLE_MS);
        self.node.upkeep().await;
    }

    /// In a process of its own.
    async fn erase(&self, order: &Order) -> Report {
        self.cluster.node().await.broker.erase(order, &[]).await.unwrap()
    }

    /// What a consumer gets of partition 0, aborted records too, as `"OFFSET KEY"`.
    async fn keys(&self) -> Vec<String> {
        let start = log::head(&self.node.context(), self.partition).await.unwrap().head.start;
        let show = |record: Record| format!("{} {}", record.offset, String::from_utf8_lossy(&record.key.unwrap()));
        self.node.records_from(TOPIC, 0, start).await.into_iter().map(show).collect()
    }

    /// The items and objects that have these bytes.
    async fn traces(&self, sought: impl AsRef<[u8]>) -> Vec<String> {
        let sought = sought.as_ref();
        let (store, mut stored, mut after) = (&self.cluster.store, Vec::new(), None);
        for prefix in ["default/", "_global/"] {
            loop {
                let page = store.table.keys(prefix, after.as_ref()).await.unwrap();
                for key in page.keys {
                    stored.push((format!("{key:?}"), store.table.get(&key).await.unwrap().unwrap().value));
                }
                after = page.next;
                if after.is_none() {
                    break;
                }
            }
        }
        for blob in store.blobs.list("default/", None, 1000).await.unwrap() {
            let bytes = store.blobs.get(&blob.name, None).await.unwrap().unwrap();
            stored.push((blob.name, bytes));
        }
        stored.retain(|(_, bytes)| bytes.windows(sought.len()).any(|window| window == sought));
        stored.into_iter().map(|(name, _)| name).collect()
    }

    async fn assert_gone(&self) {
        assert_eq!(self.traces(PERSON).await, [""; 0]);
    }
}

fn without_the_person(mut keys: Vec<String>) -> Vec<String> {
    keys.retain(|key| !key.ends_with(PERSON));
    keys
}

#[tokio::test]
async fn no_trace_is_left_and_every_other_record_keeps_its_offset() {
    let world = World::crowded().await;
    let (before, traces) = (world.keys().await, world.traces(PERSON).await);
    for place in ["segments/", "uploads/", "spilled/", "log/"] {
        assert!(traces.iter().any(|name| name.contains(place)), "{place} in {traces:?}");
    }

    let report = world.erase(&by_key()).await;

    // The merge has dropped the twelfth, which was below the start.
    assert_eq!((erased(&report, TOPIC), report.causes), (11, vec![]));
    world.assert_gone().await;
    assert_eq!(world.keys().await, without_the_person(before));
    assert_eq!(world.node.records_from(TOPIC, 1, 0).await, []);
    assert_eq!(world.node.values("other").await, ["v"]);
    assert_eq!(world.write(&["next"]).await, 23);
}

#[tokio::test]
async fn a_dry_run_counts_every_place_and_writes_nothing() {
    let world = World::crowded().await;
    let node = world.cluster.node().await;

    let report = node.broker.erase(&Order { is_dry_run: true, ..by_key() }, &[]).await.unwrap();

    assert_eq!((erased(&report, TOPIC), report.causes), (12, vec![]));
    assert!(node.tap.operations().iter().all(|operation| !operation.kind.is_write()));
}

#[tokio::test]
async fn the_part_of_a_segment_below_the_logs_start_is_searched_too() {
    let world = World::new(&[]).await;
    for keys in [&[PERSON][..], &["a"; 20]] {
        world.write(keys).await;
    }
    world.settle().await;
    log::advance_start(&world.node.context(), world.partition, Some(1)).await.unwrap();
    world.settle().await;

    assert_eq!(erased(&world.erase(&by_key()).await, TOPIC), 1);

    world.assert_gone().await;
    assert_eq!(world.keys().await.len(), 20);
}

#[tokio::test]
async fn a_compressed_batch_keeps_its_codec_and_its_producer_its_sequence() {
    let world = World::new(&[]).await;
    let options = |base_sequence| BatchOptions {
        compression: Compression::Zstd,
        producer_id: 5,
        producer_epoch: 0,
        base_sequence,
        transactional: false,
    };
    let first = world.batch_with(&["a", PERSON], &options(0));
    world.node.produce(TOPIC, first.clone()).await.unwrap();

    world.erase(&by_key()).await;

    assert_eq!(world.node.produce(TOPIC, first).await, Ok(0));
    assert_eq!(world.node.produce(TOPIC, world.batch_with(&["b"], &options(2))).await, Ok(2));
    assert_eq!(world.keys().await, ["0 a", "2 b"]);
    let fetched = world.node.fetch(log::testing::fetch_request(TOPIC, 0, 0)).await;
    assert_eq!(log::testing::fetched_batches(&fetched)[0].compression(), Compression::Zstd);
}

#[tokio::test]
async fn an_open_transaction_loses_the_persons_records_and_still_commits() {
    let world = World::new(&[]).await;
    world.write_in(7, &[PERSON, "a"]).await;

    assert_eq!(world.erase(&by_key()).await.causes, [""; 0]);

    world.assert_gone().await;
    let stable = async || log::head(&world.node.context(), world.partition).await.unwrap().head.last_stable_offset();
    assert_eq!(stable().await, 0);
    world.end(7, true).await;
    assert_eq!((stable().await, world.keys().await), (3, vec!["1 a".to_owned()]));
}

#[tokio::test]
async fn uploads_that_nothing_names_go_and_their_flush_can_not_commit_later() {
    let world = World::new(&[]).await;
    let flush = world.node.new_flush(vec![share(TOPIC, 0, [world.batch(&[PERSON])])]);
    world.node.tap.fail(is(Kind::Put, "|head"), usize::MAX, wadi_store::testing::Fault::Unavailable);
    world.node.flush(&flush).await;
    world.node.tap.heal();
    assert_eq!(world.traces(PERSON).await.len(), 1);

    world.erase(&by_key()).await;

    world.assert_gone().await;
    assert_eq!(world.node.flush(&flush).await[0].state(), PartitionState::Fenced);
}

#[tokio::test]
async fn a_record_from_a_clock_that_is_ahead_is_waited_for_or_reported() {
    for (ahead_ms, is_erased) in [(300_000, true), (86_400_000, false)] {
        let world = World::new(&[("wadi.storage.class", "inline")]).await;
        let mut flush = world.node.new_flush(vec![share(TOPIC, 0, [world.batch(&[PERSON])])]);
        flush.id.time_ms += ahead_ms;
        assert_eq!(offsets(&world.node.flush(&flush).await[0]), [Ok(0)]);

        let report = world.erase(&by_key()).await;

        assert_eq!((report.causes.is_empty(), world.traces(PERSON).await.is_empty()), (is_erased, is_erased));
    }
}

#[tokio::test]
async fn a_deleted_topic_is_purged_and_an_unknown_one_is_an_error() {
    let world = World::crowded().await;
    topics::delete(&world.node.context(), TOPIC, world.partition.topic_id).await.unwrap();

    assert_eq!(world.erase(&by_key()).await.causes, [""; 0]);

    world.assert_gone().await;
    let misspelt = Order { topic: "event".to_owned(), ..by_key() };
    assert!(world.node.broker.erase(&misspelt, &[]).await.unwrap_err().to_string().contains("no topic \"event\""));
}

#[tokio::test]
async fn damage_is_reported_and_the_rest_is_erased() {
    let world = World::new(&[]).await;
    world.write(&[PERSON]).await;
    world.node.flush(&world.node.new_flush(vec![share(TOPIC, 1, [world.batch(&[PERSON])])])).await;
    world.settle().await;
    let (blobs, name) = (&world.cluster.store.blobs, world.traces(PERSON).await.remove(0));
    let mut bytes = blobs.get(&name, None).await.unwrap().unwrap().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    blobs.put(&name, bytes.into()).await.unwrap();

    let report = world.erase(&by_key()).await;

    assert!(matches!(&report.causes[..], [cause] if cause.contains("partition 0: the batch at offset 0 is damaged")));
    assert_eq!(world.traces(PERSON).await, [name]);
}

#[tokio::test]
async fn an_upload_that_another_partition_holds_back_is_reported() {
    let world = World::crowded().await;
    world.node.produce("other", world.batch(&["lost"])).await.unwrap();
    world.cluster.store.blobs.delete(&world.traces("lost").await).await.unwrap();

    let report = world.erase(&by_key()).await;

    assert!(matches!(&report.causes[..], [cause] if cause.contains("can't be merged")), "{report:?}");
}
