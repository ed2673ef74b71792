//! One round of a table: the writer makes at most one commit of new records, and then the partitions are told.
//!
//! The lease only saves effort. Two rounds at once are safe, since a commit needs the table to be as it was read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use uuid::Uuid;

use super::status::{Chores, State};
use super::tasks::{self, EVERY_PARTITION, LAKE_WORKER};
use super::topic::STEP_MS_MAX;
use super::{LakeReader, LakeTopic};
use crate::Broker;
use crate::access::{STATUS_AGE_MS_MAX, tenants};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::Partition;
use crate::nudges::{self, Lease, Task};
use crate::storage::{ItemKey, Loaded, concurrently};

/// Short, since the table waits this long after a writer has been killed.
const LEASE_MS: i64 = 4_000;
/// After this a round starts nothing new, which bounds what a failure wastes and how long other tables wait.
const ROUND_MS_MAX: i64 = 30_000;
pub(super) const PARTITIONS_PER_ROUND_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LakeProgress {
    /// The table has all there is, and the next write nudges.
    Settled,
    /// It is behind. Call again.
    MoreDue,
    /// Call again at this time. Any number of callers may be told so, and one is enough.
    Wait { until_ms: i64 },
}

/// The port that `wadi-lake` implements.
#[async_trait]
pub trait TableWriter: Send + Sync {
    /// An error is for the operator. What the round was told before it still counts.
    async fn write(&self, round: &mut Round) -> Result<(), String>;
}

pub struct Round {
    pub(super) topic: LakeTopic,
    pub(super) lease: Lease,
    stop_ms: i64,
    /// The tasks of partitions, as they were before anything else was read.
    pub(super) listed: BTreeMap<i32, Listed>,
    pub(super) taken: BTreeMap<i32, i64>,
    pub(super) state: State,
    /// As the engine has it.
    pub(super) stored: State,
    pub(super) has_committed: bool,
    pub(super) is_behind: bool,
    pub(super) due_ms: Option<i64>,
    pub chores: Chores,
    pub(super) warnings: Vec<String>,
}

pub(super) type Listed = (ItemKey, Loaded<Task>);

impl Round {
    pub fn topic(&self) -> &LakeTopic {
        &self.topic
    }

    /// Those that may have news. They start anywhere, so that a partition with a long backlog starves no other.
    pub fn partitions(&self) -> Vec<i32> {
        let mut indexes: Vec<i32> = self.listed.keys().copied().collect();
        let first = self.topic.random() as usize % indexes.len().max(1);
        indexes.rotate_left(first);
        indexes.truncate(PARTITIONS_PER_ROUND_MAX);
        indexes
    }

    /// Takes partitions, each with the offset that the table has come to.
    pub async fn readers(&mut self, offsets: &[(i32, i64)]) -> Result<Vec<LakeReader>> {
        let readers = self.topic.readers(offsets).await?;
        let known = self
            .state
            .overtaken
            .filter(|index| !offsets.contains(&(*index, 0)) && *index < self.topic.partition_count());
        let found = readers.iter().find(|reader| reader.position() > reader.log_end()).map(LakeReader::index);
        self.state.overtaken = known.or(found);
        match self.state.overtaken {
            None => Ok(readers),
            Some(_) => Err(super::offers::table_is_ahead()),
        }
    }

    /// Ask between steps, since it also renews the lease. After a no, commit what there is.
    pub async fn may_go_on(&mut self) -> Result<bool> {
        let is_held = self.lease.cover(&self.topic.cx(), LEASE_MS).await?;
        Ok(is_held && self.topic.now_ms() < self.stop_ms)
    }

    /// The table, as committed, has all that it is to have of the partition below `offset`.
    pub fn took(&mut self, index: i32, offset: i64) {
        self.taken.insert(index, offset);
    }

