//! Each partition as it would be without retention or compaction, and what those may take from it.

use std::collections::BTreeMap;
use std::fmt;

use wadi_protocol::Uuid;
use wadi_protocol::records::Batch;

use super::{History, RecordId};
use crate::mix::Topic;
use crate::timeline::{Ms, unix_ms};
use crate::trace::{self, ensure, note};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId {
    pub topic_id: Uuid,
    pub partition: i32,
}

impl fmt::Display for LogId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.topic_id, self.partition)
    }
}

pub struct Incarnation {
    pub topic: Topic,
    life: Life,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    /// The administrator has not seen it: it may be the work of a late CreateTopics.
    Unconfirmed,
    Alive,
    Doomed,
    Deleted,
}

/// The most that was ever asked for, since a change of settings takes effect at no known time.
#[derive(Clone, Default)]
pub struct Policy {
    pub compacts: bool,
    pub retention_ms: Option<Ms>,
    pub limits_bytes: bool,
    /// By partition.
    pub deleted_before: BTreeMap<i32, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Open,
    /// Or written outside a transaction.
    Committed,
    Aborted,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// `None` for a marker.
    pub record: Option<RecordId>,
    pub fate: Fate,
    pub time_ms: i64,
}

#[derive(Default)]
pub struct Log {
    /// By offset.
    pub cells: Vec<Cell>,
    pub start: i64,
    /// By producer id, the offsets that wait for a marker.
    pub open: BTreeMap<i64, Vec<i64>>,
    /// By key, the offset of its last committed record.
    latest: BTreeMap<u8, i64>,
    /// The end by the head. It is past the cells if the topic was hidden for deletion before they could be read.
    pub head_end: i64,
    pub is_sealed: bool,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.cells.len() as i64
    }

    pub fn cell(&self, offset: i64) -> Option<Cell> {
        self.cells.get(usize::try_from(offset).ok()?).copied()
    }

    pub fn first_open(&self) -> Option<i64> {
        self.open.values().filter_map(|offsets| offsets.first().copied()).min()
    }

    pub fn has_unseen(&self) -> bool {
        self.end() < self.head_end
    }

    pub fn is_unseen(&self, offset: i64) -> bool {
        (self.end()..self.head_end).contains(&offset)
    }

    pub fn note_committed(&mut self, key: u8, offset: i64) {
        let latest = self.latest.entry(key).or_default();
        *latest = offset.max(*latest);
    }
}

impl History {
    pub fn policy(&mut self, topic: Topic) -> &mut Policy {
        self.policies.entry(topic).or_default()
    }

    pub fn topic_created(&mut self, topic: Topic, id: Uuid) {
        self.topics.insert(id, Incarnation { topic, life: Life::Alive });
    }

    pub fn topic_deleting(&mut self, id: Uuid) {
        self.topics.entry(id).and_modify(|known| known.life = Life::Doomed);
    }

    pub fn topic_deleted(&mut self, id: Uuid) {
        self.topics.entry(id).and_modify(|known| known.life = Life::Deleted);
    }

    /// The id of the topic that surely has this name now.
    pub fn topic_id(&self, topic: Topic) -> Option<Uuid> {
        self.topics.iter().find(|(_, known)| known.topic == topic && known.life == Life::Alive).map(|(id, _)| *id)
    }

    pub fn is_alive(&self, topic_id: Uuid) -> bool {
        self.topics.get(&topic_id).is_some_and(|known| known.life == Life::Alive)
    }

    pub fn was_deleted(&self, topic_id: Uuid) -> bool {
        self.topics.get(&topic_id).is_some_and(|known| known.life == Life::Deleted)
    }

    pub fn log(&mut self, id: LogId) -> &mut Log {
        self.logs.entry(id).or_default()
    }

    pub fn live_logs(&self) -> impl Iterator<Item = (LogId, Topic, &Log)> {
        let alive = self.logs.iter().filter(|(id, _)| self.is_alive(id.topic_id));
        alive.filter_map(|(id, log)| Some((*id, self.topics.get(&id.topic_id)?.topic, log)))
    }

