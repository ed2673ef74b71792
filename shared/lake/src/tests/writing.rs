use std::time::Duration;

use wadi_broker::lake::LakeFormat;
use wadi_broker::registry::{Compatibility, Draft, Format, Named};
use wadi_tables::Files;

use super::rig::{DAY_MS, FORMATS, Rig, TOPIC, dense};
use crate::LakeProgress;

const ID: &str = r#"{"name":"id","type":"long"}"#;
const NOTE: &str = r#"{"name":"note","type":"string","default":""}"#;

fn avro(fields: &[&str]) -> String {
    format!(r#"{{"type":"record","name":"Event","fields":[{}]}}"#, fields.join(","))
}

fn draft(text: String) -> Draft {
    Draft { format: Format::Avro, text, references: Vec::new(), id: None, version: None }
}

fn set_file(rig: &Rig, text: String) {
    *rig.world.schema_file.lock().unwrap() = Some(text);
}

#[tokio::test]
async fn all_partitions_go_in_with_one_commit_and_a_file_for_each_day() {
    for format in FORMATS {
        let rig = Rig::new(format).await;
        rig.produce(0, b"{}").await;
        rig.catch_up().await;
        let version = rig.table().await.version();

        for partition in 0..2 {
            rig.produce_at(partition, (0..60).map(|number| (number % 20 * DAY_MS, b"{}".to_vec()))).await;
        }
        rig.catch_up().await;

        assert_eq!(rig.rows().await, dense([61, 60]), "{format:?}");
        assert_eq!((rig.table().await.version(), rig.data_files().await.len()), (version + 1, 41), "{format:?}");
    }
}

#[tokio::test]
async fn a_round_that_is_short_of_time_commits_a_wave_and_goes_on_at_once() {
    let rig = Rig::new(LakeFormat::Parquet).await;
    for _ in 0..40 {
        rig.produce(0, &[0; 1_000_000]).await;
    }
    let task = rig.due().await.remove(0);

    assert_eq!(rig.lake.work(&task, Duration::ZERO).await, Ok(LakeProgress::MoreDue));
    assert!((1..20).contains(&rig.status().await.lag));
    assert_eq!(rig.lake.work(&task, Duration::ZERO).await, Ok(LakeProgress::Settled));
    assert_eq!(rig.rows().await, dense([40, 0]));
}

#[tokio::test]
async fn a_registered_change_evolves_the_table_and_an_incompatible_one_is_refused_at_any_level() {
    for format in FORMATS {
        let rig = Rig::new(format).await;
        for (fields, value) in [(&[ID][..], &b"\0\0\0\0\x01\x02"[..]), (&[ID, NOTE], b"\0\0\0\0\x02\x04\x02x")] {
            rig.session().await.registry().register("t-value", &draft(avro(fields))).await.unwrap();
            rig.produce(0, value).await;
            rig.catch_up().await;
        }
        assert_eq!((rig.columns().await, rig.rows().await), (vec!["id".into(), "note".into()], dense([2, 0])));

        let (session, other) = (rig.session().await, draft(avro(&[r#"{"name":"id","type":"boolean"}"#])));
        let registry = session.registry();
        registry.set_compatibility(None, Compatibility::named("NONE")).await.unwrap();
        assert!(registry.register("t-value", &other).await.unwrap_err().to_string().contains("table"));
        rig.configure(TOPIC, "wadi.lake", "off").await;
        registry.register("t-value", &other).await.unwrap();
    }
}

#[tokio::test]
async fn a_backlog_is_read_with_the_schema_file_that_it_was_written_under() {
    let rig = Rig::new(LakeFormat::Iceberg).await;
    set_file(&rig, avro(&[ID]));
    rig.produce(0, b"\x02").await;
    rig.catch_up().await;

    rig.produce(0, b"\x04").await;
    set_file(&rig, avro(&[ID, NOTE]));
    rig.produce(0, b"\x06\x02x").await;
    rig.catch_up().await;

    assert_eq!((rig.columns().await, rig.rows().await), (vec!["id".into(), "note".into()], dense([3, 0])));
    assert!(rig.status().await.warnings.is_empty());
}

#[tokio::test]
async fn a_broken_or_incompatible_schema_file_is_reported_and_loses_nothing() {
    let rig = Rig::new(LakeFormat::Iceberg).await;
    set_file(&rig, avro(&[ID]));
    rig.produce(0, b"\x02").await;
    set_file(&rig, "{".to_owned());
    rig.lake.work(&rig.due().await[0], Duration::MAX).await.unwrap();
    assert!(rig.status().await.problem.unwrap().contains("t.avsc is broken"));

    set_file(&rig, avro(&[ID]));
    rig.catch_up().await;
    set_file(&rig, avro(&[r#"{"name":"id","type":"string"}"#]));
    rig.produce(0, b"\x02x").await;
    rig.catch_up().await;

    assert_eq!(rig.rows().await, dense([2, 0]));
    assert!(rig.status().await.warnings[0].contains("incompatible"));
}

#[tokio::test]
async fn a_record_that_cannot_be_a_row_goes_to_the_dead_letters_which_may_be_a_table_too() {
    let rig = Rig::new(LakeFormat::Delta).await;
    set_file(&rig, avro(&[r#"{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}}"#]));
    let latest = b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    for value in [&b"\x02"[..], latest, b"\x04"] {
        rig.produce(0, value).await;
    }
    rig.catch_up().await;
    assert_eq!((rig.rows().await, rig.status().await.dead_letters), (vec![(0, 0), (0, 2)], 1));

    rig.configure("t.dlq", "wadi.lake", "copy").await;
    rig.catch_up().await;

    let letters = rig.topic("t.dlq").await;
    let records = letters.readers(&[(0, 0)]).await.unwrap()[0].slice(&letters, 1000, |_| true).await.unwrap();
    let header =
        |name: &str| records[0].headers.iter().find(|(key, _)| key.ends_with(name.as_bytes())).unwrap().1.clone();
    assert_eq!((records.len(), records[0].value.as_deref()), (1, Some(&latest[..])));
    assert_eq!(header(".offset").unwrap(), "1");
    assert!(header(".reason").unwrap().starts_with(b"The record can't become a row"));
    assert_eq!(rig.lake.table(&letters).await.unwrap().unwrap().files().await.unwrap().len(), 1);
    assert!(rig.broker.lake_topic("default", "t.dlq.dlq").await.unwrap().is_none());
}

#[tokio::test]
async fn a_table_that_was_removed_is_built_again_from_every_partition() {
    let rig = Rig::new(LakeFormat::Delta).await;
    rig.produce(0, b"{}").await;
    rig.produce(1, b"{}").await;
    rig.catch_up().await;
    let all: Vec<String> = rig.files.list("", None, 1000).await.unwrap().into_iter().map(|file| file.path).collect();
    rig.files.delete(&all).await.unwrap();

    rig.produce(0, b"{}").await;
    rig.catch_up().await;

    assert_eq!(rig.rows().await, dense([2, 1]));
}
