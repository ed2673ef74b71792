//! Brings all that has been written into segments, so that no upload, head or spilled page has it any more.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{Eraser, Tries};
use crate::error::Result;
use crate::parts::UPLOADS_PREFIX;
use crate::storage::key_number;
use crate::topics;
use crate::upkeep::due::{DUE_PARTITION, Job, JobKind};
use crate::upkeep::shift::{Limits, Shift, settle_ms};
use crate::upkeep::{sweep, topic};

/// How far ahead of this clock a writer's may be, and still be waited for.
const AHEAD_MS_MAX: i64 = 600_000;
/// With the pauses between them these last longer than a period, after which no later flush stands in the way.
const IDLE_ROUNDS_MAX: u64 = 12;
const PAUSE_MS_MIN: u64 = 100;
const PAGE_ITEMS: usize = 1000;

impl Eraser<'_> {
    /// Waits until every flush up to now and up to `newest_ms` has settled, merges them, and erases the uploads. Says
    /// why not, if some are left.
    pub async fn settle(&self, newest_ms: i64) -> Result<Option<String>> {
        let cx = self.context();
        let newest_ms = newest_ms.max(self.newest_upload_ms().await?);
        let is_far_ahead = newest_ms > cx.now_ms() + AHEAD_MS_MAX;
        let upto_ms = if is_far_ahead { cx.now_ms() } else { newest_ms.max(cx.now_ms()) };
        // Strictly past it, so that nothing written from here on has the time of the fence.
        let wait_ms = upto_ms + settle_ms(&cx) + 1 - cx.now_ms();
        tracing::info!(wait_ms, "waiting for the writes that are on their way");
        cx.sleep_ms(wait_ms.max(0).unsigned_abs()).await;

        let (mut best_ms, mut idle_rounds, mut tries) = (0, 0, Tries::default());
        while best_ms <= upto_ms {
            match self.sweep().await {
                Ok(kept_from_ms) if kept_from_ms > best_ms => (best_ms, idle_rounds) = (kept_from_ms, 0),
                Ok(_) if idle_rounds < IDLE_ROUNDS_MAX => {
                    idle_rounds += 1;
                    cx.sleep_ms((settle_ms(&cx).unsigned_abs() / 8).max(PAUSE_MS_MIN)).await;
                }
                Ok(_) => {
                    let cause = "a partition of the tenant can't be merged, so the uploads that it shares with others \
                                 stay: `wadi storage check` names it";
                    return Ok(Some(cause.to_owned()));
                }
                Err(failure) => tries.after(&cx, failure).await?,
            }
        }
        let cause = "some records are dated more than ten minutes ahead of this machine: correct the clocks";
        Ok(is_far_ahead.then(|| cause.to_owned()))
    }

    /// Zero if none is ahead of this clock.
    async fn newest_upload_ms(&self) -> Result<i64> {
        let cx = self.context();
        let (mut after, mut newest_ms) = (format!("{UPLOADS_PREFIX}{}", key_number(cx.now_ms())), 0);
        loop {
            let mut page = cx.storage().list_blobs(UPLOADS_PREFIX, Some(&after), PAGE_ITEMS).await?;
            let time_ms =
                |name: &str| i64::from_str_radix(name.strip_prefix(UPLOADS_PREFIX)?.split_once('-')?.0, 16).ok();
            newest_ms = page.iter().filter_map(|blob| time_ms(&blob.name)).fold(newest_ms, i64::max);
            match page.drain(..).nth(PAGE_ITEMS - 1) {
                Some(last) => after = last.name,
                None => return Ok(newest_ms),
            }
        }
    }

    /// One round. No upload, and no entry outside an archive, is older than the time that it gives.
    async fn sweep(&self) -> Result<i64> {
        let mut round = sweep::begin(&self.context()).await?;
        loop {
            let cx = self.context();
            if sweep::step(&self.shift(&cx), &mut round).await? {
                return Ok(round.keep_from_ms);
            }
        }
    }

    /// The topics that had one of these names, and whose purge is still listed.
    pub async fn deleted_topics(&self, names: &[&str]) -> Result<BTreeSet<Uuid>> {
        let (cx, mut after, mut found) = (self.context(), None, BTreeSet::new());
        loop {
            let page = cx.global_lists().scan::<Job>(DUE_PARTITION, after.as_deref(), None, PAGE_ITEMS).await?;
            for (_, item) in &page {
                let job = &item.value;
                if job.tenant == self.tenant.scope
                    && job.kind == i32::from(JobKind::PurgeTopic)
                    && let Some(id) = job.subject.split('/').next().and_then(|id| id.parse().ok())
                    && let Some(name) = topics::names_of_ids(&cx, &[topics::TopicRef::Id(id)]).await?.remove(&id)
                    && names.contains(&name.as_str())
                {
                    found.insert(id);
                }
            }
            after = page.get(PAGE_ITEMS - 1).map(|(sort, _)| sort.clone());
            if after.is_none() {
                return Ok(found);
            }
        }
    }

    /// A deleted topic's sealed heads have inline records until this is done.
    pub async fn purge(&self, id: Uuid) -> Result<()> {
        let (cx, limits) = (self.context(), Limits { steps: u32::MAX, ..Limits::STANDARD });
        let shift = Shift::new(self.process, &cx, &limits, i64::MAX / 2);
        Box::pin(topic::purge(&shift, &id.to_string())).await.map(drop)
    }
}