    /// New records have been committed, and this many passed over.
    pub fn committed(&mut self, dead_letters: u64) {
        self.has_committed = true;
        self.state.committed_ms = Some(self.topic.now_ms());
        self.state.dead_letters += dead_letters;
    }

    /// Something that an operator should know, and that stops nothing. It is shown until a round goes by without it.
    pub fn warn(&mut self, warning: &str) {
        self.warnings.push(crate::dead_letters::shortened(warning).to_owned());
    }

    /// Asks for the next round at once.
    pub fn leave_work(&mut self) {
        self.is_behind = true;
    }

    /// Asks for a round at that time, even if nothing is written until then.
    pub fn wake_at(&mut self, at_ms: i64) {
        self.due_ms = Some(self.due_ms.map_or(at_ms, |due_ms| due_ms.min(at_ms)));
    }

    /// For a table that starts afresh: the next round looks at every partition.
    pub async fn survey_again(&mut self) -> Result<()> {
        self.leave_work();
        tasks::list_survey(&self.topic.cx(), self.topic.id(), 0).await.map(drop)
    }
}

impl Broker {
    /// Works the table that a [`Nudge`](crate::Nudge)'s task belongs to, for one round. It never waits for its time to
    /// come, and starts no step after half of `budget`. Safe to run twice at once, or to drop.
    pub fn work_on_table<'a>(
        self: &'a Arc<Self>,
        writer: &'a dyn TableWriter,
        task: &'a str,
        budget: Duration,
    ) -> BoxFuture<'a, Result<LakeProgress>> {
        let budget_ms = i64::try_from(budget.as_millis() / 2).unwrap_or(i64::MAX).min(ROUND_MS_MAX);
        Box::pin(async move {
            let progress = self.meter().call(work(self, writer, task, budget_ms)).await;
            self.send_notices().await;
            progress
        })
    }
}

async fn work(broker: &Arc<Broker>, writer: &dyn TableWriter, task: &str, budget_ms: i64) -> Result<LakeProgress> {
    let no_lake = || Error::Unavailable("a topic has wadi.lake, and there is no lake: set --data-lake".to_owned());
    let options = broker.lake_options().ok_or_else(no_lake)?;
    let table = tasks::table_of(task);
    let parsed = table.split_once('/').and_then(|(scope, id)| Some((scope, id.parse::<Uuid>().ok()?)));
    let (scope, topic_id) = parsed.ok_or_else(|| Error::Unreadable(format!("{task:?} is no task of a table")))?;
    let started_ms = broker.process.clock.now_ms();
    let outside = Context::without_tenant(&broker.process, started_ms + STEP_MS_MAX);

    let (mut own, mut listed) = (None, BTreeMap::new());
    for (id, task) in nudges::listed(&outside, LAKE_WORKER, table).await? {
        match Partition::parse(&task.value.partition) {
            None => own = Some((Task::key(LAKE_WORKER, &id), task)),
            Some(at) if task.value.is_ready(started_ms) => {
                drop(listed.insert(at.index, (Task::key(LAKE_WORKER, &id), task)))
            }
            Some(_) => {}
        }
    }
    if own.is_none() && listed.is_empty() {
        return Ok(LakeProgress::Settled);
    }
    let Some(tenant) = tenants::of_scope(&outside, scope, STATUS_AGE_MS_MAX).await? else {
        return remove(&outside, listed.into_values().chain(own).collect()).await;
    };
    let cx = outside.switch_to(tenant.clone());
    let Some(topic) = tasks::topic_with_table(&cx, topic_id).await? else {
        return remove(&cx, listed.into_values().chain(own).collect()).await;
    };
    let (state, tick_ms) = (State::read(&cx, &topic.name).await?, options.tick_after(started_ms));
    // A later time comes of a longer interval, or of another clock.
    let next_ms = state.as_ref().map_or(0, |state| state.next_ms);
    let next_ms = if next_ms > tick_ms + options.interval_ms { 0 } else { next_ms };
    let (held_ms, retry_ms) =
        own.as_ref().map_or((0, 0), |(_, own)| (own.value.held_until_ms, own.value.not_before_ms));
    let until_ms = next_ms.max(retry_ms).max(held_ms.min(tick_ms));
    if until_ms > started_ms {
        return Ok(LakeProgress::Wait { until_ms });
    }
    let follows_failure = own.as_ref().is_some_and(|(_, own)| own.value.holder != 0 || own.value.setback.is_some());
    let Some(lease) = take_lease(&cx, table, topic_id, own).await? else {
        return Ok(LakeProgress::Wait { until_ms: tick_ms });
    };
    if state.is_none() {
        State::default().write(&cx, &topic.name).await?;
    }
    let mut round = Round {
        topic: LakeTopic { broker: broker.clone(), tenant, topic },
        lease,
        stop_ms: started_ms + budget_ms,
        listed,
        taken: BTreeMap::new(),
        chores: state.as_ref().map(|state| state.chores).unwrap_or_default(),
        stored: state.clone().unwrap_or_default(),
        state: state.unwrap_or_default(),
        has_committed: false,
        is_behind: false,
        due_ms: None,
        warnings: Vec::new(),
    };
    if follows_failure {
        // It may have left files behind, or a commit of which nothing was noted.
        round.chores.due_by(started_ms);
    }
    let written = match round.survey().boxed().await {
        Ok(()) => broker.meter().for_topic(scope, topic_id, writer.write(&mut round)).await,
        Err(failure) => Err(failure.to_string()),
    };
    round.end(options, tick_ms, written).boxed().await
}

