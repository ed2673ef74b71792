//! Merges what a tenant's partitions have gained, and collects the uploads that nothing names any more.
//!
//! A round raises the tenant's fence, then visits every partition on the dirty list and raises its fence too. From then
//! on no head can come to name an upload at or below the fence, so those older than all that the heads name can go.

use std::collections::{BTreeSet, VecDeque};

use uuid::Uuid;
use wadi_envelope::TimedId;
use wadi_store::Version;

use super::due::{self, JobKind};
use super::merge::{self, Merge};
use super::shift::{PARTITIONS_AT_ONCE, Shift, in_turns, round_up, settle_ms};
use super::{ledger, partition};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, DIRTY_PARTITION, Dirty, Fence, Head, LoadedHead, fence_key};
use crate::parts::UPLOADS_PREFIX;
use crate::storage::{Change, ItemKey, Loaded, Saved, concurrently, key_number};
use crate::topics::{self, TopicRef};

/// How many steps' worth of bytes are read together.
const BUNDLE_STEPS_MAX: u64 = 4;

/// How far a round has come. What it says stays true for ever, so it is safe to resume from any copy.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Round {
    #[prost(int64, tag = "1")]
    fence_ms: i64,
    /// The sort key of the last dirty item that was visited.
    #[prost(string, optional, tag = "2")]
    after: Option<String>,
    /// The visited heads name no upload that is older than this, and never will.
    #[prost(int64, tag = "3")]
    pub keep_from_ms: i64,
}

/// A partition on the dirty list. Its head was read after its item.
struct Member {
    item: Version,
    loaded: LoadedHead,
}

pub async fn run(shift: &Shift<'_>) -> Result<Option<i64>> {
    let (cx, storage) = (shift.cx, shift.cx.storage());
    let key = ItemKey::new("cluster", "sweep");
    let (mut round, stored) = match storage.get::<Round>(&key).await? {
        Some(Loaded { value, version }) => (value, Some(version)),
        None => (begin(cx).await?, None),
    };
    let mut is_over = false;
    while !is_over {
        is_over = step(shift, &mut round).await?;
        if !is_over && !shift.may_go_on() {
            storage.try_save(&key, &round, stored).await?;
            return Ok(Some(cx.now_ms()));
        }
    }
    if let Some(version) = stored {
        storage.remove(&key, version).await?;
    }
    let is_quiet = storage.scan::<Dirty>(DIRTY_PARTITION, None, None, 1).await?.is_empty()
        && storage.list_blobs(UPLOADS_PREFIX, None, 1).await?.is_empty();
    Ok((!is_quiet).then(|| round_up(round.fence_ms + settle_ms(cx) + 1, settle_ms(cx))))
}

/// Says whether the round is over.
pub async fn step(shift: &Shift<'_>, round: &mut Round) -> Result<bool> {
    let visited_all = visit_next(shift, round).await?;
    let keep_from = format!("{UPLOADS_PREFIX}{}", key_number(round.keep_from_ms));
    Ok(visited_all && shift.erase_blobs(UPLOADS_PREFIX, Some(&keep_from)).await?)
}

pub async fn begin(cx: &Context<'_>) -> Result<Round> {
    let fence_ms = cx.now_ms() - settle_ms(cx);
    let raise = |stored: Option<Fence>| match stored {
        Some(stored) if stored.fence_ms >= fence_ms => Ok((Change::Keep, ())),
        _ => Ok((Change::Put(Fence { fence_ms }), ())),
    };
    cx.storage().update(&fence_key(), raise).await?;
    Ok(Round { fence_ms, after: None, keep_from_ms: fence_ms + 1 })
}