    /// Takes note of a head as it lands.
    pub(super) fn head_written(&mut self, id: LogId, start: i64, end: i64, is_sealed: bool) {
        let life = self.topics.get(&id.topic_id).map(|known| known.life);
        let log = self.log(id);
        let (old_start, old_end, was_sealed) = (log.start, log.head_end, log.is_sealed);
        log.is_sealed = is_sealed;
        ensure!(is_sealed || !was_sealed, "deleted-topic", "{id} was sealed, and is open again");
        if is_sealed {
            return ensure!(life != Some(Life::Alive), "lost-topic", "{id} was sealed, and nobody is deleting it");
        }
        (log.start, log.head_end) = (start, end);
        ensure!(end == old_end || life != Some(Life::Deleted), "deleted-topic", "{id} grew after its deletion");
        ensure!(start >= old_start && end >= old_end, "lost-write", "{id} went from ..{old_end} to {start}..{end}");
        if let Some(offset) = (old_start..start).find(|offset| !self.may_expire(id, *offset)) {
            trace::fail("lost-write", format!("{id} starts at {start}, and nothing allows {offset} to go"));
        }
    }

    pub(super) fn batch_appended(&mut self, id: LogId, batch: &Batch) {
        let (base, end) = (batch.base_offset(), self.log(id).end());
        ensure!(base == end, "offsets-disagree", "{id} ended at {end}, and its next batch is at {base}");
        let time_ms = batch.max_timestamp();
        if let Some(commits) = batch.marker_commits() {
            note!("{id} offset {base}: marker of {}, commits: {commits}", batch.producer_id());
            self.log(id).cells.push(Cell { record: None, fate: Fate::Committed, time_ms });
            return self.marker_appended(id, batch.producer_id(), commits);
        }
        for record in batch.records() {
            let Some(record) = record.ok().and_then(|record| self.recognise(&record)) else {
                return trace::fail("garbled-record", format!("{id} has a record at {base} that nobody sent"));
            };
            let (offset, draft) = (self.log(id).end(), self.records[record].draft);
            note!("{id} offset {offset}: record {record}, key {}", self.records[record].key);
            self.topics.entry(id.topic_id).or_insert(Incarnation { topic: draft.topic, life: Life::Unconfirmed });
            self.record_appended(record, id, offset);
            self.judged_under(id.topic_id, record, batch.is_log_append_time());
            let key = self.records[record].key;
            let log = self.log(id);
            let fate = if batch.is_transactional() { Fate::Open } else { Fate::Committed };
            log.cells.push(Cell { record: Some(record), fate, time_ms });
            match fate {
                Fate::Open => log.open.entry(batch.producer_id()).or_default().push(offset),
                _ => log.note_committed(key, offset),
            }
        }
    }

    fn policy_of(&self, id: LogId) -> Option<&Policy> {
        self.policies.get(&self.topics.get(&id.topic_id)?.topic)
    }

    /// Whether a consumer that reads past this offset has to be given a record there.
    pub(super) fn is_owed(&self, id: LogId, offset: i64, read_committed: bool) -> bool {
        let Some(log) = self.logs.get(&id) else { return false };
        let Some(Cell { record: Some(record), fate, .. }) = log.cell(offset) else { return false };
        let (sent, compacts) = (&self.records[record], self.policy_of(id).is_some_and(|policy| policy.compacts));
        match fate {
            Fate::Open => true,
            Fate::Aborted => !read_committed && !compacts,
            Fate::Committed => !compacts || (sent.value.is_some() && log.latest.get(&sent.key) == Some(&offset)),
        }
    }

    fn may_expire(&self, id: LogId, offset: i64) -> bool {
        let Some(cell) = self.logs.get(&id).and_then(|log| log.cell(offset)) else { return true };
        let Some(policy) = self.policy_of(id) else { return cell.record.is_none() };
        let is_old = policy.retention_ms.is_some_and(|age_ms| cell.time_ms < unix_ms() + self.skew_ms - age_ms);
        policy.deleted_before.get(&id.partition).is_some_and(|before| offset < *before)
            || (cell.fate != Fate::Open && (is_old || policy.limits_bytes || !self.is_owed(id, offset, false)))
    }
}
