use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wadi_protocol::records::Compression;
use wadi_store::Key;

use super::*;
use crate::log::lake::{LakeCaller, RemoteLake};
use crate::upkeep::shift::{DAY_MS, HOUR_MS};
use crate::{Broker, Error};

fn odd_record(random: &mut ChaCha8Rng, now_ms: i64) -> Record {
    let mut bytes = || match random.random_range(0..4) {
        0 => None,
        1 => Some(Bytes::new()),
        length => Some(Bytes::from(vec![b'a' + length; usize::from(length) * 9])),
    };
    let (key, value, header) = (bytes(), bytes(), bytes());
    let headers = vec![(Bytes::from_static(b"h"), header); random.random_range(0..3)];
    let timestamp = [-1, 0, 1, now_ms, now_ms - DAY_MS, now_ms - 400 * DAY_MS][random.random_range(0..6)];
    Record { offset: 0, timestamp, key, value, headers }
}

/// Everything that a client can learn of the records.
async fn answers(lake: &Lake) -> impl PartialEq + std::fmt::Debug + use<> {
    let (cx, mut found) = (lake.node.context(), Vec::new());
    let loaded = log::head(&cx, lake.partition).await.unwrap();
    for timestamp in [0, 1, 2, 1_790_000_000_000, 1_800_000_000_000, i64::MAX] {
        found.push(log::first_at_or_after(&cx, &loaded, timestamp).await.unwrap());
    }
    found.push(log::largest_timestamp(&cx, &loaded).await.unwrap());
    let mut views = Vec::new();
    for from in [0, loaded.head.end / 2, loaded.head.end - 1] {
        views.extend([consume(&lake.node, from, false).await, consume(&lake.node, from, true).await]);
    }
    (lake.node.records_from(TOPIC, 0, 0).await, views, found)
}

#[tokio::test]
async fn consumers_get_the_same_answers_from_the_table_as_from_the_log() {
    for seed in 0..12 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let lake = Lake::new(if seed % 2 == 0 { &TINY } else { &Limits::STANDARD }, &[]).await;
        for round in 0..3 {
            for number in (1..=6).map(|number| 10 * round + number) {
                let codecs = [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4];
                let options = BatchOptions { compression: codecs[random.random_range(0..4)], ..Default::default() };
                let records: Vec<_> = (0..3).map(|_| odd_record(&mut random, lake.cluster.now_ms())).collect();
                lake.write_in(7, number, &["k=in a transaction"]).await;
                lake.node.produce(TOPIC, batch_of(records, &options)).await.unwrap();
                lake.end(7, number, random.random_bool(0.5)).await;
            }
            let before = answers(&lake).await;
            // A file for each day, and some dead letters.
            lake.commit_by(|row| (row.offset % 7 != 3).then_some(row.timestamp / DAY_MS)).await;
            lake.settle().await;
            lake.repoint().await;
            assert_eq!(answers(&lake).await, before, "seed {seed}");
            if random.random_bool(0.5) {
                lake.table.rewrite(|_| true);
                assert_eq!(lake.repoint().await, Repointed::default());
                lake.writer().await.collect().await.unwrap();
                assert_eq!(lake.table.paths().len(), 1);
                assert_eq!(answers(&lake).await, before, "seed {seed}");
            }
        }
        assert_eq!(lake.faults().await, [""; 0]);
        assert!(lake.node.broker.operator().inventory().await.unwrap().orphans.is_empty());
    }
}

#[tokio::test]
async fn the_originals_go_once_they_have_settled_and_a_trickle_leaves_one_entry() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    for offset in 0..40 {
        lake.write_each(offset..offset + 1).await;
        lake.commit().await;
    }
    assert_eq!(lake.repoint().await.again_at_ms, Some(lake.cluster.now_ms() + SETTLE_MS));
    lake.hand_over().await;
    assert_eq!((lake.blobs("").await.len(), lake.entries().await.len()), (0, 3));

    lake.table.rewrite(|_| true);
    lake.repoint().await;

    assert_eq!(lake.entries().await.iter().map(|entry| entry.size).collect::<Vec<_>>(), [200]);
    assert_eq!(lake.stored().await, numbered(0..40));
    let idle = lake.writer().await;
    idle.tap.take_operations();
    idle.repoint().await.unwrap();
    assert_eq!(idle.tap.take_operations().len(), 1, "only the head is read");
}