/// Visits the next few partitions, and says whether they were the last.
async fn visit_next(shift: &Shift<'_>, round: &mut Round) -> Result<bool> {
    let (cx, count) = (shift.cx, shift.limits.step_partitions);
    let items = cx.storage().scan::<Dirty>(DIRTY_PARTITION, round.after.as_deref(), None, count).await?;
    let mut members = Vec::new();
    for member in concurrently(items.iter().map(|(sort, item)| Member::read(cx, sort, item.version)).collect()).await {
        match member {
            Ok(member) => members.push(member),
            Err(failure) => round.spoil(&failure),
        }
    }
    let mut members = merge_all(shift, members, round.fence_ms).await;
    let leavings = members.iter_mut().map(|member| member.leave(shift, round.fence_ms)).collect();
    for oldest_ms in in_turns(leavings, PARTITIONS_AT_ONCE).await {
        match oldest_ms {
            Ok(oldest_ms) => round.keep_from_ms = round.keep_from_ms.min(oldest_ms.unwrap_or(i64::MAX)),
            Err(failure) => round.spoil(&failure),
        }
    }
    round.after = items.last().map(|(sort, _)| sort.clone()).or(round.after.take());
    Ok(items.len() < count)
}

impl Round {
    /// A head that is not known to be fenced may name any upload.
    fn spoil(&mut self, failure: &Error) {
        tracing::warn!(%failure, "a partition could not be fenced, so this sweep collects no uploads");
        self.keep_from_ms = 0;
    }
}

/// Merges a step of each partition in turn, for as long as there is time. One that fails drops out.
async fn merge_all(shift: &Shift<'_>, members: Vec<Member>, fence_ms: i64) -> Vec<Member> {
    let (mut waiting, mut planned, mut done) = (VecDeque::from(members), VecDeque::new(), Vec::new());
    while !waiting.is_empty() || !planned.is_empty() {
        let mut bundle = Bundle::default();
        loop {
            if let Some(next) = planned.pop_front_if(|(_, merge)| bundle.admits(shift, merge)) {
                bundle.merges.push(next);
            } else if planned.is_empty() && !waiting.is_empty() {
                let next: Vec<Member> = waiting.drain(..waiting.len().min(PARTITIONS_AT_ONCE)).collect();
                let plans = concurrently(next.iter().map(|member| member.plan(shift, fence_ms)).collect()).await;
                for (member, merge) in next.into_iter().zip(plans) {
                    match merge {
                        Some(merge) => planned.push_back((member, merge)),
                        None => done.push(member),
                    }
                }
            } else {
                break;
            }
        }
        for (member, has_more) in bundle.commit(shift).await {
            if has_more { waiting.push_back(member) } else { done.push(member) }
        }
        if !shift.may_go_on() {
            break;
        }
    }
    done.into_iter().chain(waiting).chain(planned.into_iter().map(|(member, _)| member)).collect()
}

/// Merges whose entries are read together.
#[derive(Default)]
struct Bundle {
    merges: Vec<(Member, Merge)>,
    size: u64,
    entry_count: usize,
    flushes: BTreeSet<TimedId>,
}

impl Bundle {
    /// Bounds the bytes and entries in memory, and the GETs. After a refusal, ask no more.
    fn admits(&mut self, shift: &Shift<'_>, merge: &Merge) -> bool {
        let limits = shift.limits;
        self.size += merge.entries().iter().map(|entry| entry.size).sum::<u64>();
        self.entry_count += merge.entries().len();
        self.flushes.extend(merge.entries().iter().filter_map(|entry| Some(entry.origin?.flush)));
        self.merges.is_empty()
            || (self.size <= BUNDLE_STEPS_MAX * limits.segment_bytes
                && self.entry_count <= 32 * limits.step_entries
                && self.flushes.len() <= 2 * limits.step_entries)
    }

