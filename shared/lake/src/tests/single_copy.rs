//! Single-copy topics over real Parquet files, in every format.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use wadi_broker::lake::LakeFormat;
use wadi_broker::{LakeRange, LakeRows, UpkeepProgress};
use wadi_protocol::messages::fetch::{FetchPartition, FetchTopic, Request};
use wadi_protocol::{ErrorCode, Response, records};
use wadi_tables::{Commit, History};

use super::rig::{FORMATS, Rig, Steps, TOPIC};

pub async fn single_copy(format: LakeFormat) -> Rig {
    let rig = Rig::new(format).await;
    rig.configure(TOPIC, "wadi.lake", "single-copy").await;
    rig
}

pub fn value(offset: usize) -> Vec<u8> {
    format!("{{ \"n\": {offset} }}").into()
}

/// Partition 0, which must have `count` values and no other.
pub async fn assert_served(rig: &Rig, count: usize, place: &str) {
    let mut values = Vec::new();
    while values.len() < count {
        let asked =
            FetchPartition { fetch_offset: values.len() as i64, partition_max_bytes: 1 << 20, ..Default::default() };
        let topics = vec![FetchTopic { topic: TOPIC.into(), partitions: vec![asked], ..Default::default() }];
        let response = rig.session().await.request(Request { topics, ..Default::default() }, 12).await.unwrap();
        let Response::Fetch(mut response) = response else { panic!("{response:?}") };
        let (data, from) = (response.responses.remove(0).partitions.remove(0), values.len() as i64);
        assert_eq!((data.error_code, data.high_watermark), (ErrorCode::NONE, count as i64), "{place}");
        let all = records::split(data.records.unwrap()).flat_map(|batch| batch.unwrap().records()).map(Result::unwrap);
        values.extend(all.filter(|record| record.offset >= from).map(|record| record.value.unwrap().to_vec()));
        assert!(values.len() as i64 > from, "{place}");
    }
    assert!(values.into_iter().eq((0..count).map(value)), "{place}");
}

async fn settle(rig: &Rig) {
    rig.advance(300_000);
    while rig.broker.upkeep(Duration::from_secs(60)).await.unwrap() == UpkeepProgress::MoreDue {}
}

/// The round commits to a table that the index already names, and repoints several files at once.
async fn survives_a_kill(format: LakeFormat, step: i64) -> bool {
    let rig = single_copy(format).await;
    for offset in 0..7 {
        rig.produce(0, &value(offset)).await;
        rig.catch_up().await;
        if offset == 3 {
            settle(&rig).await;
            rig.catch_up().await;
        }
    }
    rig.produce(0, &value(7)).await;
    settle(&rig).await;
    let (task, steps) = (rig.due().await.remove(0), Arc::new(Steps { left: AtomicI64::new(step), ..Steps::default() }));
    let ((writer, tap), counted) = (rig.writer(steps.clone()).await, steps.clone());
    let gate = tap.hold(move |operation| operation.kind.is_write() && counted.is_picked());

    let is_killed = tokio::select! {
        _ = writer.work(&task, Duration::MAX) => false,
        () = gate.reached() => true,
        () = steps.reached.notified() => true,
    };

    let place = format!("{format:?}, killed at step {step}");
    assert_served(&rig, 8, &place).await;
    rig.let_hours_pass(3).await;
    assert_served(&rig, 8, &place).await;
    assert_eq!((rig.objects().await, rig.stored_files().await), (0, rig.data_files().await.len()), "{place}");
    is_killed
}

#[tokio::test]
async fn race_15_a_single_copy_is_served_and_ends_as_the_only_one_wherever_its_writer_is_killed() {
    for format in FORMATS {
        let mut step = 1;
        while survives_a_kill(format, step).await {
            step += 1;
        }
        assert!(step > 15, "{format:?} has only {step} steps");
    }
}

#[tokio::test]
async fn a_file_of_many_row_groups_is_served_from_any_offset() {
    let (rig, count) = (single_copy(LakeFormat::Iceberg).await, 3000);
    let padded = |offset: usize| [value(offset), vec![b' '; 4000]].concat();
    for first in (0..count).step_by(200) {
        rig.produce_at(0, (first..first + 200).map(|offset| (rig.now_ms(), padded(offset)))).await;
    }

    rig.let_hours_pass(2).await;

    let file = rig.data_files().await.remove(0);
    let reader = crate::single::Reader::new(rig.files.clone());
    let range = LakeRange { path: file.path, file_bytes: file.bytes, base: 900, end: 2500 };
    let rows = reader.records(&[range]).await.unwrap().remove(0).unwrap();
    assert!(rows.into_iter().map(|row| row.value.unwrap().to_vec()).eq((900..2500).map(padded)));
    assert_eq!(rig.objects().await, 0);
}

#[tokio::test]
async fn records_that_were_written_as_a_copy_stay_in_the_engine() {
    let rig = Rig::new(LakeFormat::Delta).await;
    rig.produce(0, &value(0)).await;
    rig.catch_up().await;
    rig.configure(TOPIC, "wadi.lake", "single-copy").await;
    for offset in 1..12 {
        rig.produce(0, &value(offset)).await;
        rig.catch_up().await;
    }

    rig.let_hours_pass(3).await;

    assert_served(&rig, 12, "after the merge").await;
    assert_eq!(rig.objects().await, 1);
    assert!(rig.data_files().await.len() < 8);
}

#[tokio::test]
async fn a_file_that_leaves_the_table_is_in_its_status_and_is_never_collected() {
    for format in FORMATS {
        let rig = single_copy(format).await;
        rig.produce(0, &value(0)).await;
        rig.let_hours_pass(2).await;
        let (mut table, files) = (rig.table().await, rig.data_files().await);

        assert_eq!(table.replace(&files, &[], false).await.unwrap(), Commit::Committed);
        rig.produce(0, &value(1)).await;
        rig.let_hours_pass(2).await;

        let mut table = rig.table().await;
        table.expire(History::None).await.unwrap();
        assert_eq!(crate::single::collect(&rig.topic(TOPIC).await, &mut table).await.unwrap().spared, 1);
        assert!(rig.status().await.warnings.concat().contains(&files[0].path), "{format:?}");
        assert_served(&rig, 2, "after the drop").await;
    }
}
