//! What the engine remembers of a table's writing, and what an operator is shown.

use super::tasks;
use crate::Operator;
use crate::context::Context;
use crate::error::Result;
use crate::log;
use crate::storage::{ItemKey, key_text};
use crate::topics::{self, Topic};

const HEADS_AT_ONCE: usize = 1000;

/// Kept by the topic's name, as the table is, and written before the table is created.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct State {
    /// No round starts before this.
    #[prost(int64, tag = "1")]
    pub next_ms: i64,
    #[prost(int64, optional, tag = "2")]
    pub committed_ms: Option<i64>,
    #[prost(uint64, tag = "3")]
    pub dead_letters: u64,
    /// When upkeep has been asked to wake the table.
    #[prost(int64, optional, tag = "4")]
    pub due_ms: Option<i64>,
    #[prost(string, repeated, tag = "5")]
    pub warnings: Vec<String>,
    #[prost(message, required, tag = "6")]
    pub chores: Chores,
    /// The id of the topic that upkeep was asked about.
    #[prost(string, tag = "7")]
    pub due_topic: String,
    /// A partition of which the table was found to have more than the log. New records would hide that.
    #[prost(int32, optional, tag = "8")]
    pub overtaken: Option<i32>,
}

/// What the writer keeps between rounds, to tell when a table needs merging, retention or cleaning.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Chores {
    /// Since they were last done.
    #[prost(uint32, tag = "1")]
    pub commits: u32,
    /// When time alone makes them due. There is a round then, even if nothing is written.
    #[prost(int64, optional, tag = "2")]
    pub due_ms: Option<i64>,
    #[prost(int64, tag = "3")]
    pub collected_ms: i64,
}

impl Chores {
    pub fn due_by(&mut self, at_ms: i64) {
        self.due_ms = Some(self.due_ms.map_or(at_ms, |due_ms| due_ms.min(at_ms)));
    }
}

impl State {
    fn key(name: &str) -> ItemKey {
        ItemKey::new("lake-tables", key_text(name))
    }

    pub async fn read(cx: &Context<'_>, name: &str) -> Result<Option<Self>> {
        Ok(cx.storage().get(&Self::key(name)).await?.map(|item| item.value))
    }

    pub async fn write(&self, cx: &Context<'_>, name: &str) -> Result<()> {
        cx.storage().overwrite(&Self::key(name), self).await
    }
}

/// How a topic's table is getting on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableStatus {
    pub topic: String,
    pub mode: super::LakeMode,
    /// The offsets that the table has yet to take, in all partitions.
    pub lag: i64,
    pub committed_ms: Option<i64>,
    pub dead_letters: u64,
    /// The latest failure, unless a round has succeeded since.
    pub problem: Option<String>,
    pub retry_at_ms: Option<i64>,
    pub warnings: Vec<String>,
}

impl Operator<'_> {
    /// Of every topic whose `wadi.lake` is not off, in order of name.
    pub async fn tables(self, tenant: &str) -> Result<Vec<TableStatus>> {
        let mut all = Vec::new();
        for topic in topics::list(&self.inside(tenant).await?).await? {
            if topic.config.lake.is_on() {
                all.push(status(&self.inside(tenant).await?, topic).await?);
            }
        }
        Ok(all)
    }
}

async fn status(cx: &Context<'_>, topic: Topic) -> Result<TableStatus> {
    let partitions = topic.all_partitions();
    let mut lag = 0;
    for partitions in partitions.chunks(HEADS_AT_ONCE) {
        for loaded in log::heads(cx, partitions).await? {
            lag += loaded.head.end - super::held_from(&loaded.head, &topic.config);
        }
    }
    let state = State::read(cx, &topic.name).await?.unwrap_or_default();
    let listed = tasks::watcher(topic.id).tasks(cx).await?;
    let failed = listed.into_iter().find_map(|task| Some((task.setback?.problem, task.not_before_ms)));
    let (problem, retry_at_ms) = failed.unzip();
    let State { committed_ms, dead_letters, warnings, .. } = state;
    Ok(TableStatus {
        topic: topic.name,
        mode: topic.config.lake.mode,
        lag,
        committed_ms,
        dead_letters,
        problem,
        retry_at_ms,
        warnings,
    })
}
