//! The watchers in a head. They are there, and not with the topic, so that no writer can commit without seeing them.

use futures::{FutureExt, try_join};

use super::Watcher;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::LoadedHead;
use crate::storage::{Saved, concurrently};
use crate::{lake, triggers};

/// A write this soon after a watcher has caught up is taken for part of a stream.
const STREAM_GAP_MS_MAX: i64 = 1_000;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Watchers {
    #[prost(message, repeated, tag = "1")]
    waiting: Vec<Watcher>,
    /// The stable offset that they wait at. Zero until the partition has had a record to read.
    #[prost(int64, tag = "2")]
    stable: i64,
    #[prost(int64, tag = "3")]
    since_ms: i64,
}

/// Asks to hear of whatever becomes readable after this head. False if the head has changed since it was read.
///
/// It writes even if the watcher is there already: a writer that has listed the task, and has yet to commit, must lose
/// its commit and list the task again.
pub async fn watch(cx: &Context<'_>, loaded: &mut LoadedHead, watcher: &Watcher) -> Result<bool> {
    let stable = loaded.head.last_stable_offset();
    let watchers = &mut loaded.head.watchers;
    (watchers.stable, watchers.since_ms) = (stable, cx.now_ms());
    if !watchers.waiting.contains(watcher) {
        watchers.waiting.push(watcher.clone());
    }
    Ok(matches!(loaded.commit(cx).await?, Saved::Applied(_)))
}

/// For a head that is about to be written: lists a task for each watcher that it has news for, and gives the workers
/// and tasks to nudge afterwards.
pub async fn ring(cx: &Context<'_>, loaded: &mut LoadedHead) -> Result<Vec<(String, String)>> {
    let watchers = &loaded.head.watchers;
    let has_news = loaded.head.last_stable_offset() > watchers.stable && !loaded.head.sealed;
    if !has_news || (watchers.waiting.is_empty() && watchers.stable > 0) {
        return Ok(Vec::new());
    }
    // Whatever became of a task, the head has not been written.
    list_tasks(cx, loaded).boxed().await.map_err(Error::before_commit)
}

async fn list_tasks(cx: &Context<'_>, loaded: &mut LoadedHead) -> Result<Vec<(String, String)>> {
    let (partition, stable) = (loaded.partition, loaded.head.last_stable_offset());
    let mut before = std::mem::replace(&mut loaded.head.watchers, Watchers { stable, ..Watchers::default() });
    // The partition may be newer than its watchers: it was added to the topic, or the topic was created again.
    if before.stable == 0 {
        let (of_triggers, of_table) =
            try_join!(triggers::watchers_of(cx, partition.topic_id), lake::watcher_of(cx, partition.topic_id))?;
        for watcher in of_triggers.into_iter().chain(of_table) {
            if !before.waiting.contains(&watcher) {
                before.waiting.push(watcher);
            }
        }
    }
    let is_stream = cx.now_ms() - before.since_ms < STREAM_GAP_MS_MAX;
    let mut listings = Vec::new();
    for watcher in &before.waiting {
        listings.push(watcher.list(cx, Some(partition), move |task| task.is_stream = is_stream));
    }
    let ids = concurrently(listings).await;
    before.waiting.iter().zip(ids).map(|(watcher, id)| Ok((watcher.worker.clone(), id?))).collect()
}
