//! Removes old tombstones, with no conditional DELETE, and without trusting `If-Match` on a missing key.
//!
//! A write that replaces a state is signed as of the read that found it, so it is refused long before that state's
//! tombstone goes. The collector first *condemns* a tombstone, by a conditional PUT, and nobody writes over that until
//! the collector's one DELETE has either landed or expired.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinHandle;
use wadi_aws::Cause;
use wadi_store::Unavailable;

use super::content::{Content, TOMBSTONE_BYTES};
use super::objects::{Objects, Stamp, unavailable};

/// Twice the age of a signature that the store is seen to refuse.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(40 * 60);
const STALE_SIGNATURE_AGE: Duration = Duration::from_secs(20 * 60);
const DELETE_LIFE: Duration = Duration::from_secs(15);
/// Leaves a DELETE that arrived at its last moment time to finish.
pub const CONDEMNED_LIFE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_secs(5 * 60);
const PAUSE: Duration = Duration::from_secs(30 * 60);
const REMOVALS_IN_FLIGHT_MAX: usize = 8;

/// Works for as long as it is kept.
pub struct Collector(JoinHandle<()>);

impl Collector {
    pub fn start(items: Objects, probes: Objects) -> Self {
        Self(tokio::spawn(async move {
            tokio::time::sleep(FIRST_PAUSE).await;
            loop {
                if let Err(failure) = collect(&items, &probes, TOMBSTONE_LIFE).await {
                    tracing::warn!(%failure, "old tombstones stay in the bucket for now");
                }
                tokio::time::sleep(PAUSE).await;
            }
        }))
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub async fn collect(items: &Objects, probes: &Objects, life: Duration) -> Result<(), Unavailable> {
    let (mut after, mut is_probed) = (None::<String>, false);
    loop {
        let (page, has_more) = items.list("", after.as_deref()).await?;
        let old = page.iter().filter(|listed| listed.size == TOMBSTONE_BYTES && listed.age >= life);
        let removals: Vec<_> = old.map(|listed| remove(items, &listed.name, life)).collect();
        if !removals.is_empty() && !std::mem::replace(&mut is_probed, true) {
            check_that_late_requests_are_refused(probes).await?;
        }
        stream::iter(removals).buffer_unordered(REMOVALS_IN_FLIGHT_MAX).try_collect::<()>().await?;
        if !has_more {
            return Ok(());
        }
        after = page.last().map(|listed| listed.name.clone());
    }
}

async fn remove(items: &Objects, name: &str, life: Duration) -> Result<(), Unavailable> {
    let Some(object) = items.get(name).await? else { return Ok(()) };
    let is_due = match Content::decode(object.bytes) {
        Ok(Content::Tombstone) => object.age >= life,
        Ok(Content::Condemned) => object.age > CONDEMNED_LIFE,
        _ => false,
    };
    if is_due && items.put(name, Content::Condemned.encode(), Some(&object.stamp)).await.map_err(unavailable)?.is_some()
    {
        items.delete(name, object.stamp.seen, DELETE_LIFE).await.map_err(unavailable)?;
    }
    Ok(())
}

async fn check_that_late_requests_are_refused(probes: &Objects) -> Result<(), Unavailable> {
    let name = super::probe::fresh_name();
    let created = probes.put(&name, "probe".into(), None).await.map_err(unavailable)?;
    let stamp = created.ok_or_else(|| Unavailable("S3: another object has the probe's name".to_owned()))?;
    let stale = Stamp { seen: stamp.seen - STALE_SIGNATURE_AGE, ..stamp.clone() };
    let late_put = probes.put(&name, "late".into(), Some(&stale)).await.map(drop);
    let late_delete = probes.delete(&name, stamp.seen - 2 * DELETE_LIFE, DELETE_LIFE).await;
    probes.delete(&name, stamp.seen, DELETE_LIFE).await.map_err(unavailable)?;
    for late in [late_put, late_delete] {
        match late {
            Err(failure) if matches!(failure.cause, Cause::Status(400 | 401 | 403)) => {}
            Err(failure) => return Err(unavailable(failure)),
            Ok(()) => return Err(Unavailable("the S3 store accepts expired signatures".to_owned())),
        }
    }
    Ok(())
}
