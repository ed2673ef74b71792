//! A topic's settings: once a change is acknowledged, no later write is accepted or refused under the old ones.
//!
//! `message.timestamp.type` stands for them all. A stored batch shows it, and only `CreateTime` refuses an old record.

use wadi_protocol::Uuid;

use super::{History, RecordId};
use crate::trace::{self, ensure};

#[derive(Clone, Copy, Default)]
pub struct Stamping {
    is_log_append_time: bool,
    changes: usize,
    /// The first record that was made after the stored value had been acknowledged.
    binds_from: Option<RecordId>,
}

impl History {
    /// Takes note of a topic's item as it lands.
    pub(super) fn settings_written(&mut self, topic_id: Uuid, is_log_append_time: bool) {
        let stamping = self.stampings.entry(topic_id).or_default();
        if stamping.is_log_append_time != is_log_append_time {
            *stamping = Stamping { is_log_append_time, changes: stamping.changes + 1, binds_from: None };
        }
    }

    pub fn stamping(&self, topic_id: Uuid) -> Stamping {
        self.stampings.get(&topic_id).copied().unwrap_or_default()
    }

    /// `before` is from when it was asked for. It promises nothing if an earlier request has landed late, and undone it.
    pub fn stamping_acknowledged(&mut self, topic_id: Uuid, before: Stamping, is_log_append_time: bool) {
        let stamping = self.stampings.entry(topic_id).or_default();
        if stamping.is_log_append_time == is_log_append_time && stamping.changes <= before.changes + 1 {
            trace::count("settings", "acknowledged");
            stamping.binds_from.get_or_insert(self.records.len());
        }
    }

    /// A record has been accepted or refused as only this value would have it.
    pub fn judged_under(&self, topic_id: Uuid, record: RecordId, is_log_append_time: bool) {
        let stamping = self.stamping(topic_id);
        let is_bound = stamping.binds_from.is_some_and(|from| from <= record);
        let is_true = !is_bound || stamping.is_log_append_time == is_log_append_time;
        ensure!(is_true, "stale-settings", "record {record} met the settings that {topic_id} had before its change");
    }
}
