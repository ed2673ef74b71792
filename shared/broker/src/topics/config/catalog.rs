//! Every topic setting, with the types, ranges and defaults of Kafka 3.9.

use super::definition::Definition;
use super::definition::Kind::{self, Boolean, Int, ListOf, Long, OneOf, Ratio, Replicas, Text};

/// A record of 16 MiB, with room for its key, its headers and the batch around it.
const MESSAGE_BYTES_MAX: i32 = 17 * 1024 * 1024;
const LONG_MAX: &str = "9223372036854775807";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];

pub const fn at_least(min: i32) -> Kind {
    Int(min, i32::MAX)
}

const fn honoured(name: &'static str, kind: Kind, default: &'static str, synonym: &'static str) -> Definition {
    Definition { name, kind, default, synonym: if synonym.is_empty() { None } else { Some(synonym) }, applies: true }
}

pub const fn inert(name: &'static str, kind: Kind, default: &'static str, synonym: &'static str) -> Definition {
    Definition { applies: false, ..honoured(name, kind, default, synonym) }
}

/// In order of name.
#[rustfmt::skip]
pub const TOPIC_SETTINGS: &[Definition] = &[
    honoured("cleanup.policy", ListOf(&["compact", "delete"]), "delete", "log.cleanup.policy"),
    honoured("compression.gzip.level", Int(-1, 9), "-1", "compression.gzip.level"),
    inert("compression.lz4.level", Int(1, 17), "9", "compression.lz4.level"),
    honoured("compression.type", OneOf(CODECS), "producer", "compression.type"),
    honoured("compression.zstd.level", Int(-131_072, 22), "3", "compression.zstd.level"),
    honoured("confluent.key.schema.validation", OneOf(&["auto", "true", "false"]), "false", ""),
    honoured("confluent.value.schema.validation", OneOf(&["auto", "true", "false"]), "auto", ""),
    honoured("delete.retention.ms", Long(0), "86400000", "log.cleaner.delete.retention.ms"),
    inert("file.delete.delay.ms", Long(0), "60000", "log.segment.delete.delay.ms"),
    inert("flush.messages", Long(1), LONG_MAX, "log.flush.interval.messages"),
    inert("flush.ms", Long(0), LONG_MAX, "log.flush.interval.ms"),
    inert("follower.replication.throttled.replicas", Replicas, "", ""),
    inert("index.interval.bytes", at_least(0), "4096", "log.index.interval.bytes"),
    inert("leader.replication.throttled.replicas", Replicas, "", ""),
    inert("local.retention.bytes", Long(-2), "-2", "log.local.retention.bytes"),
    inert("local.retention.ms", Long(-2), "-2", "log.local.retention.ms"),
    honoured("max.compaction.lag.ms", Long(1), LONG_MAX, "log.cleaner.max.compaction.lag.ms"),
    honoured("max.message.bytes", Int(0, MESSAGE_BYTES_MAX), "1048588", "message.max.bytes"),
    honoured("message.downconversion.enable", Boolean, "true", "log.message.downconversion.enable"),
    inert("message.format.version", Text, "3.0-IV1", "log.message.format.version"),
    honoured("message.timestamp.after.max.ms", Long(0), LONG_MAX, "log.message.timestamp.after.max.ms"),
    honoured("message.timestamp.before.max.ms", Long(0), LONG_MAX, "log.message.timestamp.before.max.ms"),
    honoured("message.timestamp.difference.max.ms", Long(0), LONG_MAX, "log.message.timestamp.difference.max.ms"),
    honoured("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", "log.message.timestamp.type"),
    honoured("min.cleanable.dirty.ratio", Ratio, "0.5", "log.cleaner.min.cleanable.ratio"),
    honoured("min.compaction.lag.ms", Long(0), "0", "log.cleaner.min.compaction.lag.ms"),
    inert("min.insync.replicas", at_least(1), "1", "min.insync.replicas"),
    inert("preallocate", Boolean, "false", "log.preallocate"),
    inert("remote.log.copy.disable", Boolean, "false", ""),
    inert("remote.log.delete.on.disable", Boolean, "false", ""),
    inert("remote.storage.enable", Boolean, "false", ""),
    honoured("retention.bytes", Long(i64::MIN), "-1", "log.retention.bytes"),
    honoured("retention.ms", Long(-1), "604800000", "log.retention.ms"),
    inert("segment.bytes", at_least(14), "1073741824", "log.segment.bytes"),
    inert("segment.index.bytes", at_least(4), "10485760", "log.index.size.max.bytes"),
    inert("segment.jitter.ms", Long(0), "0", "log.roll.jitter.ms"),
    inert("segment.ms", Long(1), "604800000", "log.roll.ms"),
    inert("unclean.leader.election.enable", Boolean, "false", "unclean.leader.election.enable"),
    honoured("wadi.lake", OneOf(&["off", "copy", "single-copy", "sink"]), "off", ""),
    honoured("wadi.lake.partitioning", OneOf(&["hour", "day", "month", "none"]), "day", ""),
    honoured("wadi.lake.retention.ms", Long(-1), "-1", ""),
    honoured("wadi.schema.on.invalid", OneOf(&["reject", "dlq"]), "reject", ""),
    honoured("wadi.sql.records", Boolean, "false", ""),
    honoured("wadi.storage.class", OneOf(&["object", "inline"]), "object", ""),
];
