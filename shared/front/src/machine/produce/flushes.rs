//! Sends flushes, and sends them again, until each of their partitions is settled or given up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use bytes::Bytes;
use tracing::warn;
use wadi_envelope::{
    CallBody, Flush, FlushBatch, FlushPartition, FlushProducer, Message, PartitionOutcome, PartitionState, ReplyBody,
    TimedId,
};

use super::pace::Pace;
use super::queues::{Batch, Link, Queues};
use super::requests::Verdict;
use super::{BatchId, Partition};
use crate::Options;
use crate::limits::{CALL_MS, MIB, Ms};
use crate::machine::context::{CallResult, Context, Purpose};
use crate::machine::deadlines::{Deadlines, earliest};
use crate::machine::tenants::{GrantList, Grants};

/// A copy has to hold every partition. Those that the client has been told about follow this flush, which never
/// comes, so that the copy can't make an error untrue.
const NEVER: TimedId = TimedId { time_ms: i64::MAX, nonce: u64::MAX };
/// No copy is sent this near the deadline. It would not return, and would turn "not written" into "unknown".
const LAST_COPY_MS: Ms = 250;
/// Added to an attempt's time for each MiB that it carries.
const UPLOAD_MS_PER_MIB: Ms = 250;

/// One partition's part in a flush.
struct Share {
    partition: Partition,
    batches: Vec<BatchId>,
    is_open: bool,
    /// Whether any attempt's outcome is unknown.
    may_be_written: bool,
    /// Whether the last attempt found that its predecessor had not committed.
    is_blocked: bool,
    /// A predecessor has failed or none of the grants holds, so this fails as soon as no attempt is in flight.
    is_doomed: bool,
    cause: String,
}

struct Unsettled {
    /// As it was last sent.
    flush: Flush,
    grants: GrantList,
    shares: Vec<Share>,
    /// That of its most patient request.
    deadline: Ms,
    is_in_flight: bool,
    attempts: u32,
    retry_at: Ms,
}

impl Unsettled {
    fn new(id: TimedId, queues: &mut Queues) -> Self {
        let mut grants = GrantList::default();
        let contents = queues.take(id, &mut grants);
        let mut flush = Flush { id, ..Flush::default() };
        let mut producers = BTreeMap::new();
        let mut shares = Vec::new();
        let mut deadline = Ms::MIN;
        for (partition, batches) in contents {
            let mut contents = FlushPartition {
                topic: partition.topic.to_string(),
                partition: partition.index,
                ..FlushPartition::default()
            };
            if !partition.topic_id.is_nil() {
                contents.topic_id = Bytes::copy_from_slice(partition.topic_id.as_bytes());
            }
            for Batch { id: batch, records, producer, grant, deadline: its_deadline } in &batches {
                let grant = grants.add(grant.as_ref());
                // One for each request, since the handlers bound what each may cost to decompress.
                let producer = *producers.entry(batch.request).or_insert_with(|| {
                    flush.producers.push(FlushProducer {
                        grant,
                        connection: batch.request.connection,
                        ..producer.as_ref().clone()
                    });
                    flush.producers.len() as u32 - 1
                });
                contents.batches.push(FlushBatch { producer, records: records.clone() });
                deadline = deadline.max(*its_deadline);
            }
            flush.partitions.push(contents);
            shares.push(Share {
                partition,
                batches: batches.iter().map(|batch| batch.id).collect(),
                is_open: true,
                may_be_written: false,
                is_blocked: false,
                is_doomed: false,
                cause: String::new(),
            });
        }
        Self { flush, grants, shares, deadline, is_in_flight: false, attempts: 0, retry_at: 0 }
    }

    /// When to send it again. Each copy costs an upload, so none is sent only to be blocked by the same flush again.
    fn resend_at(&self, queues: &Queues, now: Ms) -> Ms {
        let (mut open, mut released, mut still_blocked) = (0, 0, 0);
        for (share, sent) in self.shares.iter().zip(&self.flush.partitions).filter(|(share, _)| share.is_open) {
            open += 1;
            if share.is_blocked && sent.after.is_some() {
                match queues.predecessor(&share.partition, self.flush.id) {
                    None => released += 1,
                    Some(_) => still_blocked += 1,
                }
            }
        }
        match open {
            _ if released == open => now,
            _ if still_blocked == open => Ms::MAX,
            _ => self.retry_at,
        }
    }
}

