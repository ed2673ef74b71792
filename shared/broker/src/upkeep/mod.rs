//! Works through the due lists, a bounded slice at a time. `docs/upkeep.md` says what the jobs do, and why it is safe.

mod archive;
mod compaction;
pub mod due;
mod eraser;
mod ledger;
mod leftovers;
mod merge;
mod partition;
mod producers;
pub mod repoint;
mod retention;
mod rewrite;
mod segment;
mod shift;
mod sweep;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::BTreeMap;

use due::{DUE_PARTITION, Job, JobKind, PARTITIONS_DUE_PARTITION};
pub use eraser::Eraser;
pub use ledger::{Ledger, stop_rewrites};
use shift::{Limits, Shift, in_turns, round_up};
use wadi_store::Version;

use crate::access::{STATUS_AGE_MS_MAX, erasure, tenants};
use crate::context::{Context, Process};
use crate::error::{Error, Result};
use crate::storage::{ItemKey, Loaded, Saved, key_number};

const JOBS_PER_TURN_MAX: usize = 100;
/// How long one list has before the other gets its turn.
const TURN_MS_MAX: i64 = 10_000;
/// Each list, and how many of its jobs run at once. A partition's job may hold 100 MB.
const LISTS: [(&str, usize); 2] = [(DUE_PARTITION, 4), (PARTITIONS_DUE_PARTITION, 2)];
/// A job that fails goes to the back, so that it can't starve the others. Copies of it meet at a multiple of this.
const FAILED_JOB_DELAY_MS: i64 = 30_000;
/// How long a job may overrun its turn before its writes are refused.
const OVERRUN_MS_MAX: i64 = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpkeepProgress {
    /// Nothing more is due now.
    Idle,
    /// Call again.
    MoreDue,
}

pub async fn run_slice(process: &Process, budget_ms: i64) -> Result<UpkeepProgress> {
    run_slice_within(process, &Limits::STANDARD, budget_ms).await
}

async fn run_slice_within(process: &Process, limits: &Limits, budget_ms: i64) -> Result<UpkeepProgress> {
    let turn_ms = (budget_ms / LISTS.len() as i64).min(TURN_MS_MAX);
    let mut progress = UpkeepProgress::Idle;
    for (list, at_once) in LISTS {
        let turn = Turn { process, limits, stop_ms: process.clock.now_ms() + turn_ms };
        let mut runs = Vec::new();
        for (position, listed) in turn.read(list).await?.into_iter().enumerate() {
            progress = UpkeepProgress::MoreDue;
            runs.push(turn.take(listed, position == 0));
        }
        in_turns(runs, at_once).await.into_iter().collect::<Result<()>>()?;
    }
    Ok(progress)
}

struct Turn<'a> {
    process: &'a Process,
    limits: &'a Limits,
    stop_ms: i64,
}

/// A job with all the items that list it. They were read before it starts, so one run answers them all.
struct Listed {
    job: Job,
    items: Vec<(ItemKey, Version)>,
}

