//! What is listed for a table: a task for each partition that has news, one for the table itself that holds the lease,
//! and after a change of settings one that asks for a look at every partition.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::Partition;
use crate::nudges::Watcher;
use crate::topics::{self, Topic, TopicRef};

/// The [worker](crate::Nudge::worker) that writes tables.
pub const LAKE_WORKER: &str = "lake";
/// In a task, in place of a partition's index.
pub(super) const EVERY_PARTITION: i32 = -1;
/// Longer than a call may last, so that the task never runs before the change that it is to finish.
const RESCUE_DELAY_MS: i64 = 120_000;

/// The start of a task's id, which all tasks of one table share.
pub fn table_of(task: &str) -> &str {
    task.match_indices('/').nth(1).map_or(task, |(end, _)| &task[..end])
}

/// Working any of a table's tasks works them all.
pub fn one_per_table(tasks: &[String]) -> Vec<String> {
    tasks.iter().map(|task| (table_of(task), task.clone())).collect::<BTreeMap<_, _>>().into_values().collect()
}

pub(super) fn watcher(topic_id: Uuid) -> Watcher {
    Watcher { worker: LAKE_WORKER.to_owned(), name: topic_id.to_string() }
}

pub(super) async fn topic_with_table(cx: &Context<'_>, topic_id: Uuid) -> Result<Option<Topic>> {
    let topic = topics::find_one(cx, TopicRef::Id(topic_id)).await?;
    Ok(topic.filter(|topic| topic.config.lake.is_on()))
}

/// For a partition's first write.
pub async fn watcher_of(cx: &Context<'_>, topic_id: Uuid) -> Result<Option<Watcher>> {
    Ok(topic_with_table(cx, topic_id).await?.map(|_| watcher(topic_id)))
}

pub(super) async fn list_survey(cx: &Context<'_>, topic_id: Uuid, not_before_ms: i64) -> Result<String> {
    let every = Partition { topic_id, index: EVERY_PARTITION };
    watcher(topic_id).list(cx, Some(every), |task| task.not_before_ms = not_before_ms).await
}

fn concerns_table(before: &Topic, after: &Topic) -> bool {
    after.config.lake.is_on() && after.config.lake != before.config.lake
}

/// Call before storing a live topic's settings. The table then hears of them even if this call dies.
pub async fn before_change(cx: &Context<'_>, before: &Topic, after: &Topic) -> Result<()> {
    if !concerns_table(before, after) {
        return Ok(());
    }
    list_survey(cx, after.id, cx.now_ms() + RESCUE_DELAY_MS).await.map(drop)
}

pub async fn after_change(cx: &Context<'_>, before: &Topic, after: &Topic) {
    if concerns_table(before, after) {
        match list_survey(cx, after.id, 0).await {
            Ok(task) => nudge(cx, task).await,
            Err(failure) => tracing::warn!(topic = after.name, %failure, "a table hears late of its new settings"),
        }
    }
}

/// Upkeep's job, for a quiet table in which time alone has made work due.
pub async fn upkeep(cx: &Context<'_>, subject: &str) -> Result<()> {
    let topic_id = subject.parse().map_err(|_| Error::Unreadable(format!("{subject:?} is listed, and is no topic")))?;
    if let Some(watcher) = watcher_of(cx, topic_id).await? {
        nudge(cx, watcher.list(cx, None, |_| {}).await?).await;
    }
    Ok(())
}

async fn nudge(cx: &Context<'_>, task: String) {
    cx.nudges().send(vec![(LAKE_WORKER.to_owned(), task)]).await;
}
