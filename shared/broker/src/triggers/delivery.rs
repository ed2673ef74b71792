//! Delivers a partition's records, batch after batch, until it has caught up.
//!
//! An offset is committed only after its batch was taken or stored as dead letters, and the next batch starts only from
//! the committed offset. That gives at least once and order. The lease only keeps two runners from overlapping.

use std::time::Duration;

use futures::future::{BoxFuture, Either, select};
use futures::{FutureExt, try_join};

use super::courier::Slot;
use super::dead_letters::{self, Letters};
use super::definition::{self, BACKOFF_MS_MAX, Trigger};
use super::event::{EVENT_BYTES_MAX, Event};
use super::runner::Runner;
use super::{Delivery, Undelivered, lifecycle};
use crate::access::{STATUS_AGE_MS_MAX, tenants};
use crate::context::Context;
use crate::dead_letters::shortened;
use crate::error::{Error, Result};
use crate::log::{self, LoadedHead, Partition, REREADS_MAX, Reader};
use crate::nudges::{self, Lease, Setback};
use crate::offsets::{self, Advance, Offset};

/// How long a runner that has caught up with a stream goes on looking, which spares the writers a nudge for each flush.
const LINGER_MS: i64 = 1_000;
pub const POLL_MS: i64 = 200;
/// For the reads between the end of a wait and its delivery.
const WAIT_MARGIN_MS: i64 = 5_000;
/// After this a busy partition lets others have its slot.
const TURN_MS: i64 = 2_000;
/// How far ahead a partition that waits for a slot renews its lease.
const QUEUED_MS: i64 = 30_000;
const SUSPENDED_MS: i64 = STATUS_AGE_MS_MAX;

/// From taking a lease to its end.
pub struct Visit<'a> {
    runner: Runner<'a>,
    lease: Lease,
    backoff_ms: i64,
    turn: Option<Turn>,
    has_delivered: bool,
    /// Whether to wait a little for more, once it has caught up.
    lingers: bool,
    /// Whether the next batch has had its wait.
    has_gathered: bool,
    pub is_out_of_time: bool,
    /// When the task is next due, if it was left on the list.
    again_ms: Option<i64>,
}

/// Records are in memory only while the visit has a slot.
struct Turn {
    _slot: Option<Slot>,
    ends_ms: i64,
    reader: Reader,
    /// The head's count when the reader began.
    erasures: u64,
}

/// What one step has read.
struct View<'a> {
    cx: Context<'a>,
    trigger: Trigger,
    loaded: LoadedHead,
    stored: Option<Offset>,
    /// The committed offset, brought within the log.
    from: i64,
}

impl<'a> Visit<'a> {
    pub fn new(runner: Runner<'a>, lease: Lease, backoff_ms: i64) -> Self {
        Self {
            runner,
            lingers: lease.task.is_stream,
            lease,
            backoff_ms,
            turn: None,
            has_delivered: false,
            has_gathered: false,
            is_out_of_time: false,
            again_ms: None,
        }
    }

    /// Says when the task is next due, if it was left on the list.
    pub async fn work(&mut self) -> Result<Option<i64>> {
        let mut rereads = 0;
        while !self.lease.is_over() {
            match self.runner.broker.meter().call(self.step()).await {
                Ok(()) => rereads = 0,
                Err(Error::Vanished(_)) if rereads < REREADS_MAX => (rereads, self.turn) = (rereads + 1, None),
                Err(failure) => self.back_off(&failure.to_string(), |_| {}).await?,
            }
        }
        self.turn = None;
        self.runner.broker.send_notices().await;
        Ok(self.again_ms)
    }