pub struct Flushes {
    unsettled: BTreeMap<TimedId, Unsettled>,
    pub in_flight: usize,
    /// Those for which something has changed, and whose next step is to be worked out.
    to_plan: BTreeSet<TimedId>,
    to_resend: BTreeSet<TimedId>,
    timers: Deadlines<TimedId>,
    pub pace: Pace,
    verdicts: Vec<(BatchId, Verdict)>,
}

impl Flushes {
    pub fn new(options: &Options) -> Self {
        Self {
            unsettled: BTreeMap::new(),
            in_flight: 0,
            to_plan: BTreeSet::new(),
            to_resend: BTreeSet::new(),
            timers: Deadlines::default(),
            pace: Pace::new(options),
            verdicts: Vec::new(),
        }
    }

    pub fn has_next(&self, queues: &Queues, now: Ms) -> bool {
        !self.to_resend.is_empty() || (queues.is_ready() && self.held_until(queues, now).is_none())
    }

    pub fn get(&self, id: TimedId) -> Option<&Flush> {
        self.unsettled.get(&id).map(|unsettled| &unsettled.flush)
    }

    fn held_until(&self, queues: &Queues, now: Ms) -> Option<Ms> {
        Some(self.pace.next_start_at(self.in_flight > 0))
            .filter(|at| now < *at && queues.is_ready() && !queues.fills_a_flush())
    }

    pub fn send_next(&mut self, context: &mut Context, queues: &mut Queues, grants: &mut Grants) {
        let id = self.to_resend.pop_first().unwrap_or_else(|| {
            let id = context.next_flush_id();
            let unsettled = Unsettled::new(id, queues);
            self.pace.flushed(unsettled.shares.len(), queues.is_ready(), context.now);
            queues.held_connections().for_each(|connection| self.pace.left_waiting(connection, context.now));
            self.unsettled.insert(id, unsettled);
            id
        });
        let Some(unsettled) = self.unsettled.get_mut(&id) else { return };
        for (share, contents) in unsettled.shares.iter().zip(&mut unsettled.flush.partitions) {
            contents.after = if share.is_open { queues.predecessor(&share.partition, id) } else { Some(NEVER) };
        }
        unsettled.is_in_flight = true;
        self.in_flight += 1;
        self.timers.cancel(&id);
        let patience_ms = CALL_MS + (unsettled.flush.encoded_len() / MIB) as Ms * UPLOAD_MS_PER_MIB;
        let deadline = unsettled.deadline.min(context.now + patience_ms);
        grants.call(
            context,
            Purpose::Flush(id),
            unsettled.grants.clone(),
            CallBody::Flush(unsettled.flush.clone()),
            deadline,
        );
    }

    pub fn replied(
        &mut self,
        context: &mut Context,
        queues: &mut Queues,
        id: TimedId,
        result: CallResult,
        is_refused: bool,
    ) {
        let Some(unsettled) = self.unsettled.get_mut(&id) else { return };
        self.in_flight -= 1;
        self.pace.replied(context.now);
        unsettled.is_in_flight = false;
        unsettled.retry_at = context.retry_at(unsettled.attempts);
        unsettled.attempts += 1;
        unsettled.shares.iter_mut().for_each(|share| share.is_doomed |= is_refused);
        let count = unsettled.shares.len();
        let all = |state: PartitionState, message| {
            vec![PartitionOutcome { state: state.into(), message, ..PartitionOutcome::default() }; count]
        };
        let outcomes = match result {
            Ok(ReplyBody::Flushed(flushed)) if flushed.partitions.len() == count => flushed.partitions,
            Ok(_) => all(PartitionState::Unknown, "the reply does not match the flush".to_owned()),
            Err(failure) if failure.changed_nothing => all(PartitionState::Unavailable, failure.message),
            Err(failure) => all(PartitionState::Unknown, failure.message),
        };
        for (share, outcome) in outcomes.into_iter().enumerate() {
            self.apply(queues, Link { flush: id, share }, outcome);
        }
        self.to_plan.insert(id);
        self.plan(context.now, queues);
    }

