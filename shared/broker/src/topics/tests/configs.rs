use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wadi_protocol::messages::incremental_alter_configs::{AlterConfigsResource, AlterableConfig, Request};
use wadi_protocol::records::Compression;

use super::*;
use crate::error::{Error, Result};
use crate::testing::Cluster;
use crate::topics::config::TOPIC_SETTINGS;
use crate::topics::{TopicConfig, testing};

fn check(settings: &[(&str, &str)]) -> Result<TopicConfig> {
    TopicConfig::check(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
}

async fn set(node: &Node, name: &str, value: &str) -> ErrorCode {
    let configs = vec![AlterableConfig { name: name.to_owned(), config_operation: 0, value: Some(value.to_owned()) }];
    let resources = vec![AlterConfigsResource { resource_type: 2, resource_name: "t".to_owned(), configs }];
    ask!(node, IncrementalAlterConfigs, 1, Request { resources, validate_only: false }).responses[0].error_code
}

#[test]
fn every_default_is_valid_and_changes_nothing() {
    let defaults: Vec<_> = TOPIC_SETTINGS.iter().map(|setting| (setting.name, setting.default)).collect();
    assert!(defaults.is_sorted());

    let spelled_out = check(&defaults).unwrap();

    assert!(spelled_out.overrides.values().eq(defaults.iter().map(|(_, default)| default)));
    assert_eq!(TopicConfig { overrides: Default::default(), ..spelled_out }, check(&[]).unwrap());
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (name, value) in [
        ("retention.ms", "-2"),
        ("retention.ms", "1.5"),
        ("retention.ms", ""),
        ("retention.bytes", "9223372036854775808"),
        ("max.message.bytes", "17825793"),
        ("min.cleanable.dirty.ratio", "NaN"),
        ("cleanup.policy", "compact,shred"),
        ("compression.type", "GZIP"),
        ("compression.gzip.level", "0"),
        ("preallocate", "yes"),
        ("min.insync.replicas", "0"),
        ("leader.replication.throttled.replicas", "*,0:1"),
        ("wadi.storage.class", "tape"),
        ("no.such.thing", "1"),
    ] {
        let Err(Error::Kafka(ErrorCode::INVALID_CONFIG, message)) = check(&[(name, value)]) else {
            panic!("{name}={value}")
        };
        assert!(message.contains(name), "{message}");
    }
    assert!(check(&[("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "1")]).is_err());
}

#[test]
fn settings_that_depend_on_others_are_resolved() {
    let config = check(&[
        ("cleanup.policy", " compact , delete"),
        ("compression.type", "zstd"),
        ("compression.zstd.level", "7"),
        ("compression.gzip.level", "2"),
        ("message.timestamp.difference.max.ms", "100"),
        ("message.timestamp.after.max.ms", "5"),
    ])
    .unwrap();

    assert!(config.compacts && config.deletes);
    assert_eq!(config.overrides["cleanup.policy"], "compact,delete");
    assert_eq!((config.compression, config.compression_level), (Some(Compression::Zstd), Some(7)));
    assert_eq!((config.timestamp_before_max_ms, config.timestamp_after_max_ms), (100, 5));
}

#[tokio::test]
async fn only_a_change_to_cleaning_lists_a_job_and_it_does_so_first() {
    let node = Cluster::new().node().await;
    testing::create(&node, "t", 1, &[]).await;
    for (name, expected) in
        [("max.message.bytes", &["default/topics"][..]), ("retention.ms", &["_global/due", "default/topics"])]
    {
        node.tap.take_operations();

        assert_eq!(set(&node, name, "1000").await, ErrorCode::NONE);

        let operations = node.tap.operations();
        let writes = operations.iter().filter(|operation| operation.kind.is_write());
        assert_eq!(writes.map(|write| write.name.split_once('|').unwrap().0).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn racing_changes_to_two_settings_both_hold() {
    let cluster = Cluster::new();
    let (slow, fast) = (cluster.node().await, cluster.node().await);
    testing::create(&fast, "t", 1, &[]).await;
    let gate = slow.tap.hold(|operation| operation.kind.is_write());

    futures::join!(set(&slow, "retention.ms", "1"), async {
        gate.reached().await;
        set(&fast, "retention.bytes", "2").await;
        gate.release();
    });

    let config = find(&fast, "t").await.unwrap().config;
    assert_eq!((config.retention_ms, config.retention_bytes), (1, 2));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_accepted_reads_back_the_same(
        setting in 0..TOPIC_SETTINGS.len(),
        value in r" ?([+-]?[0-9]{1,19}|0?\.[0-9]{1,9}(e-9)?|(?i:true|false)|((compact|delete|0:1|\*) ?,?){0,3}|\PC{0,4}) ?",
    ) {
        if let Ok(config) = check(&[(TOPIC_SETTINGS[setting].name, &value)]) {
            prop_assert_eq!(TopicConfig::check(config.overrides.clone()), Ok(config));
        }
    }
}