    /// Every step reads afresh, and one that waits does nothing else. So a pause or a reset holds for the next batch.
    async fn step(&mut self) -> Result<()> {
        let runner = self.runner;
        let Some((cx, trigger)) = runner.find(&self.lease.task).await? else {
            return self.lease.finish(&runner.outside()).await;
        };
        if cx.tenant().is_suspended {
            return self.lease.release(&cx, cx.now_ms() + SUSPENDED_MS, |_| {}).await;
        }
        let Some(partition) = Partition::parse(&self.lease.task.partition) else {
            lifecycle::wake(&cx, &trigger).boxed().await?;
            return self.lease.finish(&cx).await;
        };
        let (group_id, partitions) = (trigger.group_id(), [partition]);
        let (topic, mut loaded, mut stored) = try_join!(
            definition::topic_name(&cx, partition.topic_id),
            log::head(&cx, partition),
            offsets::committed(&cx, &group_id, &partitions)
        )?;
        let stored = stored.pop().flatten();
        // The head may be the older of the two reads, and another runner may have delivered past it in between.
        if stored.as_ref().is_some_and(|stored| stored.offset > loaded.head.end) {
            loaded = log::head(&cx, partition).await?;
        }
        if loaded.head.sealed || topic.as_ref() != Some(&trigger.topic) {
            return self.lease.finish(&cx).await;
        }
        let offset = stored.as_ref().map_or(loaded.head.start, |stored| stored.offset);
        let from = offset.clamp(loaded.head.start, loaded.head.end);
        let view = View { cx, trigger, loaded, stored, from };
        if from != offset {
            let (tenant, trigger) = (view.cx.tenant().name(), view.trigger.name.as_str());
            let partition = partition.index;
            tracing::warn!(
                tenant,
                trigger,
                partition,
                offset,
                from,
                "a trigger's offset is outside the log, and is moved"
            );
            return commit(&view.cx, &view, view.trigger.enter_group(&view.cx).await?, from).await;
        }
        self.decide(view).await
    }

    async fn decide(&mut self, mut view: View<'a>) -> Result<()> {
        let (runner, settings) = (self.runner, &view.trigger.settings);
        let (waiting, has_time) =
            (view.loaded.head.last_stable_offset() - view.from, runner.has_time_for(&view.trigger));
        if waiting <= 0 && std::mem::take(&mut self.lingers) && has_time {
            return self.wait_for(&view, 1, LINGER_MS).await;
        }
        if waiting <= 0 || !has_time {
            // With records left it watches too: the next write then nudges, should the runner be unable to.
            let is_watching = nudges::watch(&view.cx, &mut view.loaded, &view.trigger.watcher()).await?;
            if waiting > 0 {
                (self.is_out_of_time, self.again_ms) = (true, Some(0));
                return self.lease.release(&view.cx, 0, |_| {}).await;
            }
            if is_watching {
                self.lease.finish(&view.cx).await?;
            }
            // A writer got in the way. Lingering lets it commit.
            self.lingers = true;
            return Ok(());
        }
        let may_gather = settings.batch_wait_ms > 0 && !self.has_gathered && self.lease.task.setback.is_none();
        if may_gather && waiting < settings.batch_size {
            self.has_gathered = true;
            return self.wait_for(&view, settings.batch_size, settings.batch_wait_ms).await;
        }
        let mut turn = match self.turn.take().filter(|turn| turn.ends_ms > runner.now_ms()) {
            Some(turn) => turn,
            None => {
                let mut slot = runner.courier.slot(format!("{}/{}", view.cx.tenant().scope, view.trigger.name)).boxed();
                let begin =
                    |slot| Turn { _slot: slot, ends_ms: runner.now_ms() + TURN_MS, reader: Reader::at(0), erasures: 0 };
                let Some(slot) = (&mut slot).now_or_never() else {
                    self.turn = Some(begin(self.queue(slot).await?));
                    return Ok(());
                };
                begin(slot)
            }
        };
        if (turn.reader.position(), turn.erasures) != (view.from, view.loaded.head.erasures) {
            (turn.reader, turn.erasures) = (Reader::at(view.from), view.loaded.head.erasures);
        }
        self.deliver(&view, &mut turn.reader).boxed().await?;
        self.turn = Some(turn);
        Ok(())
    }