    fn apply(&mut self, queues: &mut Queues, link: Link, outcome: PartitionOutcome) {
        let Some(share) = self.open_share(link) else { return };
        let state = outcome.state();
        share.is_blocked = state == PartitionState::Blocked;
        share.cause = outcome.message;
        match state {
            PartitionState::Settled if outcome.batches.len() == share.batches.len() => {
                let verdicts = outcome.batches.into_iter().map(|batch| match batch.error_code {
                    code if code != 0 && share.may_be_written => {
                        Verdict::failure(true, "an earlier attempt to store the records may yet succeed")
                    }
                    _ => Verdict::from_handler(batch, outcome.log_start_offset),
                });
                let verdicts = verdicts.collect();
                self.close(queues, link, verdicts);
            }
            PartitionState::Settled | PartitionState::Unknown => share.may_be_written = true,
            PartitionState::Blocked | PartitionState::Unavailable => {}
            PartitionState::Fenced => {
                share.may_be_written = true;
                self.give_up(queues, link);
            }
        }
    }

    pub fn expire(&mut self, context: &Context, queues: &mut Queues) {
        while let Some(id) = self.timers.pop_due(context.now) {
            self.to_plan.insert(id);
        }
        self.plan(context.now, queues);
    }

    fn plan(&mut self, now: Ms, queues: &mut Queues) {
        while let Some(id) = self.to_plan.pop_first() {
            let Some(unsettled) = self.unsettled.get(&id).filter(|unsettled| !unsettled.is_in_flight) else { continue };
            let give_up_at = unsettled.deadline - LAST_COPY_MS;
            let lost = unsettled.shares.iter().enumerate().filter(|(_, share)| share.is_doomed || now >= give_up_at);
            for share in lost.map(|(share, _)| share).collect::<Vec<_>>() {
                self.give_up(queues, Link { flush: id, share });
            }
            self.to_resend.remove(&id);
            match self.unsettled.get(&id).filter(|unsettled| unsettled.shares.iter().any(|share| share.is_open)) {
                Some(unsettled) => match unsettled.resend_at(queues, now) {
                    at if at > now => self.timers.set(id, at.min(give_up_at)),
                    _ => {
                        self.to_resend.insert(id);
                        self.timers.set(id, give_up_at);
                    }
                },
                None => {
                    self.unsettled.remove(&id);
                    self.timers.cancel(&id);
                }
            }
        }
    }

    fn give_up(&mut self, queues: &mut Queues, link: Link) {
        let Some(Share { partition, batches, may_be_written, cause, .. }) = self.open_share(link) else { return };
        warn!(topic = ?partition.topic, partition = partition.index, may_be_written, ?cause, "gave up on a flush");
        // The cause may name buckets, tables and roles, which are not for clients to see.
        let message = "storage did not take the records; the broker's log has the cause";
        let verdicts = batches.iter().map(|_| Verdict::failure(*may_be_written, message)).collect();
        self.close(queues, link, verdicts);
    }

    fn close(&mut self, queues: &mut Queues, link: Link, verdicts: Vec<Verdict>) {
        let Some(share) = self.open_share(link) else { return };
        share.is_open = false;
        let failed = verdicts.iter().any(Verdict::is_storage_failure);
        let followers = queues.unlink(&share.partition, link.flush, failed);
        let batches = take(&mut share.batches);
        self.verdicts.extend(batches.into_iter().zip(verdicts));
        for follower in followers {
            self.to_plan.insert(follower.flush);
            if let Some(share) = self.open_share(follower) {
                share.is_doomed |= failed;
            }
        }
    }

    fn open_share(&mut self, link: Link) -> Option<&mut Share> {
        self.unsettled.get_mut(&link.flush)?.shares.get_mut(link.share).filter(|share| share.is_open)
    }

    pub fn take_verdicts(&mut self) -> Vec<(BatchId, Verdict)> {
        take(&mut self.verdicts)
    }

    pub fn deadline(&self, queues: &Queues, now: Ms) -> Option<Ms> {
        earliest([self.timers.next(), self.held_until(queues, now)])
    }
}