async fn remove(cx: &Context<'_>, listed: Vec<Listed>) -> Result<LakeProgress> {
    let removals = listed.iter().map(|(key, task)| cx.global_lists().remove(key, task.version)).collect();
    let removed = concurrently(removals).await.into_iter().collect::<Result<Vec<bool>>>()?;
    Ok(if removed.contains(&false) { LakeProgress::MoreDue } else { LakeProgress::Settled })
}

async fn take_lease(cx: &Context<'_>, table: &str, topic_id: Uuid, own: Option<Listed>) -> Result<Option<Lease>> {
    let Some((key, read)) = own else {
        let task = Task { tenant: cx.tenant().scope.clone(), name: topic_id.to_string(), ..Task::default() };
        return Lease::begin(cx, Task::key(LAKE_WORKER, &format!("{table}/all")), task, LEASE_MS).await;
    };
    Lease::take(cx, key, read, LEASE_MS).await
}

impl Round {
    /// Turns the task for every partition into a task for each.
    async fn survey(&mut self) -> Result<()> {
        let Some((key, survey)) = self.listed.remove(&EVERY_PARTITION) else { return Ok(()) };
        self.chores.due_by(self.topic.now_ms());
        let (topic, watcher) = (self.topic.clone(), tasks::watcher(self.topic.id()));
        let unlisted: Vec<i32> =
            (0..topic.partition_count()).filter(|index| !self.listed.contains_key(index)).collect();
        for indexes in unlisted.chunks(PARTITIONS_PER_ROUND_MAX) {
            let cx = topic.cx();
            let listings =
                indexes.iter().map(|index| watcher.list(&cx, Some(topic.partition(*index)), |_| {})).collect();
            concurrently(listings).await.into_iter().collect::<Result<Vec<_>>>()?;
            self.may_go_on().await?;
        }
        let cx = topic.cx();
        cx.global_lists().remove(&key, survey.version).await?;
        for (id, task) in nudges::listed(&cx, LAKE_WORKER, &watcher.prefix(&cx)).await? {
            if let Some(at) = Partition::parse(&task.value.partition).filter(|at| at.index != EVERY_PARTITION) {
                self.listed.insert(at.index, (Task::key(LAKE_WORKER, &id), task));
            }
        }
        Ok(())
    }
}
