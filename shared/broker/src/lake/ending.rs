//! The end of a round: the partitions hear what the table has, and the table's task is removed or left for later.

use super::round::{Listed, PARTITIONS_PER_ROUND_MAX};
use super::{LakeMode, LakeOptions, LakeProgress, Round, tasks};
use crate::context::Context;
use crate::dead_letters::shortened;
use crate::error::Result;
use crate::log::{self, Partition};
use crate::nudges;
use crate::storage::concurrently;
use crate::upkeep::due::{self, JobKind};

const BACKOFF_MS_MIN: i64 = 1_000;
/// The longest back-off is the longer of these two.
const BACKOFF_INTERVALS_MAX: i64 = 5;
const BACKOFF_MS_MAX_AT_LEAST: i64 = 8_000;

impl Round {
    pub(super) async fn end(
        mut self,
        options: &LakeOptions,
        tick_ms: i64,
        written: Result<(), String>,
    ) -> Result<LakeProgress> {
        self.is_behind |= self.listed.len() > PARTITIONS_PER_ROUND_MAX;
        let told = self.tell_partitions(tick_ms, written.is_ok()).await;
        let (topic, cx) = (&self.topic, self.topic.cx());
        let problem = match (written, told) {
            (Err(problem), _) => problem,
            (Ok(()), Err(failure)) => failure.to_string(),
            (Ok(()), Ok(is_all_told)) => {
                if self.is_behind {
                    self.lease.release(&cx, 0, |task| task.setback = None).await?;
                    return Ok(LakeProgress::MoreDue);
                }
                if !self.lease.is_over() {
                    self.lease.finish(&cx).await?;
                }
                // It has been listed again.
                let is_done = self.lease.is_over() && is_all_told;
                self.lease.release(&cx, 0, |task| task.setback = None).await?;
                return Ok(if is_done { LakeProgress::Settled } else { LakeProgress::Wait { until_ms: tick_ms } });
            }
        };
        let mut setback = self.lease.task.setback.clone().unwrap_or_default();
        let wait_ms_max = (BACKOFF_INTERVALS_MAX * options.interval_ms).max(BACKOFF_MS_MAX_AT_LEAST);
        let backoff_ms = cx.now_ms() + (BACKOFF_MS_MIN << setback.failures.min(20)).min(wait_ms_max);
        // What fails after the commit must not hold back new records.
        let until_ms = if self.has_committed { self.state.next_ms } else { backoff_ms };
        (setback.failures, setback.problem) = (setback.failures.saturating_add(1), shortened(&problem).to_owned());
        let (tenant, failures) = (topic.tenant(), setback.failures);
        tracing::warn!(
            tenant,
            topic = topic.name(),
            ?problem,
            failures,
            "a table's round failed, and will be tried again"
        );
        self.lease.release(&cx, until_ms, |task| task.setback = Some(setback.clone())).await?;
        Ok(LakeProgress::Wait { until_ms })
    }

    /// True if no partition's task is left.
    async fn tell_partitions(&mut self, tick_ms: i64, is_complete: bool) -> Result<bool> {
        let (topic, cx) = (&self.topic, self.topic.cx());
        // Any round works out afresh when the next is due, so an earlier job that is listed will do.
        let subject = topic.id().to_string();
        let listed_ms = self.state.due_ms.filter(|at_ms| *at_ms > cx.now_ms() && self.state.due_topic == subject);
        let is_sooner = |due_ms: &i64| listed_ms.is_none_or(|listed_ms| *due_ms < listed_ms);
        let due_ms = self.due_ms.into_iter().chain(self.chores.due_ms).min().filter(is_sooner);
        if let Some(due_ms) = due_ms {
            due::schedule(&cx, JobKind::Lake, &subject, due_ms).await?;
            (self.state.due_ms, self.state.due_topic) = (Some(due_ms), subject);
        }
        if self.has_committed {
            self.state.next_ms = if self.is_behind { 0 } else { tick_ms };
        }
        if is_complete {
            for warning in self.warnings.iter().filter(|warning| !self.state.warnings.contains(warning)) {
                tracing::warn!(tenant = topic.tenant(), topic = topic.name(), ?warning, "a table needs attention");
            }
            self.state.warnings.clone_from(&self.warnings);
        }
        self.state.chores = self.chores;
        if self.state != self.stored {
            self.state.write(&cx, topic.name()).await?;
        }
        // Read again, so that a topic which has just stopped being a sink keeps its log.
        let is_sink = topic.settings().mode == LakeMode::Sink
            && tasks::topic_with_table(&cx, topic.id())
                .await?
                .is_some_and(|now| now.config.lake.mode == LakeMode::Sink);
        let mut tellings = Vec::new();
        for (index, listed) in &self.listed {
            tellings.extend(
                self.taken.get(index).map(|offset| tell(&cx, topic.partition(*index), *offset, is_sink, listed)),
            );
        }
        let told = concurrently(tellings).await.into_iter().collect::<Result<Vec<bool>>>()?;
        Ok(told.len() == self.listed.len() && !told.contains(&false))
    }
}

/// Lets go of the log below `offset`, and watches it. True if the table has all of it, and the task is gone.
async fn tell(
    cx: &Context<'_>,
    partition: Partition,
    offset: i64,
    is_sink: bool,
    (key, task): &Listed,
) -> Result<bool> {
    let (watcher, mut attempt) = (tasks::watcher(partition.topic_id), 0);
    loop {
        cx.pace(attempt).await?;
        let mut loaded = log::head(cx, partition).await?;
        if loaded.head.sealed {
            return cx.global_lists().remove(key, task.version).await;
        }
        let start = if is_sink { offset.max(loaded.head.start) } else { loaded.head.start };
        if offset > loaded.head.lake_end || start > loaded.head.start {
            // So that upkeep looks again at what it had to leave.
            loaded.mark_dirty(cx).await?;
            (loaded.head.lake_end, loaded.head.start) = (offset.max(loaded.head.lake_end), start);
        }
        if nudges::watch(cx, &mut loaded, &watcher).await? {
            let has_all = offset >= loaded.head.last_stable_offset();
            return Ok(has_all && cx.global_lists().remove(key, task.version).await?);
        }
        attempt += 1;
    }
}
