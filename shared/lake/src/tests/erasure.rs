//! An erasure that is killed at its requests to the lake in turn, and a round that stalls over one at its own.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use wadi_broker::erasure::{Criterion, Order, Report, Undecodable};
use wadi_broker::lake::LakeFormat;
use wadi_rows::Footer;
use wadi_tables::Files;

use super::rig::{FORMATS, Rig, Steps, TOPIC};
use crate::Lake;

const THEIRS: &[u8] = br#"{"user":"ann"}"#;
const ANOTHERS: &[u8] = br#"{"user":"bo"}"#;

/// All of them take minutes.
fn steps() -> impl Iterator<Item = i64> {
    (1..).step_by(if std::env::var_os("WADI_TEST_EVERY_STEP").is_some() { 1 } else { 7 })
}

async fn erase(lake: &Lake) -> Result<Report, wadi_broker::Error> {
    let order = Order {
        tenant: "default".to_owned(),
        topic: TOPIC.to_owned(),
        criterion: Criterion::Field { path: "user".to_owned(), value: "ann".to_owned() },
        undecodable: Undecodable::Report,
        is_dry_run: false,
        is_table_gone: false,
    };
    lake.broker().erase(&order, &[lake]).await
}

impl Rig {
    /// The files under the lake that have a row of the person's, whether or not the table names them.
    async fn traces(&self) -> Vec<String> {
        let mut found = Vec::new();
        for file in self.files.list("", None, 100_000).await.unwrap() {
            let bytes = self.files.get(&file.path, None).await.unwrap().unwrap();
            let Ok(footer) = Footer::parse(&bytes) else { continue };
            for (number, group) in footer.groups().iter().enumerate() {
                let part = bytes.slice(group.bytes.start as usize..group.bytes.end as usize);
                let mut look = |row: &wadi_rows::Row<'_>| {
                    found.extend((row.untyped_value() == Some(THEIRS)).then(|| file.path.clone()));
                };
                footer.scan(number, part, &mut look).unwrap();
            }
        }
        found
    }

    /// A file of the person's alone, and one that is shared.
    async fn with_the_person(format: LakeFormat, mode: &str) -> Self {
        let rig = Self::new(format).await;
        rig.configure(TOPIC, "wadi.lake", mode).await;
        rig.produce(0, THEIRS).await;
        rig.catch_up().await;
        rig.produce_at(0, [ANOTHERS, THEIRS, ANOTHERS].map(|value| (rig.now_ms(), value.to_vec()))).await;
        rig.catch_up().await;
        rig.let_hours_pass(1).await;
        assert_eq!(rig.traces().await.len(), 2);
        rig
    }
}

#[tokio::test]
async fn an_erasure_that_is_killed_or_left_in_doubt_loses_nothing_and_the_next_finishes() {
    let modes = FORMATS.map(|format| (format, "copy")).into_iter().chain([(LakeFormat::Parquet, "single-copy")]);
    for ((format, mode), loses_answer) in modes.flat_map(|both| [(both, false), (both, true)]) {
        for step in steps() {
            let (rig, place) = (Rig::with_the_person(format, mode).await, format!("{format:?} {mode}, step {step}"));
            let steps = Arc::new(Steps { left: AtomicI64::new(step), loses_answer, ..Steps::default() });
            let (eraser, _) = rig.writer(steps.clone()).await;
            let is_complete = tokio::select! {
                report = erase(&eraser) => report.is_ok_and(|report| report.causes.is_empty()),
                () = steps.reached.notified() => false,
            };

            if !is_complete {
                assert_eq!(erase(&rig.lake).await.unwrap().causes, [""; 0], "{place}");
            }

            assert_eq!((rig.traces().await, rig.rows().await), (vec![], vec![(0, 1), (0, 3)]), "{place}");
            if steps.left.load(std::sync::atomic::Ordering::SeqCst) > 0 {
                assert!(step > 15, "{place}");
                break;
            }
        }
    }
}