impl Turn<'_> {
    /// With a deadline of its own, so that a job which ran out of time still goes to the back.
    fn lists_context(&self) -> Context<'_> {
        Context::without_tenant(self.process, self.process.clock.now_ms() + OVERRUN_MS_MAX)
    }

    async fn read(&self, list: &str) -> Result<Vec<Listed>> {
        let cx = self.lists_context();
        let now_ms = cx.now_ms();
        let items = cx.global_lists().scan::<Job>(list, None, Some(&key_number(now_ms + 1)), JOBS_PER_TURN_MAX).await?;
        let mut jobs: Vec<Listed> = Vec::new();
        let mut positions = BTreeMap::new();
        for (sort, Loaded { value: job, version }) in items {
            let claimed_until_ms = job.claimed_until_ms;
            let position = *positions.entry(job.key(0)).or_insert_with(|| {
                jobs.push(Listed { job, items: Vec::new() });
                jobs.len() - 1
            });
            let listed = &mut jobs[position];
            listed.job.claimed_until_ms = listed.job.claimed_until_ms.max(claimed_until_ms);
            listed.items.push((ItemKey::new(list, sort), version));
        }
        jobs.retain(|listed| listed.job.claimed_until_ms <= now_ms);
        Ok(jobs)
    }

    /// The first job of a turn runs however little time there is.
    async fn take(&self, Listed { job, mut items }: Listed, is_first: bool) -> Result<()> {
        let job = Job { claimed_until_ms: 0, ..job };
        if (!is_first && self.process.clock.now_ms() >= self.stop_ms) || !self.claim(&job, &mut items[0]).await? {
            return Ok(());
        }
        let again_at_ms = self.run_as_tenant(&job).await.unwrap_or_else(|failure| {
            tracing::warn!(job.tenant, job.kind, job.subject, %failure, "an upkeep job failed, and will be tried again");
            Some(round_up(self.process.clock.now_ms() + 1, FAILED_JOB_DELAY_MS))
        });
        let cx = self.lists_context();
        if let Some(at_ms) = again_at_ms {
            cx.global_lists().overwrite(&job.key(at_ms.max(cx.now_ms())), &job).await?;
        }
        for (key, version) in items {
            cx.global_lists().remove(&key, version).await?;
        }
        Ok(())
    }

    /// A deleted tenant's jobs are dropped, or they could write after its data has been erased.
    async fn run_as_tenant(&self, job: &Job) -> Result<Option<i64>> {
        let outside = Context::without_tenant(self.process, self.stop_ms + OVERRUN_MS_MAX);
        match tenants::of_scope(&outside, &job.tenant, STATUS_AGE_MS_MAX).await? {
            _ if job.kind == i32::from(JobKind::EraseTenant) => run(&self.shift(&outside), job).await,
            Some(tenant) => run(&self.shift(&outside.switch_to(tenant)), job).await,
            None => Ok(None),
        }
    }

    fn shift<'a>(&'a self, cx: &'a Context<'a>) -> Shift<'a> {
        Shift::new(self.process, cx, self.limits, self.stop_ms)
    }

    /// Keeps two runs from copying the same records, of which one could only lose.
    async fn claim(&self, job: &Job, (key, version): &mut (ItemKey, Version)) -> Result<bool> {
        if !matches!(JobKind::try_from(job.kind), Ok(JobKind::Sweep | JobKind::Partition)) {
            return Ok(true);
        }
        let claimed = Job { claimed_until_ms: self.stop_ms + OVERRUN_MS_MAX, ..job.clone() };
        let saved = self.lists_context().global_lists().try_save(key, &claimed, Some(*version)).await?;
        if let Saved::Applied(claim) = saved {
            *version = claim;
        }
        Ok(matches!(saved, Saved::Applied(_)))
    }
}

/// Does a few seconds of the job at most, and says when it is next due, if ever.
async fn run(shift: &Shift<'_>, job: &Job) -> Result<Option<i64>> {
    let cx = shift.cx;
    match JobKind::try_from(job.kind) {
        Ok(JobKind::Sweep) => Box::pin(sweep::run(shift)).await,
        Ok(JobKind::Partition) => Box::pin(partition::run(shift, &job.subject)).await,
        Ok(JobKind::Topic) => topic::reconsider(shift, &job.subject).await,
        Ok(JobKind::PurgeTopic) => Box::pin(topic::purge(shift, &job.subject)).await,
        Ok(JobKind::Leftovers) => leftovers::run(cx, job).await,
        Ok(JobKind::Group) => Box::pin(crate::groups::upkeep(cx, &job.subject)).await,
        Ok(JobKind::Front) => crate::groups::forget_front(cx, &job.subject).await,
        Ok(JobKind::Transaction) => Box::pin(crate::transactions::upkeep(cx, &job.subject)).await,
        Ok(JobKind::EraseTenant) => Box::pin(erasure::upkeep(cx, job)).await.map(|()| None),
        Ok(JobKind::Measure) => Box::pin(crate::usage::stored::upkeep(cx, &job.subject)).await.map(|()| None),
        Ok(JobKind::IdempotencyKeys) => crate::session::idempotency::upkeep(cx, &job.subject).await.map(|()| None),
        Ok(JobKind::Lake) => Box::pin(crate::lake::upkeep(cx, &job.subject)).await.map(|()| None),
        Err(_) => Err(Error::Unreadable(format!("this release does not know jobs of kind {}: upgrade Wadi", job.kind))),
    }
}