#[tokio::test]
async fn records_that_are_scattered_over_too_many_files_are_kept_aside() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write(&["v"; 400]).await;
    lake.commit_by(|row| Some(row.offset % 100)).await;
    lake.settle().await;

    lake.repoint().await;

    assert_eq!(lake.entries().await.iter().map(log::Entry::source_count).max(), Some(32));
    assert_eq!(lake.node.values(TOPIC).await, ["v"; 400]);
}

#[tokio::test]
async fn each_record_keeps_its_kind_of_timestamp() {
    let lake = Lake::new(&Limits::STANDARD, &[("message.timestamp.type", "LogAppendTime")]).await;
    for _ in 0..2 {
        lake.write(&["a", "b"]).await;
        lake.cluster.advance(5);
    }
    lake.configure(&[("wadi.lake", "single-copy"), FOR_EVER]).await;
    lake.write(&["c"]).await;
    let read = async || {
        let batches = fetched_batches(&lake.node.fetch(fetch_request(TOPIC, 0, 0)).await);
        let timed = |batch: &Batch| (batch.is_log_append_time(), batch.records().map(Result::unwrap).collect());
        batches.iter().map(timed).collect::<Vec<(bool, Vec<Record>)>>()
    };
    let before = read().await;

    lake.hand_over().await;

    assert_eq!(before.iter().map(|(is_brokers, _)| *is_brokers).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(read().await, before);
    assert_eq!(lake.blobs("").await, []);
}

#[tokio::test]
async fn a_fetch_keeps_to_its_limit_however_well_the_table_compresses() {
    let (lake, value) = (Lake::new(&Limits::STANDARD, &[]).await, "x".repeat(10_000));
    for _ in 0..5 {
        lake.write(&[value.as_str(); 50]).await;
    }
    lake.hand_over().await;
    let mut request = fetch_request(TOPIC, 0, 120);
    request.topics[0].partitions[0].partition_max_bytes = 200_000;

    let data = lake.node.fetch(request).await;

    assert!((130_000..=200_000).contains(&data.records.as_ref().unwrap().len()));
    assert!((115..=120).contains(&fetched_batches(&data)[0].base_offset()));
    assert_eq!(lake.node.values(TOPIC).await.len(), 250);
}

#[tokio::test]
async fn a_file_that_another_engine_drops_is_named_and_kept_and_never_skipped() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    for first in [0, 2, 4] {
        lake.write_each(first..first + 2).await;
        lake.hand_over().await;
    }

    lake.table.take("file-1");

    assert_eq!(lake.repoint().await.dropped, ["file-1"]);
    lake.writer().await.collect().await.unwrap();
    assert_eq!(lake.stored().await, numbered(0..6));

    lake.table.stored.lock().unwrap().remove("file-1");

    assert_eq!(fetched_batches(&lake.node.fetch(fetch_request(TOPIC, 0, 0)).await)[0].last_offset(), 1);
    assert_eq!(consume(&lake.node, 2, true).await, Err(ErrorCode::KAFKA_STORAGE_ERROR));
    let faults = lake.faults().await;
    assert!(faults.len() == 1 && faults[0].contains("file-1 has been removed"), "{faults:?}");
    assert_eq!(lake.repoint().await.dropped, ["file-1"]);

    lake.delete_before(4).await;

    assert_eq!(lake.repoint().await, Repointed::default());
    assert_eq!((lake.stored().await, lake.faults().await), (numbered(4..6), vec![]));
}

#[tokio::test]
async fn a_file_that_is_changed_in_place_is_refused() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write_each(0..3).await;
    lake.hand_over().await;

    lake.table.stored.lock().unwrap().get_mut("file-0").unwrap().remove(1);

    assert_eq!(consume(&lake.node, 0, true).await, Err(ErrorCode::KAFKA_STORAGE_ERROR));
    assert!(lake.faults().await[0].contains("file-0 has been changed"));
}

#[tokio::test]
async fn the_topics_retention_moves_the_start_without_a_lake_and_frees_no_file() {
    let lake = Lake::new(&Limits::STANDARD, &[("retention.ms", "28800000")]).await;
    for first in [0, 2] {
        lake.write_each(first..first + 2).await;
        lake.hand_over().await;
        lake.after(3 * HOUR_MS).await;
    }
    let (without_lake, files) = (lake.cluster.node().await, lake.table.paths());

    lake.cluster.advance(4 * HOUR_MS);
    without_lake.upkeep().await;

    assert_eq!((lake.stored().await, lake.entries().await.len()), (numbered(2..4), 1));
    lake.writer().await.collect().await.unwrap();
    assert_eq!(lake.table.paths(), files);
    lake.after(DAY_MS).await;
    assert_eq!(lake.head().await.archive, None);
}

