//! Collects the objects and pages that a rewrite replaced, or made in vain.
//!
//! Before it writes, a rewrite lists a journal of both kinds as a due job. Once the head has left the version that the
//! rewrite started from, it can't commit any more; and later rewrites take only what their head names, or make anew.
//! So whatever of the journal such a head does not name, no head ever will.

use wadi_envelope::TimedId;
use wadi_store::Version;

use super::due::{self, Job, JobKind};
use super::shift::{DAY_MS, settle_ms};
use super::{archive, ledger, partition};
use crate::context::Context;
use crate::error::Result;
use crate::log::{self, LoadedHead, PageRef, Segment, Tree};
use crate::storage::{ItemKey, concurrently, format};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Journal {
    #[prost(string, tag = "1")]
    partition: String,
    /// Of the ledger.
    #[prost(fixed64, tag = "2")]
    version: u64,
    /// By when the rewrite has surely given up.
    #[prost(int64, tag = "3")]
    due_ms: i64,
    #[prost(message, repeated, tag = "4")]
    objects: Vec<Object>,
    #[prost(message, repeated, tag = "5")]
    pages: Vec<PageName>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Object {
    #[prost(message, required, tag = "1")]
    pub id: TimedId,
    /// Where a segment ends. Absent for a key map.
    #[prost(int64, optional, tag = "2")]
    pub end: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct PageName {
    #[prost(int64, tag = "1")]
    end: i64,
    #[prost(fixed64, tag = "2")]
    nonce: u64,
}

impl PageName {
    pub fn of(page: &PageRef) -> Self {
        Self { end: page.end, nonce: page.nonce }
    }
}

/// A journal's item on the due list.
pub struct Listing(ItemKey, Option<Version>);

impl Journal {
    pub fn new(cx: &Context<'_>, loaded: &LoadedHead, objects: Vec<Object>, pages: Vec<PageName>) -> Self {
        let due_ms = cx.now_ms() + cx.time_left_ms() + settle_ms(cx);
        Self { partition: loaded.partition.to_string(), version: loaded.head.ledger.version, due_ms, objects, pages }
    }

    pub async fn list(&self, cx: &Context<'_>) -> Result<Listing> {
        let subject = format!("{:016x}", cx.random());
        let job = Job { detail: format::encode(self), ..due::job(cx, JobKind::Leftovers, &subject) };
        let key = job.key(self.due_ms);
        let version = cx.global_lists().save(&key, &job, None).await?;
        Ok(Listing(key, version))
    }

    /// For the rewrite itself, once all its writes are answered and it has seen the head move on.
    pub async fn close(&self, cx: &Context<'_>, loaded: &LoadedHead, Listing(key, version): Listing) -> Result<()> {
        self.collect(cx, loaded).await?;
        // A stray copy of a page could land after the page has been replaced and erased.
        if let Some(version) = version.filter(|_| !cx.has_stray_write()) {
            cx.global_lists().remove(&key, version).await?;
        }
        Ok(())
    }

    /// `loaded` must be sealed, or past the journal's version.
    async fn collect(&self, cx: &Context<'_>, loaded: &LoadedHead) -> Result<()> {
        let (storage, partition, head) = (cx.storage(), loaded.partition, &loaded.head);
        let mut blobs = Vec::new();
        for &Object { id, end } in &self.objects {
            let is_named = !head.sealed
                && match end {
                    Some(end) => archive::holds_segment(cx, loaded, end, id).await?,
                    None => head.ledger.pass.as_ref().is_some_and(|pass| pass.keys == Some(id)),
                };
            blobs.extend((!is_named).then(|| Segment::blob_name(partition, id)));
        }
        let mut pages = Vec::new();
        for &PageName { end, nonce } in &self.pages {
            if head.sealed || !archive::holds_page(cx, loaded, end, nonce).await? {
                pages.push(Tree::Archive.key(partition, &PageRef { end, nonce, ..PageRef::default() }));
            }
        }
        let mut removals = Vec::new();
        for (key, version) in pages.iter().zip(storage.versions(&pages).await?) {
            removals.extend(version.map(|version| storage.remove(key, version)));
        }
        concurrently(removals).await.into_iter().collect::<Result<Vec<_>>>()?;
        storage.delete_blobs(&blobs).await
    }
}

/// For a rewrite that died or stalled. It looks once more a day later, for a write that was still on its way.
pub async fn run(cx: &Context<'_>, job: &Job) -> Result<Option<i64>> {
    let journal: Journal = format::decode(&"a rewrite's journal", job.detail.clone())?;
    let last_look_ms = Some(journal.due_ms + DAY_MS).filter(|at_ms| *at_ms > cx.now_ms());
    let mut loaded = log::head(cx, partition::parse(&journal.partition)?).await?;
    ledger::advance(cx, &mut loaded, journal.version, |_| {}).await?;
    journal.collect(cx, &loaded).await?;
    Ok(last_look_ms)
}
