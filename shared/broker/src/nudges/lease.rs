//! One runner's hold on a task. It keeps runners apart in time; what they write has conditions of its own.

use wadi_store::Version;

use super::Task;
use crate::context::Context;
use crate::error::Result;
use crate::storage::{ItemKey, Loaded, Saved};

/// What a lease must have left beyond the work in hand, for storing its result and for clocks that differ.
const MARGIN_MS: i64 = 3_000;
/// A busy holder renews this often.
const RENEWAL_MS: i64 = 3_000;

pub struct Lease {
    key: ItemKey,
    pub task: Task,
    version: Version,
    holder: u64,
    is_over: bool,
}

impl Lease {
    /// `None` if the task has changed since it was read as ready, and is no longer.
    pub async fn take(cx: &Context<'_>, key: ItemKey, read: Loaded<Task>, work_ms: i64) -> Result<Option<Self>> {
        let holder = cx.random().max(1);
        let mut lease = Self { key, task: read.value, version: read.version, holder, is_over: false };
        let mut attempt = 0;
        while lease.task.holder != holder {
            cx.pace(attempt).await?;
            if lease.is_over || !lease.task.is_ready(cx.now_ms()) {
                return Ok(None);
            }
            let task = Task { holder, held_until_ms: until_ms(cx, work_ms), ..lease.task.clone() };
            lease.try_write(cx, task).await?;
            attempt += 1;
        }
        Ok(Some(lease))
    }

    /// Lists a task that is held from the start. `None` if it is listed already.
    pub async fn begin(cx: &Context<'_>, key: ItemKey, task: Task, work_ms: i64) -> Result<Option<Self>> {
        let holder = cx.random().max(1);
        let task = Task { holder, held_until_ms: until_ms(cx, work_ms), ..task };
        let Saved::Applied(version) = cx.global_lists().try_save(&key, &task, None).await? else { return Ok(None) };
        Ok(Some(Self { key, task, version, holder, is_over: false }))
    }

    /// Once the task has been removed, released or taken by another runner.
    pub fn is_over(&self) -> bool {
        self.is_over || self.task.holder != self.holder
    }

    /// Whether the lease holds for `work_ms` from now, after renewing it if need be.
    pub async fn cover(&mut self, cx: &Context<'_>, work_ms: i64) -> Result<bool> {
        while !self.is_over() && self.task.held_until_ms < cx.now_ms() + work_ms + MARGIN_MS {
            self.edit(cx, |task| task.held_until_ms = until_ms(cx, work_ms)).await?;
        }
        Ok(!self.is_over())
    }

    /// Does nothing if the lease is over.
    pub async fn edit(&mut self, cx: &Context<'_>, edit: impl Fn(&mut Task)) -> Result<()> {
        let mut attempt = 0;
        while !self.is_over() {
            cx.pace(attempt).await?;
            let mut task = self.task.clone();
            edit(&mut task);
            if self.try_write(cx, task).await? {
                break;
            }
            attempt += 1;
        }
        Ok(())
    }

    /// Leaves the task listed, for whoever comes after `not_before_ms`.
    pub async fn release(&mut self, cx: &Context<'_>, not_before_ms: i64, edit: impl Fn(&mut Task)) -> Result<()> {
        let release = |task: &mut Task| {
            (task.holder, task.held_until_ms, task.not_before_ms) = (0, 0, not_before_ms);
            edit(task);
        };
        self.edit(cx, release).await
    }

    /// Removes the task, unless it has been listed again; then the lease goes on. Whatever says that there is nothing
    /// left to do must have been read since the last call on this lease.
    pub async fn finish(&mut self, cx: &Context<'_>) -> Result<()> {
        self.is_over = cx.global_lists().remove(&self.key, self.version).await?;
        if self.is_over { Ok(()) } else { self.reload(cx).await }
    }

    async fn try_write(&mut self, cx: &Context<'_>, task: Task) -> Result<bool> {
        let Saved::Applied(version) = cx.global_lists().try_save(&self.key, &task, Some(self.version)).await? else {
            return self.reload(cx).await.map(|()| false);
        };
        (self.task, self.version) = (task, version);
        Ok(true)
    }

    async fn reload(&mut self, cx: &Context<'_>) -> Result<()> {
        match cx.global_lists().get::<Task>(&self.key).await? {
            Some(item) => (self.task, self.version) = (item.value, item.version),
            None => self.is_over = true,
        }
        Ok(())
    }
}

fn until_ms(cx: &Context<'_>, work_ms: i64) -> i64 {
    cx.now_ms() + work_ms + MARGIN_MS + RENEWAL_MS
}
