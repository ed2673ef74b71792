//! A topic's settings: checked as text on their way in, and typed for the code that obeys them.

pub mod broker;
mod catalog;
mod definition;
mod description;
mod edits;

use std::collections::BTreeMap;
use std::str::FromStr;

use wadi_protocol::records::Compression;

pub use catalog::TOPIC_SETTINGS;
use definition::elements;
pub use definition::{Definition, Kind, invalid, quoted};
pub use description::{Entry, Source};
pub use edits::{Edit, Edits};

use crate::error::Result;
use crate::lake::LakeSettings;
use crate::schemas::Framing;

/// The settings that were given a value, by name.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub deletes: bool,
    pub compacts: bool,
    /// Negative: no limit.
    pub retention_ms: i64,
    /// Negative: no limit.
    pub retention_bytes: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None`: as the producer sent it.
    pub compression: Option<Compression>,
    /// For `compression`. `None`: the codec's default.
    pub compression_level: Option<i32>,
    pub down_conversion: bool,
    pub inline: bool,
    pub sql_records: bool,
    pub key_framing: Framing,
    pub value_framing: Framing,
    /// Records that do not fit their schema go to `TOPIC.dlq`.
    pub dead_letters: bool,
    pub lake: LakeSettings,
    /// What all the above were read from.
    pub overrides: Overrides,
}

impl TopicConfig {
    /// For settings that come from a client.
    pub fn check(mut overrides: Overrides) -> Result<Self> {
        for (name, value) in &mut overrides {
            *value = definition(name)?.check(value)?;
        }
        if overrides.get("compression.gzip.level").is_some_and(|level| level == "0") {
            let message = "Invalid value 0 for configuration compression.gzip.level: it must be -1, or from 1 to 9.";
            return Err(invalid(message.to_owned()));
        }
        let config = Self::read(overrides)?;
        let (min, max) = (config.min_compaction_lag_ms, config.max_compaction_lag_ms);
        if min > max {
            return Err(invalid(format!("min.compaction.lag.ms ({min}) is above max.compaction.lag.ms ({max}).")));
        }
        Ok(config)
    }

    /// Whether retention and compaction would do the same under both.
    pub(super) fn cleans_like(&self, other: &Self) -> bool {
        let cleaning = |config: &Self| {
            let retention = (config.deletes, config.retention_ms, config.retention_bytes);
            let lags = (config.min_compaction_lag_ms, config.max_compaction_lag_ms, config.delete_retention_ms);
            (retention, config.compacts, lags, config.min_cleanable_dirty_ratio, config.lake.is_on())
        };
        cleaning(self) == cleaning(other)
    }

    /// For settings that were checked before they were stored.
    pub(super) fn read(overrides: Overrides) -> Result<Self> {
        let values = Values(&overrides);
        let policy: Vec<&str> = elements(values.text("cleanup.policy")?).collect();
        let (compression, level_name) = match values.text("compression.type")? {
            "uncompressed" => (Some(Compression::None), None),
            "gzip" => (Some(Compression::Gzip), Some("compression.gzip.level")),
            "snappy" => (Some(Compression::Snappy), None),
            "lz4" => (Some(Compression::Lz4), None),
            "zstd" => (Some(Compression::Zstd), Some("compression.zstd.level")),
            _ => (None, None),
        };
        let level_name = level_name.filter(|name| overrides.contains_key(*name));
        let level = level_name.map(|name| values.parsed(name)).transpose()?;
        Ok(Self {
            max_message_bytes: values.parsed("max.message.bytes")?,
            deletes: policy.contains(&"delete"),
            compacts: policy.contains(&"compact"),
            retention_ms: values.parsed("retention.ms")?,
            retention_bytes: values.parsed("retention.bytes")?,
            delete_retention_ms: values.parsed("delete.retention.ms")?,
            min_compaction_lag_ms: values.parsed("min.compaction.lag.ms")?,
            max_compaction_lag_ms: values.parsed("max.compaction.lag.ms")?,
            min_cleanable_dirty_ratio: values.parsed("min.cleanable.dirty.ratio")?,
            log_append_time: values.text("message.timestamp.type")? == "LogAppendTime",
            timestamp_before_max_ms: values.timestamp_bound("message.timestamp.before.max.ms")?,
            timestamp_after_max_ms: values.timestamp_bound("message.timestamp.after.max.ms")?,
            compression,
            compression_level: level.filter(|level| (compression, *level) != (Some(Compression::Gzip), -1)),
            down_conversion: values.parsed("message.downconversion.enable")?,
            inline: values.text("wadi.storage.class")? == "inline",
            sql_records: values.parsed("wadi.sql.records")?,
            key_framing: Framing::of_setting(values.text("confluent.key.schema.validation")?),
            value_framing: Framing::of_setting(values.text("confluent.value.schema.validation")?),
            dead_letters: values.text("wadi.schema.on.invalid")? == "dlq",
            lake: LakeSettings::read(
                values.text("wadi.lake")?,
                values.text("wadi.lake.partitioning")?,
                values.parsed("wadi.lake.retention.ms")?,
            )?,
            overrides,
        })
    }
}

pub fn definition(name: &str) -> Result<&'static Definition> {
    let position = TOPIC_SETTINGS.binary_search_by_key(&name, |definition| definition.name);
    position
        .map(|index| &TOPIC_SETTINGS[index])
        .map_err(|_| invalid(format!("Unknown topic config name: {}", quoted(name))))
}

/// Overrides, with the defaults behind them.
struct Values<'a>(&'a Overrides);

impl Values<'_> {
    fn text(&self, name: &str) -> Result<&str> {
        self.0.get(name).map_or_else(|| Ok(definition(name)?.default), |value| Ok(value.as_str()))
    }

    fn parsed<T: FromStr>(&self, name: &str) -> Result<T> {
        let text = self.text(name)?;
        text.parse().map_err(|_| invalid(format!("{name} is {}", quoted(text))))
    }

    /// The older setting bounds both directions, unless a newer one has a bound of its own.
    fn timestamp_bound(&self, name: &str) -> Result<i64> {
        match self.parsed(name)? {
            i64::MAX => self.parsed("message.timestamp.difference.max.ms"),
            bound => Ok(bound),
        }
    }
}
