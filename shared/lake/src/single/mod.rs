//! Keeps the log's index and the table in step, for topics that are served from their tables. All of it applies whatever
//! `wadi.lake` says now, since the ranges of a topic that was once single-copy stay in the table.

mod cache;
mod reader;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures::lock::Mutex;
pub use reader::Reader;
use uuid::Uuid;
use wadi_broker::lake::{LakeTopic, Round};
use wadi_broker::{LakeRange, Repointed, TableFile};
use wadi_tables::{Collected, DataFile, Index, Source, Span, Table};

use crate::error::{Error, Result};

const REPOINT_MS_MAX: i64 = 10_000;
const AFTER_FAULT_MS: i64 = 3_600_000;
/// They are stored in one item.
const WARNINGS_MAX: usize = 8;

/// With its partition, if Wadi wrote it of this topic.
fn own(topic: &LakeTopic, file: &DataFile) -> Option<(i32, TableFile)> {
    let Span { source, offsets } = file.contents.span.as_ref()?;
    let range = LakeRange { path: file.path.clone(), file_bytes: file.bytes, base: offsets.start, end: offsets.end };
    (source.topic_id == topic.id().into_bytes())
        .then_some((source.partition, TableFile { range, rows: file.contents.rows }))
}

/// Points the index at the files that the table has now. Whatever an earlier run left undone is part of that.
pub(crate) async fn repoint(topic: &LakeTopic, table: &mut Table, stop_ms: i64) -> Result<Repointed> {
    let index = topic.index().await?;
    if index.is_empty() {
        return Ok(Repointed::default());
    }
    // After the heads, so that no file in this list can be collected without the repoint failing.
    table.refresh().await?;
    let mut files = BTreeMap::<i32, Vec<TableFile>>::new();
    for (partition, file) in table.files().await?.iter().filter_map(|file| own(topic, file)) {
        files.entry(partition).or_default().push(file);
    }
    Ok(index.repoint(files, stop_ms).await?)
}

/// [`Table::collect`], but for the files that the index names.
pub async fn collect(topic: &LakeTopic, table: &mut Table) -> Result<Collected> {
    Ok(table.collect(&Named { topic, stopped: Mutex::default() }).await?)
}

struct Named<'a> {
    topic: &'a LakeTopic,
    /// The partitions whose repoints have been stopped since the table was read.
    stopped: Mutex<BTreeSet<Source>>,
}

#[async_trait]
impl Index for Named<'_> {
    async fn names(&self, path: &str, Span { source, offsets }: &Span) -> Result<bool, wadi_tables::Error> {
        let failed = |cause: wadi_broker::Error| wadi_tables::Error::Unavailable(cause.to_string());
        let (topic_id, mut stopped) = (Uuid::from_bytes(source.topic_id), self.stopped.lock().await);
        if !stopped.contains(source) {
            self.topic.stop_repoints(topic_id, source.partition).await.map_err(failed)?;
            stopped.insert(*source);
        }
        self.topic.names_file(topic_id, source.partition, path, offsets.clone()).await.map_err(failed)
    }
}

/// Those of the `expired` files that the table may drop now. The log's start has been moved past them.
pub(crate) async fn expirable(topic: &LakeTopic, table: &mut Table, expired: Vec<DataFile>) -> Result<Vec<DataFile>> {
    let (paths, mut kept_from) = (BTreeSet::from_iter(expired.iter().map(|file| file.path.clone())), BTreeMap::new());
    let kept = table.files().await?.into_iter().filter(|file| !paths.contains(&file.path));
    for (partition, TableFile { range, .. }) in kept.filter_map(|file| own(topic, &file)) {
        kept_from.entry(partition).and_modify(|from: &mut i64| *from = range.base.min(*from)).or_insert(range.base);
    }
    let (mut free, mut by_partition) = (Vec::new(), BTreeMap::<i32, (Vec<DataFile>, Vec<TableFile>)>::new());
    for file in expired {
        match own(topic, &file) {
            Some((partition, own)) => by_partition.entry(partition).or_default().extend([(file, own)]),
            None => free.push(file),
        }
    }
    for (partition, (files, own)) in by_partition {
        let verdicts = topic.let_go(partition, &own, kept_from.get(&partition).copied().unwrap_or(i64::MAX)).await?;
        free.extend(files.into_iter().zip(verdicts).filter_map(|(file, may_go)| may_go.then_some(file)));
    }
    Ok(free)
}

/// A round's repoint, which comes after its commit and its merges.
pub(crate) async fn follow(round: &mut Round, table: &mut Table) -> Result<()> {
    round.may_go_on().await?;
    let topic = round.topic().clone();
    let Repointed { again_at_ms, dropped } = match repoint(&topic, table, topic.now_ms() + REPOINT_MS_MAX).await {
        // Failing would put off the next commits, and the log keeps what could not be repointed.
        Err(Error::Broker(wadi_broker::Error::LakeFile(fault))) => {
            round.warn(&fault);
            Repointed { again_at_ms: Some(topic.now_ms() + AFTER_FAULT_MS), dropped: Vec::new() }
        }
        repointed => repointed?,
    };
    for path in dropped.iter().take(WARNINGS_MAX) {
        round.warn(&format!(
            "another engine has dropped {path}, which consumers are served from: it must not be deleted"
        ));
    }
    match again_at_ms {
        Some(at_ms) if at_ms <= topic.now_ms() => round.leave_work(),
        Some(at_ms) => round.wake_at(at_ms),
        None => {}
    }
    Ok(())
}
