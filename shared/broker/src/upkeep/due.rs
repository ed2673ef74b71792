//! The list of work that must happen even if no client comes, in order of time.
//!
//! A job means "look at this thing, and do what it needs". So it may be listed twice, run twice or find nothing to do,
//! and the way to be safe from a crash is to list it before the write that makes it necessary.

use bytes::Bytes;

use crate::context::Context;
use crate::error::Result;
use crate::storage::{ItemKey, key_number, key_text};

pub const DUE_PARTITION: &str = "due";
/// Partitions' jobs are many and may be long, so they queue apart, where no other kind waits behind them.
pub const PARTITIONS_DUE_PARTITION: &str = "due-partitions";

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum JobKind {
    /// Merges what the tenant's partitions have gained, and collects its uploads. No subject.
    Sweep = 0,
    /// Applies retention and compaction. The subject is a topic id and a partition number, as `ID/NUMBER`.
    Partition = 1,
    /// Applies a topic's changed configuration to its partitions. The subject is its id.
    Topic = 2,
    /// Finishes deleting a topic, and erases its data. The subject is its id.
    PurgeTopic = 3,
    /// Expires a group's offsets, and erases what it no longer needs. The subject is its id.
    Group = 4,
    /// Finishes, aborts or forgets a transaction. The subject is the transactional id.
    Transaction = 5,
    /// Forgets a front whose lease has lapsed. The subject is its id.
    Front = 6,
    /// Erases what a rewrite of a partition's archive left behind. The detail is its journal.
    Leftovers = 7,
    /// Erases all that a deleted tenant has left. The subject says how far it has got.
    EraseTenant = 8,
    /// Takes a topic's size, for the meter. The subject is its id.
    Measure = 9,
    /// Erases expired idempotency keys. The subject says how far it has got.
    IdempotencyKeys = 10,
    /// Wakes a topic's table, for its retention and its old snapshots. The subject is the topic's id.
    Lake = 11,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Job {
    /// The tenant's scope.
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(enumeration = "JobKind", tag = "2")]
    pub kind: i32,
    #[prost(string, tag = "3")]
    pub subject: String,
    #[prost(bytes = "bytes", tag = "4")]
    pub detail: Bytes,
    /// Until then another run is at work on it. This only saves effort: nothing is wrong if both do the job.
    #[prost(int64, tag = "5")]
    pub claimed_until_ms: i64,
}

impl Job {
    pub fn key(&self, at_ms: i64) -> ItemKey {
        let subject = if self.subject.is_empty() { String::new() } else { key_text(&self.subject) };
        let list = if self.kind == i32::from(JobKind::Partition) { PARTITIONS_DUE_PARTITION } else { DUE_PARTITION };
        ItemKey::new(list, format!("{}/{}/{}/{subject}", key_number(at_ms), self.tenant, self.kind))
    }
}

pub fn job(cx: &Context<'_>, kind: JobKind, subject: &str) -> Job {
    Job { tenant: cx.tenant().scope.clone(), kind: kind.into(), subject: subject.to_owned(), ..Job::default() }
}

/// The same job at the same time is listed once.
pub async fn schedule(cx: &Context<'_>, kind: JobKind, subject: &str, at_ms: i64) -> Result<()> {
    let job = job(cx, kind, subject);
    cx.global_lists().overwrite(&job.key(at_ms), &job).await
}

/// For a hot path: lists a job for when what is written now has settled. All calls within one settling period name
/// the same time, so a warm process writes once per period.
pub async fn schedule_when_settled(cx: &Context<'_>, kind: JobKind, subject: &str) -> Result<()> {
    let period_ms = cx.settings().upkeep_settle_ms.max(1);
    schedule_once(cx, kind, subject, (cx.now_ms() / period_ms + 2) * period_ms).await
}

/// [`schedule`], for a time well ahead, unless this process has just done so.
pub async fn schedule_once(cx: &Context<'_>, kind: JobKind, subject: &str, at_ms: i64) -> Result<()> {
    let job = job(cx, kind, subject);
    cx.global_lists().put_immutable(&job.key(at_ms), &job).await
}

pub async fn schedule_sweep(cx: &Context<'_>) -> Result<()> {
    schedule_when_settled(cx, JobKind::Sweep, "").await
}
