//! Works through the due list, a bounded slice at a time.

pub mod due;

use due::{DUE_PARTITION, Job, JobKind};

use crate::access::{STATUS_AGE_MS_MAX, erasure, tenants};
use crate::context::{Context, Process};
use crate::error::{Error, Result};
use crate::storage::{ItemKey, Loaded, key_number};

const JOBS_PER_SLICE_MAX: usize = 100;
/// A job that fails goes to the back, so that it can't starve the others.
const FAILED_JOB_DELAY_MS: i64 = 30_000;
/// How long a job may overrun the slice before its writes are refused.
const OVERRUN_MS_MAX: i64 = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpkeepProgress {
    /// Nothing more is due now.
    Idle,
    /// Call again.
    MoreDue,
}

pub async fn run_slice(process: &Process, budget_ms: i64) -> Result<UpkeepProgress> {
    let stop_ms = process.clock.now_ms().saturating_add(budget_ms);
    let deadline_ms = stop_ms.saturating_add(OVERRUN_MS_MAX);
    let cx = Context::without_tenant(process, deadline_ms);
    let before = key_number(cx.now_ms() + 1);
    let jobs = cx.global_lists().scan::<Job>(DUE_PARTITION, None, Some(&before), JOBS_PER_SLICE_MAX).await?;
    let progress = if jobs.is_empty() { UpkeepProgress::Idle } else { UpkeepProgress::MoreDue };
    for (sort, Loaded { value: job, version }) in jobs {
        let again_at_ms = run_as_tenant(process, deadline_ms, &job).await.unwrap_or_else(|failure| {
            tracing::warn!(?job, %failure, "an upkeep job failed, and will be tried again");
            Some(cx.now_ms() + FAILED_JOB_DELAY_MS)
        });
        if let Some(at_ms) = again_at_ms {
            cx.global_lists().overwrite(&job.key(at_ms.max(cx.now_ms())), &job).await?;
        }
        cx.global_lists().remove(&ItemKey::new(DUE_PARTITION, sort), version).await?;
        if cx.now_ms() >= stop_ms {
            break;
        }
    }
    Ok(progress)
}

/// A deleted tenant's jobs are dropped, or they could write after its data has been erased.
async fn run_as_tenant(process: &Process, deadline_ms: i64, job: &Job) -> Result<Option<i64>> {
    let outside = Context::without_tenant(process, deadline_ms);
    if job.kind == i32::from(JobKind::EraseTenant) {
        return Box::pin(erasure::upkeep(&outside, job)).await.map(|()| None);
    }
    match tenants::of_scope(&outside, &job.tenant, STATUS_AGE_MS_MAX).await? {
        Some(tenant) => run(&Context::new(process, tenant, deadline_ms), job).await,
        None => Ok(None),
    }
}

/// Does a few seconds of the job at most, and says when it is next due, if ever.
async fn run(cx: &Context<'_>, job: &Job) -> Result<Option<i64>> {
    match JobKind::try_from(job.kind) {
        Ok(JobKind::Group) => Box::pin(crate::groups::upkeep(cx, &job.subject)).await,
        Ok(JobKind::Front) => crate::groups::forget_front(cx, &job.subject).await,
        Ok(JobKind::Transaction) => Box::pin(crate::transactions::upkeep(cx, &job.subject)).await,
        _ => Err(Error::Unreadable(format!("this release does not know jobs of kind {}: upgrade Wadi", job.kind))),
    }
}
