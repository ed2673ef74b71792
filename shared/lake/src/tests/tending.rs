use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use wadi_broker::lake::LakeFormat;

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
