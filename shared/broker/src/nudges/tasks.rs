//! Each worker's list of partitions that have something for it. A watcher that is quiet has nothing on the list.

use crate::context::Context;
use crate::error::Result;
use crate::log::Partition;
use crate::storage::{ItemKey, Loaded, Saved};

const TASKS_PER_SCAN: usize = 1000;

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Watcher {
    /// The kind of work, which has a list and a nudge of its own.
    #[prost(string, tag = "1")]
    pub worker: String,
    /// Unique within the tenant and the worker, and fit for a key.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// "Look at this partition for this watcher". There is one item for the pair, so it also holds the lease.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Task {
    /// The tenant's scope.
    #[prost(string, tag = "1")]
    pub tenant: String,
    /// The watcher's.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Empty for a task that concerns the watcher as a whole.
    #[prost(string, tag = "3")]
    pub partition: String,
    #[prost(fixed64, tag = "4")]
    pub holder: u64,
    #[prost(int64, tag = "5")]
    pub held_until_ms: i64,
    #[prost(int64, tag = "6")]
    pub not_before_ms: i64,
    /// The write came soon after the watcher had caught up, so more are likely to follow.
    #[prost(bool, tag = "7")]
    pub is_stream: bool,
    #[prost(message, optional, tag = "8")]
    pub setback: Option<Setback>,
}

/// Why a task is not getting on.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Setback {
    /// In a row, of any kind.
    #[prost(uint32, tag = "1")]
    pub failures: u32,
    /// The latest failure, for the operator.
    #[prost(string, tag = "2")]
    pub problem: String,
    /// How often the records in `from..upto` have been turned down, and the latest reason for that.
    #[prost(uint32, tag = "3")]
    pub refusals: u32,
    #[prost(string, tag = "4")]
    pub refusal: String,
    #[prost(int64, tag = "5")]
    pub from: i64,
    #[prost(int64, tag = "6")]
    pub upto: i64,
}

impl Task {
    pub fn is_ready(&self, now_ms: i64) -> bool {
        self.held_until_ms.max(self.not_before_ms) <= now_ms
    }

    pub fn key(worker: &str, id: &str) -> ItemKey {
        ItemKey::new(list_of(worker), id)
    }
}

fn list_of(worker: &str) -> String {
    format!("due-{worker}")
}

impl Watcher {
    /// Lists the task and gives its id. One that is listed already keeps its lease, but gets a new version, so that
    /// its holder looks again before it removes the task.
    pub async fn list(
        &self,
        cx: &Context<'_>,
        partition: Option<Partition>,
        edit: impl Fn(&mut Task),
    ) -> Result<String> {
        let partition = partition.map(|partition| partition.to_string()).unwrap_or_default();
        let id =
            format!("{}/{}/{}", cx.tenant().scope, self.name, if partition.is_empty() { "all" } else { &partition });
        let key = Task::key(&self.worker, &id);
        let fresh = Task { tenant: cx.tenant().scope.clone(), name: self.name.clone(), partition, ..Task::default() };
        let (mut stored, mut attempt) = (None::<Loaded<Task>>, 0);
        loop {
            let (mut task, read) = stored.map_or((fresh.clone(), None), |item| (item.value, Some(item.version)));
            edit(&mut task);
            if let Saved::Applied(_) = cx.global_lists().try_save(&key, &task, read).await? {
                return Ok(id);
            }
            attempt += 1;
            cx.pace(attempt).await?;
            stored = cx.global_lists().get(&key).await?;
        }
    }

    /// What the ids of its tasks start with.
    pub fn prefix(&self, cx: &Context<'_>) -> String {
        format!("{}/{}", cx.tenant().scope, self.name)
    }

    pub async fn tasks(&self, cx: &Context<'_>) -> Result<Vec<Task>> {
        Ok(listed(cx, &self.worker, &self.prefix(cx)).await?.into_iter().map(|(_, task)| task.value).collect())
    }
}

/// The ids and tasks of the watcher with this [prefix](Watcher::prefix).
pub async fn listed(cx: &Context<'_>, worker: &str, prefix: &str) -> Result<Vec<(String, Loaded<Task>)>> {
    // '0' is the character after '/'.
    scan(cx, worker, Some(format!("{prefix}/")), Some(&format!("{prefix}0"))).await
}

/// Makes good the nudges that were lost, and the runs that died. One read if the list is empty.
pub async fn nudge_overdue(cx: &Context<'_>, worker: &str) -> Result<()> {
    if cx.nudges().is_connected() {
        let (tasks, now_ms) = (scan(cx, worker, None, None).await?, cx.now_ms());
        let ready = tasks.into_iter().filter(|(_, task)| task.value.is_ready(now_ms));
        cx.nudges().send(ready.map(|(id, _)| (worker.to_owned(), id)).collect()).await;
    }
    Ok(())
}

async fn scan(
    cx: &Context<'_>,
    worker: &str,
    mut after: Option<String>,
    before: Option<&str>,
) -> Result<Vec<(String, Loaded<Task>)>> {
    let mut all = Vec::new();
    loop {
        let page = cx.global_lists().scan::<Task>(&list_of(worker), after.as_deref(), before, TASKS_PER_SCAN).await?;
        after = page.get(TASKS_PER_SCAN - 1).map(|(id, _)| id.clone());
        all.extend(page);
        if after.is_none() {
            return Ok(all);
        }
    }
}
