//! Records: each is stored at most once, where its acknowledgement says, in its writer's order, and never after a refusal.

use bytes::Bytes;
use wadi_envelope::Flush;
use wadi_protocol::records::Record;

use super::{History, LogId, TransactionId};
use crate::dice::{below, one_in};
use crate::mix::{RECORD_AGE_MS_MAX, Topic};
use crate::timeline::{Ms, unix_ms};
use crate::trace::{self, ensure};

/// Rises in the order in which records are made.
pub type RecordId = usize;

const KEYS: &[u8] = b"abcdefghijkl";
const BACKDATED_MS: Ms = 2 * RECORD_AGE_MS_MAX;

#[derive(Clone, Copy)]
pub struct Draft {
    pub writer: usize,
    pub topic: Topic,
    /// `None` leaves it to the key.
    pub partition: Option<i32>,
    pub transaction: Option<TransactionId>,
    /// The group that made it, and the record that it is a copy of.
    pub source: Option<(&'static str, RecordId)>,
}

pub struct Sent {
    pub draft: Draft,
    pub key: u8,
    /// `None` for a tombstone.
    pub value: Option<Bytes>,
    /// Whether its time is further back than a topic of `CreateTime` allows.
    pub is_backdated: bool,
    /// How many of its sendings were not surely refused.
    attempts: usize,
    /// More than one only if its topic was created again between two sendings.
    pub places: Vec<(LogId, i64)>,
}

impl Sent {
    fn key(&self) -> &'static [u8] {
        &KEYS[usize::from(self.key)..][..1]
    }
}

impl History {
    pub fn new_writer(&mut self) -> usize {
        self.writers += 1;
        self.writers
    }

    pub fn new_record(&mut self, draft: Draft) -> RecordId {
        let (id, key) = (self.records.len(), below(KEYS.len()) as u8);
        let value = (!one_in(10)).then(|| format!(r#"{{"id":{id}}}"#).into());
        self.records.push(Sent { draft, key, value, is_backdated: false, attempts: 0, places: Vec::new() });
        if let Some(transaction) = draft.transaction {
            self.transactions[transaction].records.push(id);
        }
        id
    }

    pub fn backdate(&mut self, id: RecordId) {
        self.records[id].is_backdated = true;
    }

    /// A batch that starts with this record has been refused for its age.
    pub fn refused_as_old(&self, id: RecordId) {
        let Sent { draft, is_backdated, .. } = &self.records[id];
        ensure!(*is_backdated, "unexpected-error", "record {id} is said to be too old");
        self.topic_id(draft.topic).into_iter().for_each(|topic_id| self.judged_under(topic_id, id, false));
    }

    /// Its id is in a header, where a tombstone has it too.
    pub fn record(&self, id: RecordId) -> Record {
        let sent = &self.records[id];
        let (key, header) = (Bytes::from_static(sent.key()), Bytes::copy_from_slice(&(id as u32).to_be_bytes()));
        let timestamp = unix_ms() - if sent.is_backdated { BACKDATED_MS } else { 0 };
        let headers = vec![(Bytes::from_static(b"id"), Some(header))];
        Record { offset: 0, timestamp, key: Some(key), value: sent.value.clone(), headers }
    }

    /// `None` unless it is, byte for byte, a record that was made here.
    pub fn recognise(&self, record: &Record) -> Option<RecordId> {
        let [(_, Some(header))] = &record.headers[..] else { return None };
        let id = u32::from_be_bytes(header[..].try_into().ok()?) as usize;
        let sent = self.records.get(id)?;
        (record.key.as_deref() == Some(sent.key()) && record.value == sent.value).then_some(id)
    }

    pub fn sending(&mut self, records: &[RecordId]) {
        records.iter().for_each(|id| self.records[*id].attempts += 1);
    }

    /// The handlers know a resent flush's batches by their positions, so a copy may differ only in what it follows.
    pub fn flush_sent(&mut self, flush: &Flush) {
        let mut copy = flush.clone();
        copy.partitions.iter_mut().for_each(|share| share.after = None);
        trace::count("flushes", if self.flushes.contains_key(&flush.id) { "resent" } else { "new" });
        if let Some(first) = self.flushes.get(&flush.id) {
            return ensure!(*first == copy, "duplicated-write", "two copies of flush {:?} differ", flush.id);
        }
        self.flushes.insert(flush.id, copy);
    }

    /// One sending was answered with "surely not written".
    pub fn refused(&mut self, records: &[RecordId]) {
        for &id in records {
            let Sent { attempts, places, .. } = &mut self.records[id];
            *attempts -= 1;
            ensure!(
                *attempts > 0 || places.is_empty(),
                "refused-write",
                "record {id} was refused, and is at {places:?}"
            );
        }
    }

    pub fn acknowledged(&mut self, records: &[RecordId], partition: i32, base_offset: i64) {
        for (&id, offset) in records.iter().zip(base_offset..) {
            trace::count("records", "acknowledged");
            let Sent { draft, places, .. } = &self.records[id];
            let Some(&(log, _)) = places.iter().find(|(log, at)| (log.partition, *at) == (partition, offset)) else {
                let is_unseen = draft.topic == Topic::Churn
                    && self.logs.iter().any(|(id, log)| id.partition == partition && log.is_unseen(offset));
                let checker = if places.is_empty() { "lost-write" } else { "offsets-disagree" };
                ensure!(
                    is_unseen,
                    checker,
                    "record {id} was acknowledged at {partition}@{offset}, and is at {places:?}"
                );
                continue;
            };
            let offsets = self.acknowledged.entry((draft.writer, log)).or_default();
            offsets.insert(id, offset);
            let earlier = offsets.range(..id).next_back().filter(|(_, at)| **at > offset);
            if let Some((other, at)) = earlier.or(offsets.range(id + 1..).next().filter(|(_, at)| **at < offset)) {
                trace::fail("reordered-write", format!("in {log}, record {id} is at {offset} and {other} at {at}"));
            }
        }
    }

    pub(super) fn record_appended(&mut self, id: RecordId, log: LogId, offset: i64) {
        trace::count("records", "stored");
        let Sent { draft, attempts, places, .. } = &mut self.records[id];
        let is_new = places.iter().all(|(other, _)| other.topic_id != log.topic_id);
        ensure!(is_new, "duplicated-write", "record {id} is at {places:?}, and again at {offset}");
        ensure!(*attempts > 0, "refused-write", "record {id} was refused, and has landed in {log} at {offset}");
        // Only the client's own retry may take a record into the next topic of the same name.
        ensure!(*attempts > places.len(), "duplicated-write", "record {id} is at {places:?}, and again in {log}");
        let is_in_place = draft.partition.is_none_or(|partition| partition == log.partition)
            && self.topics.get(&log.topic_id).is_some_and(|known| known.topic == draft.topic);
        ensure!(is_in_place, "garbled-record", "record {id} was not sent to {log}");
        let has_ended = draft.transaction.is_some_and(|transaction| self.transactions[transaction].has_ended);
        ensure!(!has_ended, "torn-transaction", "record {id} has landed in {log} after its transaction's end");
        places.push((log, offset));
    }
}
