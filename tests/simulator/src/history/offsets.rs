//! Committed offsets: none is lost, and none is put back by a commit that should have been too late.

use std::collections::{BTreeMap, BTreeSet};

use super::{History, LogId, RecordId, TransactionId, triggers};
use crate::timeline::{Ms, now};
use crate::trace::{self, ensure, note};

/// Rises as tenures begin. A commit's metadata holds it, so a stored offset says where it came from.
pub type TenureId = usize;

/// A member's hold on a partition, from when it has read the committed offset.
struct Tenure {
    group: &'static str,
    log: LogId,
    member_id: String,
    /// When the member sent the request that told it of its assignment.
    assigned_at: Ms,
    began_at: Ms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub tenure: TenureId,
    pub offset: i64,
}

/// All the sendings of one position.
struct Commit {
    first_sent_at: Ms,
    /// After this no handler may begin to store it.
    over_at: Ms,
    transaction: Option<TransactionId>,
    was_stored: bool,
    /// In the original protocol, late copies may open the producer's next transaction and put it there, as in Kafka.
    may_return: bool,
}

#[derive(Default)]
pub struct Groups {
    tenures: Vec<Tenure>,
    commits: BTreeMap<Position, Commit>,
    /// By group: every value that each partition's offset has had, and since when.
    stored: BTreeMap<String, BTreeMap<LogId, Vec<(Ms, Position)>>>,
    /// Set once the members have gone for good.
    pub may_expire: bool,
    /// The records of which each transactional group has committed a copy.
    pub copied: BTreeSet<(&'static str, RecordId)>,
}

impl Groups {
    fn values(&self, group: &str, log: LogId) -> &[(Ms, Position)] {
        self.stored.get(group).and_then(|logs| logs.get(&log)).map_or(&[], Vec::as_slice)
    }

    pub fn stored(&self, group: &str, log: LogId) -> Option<i64> {
        self.values(group, log).last().map(|(_, position)| position.offset)
    }
}

impl History {
    /// A member has asked for its new partition's offset at `asked_at`, and has just been told `offset`.
    pub fn tenure_began(
        &mut self,
        (group, member_id, assigned_at): (&'static str, &str, Ms),
        log: LogId,
        asked_at: Ms,
        offset: i64,
    ) -> TenureId {
        let values = self.groups.values(group, log);
        let before = values.partition_point(|(since, _)| *since < asked_at);
        let is_true = (before == 0 && offset == -1)
            || values[before.saturating_sub(1)..].iter().any(|(_, position)| position.offset == offset);
        ensure!(is_true, "rewound-offset", "{group} was told {offset} for {log}, which is at {:?}", values.last());
        self.groups.tenures.push(Tenure { group, log, member_id: member_id.to_owned(), assigned_at, began_at: now() });
        self.groups.tenures.len() - 1
    }

    pub fn commit_sending(&mut self, position: Position, transaction: Option<TransactionId>) {
        let fresh = Commit { first_sent_at: now(), over_at: 0, transaction, was_stored: false, may_return: false };
        self.groups.commits.entry(position).or_insert(fresh).over_at = Ms::MAX;
    }

    pub fn commit_over(&mut self, position: Position, at: Ms) {
        self.groups.commits.entry(position).and_modify(|commit| commit.over_at = at);
    }

    pub fn commit_may_return(&mut self, position: Position) {
        self.groups.commits.entry(position).and_modify(|commit| commit.may_return = true);
    }

    pub fn commit_acknowledged(&self, position: Position) {
        trace::count("offset commits", "acknowledged");
        let was_stored = self.groups.commits.get(&position).is_some_and(|commit| commit.was_stored);
        ensure!(was_stored, "lost-commit", "{position:?} was acknowledged, and never stored");
    }

    /// Takes note of a group's offsets in one topic as they land, by partition and with their metadata.
    pub(super) fn offsets_written(&mut self, group: &str, topic_id: wadi_protocol::Uuid, all: &[(i32, i64, &str)]) {
        let known = self.groups.stored.get(group).into_iter().flat_map(BTreeMap::keys);
        for log in known.filter(|log| log.topic_id == topic_id && self.is_alive(topic_id) && !self.groups.may_expire) {
            let is_kept = all.iter().any(|(partition, ..)| *partition == log.partition);
            ensure!(is_kept, "lost-commit", "the offset of {group} in {log} has gone");
        }
        for &(partition, offset, metadata) in all {
            let (log, new) =
                (LogId { topic_id, partition }, Position { tenure: metadata.parse().unwrap_or(0), offset });
            let old = self.groups.values(group, log).last().map(|(_, position)| *position);
            if old == Some(new) {
                continue;
            }
            note!("{group} is at {new:?} in {log}");
            if group == triggers::GROUP {
                self.trigger_advanced(log, old.map_or(0, |old| old.offset), offset);
            } else {
                self.commit_landed(group, log, old, new);
            }
            self.groups.stored.entry(group.to_owned()).or_default().entry(log).or_default().push((now(), new));
        }
    }

    pub(super) fn offset_pending(&self, position: Position) {
        let commit = self.groups.commits.get(&position);
        let is_open = commit.and_then(|commit| commit.transaction).is_some_and(|id| !self.transactions[id].has_ended);
        let is_excused = commit.is_some_and(|commit| commit.may_return);
        ensure!(is_open || is_excused, "torn-transaction", "{position:?} is pending, and its transaction has ended");
    }

    fn commit_landed(&mut self, group: &str, log: LogId, old: Option<Position>, new: Position) {
        let Groups { tenures, commits, .. } = &mut self.groups;
        let replaced_sent_at = old.and_then(|old| commits.get(&old)).map(|commit| commit.first_sent_at);
        let tenure = tenures.get(new.tenure).filter(|tenure| (tenure.group, tenure.log) == (group, log));
        let Some((commit, tenure)) = commits.get_mut(&new).zip(tenure) else {
            return trace::fail("lost-commit", format!("{group} is at {new:?} in {log}, which nobody committed"));
        };
        commit.was_stored = true;
        let is_in_time = replaced_sent_at.is_none_or(|sent_at| sent_at <= commit.over_at);
        ensure!(is_in_time, "rewound-offset", "in {log}, a late {new:?} of {group} replaced {old:?}");
        let is_fenced = tenures[new.tenure..].iter().any(|later| {
            (later.group, later.log) == (group, log)
                && later.member_id != tenure.member_id
                && later.assigned_at > tenure.began_at
        });
        ensure!(!is_fenced, "zombie-commit", "in {log}, {new:?} of {group} landed after a new owner had read");
        if let Some(transaction) = commit.transaction {
            self.transaction_decided(transaction, true);
        }
    }
}
