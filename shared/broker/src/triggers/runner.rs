//! Works one task, in one [`Visit`] after another, for as long as its budget lasts.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::definition::{self, Trigger};
use super::delivery::{POLL_MS, Visit};
use super::{Courier, TRIGGERS_WORKER};
use crate::Broker;
use crate::access::{STATUS_AGE_MS_MAX, tenants};
use crate::context::Context;
use crate::error::Result;
use crate::nudges::{Lease, Task};

/// For the storage requests before a delivery, and again for those after it.
const STEP_MS_MAX: i64 = 20_000;
/// A function is billed while it waits, so a longer back-off is left to the schedule.
const WAIT_MS_MAX: i64 = 64_000;
const STORAGE_BACKOFF_MS: i64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskProgress {
    /// It is done, in other hands, or left to the schedule.
    Settled,
    /// The time ran out first. Run it again.
    MoreDue,
}

impl Broker {
    /// Works a task that a [`Nudge`](crate::Nudge) named, and starts no delivery that could outlast `budget`. Safe to
    /// run twice at once, or to drop.
    pub fn deliver<'a>(
        &'a self,
        courier: &'a Courier,
        task: &'a str,
        budget: Duration,
    ) -> BoxFuture<'a, Result<TaskProgress>> {
        self.work_task(courier, task, budget).boxed()
    }

    async fn work_task(&self, courier: &Courier, task: &str, budget: Duration) -> Result<TaskProgress> {
        let clock = &self.process.clock;
        let stop_ms = clock.now_ms().saturating_add(i64::try_from(budget.as_millis()).unwrap_or(i64::MAX));
        let runner = Runner { broker: self, courier, stop_ms };
        while let Some(mut visit) = runner.start(task).boxed().await? {
            let Some(again_ms) = visit.work().boxed().await? else { break };
            if again_ms - clock.now_ms() > WAIT_MS_MAX {
                break;
            }
            if visit.is_out_of_time || again_ms >= stop_ms {
                return Ok(TaskProgress::MoreDue);
            }
            while clock.now_ms() < again_ms && !courier.is_stopping() {
                clock.sleep(Duration::from_millis((again_ms - clock.now_ms()).clamp(1, POLL_MS).unsigned_abs())).await;
            }
        }
        Ok(TaskProgress::Settled)
    }
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub broker: &'a Broker,
    pub courier: &'a Courier,
    stop_ms: i64,
}

impl<'a> Runner<'a> {
    pub fn now_ms(self) -> i64 {
        self.broker.process.clock.now_ms()
    }

    pub fn outside(self) -> Context<'a> {
        Context::without_tenant(&self.broker.process, self.now_ms() + STEP_MS_MAX)
    }

    /// The same tenant, with a new deadline.
    pub fn renew(self, cx: &Context<'_>) -> Context<'a> {
        self.outside().switch_to(cx.tenant().clone())
    }

    /// `None` if the tenant or the trigger has been deleted, or the trigger is paused.
    pub async fn find(self, task: &Task) -> Result<Option<(Context<'a>, Trigger)>> {
        let outside = self.outside();
        let Some(tenant) = tenants::of_scope(&outside, &task.tenant, STATUS_AGE_MS_MAX).await? else { return Ok(None) };
        let cx = outside.switch_to(tenant);
        let trigger = definition::named(&cx, &task.name).await?;
        Ok(trigger.filter(|trigger| !trigger.is_paused).map(|trigger| (cx, trigger)))
    }

    async fn start(self, id: &str) -> Result<Option<Visit<'a>>> {
        let (cx, key) = (self.outside(), Task::key(TRIGGERS_WORKER, id));
        let read = cx.global_lists().get::<Task>(&key).await?;
        let Some(read) = read.filter(|read| read.value.is_ready(cx.now_ms())) else { return Ok(None) };
        let settings = self.find(&read.value).await?.map(|(_, trigger)| trigger.settings);
        let (timeout_ms, backoff_ms) = settings.map_or((0, STORAGE_BACKOFF_MS), |it| (it.timeout_ms, it.backoff_ms));
        Ok(Lease::take(&cx, key, read, timeout_ms).await?.map(|lease| Visit::new(self, lease, backoff_ms)))
    }

    pub fn last_start_ms(self, trigger: &Trigger) -> i64 {
        self.stop_ms - trigger.settings.timeout_ms - STEP_MS_MAX
    }

    pub fn has_time_for(self, trigger: &Trigger) -> bool {
        !self.courier.is_stopping() && self.now_ms() <= self.last_start_ms(trigger)
    }
}
