//! The meter: what each tenant and topic costs. `docs/cost.md` has the rules, and what a crash can lose.
//!
//! It stands between the handlers and the engine, so a handler does nothing to be counted.

mod accounts;
mod ledger;
mod ports;
mod report;
pub mod stored;
mod tally;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::{Either, join, select};
use ledger::{Ledger, Urgency};
pub use report::UsageLine;
use tally::Tally;
use wadi_envelope::StorageRequests;
use wadi_store::{Expect, Item, Store, Table, Version};
use wadi_usage::{ONE, Quantity, Receipt, Usage};

use self::accounts::{Account, Payer, Subject};
use crate::context::Context;
use crate::log::Partition;
use crate::storage::concurrently;
use crate::{Clock, Entropy};

const DAY_MS: i64 = 24 * 3_600_000;
/// No reply waits longer than this for the meter.
const SAVE_TIMEOUT: Duration = Duration::from_secs(1);

tokio::task_local! {
    static CALL: Arc<Mutex<Tally>>;
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_call(note: impl FnOnce(&mut Tally)) -> bool {
    CALL.try_with(|tally| note(&mut lock(tally))).is_ok()
}

/// Makes the call a tenant's even if it needs no storage request.
pub fn note_tenant(scope: &str) {
    with_call(|tally| tally.serve(scope));
}

/// Records that the call writes or reads, by which what its topics have in common is shared out.
pub fn note_records(cx: &Context<'_>, partition: Partition, bytes: u64, is_in_upload: bool) {
    with_call(|tally| tally.weigh(&cx.tenant().scope, partition.topic_id, bytes, is_in_upload));
}

/// Counts what this process uses, and keeps the counts in the table when it is asked to.
pub struct Meter {
    /// The engine's own, since the meter books its writes itself.
    table: Arc<dyn Table>,
    clock: Arc<dyn Clock>,
    entropy: Arc<dyn Entropy>,
    ledger: Mutex<Ledger>,
    unreported: Mutex<Usage>,
}

/// Books a call also if it is dropped.
struct OpenCall<'a>(&'a Meter, Arc<Mutex<Tally>>);

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.0.book(std::mem::take(&mut lock(&self.1)));
    }
}

impl Meter {
    /// Puts a meter in front of `store`.
    pub(crate) fn install(store: &mut Store, clock: Arc<dyn Clock>, entropy: Arc<dyn Entropy>) -> Arc<Self> {
        let table = store.table.clone();
        let meter = Arc::new(Self { table, clock, entropy, ledger: Mutex::default(), unreported: Mutex::default() });
        let metered = Arc::new(ports::Metered { inner: store.clone(), meter: meter.clone() });
        (store.table, store.blobs) = (metered.clone(), metered);
        meter
    }

    /// Treats `work` as one call, whose topics share what they have in common. Inside another call it is part of that.
    pub async fn call<F: Future>(&self, work: F) -> F::Output {
        let outer = CALL.try_with(Arc::clone).ok();
        let tally = outer.clone().unwrap_or_default();
        let _open = outer.is_none().then(|| OpenCall(self, tally.clone()));
        CALL.scope(tally, Box::pin(work)).await
    }

    /// Books to a topic the requests that `work` makes past the two ports, such as those to a lake.
    pub(crate) async fn for_topic<F: Future>(&self, scope: &str, topic_id: uuid::Uuid, work: F) -> F::Output {
        let receipt = Receipt::default();
        let output = receipt.during(work).await;
        self.count(&[Subject { scope: scope.to_owned(), payer: Payer::Topic(topic_id) }], receipt.total(), false);
        output
    }

    /// One invocation of a function, which costs what `price` says once `work` is done.
    ///
    /// What earlier invocations used is saved beside the work, where it adds no delay.
    pub async fn invocation<F: Future>(&self, work: F, price: impl FnOnce() -> Usage) -> F::Output {
        let work = self.call(async {
            let output = work.await;
            with_call(|tally| tally.add_invocation(price()));
            output
        });
        let ((), output) = join(self.save_when(Urgency::Due), work).await;
        self.save_when(Urgency::Overdue).await;
        output
    }

    /// For what the process uses outside any call. It is nobody's, and no reason to save.
    pub fn add_overhead(&self, usage: Usage) {
        *lock(&self.unreported) += usage;
        lock(&self.ledger).add_overhead(usage, self.clock.now_ms());
    }

    /// For a process that is never frozen, to call every second or so.
    pub async fn save_if_due(&self) {
        self.save_when(Urgency::Due).await;
    }

    /// For a process that is about to end.
    pub async fn save(&self) {
        self.save_when(Urgency::Any).await;
    }

    /// The requests of this process since it last asked.
    pub fn take_storage_requests(&self) -> StorageRequests {
        let usage = std::mem::take(&mut *lock(&self.unreported));
        let [table_reads, table_writes, puts, gets, lists, deletes] =
            Quantity::STORAGE_REQUESTS.map(|quantity| usage[quantity] / ONE);
        StorageRequests { table_reads, table_writes, puts, gets, lists, deletes }
    }

    /// An operation on several keys is split evenly among them.
    fn count(&self, subjects: &[Subject], usage: Usage, is_billed: bool) {
        *lock(&self.unreported) += usage;
        lock(&self.ledger).is_billed |= is_billed;
        let add = |tally: &mut Tally| {
            let shares = usage.split(&vec![1; subjects.len()]);
            subjects.iter().zip(shares).for_each(|(subject, share)| tally.add(subject, share));
        };
        if !with_call(add) {
            let mut alone = Tally::default();
            add(&mut alone);
            self.book(alone);
        }
    }

    fn book(&self, tally: Tally) {
        let lines: Vec<(Account, Usage)> = tally.settle();
        lock(&self.ledger).add(lines, self.clock.now_ms());
    }

    /// A failure is only logged: the counts stay in memory, and go with the next save.
    async fn save_when(&self, urgency: Urgency) {
        let drafts = lock(&self.ledger).draft(urgency, self.clock.now_ms(), || self.entropy.next_u64());
        if drafts.is_empty() {
            return;
        }
        let writes = concurrently(drafts.iter().map(|draft| self.write(draft)).collect());
        let failure = match select(pin!(writes), self.clock.sleep(SAVE_TIMEOUT)).await {
            Either::Left((written, _)) => written.into_iter().find_map(Result::err),
            Either::Right(_) => Some("the table did not answer in time".to_owned()),
        };
        if let Some(failure) = failure {
            tracing::warn!(%failure, "usage could not be saved, and will be tried again");
            lock(&self.ledger).back_off(self.clock.now_ms());
        }
    }

    async fn write(&self, draft: &ledger::Draft) -> Result<(), String> {
        let item = Item { version: Version(self.entropy.next_u64().max(1)), value: draft.value.clone() };
        let receipt = Receipt::default();
        let written = receipt.during(self.table.put(&draft.key, item, Expect::Anything)).await;
        let cost = ports::complete(receipt.total(), draft.expected_cost, written.is_ok());
        *lock(&self.unreported) += cost;
        lock(&self.ledger).written(draft, cost, written.is_ok());
        written.map_err(|failure| failure.to_string())
    }
}
