//! What one run of a job may spend, and the small tools that the jobs share.

use std::sync::atomic::{AtomicU32, Ordering};

use futures::StreamExt;

use crate::context::{Context, Process};
use crate::error::Result;
use crate::storage::{ItemKey, Loaded, concurrently};

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;
/// Work on one partition may hold two segments' worth of bytes, and have many requests in flight.
pub const PARTITIONS_AT_ONCE: usize = 8;
const MIB: u64 = 1024 * 1024;

/// The sizes of things. Tests shrink them, so that a few records make deep trees and many slices.
pub struct Limits {
    /// A fetch reads whole entries.
    pub entry_bytes: u64,
    /// A segment is full at half this size, and none is made of more than twice this and a batch.
    pub segment_bytes: u64,
    /// DynamoDB bills by size, and each change rewrites a page on every level.
    pub page_bytes: usize,
    /// How many entries one step handles. An entry that is not merged yet may cost a GET.
    pub step_entries: usize,
    /// How many items or objects one step lists and erases.
    pub step_items: usize,
    /// How many partitions one step handles.
    pub step_partitions: usize,
    /// How many keys one pass of compaction holds, at 24 bytes each when stored and about twice that in memory.
    pub pass_keys: usize,
    /// After this many steps a job goes to the back, however fast they were.
    pub steps: u32,
}

impl Limits {
    pub const STANDARD: Self = Self {
        entry_bytes: MIB,
        segment_bytes: 8 * MIB,
        page_bytes: 8 * 1024,
        step_entries: 2048,
        step_items: 500,
        step_partitions: 64,
        pass_keys: 1_000_000,
        steps: 1000,
    };
}

/// One run of one job.
pub struct Shift<'a> {
    process: &'a Process,
    pub cx: &'a Context<'a>,
    pub limits: &'a Limits,
    stop_ms: i64,
    steps: AtomicU32,
}

impl<'a> Shift<'a> {
    pub fn new(process: &'a Process, cx: &'a Context<'a>, limits: &'a Limits, stop_ms: i64) -> Self {
        Self { process, cx, limits, stop_ms, steps: AtomicU32::new(0) }
    }

    /// Ask after each step, so that every run makes progress.
    pub fn may_go_on(&self) -> bool {
        self.steps.fetch_add(1, Ordering::Relaxed) + 1 < self.limits.steps && self.cx.now_ms() < self.stop_ms
    }

    /// Whether a step should commit what it has, however little, so as to be done before the deadline.
    pub fn is_late(&self) -> bool {
        self.cx.now_ms() >= self.stop_ms + super::OVERRUN_MS_MAX / 6
    }

    /// For a write that has to be tried even if the job's deadline has passed.
    pub fn overtime(&self) -> Context<'a> {
        Context::new(self.process, self.cx.tenant().clone(), self.cx.now_ms() + super::OVERRUN_MS_MAX)
    }

    /// Erases the items of a table partition that sort before `before`. False if it stopped with some left.
    pub async fn erase_items(&self, partition: &str, before: Option<&str>) -> Result<bool> {
        let storage = self.cx.storage();
        loop {
            let items = storage.scan::<()>(partition, None, before, self.limits.step_items).await?;
            let erase = |(sort, item): &(String, Loaded<()>)| {
                let (key, version) = (ItemKey::new(partition, sort), item.version);
                async move { storage.remove(&key, version).await.map(drop) }
            };
            concurrently(items.iter().map(erase).collect()).await.into_iter().collect::<Result<()>>()?;
            if items.len() < self.limits.step_items {
                return Ok(true);
            }
            if !self.may_go_on() {
                return Ok(false);
            }
        }
    }

    /// Erases the blobs under `prefix` that sort before `before`. False if it stopped with some left.
    pub async fn erase_blobs(&self, prefix: &str, before: Option<&str>) -> Result<bool> {
        loop {
            let listed = self.cx.storage().list_blobs(prefix, None, self.limits.step_items).await?;
            let names = listed.into_iter().map(|blob| blob.name);
            let names: Vec<_> = names.take_while(|name| before.is_none_or(|before| name.as_str() < before)).collect();
            self.cx.storage().delete_blobs(&names).await?;
            if names.len() < self.limits.step_items {
                return Ok(true);
            }
            if !self.may_go_on() {
                return Ok(false);
            }
        }
    }
}

/// For steps that hold too much memory to run as many at once as [`concurrently`] does. The results are in order.
pub async fn in_turns<F: Future>(steps: Vec<F>, at_once: usize) -> Vec<F::Output> {
    let numbered: Vec<_> = steps.into_iter().enumerate().map(|(position, step)| numbered(position, step)).collect();
    let mut results: Vec<_> = futures::stream::iter(numbered).buffer_unordered(at_once).collect().await;
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

async fn numbered<F: Future>(position: usize, step: F) -> (usize, F::Output) {
    (position, step.await)
}

pub fn round_up(time_ms: i64, grain_ms: i64) -> i64 {
    time_ms.saturating_add((grain_ms - time_ms.rem_euclid(grain_ms)) % grain_ms)
}

pub fn settle_ms(cx: &Context<'_>) -> i64 {
    cx.settings().upkeep_settle_ms.max(1)
}

/// How finely to time something that takes `span_ms`. Due times are multiples of this, so that a job which is listed
/// again lands on the item that it has, and an idle partition is not woken for each batch.
pub fn grain_ms(cx: &Context<'_>, span_ms: i64) -> i64 {
    (span_ms / 8).min(HOUR_MS).max(span_ms / 256).max(settle_ms(cx))
}

/// The earliest of some due times. One that is a century away is never.
pub fn earliest(cx: &Context<'_>, times_ms: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    times_ms.into_iter().flatten().min().filter(|at_ms| *at_ms < cx.now_ms() + 36_500 * DAY_MS)
}
