use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use wadi_broker::lake::LakeFormat;
use wadi_tables::Files;

use super::rig::{DAY_MS, FORMATS, Rig, Steps, TOPIC, dense};

#[tokio::test]
async fn a_trickle_leaves_a_file_a_day_and_no_garbage_and_then_rests() {
    for format in FORMATS {
        let rig = Rig::new(format).await;
        for _ in 0..4 {
            for _ in 0..12 {
                rig.produce(0, b"{}").await;
                rig.catch_up().await;
            }
            rig.advance(DAY_MS);
        }
        rig.let_hours_pass(3).await;

        assert_eq!(rig.rows().await, dense([48, 0]), "{format:?}");
        let files = rig.data_files().await.len();
        assert!((4..4 + 8).contains(&files), "{format:?} has {files} files");
        assert_eq!(rig.stored_files().await, files, "{format:?}");
        rig.advance(365 * DAY_MS);
        rig.broker.upkeep(Duration::from_secs(60)).await.unwrap();
        assert!(rig.due().await.is_empty(), "{format:?}");
    }
}

#[tokio::test]
async fn a_table_keeps_its_rows_past_the_topics_retention_until_it_has_its_own() {
    for format in FORMATS {
        let rig = Rig::new(format).await;
        for _ in 0..2 {
            rig.produce(0, b"{}").await;
            rig.catch_up().await;
            rig.advance(10 * DAY_MS);
            rig.let_hours_pass(2).await;
        }
        assert_eq!(rig.rows().await, dense([2, 0]), "{format:?}");

        rig.configure(TOPIC, "wadi.lake.retention.ms", &(15 * DAY_MS).to_string()).await;
        rig.catch_up().await;
        assert_eq!(rig.rows().await, [(0, 1)], "{format:?}");

        rig.advance(6 * DAY_MS);
        rig.let_hours_pass(4).await;
        assert_eq!((rig.rows().await, rig.stored_files().await), (vec![], 0), "{format:?}");
        rig.produce(0, b"{}").await;
        rig.catch_up().await;
        assert_eq!(rig.rows().await, [(0, 2)], "{format:?}");
    }
}

#[tokio::test]
async fn a_nudge_for_a_table_that_has_everything_costs_one_read() {
    let rig = Rig::new(LakeFormat::Iceberg).await;
    rig.produce(0, b"{}").await;
    let task = rig.due().await.remove(0);
    rig.catch_up().await;
    let steps = Arc::<Steps>::default();
    let (writer, tap) = rig.writer(steps.clone()).await;
    tap.take_operations();

    writer.work(&task, Duration::MAX).await.unwrap();

    assert_eq!((tap.take_operations().len(), steps.left.load(Ordering::SeqCst)), (1, 0));
}

#[tokio::test]
async fn another_partitioning_is_applied_or_reported() {
    for format in FORMATS {
        let rig = Rig::new(format).await;
        rig.produce(0, b"{}").await;
        rig.catch_up().await;

        rig.configure(TOPIC, "wadi.lake.partitioning", "none").await;
        rig.produce_at(1, [(0, b"{}".to_vec()), (9 * DAY_MS, b"{}".to_vec())]).await;
        rig.catch_up().await;

        let expected = if format == LakeFormat::Iceberg { (2, 0) } else { (3, 1) };
        assert_eq!((rig.data_files().await.len(), rig.status().await.warnings.len()), expected, "{format:?}");
    }
}

#[tokio::test]
async fn a_table_whose_folder_is_deleted_is_made_again_from_the_log() {
    for format in FORMATS {
        let rig = Rig::new(format).await;
        for partition in [0, 1] {
            rig.produce(partition, b"{}").await;
        }
        rig.catch_up().await;
        let all = rig.files.list("", None, usize::MAX).await.unwrap();
        rig.files.delete(&all.into_iter().map(|file| file.path).collect::<Vec<_>>()).await.unwrap();

        rig.produce(0, b"{}").await;
        rig.catch_up().await;

        assert_eq!(rig.rows().await, dense([2, 1]), "{format:?}");
    }
}

#[tokio::test]
async fn a_chore_that_the_table_forbids_is_a_warning() {
    let rig = Rig::new(LakeFormat::Delta).await;
    rig.produce_at(0, [(0, b"{}".to_vec())]).await;
    rig.catch_up().await;
    let commit = |version: i64| format!("wadi/{TOPIC}/_delta_log/{version:020}.json");
    let first = rig.files.get(&commit(0), None).await.unwrap().unwrap();
    let locked = String::from_utf8_lossy(&first)
        .replace(r#""configuration":{"#, r#""configuration":{"delta.appendOnly":"true","#);
    rig.files.put(&commit(rig.table().await.version() + 1), locked.into()).await.unwrap();
    rig.advance(9 * DAY_MS);

    rig.configure(TOPIC, "wadi.lake.retention.ms", &DAY_MS.to_string()).await;
    rig.catch_up().await;

    assert_eq!(rig.rows().await, [(0, 0)]);
    assert!(rig.status().await.warnings.concat().contains("delta.appendOnly"));
}
