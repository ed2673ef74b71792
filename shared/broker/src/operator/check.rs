//! Reads every partition's log, to see that each index entry has its bytes and that their checksums hold.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Operator;
use crate::access::{Tenant, tenants};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Entry, LoadedHead, Partition, Walk};
use crate::topics;

const BYTES_AT_ONCE: u64 = 16 * 1024 * 1024;
const ENTRIES_AT_ONCE: usize = 256;
const HEADS_AT_ONCE: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    pub partitions: u64,
    pub entries: u64,
    pub bytes: u64,
    pub faults: u64,
}

/// Hears how far a check has come, and of each fault: one line that says where it is and what is wrong.
pub type CheckReport<'a> = &'a (dyn Fn(Checked, Option<String>) + Sync);

struct Check<'a> {
    operator: Operator<'a>,
    report: CheckReport<'a>,
    checked: Checked,
}

impl Operator<'_> {
    /// Changes nothing, and may run beside brokers. An error means that storage failed, and not that it is damaged.
    pub async fn check(self, report: CheckReport<'_>) -> Result<Checked> {
        let mut check = Check { operator: self, report, checked: Checked::default() };
        for tenant in tenants::list(&self.outside()).await? {
            let place = format!("tenant {}", tenant.name());
            let topics = topics::list(&check.context(&tenant)).await;
            for topic in check.unless_damaged(&place, topics)?.unwrap_or_default() {
                let all = topic.all_partitions();
                for partitions in all.chunks(HEADS_AT_ONCE) {
                    check.partitions(&tenant, &format!("{place}, topic {}", topic.name), partitions).await?;
                }
            }
        }
        Ok(check.checked)
    }
}

impl<'a> Check<'a> {
    fn context(&self, tenant: &Tenant) -> Context<'a> {
        self.operator.outside().switch_to(tenant.clone())
    }

    fn unless_damaged<T>(&mut self, place: &str, outcome: Result<T>) -> Result<Option<T>> {
        let fault = match outcome {
            Err(Error::Vanished(what)) => format!("{what} is missing"),
            Err(Error::Unreadable(fault) | Error::LakeFile(fault)) => fault,
            outcome => return outcome.map(Some),
        };
        self.checked.faults += 1;
        (self.report)(self.checked, Some(format!("{place}: {fault}")));
        Ok(None)
    }

    async fn partitions(&mut self, tenant: &Tenant, place: &str, partitions: &[Partition]) -> Result<()> {
        // If one head is damaged, each is read alone to find which.
        let mut heads = log::heads(&self.context(tenant), partitions).await.unwrap_or_default().into_iter();
        for partition in partitions {
            let place = format!("{place}, partition {}", partition.index);
            let loaded = match heads.next() {
                Some(loaded) => Ok(loaded),
                None => log::head(&self.context(tenant), *partition).await,
            };
            if let Some(loaded) = self.unless_damaged(&place, loaded)? {
                self.log(tenant, &place, loaded).await?;
            }
            self.checked.partitions += 1;
        }
        Ok(())
    }

    async fn log(&mut self, tenant: &Tenant, place: &str, mut loaded: LoadedHead) -> Result<()> {
        let (mut from, end) = (loaded.head.start, loaded.head.end);
        let mut walk = Walk::new(&loaded, from);
        while from < end && !loaded.head.sealed {
            // Each step has a deadline of its own, since a log may be of any length.
            let cx = &self.context(tenant);
            let step = Step::read(cx, loaded.partition, &mut walk, from).await;
            if !step.faults.is_empty() {
                // Upkeep erases what it has moved, but changes the ledger first.
                let fresh = log::head(cx, loaded.partition).await?;
                if fresh.head.sealed || fresh.head.ledger.version != loaded.head.ledger.version {
                    from = from.max(fresh.head.start);
                    (walk, loaded) = (Walk::new(&fresh, from), fresh);
                    continue;
                }
            }
            for (offsets, fault) in step.faults.into_values() {
                self.unless_damaged::<()>(&format!("{place}, {offsets}"), Err(fault))?;
            }
            self.checked.entries += step.entries.len() as u64;
            self.checked.bytes += step.entries.iter().map(|entry| entry.size).sum::<u64>();
            (self.report)(self.checked, None);
            from = if step.is_last { end } else { step.entries.last().map_or(from, |last| last.end) };
        }
        Ok(())
    }
}

#[derive(Default)]
struct Step {
    entries: Vec<Entry>,
    /// By offset.
    faults: BTreeMap<i64, (String, Error)>,
    is_last: bool,
}

impl Step {
    async fn read(cx: &Context<'_>, partition: Partition, walk: &mut Walk, from: i64) -> Self {
        let (mut step, mut bytes) = (Self::default(), 0);
        while step.entries.len() < ENTRIES_AT_ONCE && bytes < BYTES_AT_ONCE && !step.is_last && step.faults.is_empty() {
            match walk.next(cx).await {
                Ok(Some(entry)) => {
                    bytes += entry.served_size();
                    step.entries.push(entry.narrowed(from));
                }
                Ok(None) => step.is_last = true,
                // The walk goes on after the page.
                Err(fault) => {
                    let at = step.entries.last().map_or(from, |last| last.end);
                    step.faults.insert(at, (format!("the index from offset {at}"), fault));
                }
            }
        }
        let wanted: Vec<_> = step.entries.iter().map(|entry| (partition, entry)).collect();
        for (entry, bytes) in step.entries.iter().zip(log::load(cx, &wanted).await) {
            if let Err(fault) = bytes.and_then(|bytes| verify(entry, bytes)) {
                step.faults.insert(entry.base, (format!("offsets {} to {}", entry.base, entry.end - 1), fault));
            }
        }
        step
    }
}

fn verify(entry: &Entry, bytes: Bytes) -> Result<()> {
    log::batches(entry, bytes)?.iter().try_for_each(|(base, batch)| {
        batch.verify_checksum().map_err(|_| Error::Unreadable(format!("the batch at offset {base} has a bad checksum")))
    })
}