    /// Keeps the lease meanwhile, or the schedule would hand the task to a runner at the back of the same queue.
    async fn queue(&mut self, mut slot: BoxFuture<'_, Option<Slot>>) -> Result<Option<Slot>> {
        loop {
            let cx = self.runner.outside();
            if let Either::Left((slot, _)) = select(&mut slot, cx.sleep_ms(1_000).boxed()).await {
                return Ok(slot);
            }
            if self.lease.task.held_until_ms - cx.now_ms() < QUEUED_MS / 6 && !self.lease.cover(&cx, QUEUED_MS).await? {
                return Ok(None);
            }
        }
    }

    /// Until `count` offsets can be read, or `wait_ms` has passed. It ends while there is time to deliver, since the
    /// next runner would begin the wait again.
    async fn wait_for(&mut self, view: &View<'_>, count: i64, wait_ms: i64) -> Result<()> {
        self.turn = None;
        let runner = self.runner;
        let until_ms = (runner.now_ms() + wait_ms).min(runner.last_start_ms(&view.trigger) - WAIT_MARGIN_MS);
        let poll_ms = (wait_ms / 60).clamp(POLL_MS, 1_000);
        while runner.now_ms() < until_ms && runner.has_time_for(&view.trigger) {
            view.cx.sleep_ms((until_ms - runner.now_ms()).clamp(1, poll_ms).unsigned_abs()).await;
            let cx = runner.renew(&view.cx);
            let head = log::head(&cx, view.loaded.partition).await?.head;
            if head.last_stable_offset() - view.from >= count || !self.lease.cover(&cx, poll_ms).await? {
                break;
            }
        }
        Ok(())
    }

    /// One batch: to the target, or to the dead-letter topic.
    async fn deliver(&mut self, view: &View<'_>, reader: &mut Reader) -> Result<()> {
        let (runner, View { cx, trigger, loaded, from, .. }) = (self.runner, view);
        let (settings, partition, stable) = (&trigger.settings, loaded.partition, loaded.head.last_stable_offset());
        // A batch that is tried again gains no records, or they would be given up after fewer attempts.
        let refused = self.lease.task.setback.clone().filter(|setback| setback.refusals > 0 && setback.from == *from);
        let upto = refused.as_ref().map_or(stable, |setback| setback.upto.min(stable));
        let mut event = Event::new(&runner.courier.bootstrap_servers, &trigger.topic, partition.index);
        let mut too_large = None;
        let read = reader.read(cx, loaded, upto, |record, is_log_append_time| {
            if too_large.is_some() || event.records.len() as i64 >= settings.batch_size {
                return false;
            }
            let fits = event.push(record, is_log_append_time);
            too_large = (!fits && event.records.is_empty()).then(|| record.clone());
            fits || too_large.is_some()
        });
        let (fence, ()) = try_join!(trigger.enter_group(cx), read)?;
        let (upto, refusals) = (reader.position(), refused.as_ref().map_or(0, |setback| setback.refusals));
        if !self.lease.cover(cx, settings.timeout_ms).await? {
            return Ok(());
        }

        let given_up = refused.filter(|_| settings.attempts.is_some_and(|attempts| refusals >= attempts));
        match (too_large, event.records.first().zip(event.records.last()), given_up) {
            (Some(record), ..) => {
                let reason = format!("the record does not fit in an event of {EVENT_BYTES_MAX} bytes");
                let letters = Letters { partition: partition.index, records: &[record], reason: &reason, attempts: 0 };
                give_up(runner, view, &letters).await?;
            }
            (None, None, _) => {}
            (None, Some(_), Some(Setback { refusal: reason, refusals: attempts, .. })) => {
                let letters =
                    Letters { partition: partition.index, records: &event.records, reason: &reason, attempts };
                give_up(runner, view, &letters).await?;
            }
            (None, Some((first, last)), None) => {
                let (topic_id, index) = (partition.topic_id.simple(), partition.index);
                let delivery = Delivery {
                    target: &settings.target,
                    id: format!("msg_{:016x}_{topic_id}_{index}_{}_{}", trigger.id, first.offset, last.offset),
                    event: event.into_json(),
                    signing_key: &trigger.signing_key,
                    now_ms: runner.now_ms(),
                    timeout: Duration::from_millis(settings.timeout_ms.unsigned_abs()),
                };
                match runner.courier.targets.deliver(delivery).await {
                    Ok(()) => {}
                    Err(Undelivered::Postponed(problem)) => return self.back_off(&problem, |_| {}).await,
                    Err(Undelivered::Refused(reason)) => {
                        let (refusal, refusals) = (shortened(&reason).to_owned(), refusals.saturating_add(1));
                        let refused = Setback { refusal, refusals, from: *from, upto, ..Setback::default() };
                        return self.refused(refused, settings.attempts == Some(refusals)).await;
                    }
                }
            }
        }

        let cx = runner.renew(cx);
        commit(&cx, view, fence, upto).await?;
        self.lingers |= std::mem::replace(&mut self.has_delivered, true);
        self.has_gathered = false;
        if self.lease.task.setback.is_some() {
            self.lease.edit(&cx, |task| task.setback = None).await?;
        }
        Ok(())
    }