/// The round creates the table, or else it also merges its files.
#[tokio::test]
async fn a_round_that_read_the_person_before_an_erasure_commits_nothing_of_them_after_it() {
    for (format, earlier_commits) in FORMATS.into_iter().flat_map(|format| [(format, 0), (format, 7)]) {
        for step in steps() {
            let (rig, place) = (Rig::new(format).await, format!("{format:?}, {earlier_commits} commits, step {step}"));
            for number in 0..earlier_commits {
                rig.produce(0, if number == 0 { THEIRS } else { ANOTHERS }).await;
                rig.catch_up().await;
            }
            rig.advance(60_000);
            rig.produce_at(0, [THEIRS, ANOTHERS].map(|value| (rig.now_ms(), value.to_vec()))).await;
            let task = rig.due().await.remove(0);
            let steps = Arc::new(Steps { left: AtomicI64::new(step), ..Steps::default() });
            let (writer, _) = rig.writer(steps.clone()).await;
            let mut round = Box::pin(writer.work(&task, Duration::MAX));
            tokio::select! {
                _ = &mut round => break,
                () = steps.reached.notified() => {}
            }

            erase(&rig.lake).await.unwrap();
            steps.released.notify_one();
            drop(round.await);

            rig.catch_up().await;
            let others: Vec<_> = (1..earlier_commits).chain([earlier_commits + 1]).map(|offset| (0, offset)).collect();
            assert_eq!(rig.rows().await, others, "{place}");
        }
    }
}

#[tokio::test]
async fn a_merge_may_come_at_any_step_of_an_erasure() {
    for format in FORMATS {
        for step in steps() {
            let rig = Rig::with_the_person(format, "copy").await;
            let steps = Arc::new(Steps { left: AtomicI64::new(step), ..Steps::default() });
            let (eraser, _) = rig.writer(steps.clone()).await;
            let mut erasure = Box::pin(erase(&eraser));
            tokio::select! {
                _ = &mut erasure => break,
                () = steps.reached.notified() => {}
            }
            for _ in 0..8 {
                rig.produce(0, ANOTHERS).await;
                rig.catch_up().await;
            }
            steps.released.notify_one();

            assert_eq!(erasure.await.unwrap().causes, [""; 0], "{format:?}, step {step}");
            let others = [1].into_iter().chain(3..12).map(|offset| (0, offset)).collect();
            assert_eq!((rig.traces().await, rig.rows().await), (vec![], others), "{format:?}, step {step}");
        }
    }
}

#[tokio::test]
async fn a_damaged_file_is_named_and_the_others_are_erased() {
    let rig = Rig::with_the_person(LakeFormat::Delta, "copy").await;
    let damaged = rig.traces().await.remove(0);
    rig.files.put(&damaged, "not Parquet".into()).await.unwrap();

    let causes = erase(&rig.lake).await.unwrap().causes;

    assert!(matches!(&causes[..], [cause] if cause.contains(&damaged)), "{causes:?}");
    assert_eq!(rig.traces().await, [""; 0]);
}

#[tokio::test]
async fn a_table_that_is_in_another_catalog_is_left_alone_and_reported() {
    let rig = Rig::with_the_person(LakeFormat::Iceberg, "copy").await;
    let without_catalog = Rig::new(LakeFormat::Iceberg).await;
    let lake = Lake::with_files(without_catalog.broker.clone(), rig.files.clone()).await.unwrap();

    let causes = erase(&lake).await.unwrap().causes;

    assert!(matches!(&causes[..], [cause] if cause.contains("--iceberg-catalog")), "{causes:?}");
    assert_eq!(without_catalog.topic(TOPIC).await.metadata_location().await.unwrap(), None);
    assert_eq!(rig.rows().await, [(0, 0), (0, 1), (0, 2), (0, 3)]);
}