    /// Gives each member back, with whether it has more to merge.
    async fn commit(self, shift: &Shift<'_>) -> Vec<(Member, bool)> {
        let wanted: Vec<_> = self.merges.iter().map(|(member, merge)| (member.loaded.partition, merge)).collect();
        let bytes = merge::load(shift.cx, &wanted).await;
        let mut commits = Vec::new();
        for ((mut member, merge), bytes) in self.merges.into_iter().zip(bytes) {
            commits.push(async move {
                let outcome = merge.commit(shift, &mut member.loaded, bytes).await;
                let has_more = member.report(outcome).is_some() && merge.is_cut;
                (member, has_more)
            });
        }
        in_turns(commits, PARTITIONS_AT_ONCE).await
    }
}

impl Member {
    async fn read(cx: &Context<'_>, sort: &str, item: Version) -> Result<Self> {
        Ok(Self { item, loaded: log::head(cx, partition::parse(sort)?).await? })
    }

    /// For a failure that holds back nothing but this partition, which stays on the dirty list.
    fn report<T>(&self, outcome: Result<T>) -> Option<T> {
        let partition = self.loaded.partition;
        match &outcome {
            // Most likely another run came first. If not, the partition's own job finds out.
            Err(failure @ Error::Vanished(_)) => tracing::debug!(%partition, %failure, "a merge is put off"),
            Err(failure) => {
                tracing::warn!(%partition, %failure, "upkeep of a partition failed, and will be tried again")
            }
            Ok(_) => {}
        }
        outcome.ok()
    }

    async fn plan(&self, shift: &Shift<'_>, fence_ms: i64) -> Option<Merge> {
        if self.loaded.head.sealed {
            return None;
        }
        self.report(Merge::plan(shift, &self.loaded, fence_ms).await).flatten()
    }

    /// Makes sure of the fence, and gives the time of the oldest flush that the head names.
    async fn leave(&mut self, shift: &Shift<'_>, fence_ms: i64) -> Result<Option<i64>> {
        let is_open = |head: &Head| !head.sealed && head.fence_ms < fence_ms;
        ledger::amend(shift.cx, &mut self.loaded, is_open, |head| head.fence_ms = fence_ms).await?;
        let oldest_ms = match self.loaded.head.sealed {
            true => None,
            false => merge::oldest_flush_ms(shift.cx, &self.loaded).await,
        };
        self.report(self.tidy(shift, oldest_ms.is_some_and(|oldest_ms| oldest_ms <= fence_ms)).await);
        Ok(oldest_ms)
    }

    /// Lists the partition's own job, and takes it off the dirty list if nothing is left to merge.
    async fn tidy(&self, shift: &Shift<'_>, is_behind: bool) -> Result<()> {
        let (cx, mut loaded) = (shift.cx, self.loaded.clone());
        let subject = loaded.partition.to_string();
        if !loaded.head.sealed {
            let is_behind = !merge::erase_spilled(shift, &loaded).await? || is_behind;
            let due_ms = if is_behind { Some(0) } else { due_ms(cx, loaded.partition.topic_id, &loaded.head).await? };
            if let Some(at_ms) = due_ms {
                let this_period_ms = cx.now_ms() / settle_ms(cx) * settle_ms(cx);
                due::schedule(cx, JobKind::Partition, &subject, at_ms.max(this_period_ms)).await?;
            }
            // The head is written even if the flag is clear: a writer may have listed it and not yet committed.
            loaded.head.dirty = false;
            let is_merged = !is_behind && loaded.head.archived_end == loaded.head.end;
            if !is_merged || !matches!(loaded.commit(cx).await?, Saved::Applied(_)) {
                return Ok(());
            }
        }
        cx.storage().remove(&ItemKey::new(DIRTY_PARTITION, subject), self.item).await.map(drop)
    }
}

/// The settings are read after the head, so a change that this misses lists the partition itself.
async fn due_ms(cx: &Context<'_>, topic_id: Uuid, head: &Head) -> Result<Option<i64>> {
    let topic = topics::find_one(cx, TopicRef::Id(topic_id)).await?;
    Ok(topic.and_then(|topic| partition::due_after_sweep(cx, head, &topic.config)))
}
