//! A topic's index, as the code that keeps its table sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::future::BoxFuture;
use uuid::Uuid;

use super::{Listing, Repoint, TableFile, dropped};
use crate::error::{Error, Result};
use crate::lake::{LakeMode, LakeTopic};
use crate::log::{self, LoadedHead, Partition, REREADS_MAX};
use crate::upkeep::shift::{Limits, Shift, in_turns};
use crate::upkeep::stop_rewrites;

const HEADS_PER_READ: usize = 1000;
/// Each may hold a segment, and the rows that it is compared with.
const PARTITIONS_AT_ONCE: usize = 4;
/// Leaves a step time to commit before its context's deadline.
const SHIFT_MS_MAX: i64 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Repointed {
    /// When to repoint again, even if nothing is written until then. The present means that work is left.
    pub again_at_ms: Option<i64>,
    /// Files that the log is read from, and that another engine has taken out of the table.
    pub dropped: Vec<String>,
}

/// The heads that may need repointing. Take it before listing the table's files.
pub struct LakeIndex<'a> {
    topic: &'a LakeTopic,
    heads: Vec<LoadedHead>,
    pub(in crate::upkeep) limits: &'static Limits,
}

impl LakeTopic {
    fn is_single_copy(&self) -> bool {
        self.settings().mode == LakeMode::SingleCopy
    }

    pub async fn index(&self) -> Result<LakeIndex<'_>> {
        let partitions: Vec<_> = (0..self.partition_count()).map(|index| self.partition(index)).collect();
        let mut heads = Vec::new();
        for partitions in partitions.chunks(HEADS_PER_READ) {
            heads.extend(log::heads(&self.cx(), partitions).await?);
        }
        let may_adopt = |loaded: &LoadedHead| self.is_single_copy() && loaded.head.start < loaded.head.end;
        heads.retain(|loaded| !loaded.head.sealed && (may_adopt(loaded) || loaded.head.has_lake_entries()));
        // So that one partition's backlog starves no other.
        let first = self.random() as usize % heads.len().max(1);
        heads.rotate_left(first);
        Ok(LakeIndex { topic: self, heads, limits: &Limits::STANDARD })
    }

    /// No repoint that is under way can commit after this. A collector calls it after it has read the table, and before
    /// [`Self::names_file`]. The id may be that of another topic of this name.
    pub async fn stop_repoints(&self, topic_id: Uuid, index: i32) -> Result<()> {
        let cx = self.cx();
        let mut loaded = log::head(&cx, Partition { topic_id, index }).await?;
        if loaded.head.archive.is_none() { Ok(()) } else { Box::pin(stop_rewrites(&cx, &mut loaded)).await }
    }

    /// Whether a consumer may need the file, whose rows are among `offsets`.
    pub async fn names_file(&self, topic_id: Uuid, index: i32, path: &str, offsets: Range<i64>) -> Result<bool> {
        let (cx, mut rereads) = (self.cx(), 0);
        loop {
            let loaded = log::head(&cx, Partition { topic_id, index }).await?;
            match log::lake::names(&cx, &loaded, path, offsets.clone()).await {
                Err(Error::Vanished(_)) if rereads < REREADS_MAX => rereads += 1,
                named => return named,
            }
        }
    }

    /// For the table's retention. Moves the partition's start past those of the `expired` files that it can pass without
    /// passing `kept_from`, where the first file that stays begins. Says of each whether the table may now drop it.
    pub async fn let_go(&self, index: i32, expired: &[TableFile], kept_from: i64) -> Result<Vec<bool>> {
        let (cx, partition) = (self.cx(), self.partition(index));
        let head = log::head(&cx, partition).await?.head;
        if head.sealed || !(self.is_single_copy() || head.has_lake_entries()) {
            return Ok(vec![true; expired.len()]);
        }
        let (mut verdicts, mut start) = (Vec::new(), head.start);
        for TableFile { range, .. } in expired {
            let is_needed = range.end > head.start
                && (self.is_single_copy() || self.names_file(self.id(), index, &range.path, range.offsets()).await?);
            let may_go = !is_needed || range.end <= kept_from.min(head.end);
            start = if is_needed && may_go { start.max(range.end) } else { start };
            verdicts.push(may_go);
        }
        if start > head.start {
            Box::pin(log::advance_start(&self.cx(), partition, Some(start))).await?;
        }
        Ok(verdicts)
    }
}

impl<'a> LakeIndex<'a> {
    /// Then there is no need to list the files.
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// `files` are all that Wadi wrote of this topic and the table has now, by partition. It takes one step whatever the
    /// time, and one partition's failure holds back no other.
    pub fn repoint(self, mut files: BTreeMap<i32, Vec<TableFile>>, stop_ms: i64) -> BoxFuture<'a, Result<Repointed>> {
        Box::pin(async move {
            let (topic, mut runs) = (self.topic, Vec::new());
            for (position, loaded) in self.heads.into_iter().enumerate() {
                let listing = Listing::new(files.remove(&loaded.partition.index).unwrap_or_default());
                runs.push(partition(topic, self.limits, loaded, listing, stop_ms, position == 0));
            }
            let (mut again_at_ms, mut dropped) = (None, BTreeSet::new());
            for outcome in in_turns(runs, PARTITIONS_AT_ONCE).await {
                let (at_ms, paths) = outcome?;
                again_at_ms = at_ms.into_iter().chain(again_at_ms).min();
                dropped.extend(paths);
            }
            Ok(Repointed { again_at_ms, dropped: dropped.into_iter().collect() })
        })
    }
}

async fn partition(
    topic: &LakeTopic,
    limits: &Limits,
    mut loaded: LoadedHead,
    listing: Listing,
    stop_ms: i64,
    is_first: bool,
) -> Result<(Option<i64>, BTreeSet<String>)> {
    let (cx, now_ms) = (topic.cx(), topic.now_ms());
    let shift = Shift::new(cx.process(), &cx, limits, stop_ms.min(now_ms + SHIFT_MS_MAX));
    let repoint =
        Repoint { shift: &shift, config: &topic.topic.config, listing: &listing, adopts: topic.is_single_copy() };
    let (start, version) = (loaded.head.start, loaded.head.ledger.version);
    let outcome = async {
        let must_wait = !is_first && now_ms >= stop_ms && repoint.first_stale(&loaded, start).await?.is_some();
        let again_at_ms = if must_wait { Some(now_ms) } else { repoint.run(&mut loaded).await? };
        Ok((again_at_ms, dropped(&cx, &loaded).await?))
    };
    let outcome = outcome.await;
    if let Err(Error::Vanished(_) | Error::LakeFile(_)) = outcome {
        // Whoever removes something changes the head first, so there is no fault unless the head is as it was.
        let head = log::head(&cx, loaded.partition).await?.head;
        if head.sealed || head.ledger.version != version || head.start != start {
            return Ok((Some(now_ms), BTreeSet::new()));
        }
    }
    outcome
}