    async fn refused(&mut self, refused: Setback, was_last_attempt: bool) -> Result<()> {
        if was_last_attempt {
            let setback = Some(Setback { problem: refused.refusal.clone(), ..refused });
            return self.lease.edit(&self.runner.outside(), |task| task.setback.clone_from(&setback)).await;
        }
        let count = |setback: &mut Setback| *setback = Setback { failures: setback.failures, ..refused.clone() };
        self.back_off(&refused.refusal, count).await
    }

    /// The lease is given up meanwhile, so a runner that dies in the wait holds nobody back.
    async fn back_off(&mut self, problem: &str, edit: impl Fn(&mut Setback)) -> Result<()> {
        let (cx, task) = (self.runner.outside(), &self.lease.task);
        let mut setback = task.setback.clone().unwrap_or_default();
        edit(&mut setback);
        let wait_ms = (self.backoff_ms << setback.failures.min(20)).min(BACKOFF_MS_MAX);
        (setback.failures, setback.problem) = (setback.failures.saturating_add(1), shortened(problem).to_owned());
        let (tenant, trigger, partition) =
            (tenants::name_of(&task.tenant), task.name.as_str(), task.partition.as_str());
        tracing::warn!(tenant, trigger, partition, problem = ?setback.problem, wait_ms, "a delivery will be tried again");
        let again_ms = cx.now_ms() + wait_ms;
        self.again_ms = Some(again_ms);
        self.lease.release(&cx, again_ms, |task| task.setback = Some(setback.clone())).await
    }
}

async fn commit(cx: &Context<'_>, view: &View<'_>, fence: i64, to: i64) -> Result<()> {
    let advance = Advance { partition: view.loaded.partition, from: view.stored.clone(), to };
    offsets::advance(cx, &view.trigger.group_id(), fence, &[advance]).await
}

async fn give_up(runner: Runner<'_>, view: &View<'_>, letters: &Letters<'_>) -> Result<()> {
    let cx = runner.renew(&view.cx);
    // The id is drawn first, so an erasure that this look misses will meet the letters, or fence them.
    let flush = cx.timed_id();
    if log::head(&cx, view.loaded.partition).await?.head.erasures != view.loaded.head.erasures {
        return Err(Error::Vanished("what was read before an erasure".to_owned()));
    }
    dead_letters::write(&cx, &view.trigger, flush, letters).boxed().await?;
    runner.broker.send_notices().await;
    let (tenant, trigger, partition) = (cx.tenant().name(), view.trigger.name.as_str(), letters.partition);
    let (records, reason) = (letters.records.len(), letters.reason);
    tracing::warn!(tenant, trigger, partition, records, ?reason, "records went to the dead-letter topic");
    Ok(())
}
