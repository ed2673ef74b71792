//! Transactions: all or nothing, as their producers asked and were told, and each input copied exactly once.

use super::logs::Fate;
use super::{History, LogId, RecordId};
use crate::mix::{Mix, Topic};
use crate::trace::{self, ensure};

pub type TransactionId = usize;

#[derive(Default)]
pub struct Transaction {
    pub records: Vec<RecordId>,
    is_commit_asked: bool,
    /// Its producer has been told so.
    pub has_ended: bool,
    /// Whether it committed, by the first marker, offset or answer that said so.
    outcome: Option<bool>,
}

impl History {
    pub fn new_transaction(&mut self) -> TransactionId {
        self.transactions.push(Transaction::default());
        self.transactions.len() - 1
    }

    pub fn committing(&mut self, id: TransactionId) {
        self.transactions[id].is_commit_asked = true;
    }

    /// EndTxn has succeeded, which it may only once the markers are written.
    pub fn transaction_ended(&mut self, id: TransactionId, commits: bool) {
        trace::count("transactions", if commits { "committed" } else { "aborted" });
        self.transaction_decided(id, commits);
        self.transactions[id].has_ended = true;
        let places = self.transactions[id].records.iter().flat_map(|record| &self.records[*record].places);
        for &(log, offset) in places.filter(|(log, _)| self.is_alive(log.topic_id)) {
            let fate = self.logs.get(&log).and_then(|log| log.cell(offset)).map(|cell| cell.fate);
            ensure!(fate != Some(Fate::Open), "torn-transaction", "{id} has ended, and is open in {log} at {offset}");
        }
    }

    pub(super) fn transaction_decided(&mut self, id: TransactionId, commits: bool) {
        let Transaction { is_commit_asked, outcome, .. } = &mut self.transactions[id];
        ensure!(*is_commit_asked || !commits, "torn-transaction", "{id} committed, and its producer had not asked");
        ensure!(*outcome.get_or_insert(commits) == commits, "torn-transaction", "{id} both committed and aborted");
    }

    pub(super) fn marker_appended(&mut self, id: LogId, producer_id: i64, commits: bool) {
        for offset in self.log(id).open.remove(&producer_id).unwrap_or_default() {
            let cell = &mut self.log(id).cells[offset as usize];
            cell.fate = if commits { Fate::Committed } else { Fate::Aborted };
            let Some(record) = cell.record else { continue };
            let (draft, key) = (self.records[record].draft, self.records[record].key);
            if let Some(transaction) = draft.transaction {
                self.transaction_decided(transaction, commits);
            }
            if commits {
                self.log(id).note_committed(key, offset);
                let is_first = draft.source.is_none_or(|source| self.groups.copied.insert(source));
                ensure!(is_first, "exactly-once", "{:?} was copied again, as record {record}", draft.source);
            }
        }
    }

    /// For when every group has caught up.
    pub fn check_copies(&self, mix: &Mix) {
        for group in mix.groups.iter().filter(|group| group.is_transactional) {
            for (id, _, log) in self.live_logs().filter(|(_, topic, _)| *topic == Topic::Events) {
                for offset in (log.start..log.end()).filter(|offset| self.is_owed(id, *offset, true)) {
                    let record = log.cell(offset).and_then(|cell| cell.record);
                    let is_copied = record.is_some_and(|record| self.groups.copied.contains(&(group.name, record)));
                    ensure!(is_copied, "exactly-once", "{} never copied offset {offset} of {id}", group.name);
                }
            }
        }
    }
}