#[tokio::test]
async fn the_tables_retention_moves_the_start_first_and_never_past_a_row_that_stays() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write_each(0..6).await;
    // The last record has an old timestamp.
    lake.commit_by(|row| Some([0, 0, 1, 1, 1, 2][row.offset as usize])).await;
    lake.hand_over().await;
    let files = lake.table.files(true);

    let may_go = lake.writer().await.topic.let_go(0, &[files[0].clone(), files[2].clone()], 2).await;

    assert_eq!(may_go.unwrap(), [true, false]);
    lake.table.take("file-0");
    lake.writer().await.collect().await.unwrap();
    assert_eq!(lake.table.paths(), ["file-1", "file-2"]);
    assert_eq!(lake.repoint().await, Repointed::default());
    assert_eq!(lake.stored().await, numbered(2..6));
}

#[tokio::test]
async fn after_single_copy_ends_old_ranges_follow_their_files_and_can_be_compacted() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write(&["a=1", "b=2"]).await;
    lake.hand_over().await;
    lake.configure(&[("wadi.lake", "copy"), FOR_EVER]).await;
    lake.write(&["a=3"]).await;
    lake.table.rewrite(|_| true);

    lake.hand_over().await;

    let paths = |entry: &log::Entry| entry.lake_parts().iter().map(|part| part.range.path.clone()).collect();
    assert_eq!(lake.entries().await.iter().map(paths).collect::<Vec<String>>(), ["file-1", ""]);
    lake.configure(&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")]).await;
    lake.settle().await;
    assert_eq!(lake.stored().await, ["1 b=2", "2 a=3"]);
    lake.audit().await;
}

#[tokio::test]
async fn a_head_with_single_copy_ranges_is_in_a_format_that_older_releases_refuse() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    let key = Key::new(format!("default/log/{}", lake.partition), "head");
    let format = async || lake.cluster.store.table.get(&key).await.unwrap().unwrap().value[0];
    lake.write_each(0..1).await;
    assert_eq!(format().await, 1);

    lake.hand_over().await;
    lake.write_each(1..2).await;

    assert_eq!(format().await, 2);
}

struct LakeFunction(Broker);

#[async_trait]
impl LakeCaller for LakeFunction {
    async fn call(&self, request: Bytes) -> Result<Bytes, String> {
        let reply = self.0.serve_lake_read(request).await;
        assert!(reply.len() <= 4 * 1024 * 1024);
        Ok(reply)
    }
}

#[tokio::test]
async fn a_process_without_the_lake_reads_through_one_that_has_it_or_says_what_it_lacks() {
    let (lake, large) = (Lake::new(&Limits::STANDARD, &[("max.message.bytes", "6000000")]).await, "x".repeat(5 << 20));
    lake.write(&[&large]).await;
    lake.write(&["small"]).await;
    lake.hand_over().await;
    let (node, function) = (lake.cluster.node().await, lake.cluster.node().await.broker);
    let check = async || log::lake::check_files(&node.context(), TOPIC, 0, 1).await;
    assert!(matches!(check().await, Err(Error::LakeFile(fault)) if fault.contains("--data-lake")));

    function.read_lake_with(lake.table.clone());
    node.broker.read_lake_with(Arc::new(RemoteLake::new(LakeFunction(function))));

    assert!(node.values(TOPIC).await == [large, "small".to_owned()]);
    lake.table.stored.lock().unwrap().clear();
    assert!(matches!(check().await, Err(Error::LakeFile(fault)) if fault.contains("file-0 has been removed")));
}

#[tokio::test]
async fn a_check_of_storage_may_take_longer_than_one_deadline() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write_each(0..3).await;
    lake.hand_over().await;
    let gate = lake.node.tap.hold(|seen| seen.name.contains("|head"));

    let an_hour_passes = async {
        gate.reached().await;
        lake.cluster.advance(HOUR_MS);
        gate.release();
    };
    let (faults, ()) = futures::future::join(lake.faults(), an_hour_passes).await;

    assert_eq!(faults, Vec::<String>::new());
}
