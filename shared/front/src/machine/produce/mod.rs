//! Produce requests: taken apart into batches, gathered into flushes, and answered when every batch has its outcome.

mod flushes;
mod marks;
pub(super) mod pace;
mod queues;
mod requests;

use std::sync::Arc;

use bytes::Bytes;
use wadi_envelope::{FlushProducer, Grant, TimedId};
use wadi_protocol::messages::produce;
use wadi_protocol::{ErrorCode, Uuid};

use self::flushes::Flushes;
use self::marks::{Marks, Sequence};
use self::queues::{Batch, Queues};
use self::requests::{Requests, Verdict};
use super::ConnectionId;
use super::context::{CallResult, Context, RequestId};
use super::deadlines::earliest;
use super::tenants::Grants;
use crate::limits::{Ms, PRODUCE_MS_MIN, REQUEST_MS_MAX};

pub struct Start {
    pub id: RequestId,
    pub version: i16,
    pub request: produce::Request,
    /// The number of the connection's oldest request that has not been answered.
    pub first_unanswered: u64,
    pub client_host: String,
    pub grant: Option<Grant>,
}

/// A partition as its producer named it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Partition {
    index: i32,
    topic: Arc<str>,
    /// Nil if the topic was given by name.
    topic_id: Uuid,
}

/// Orders one connection's batches as they were sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BatchId {
    request: RequestId,
    index: usize,
}

pub struct Produces {
    requests: Requests,
    queues: Queues,
    flushes: Flushes,
    marks: Marks,
}

impl Produces {
    pub fn new(context: &Context) -> Self {
        Self {
            requests: Requests::default(),
            queues: Queues::new(context.options.flushes_per_partition_max),
            flushes: Flushes::new(&context.options),
            marks: Marks::default(),
        }
    }

    pub fn start(&mut self, context: &mut Context, start: Start) {
        let Start { id, version, request, first_unanswered, client_host, grant } = start;
        // The client gives up at its time-out, so the answer has to be there before.
        let deadline = context.now
            + match Ms::from(request.timeout_ms) {
                ..=0 => REQUEST_MS_MAX,
                timeout_ms => (timeout_ms * 4 / 5).clamp(PRODUCE_MS_MIN, REQUEST_MS_MAX),
            };
        self.flushes.pace.requested(id, first_unanswered, deadline, context.now);
        let acks_are_valid = matches!(request.acks, -1..=1);
        let producer = Arc::new(FlushProducer {
            version: version.into(),
            transactional_id: request.transactional_id.clone(),
            client_host,
            ..FlushProducer::default()
        });
        for (id, partition, records) in self.requests.open(context, id, version, request, deadline) {
            if !acks_are_valid {
                let verdict = Verdict::error(ErrorCode::INVALID_REQUIRED_ACKS, "acks must be 0, 1 or -1");
                self.requests.resolve(context, id, verdict);
            } else if self.marks.refuses(id, &partition, Sequence::of(&records), first_unanswered, context.now) {
                self.requests.resolve(context, id, Verdict::behind_a_failure());
            } else {
                let batch = Batch { id, records, producer: producer.clone(), grant: grant.clone(), deadline };
                self.queues.push(partition, batch);
            }
        }
    }

    /// Drops the connection's waiting batches. Nobody hears their verdicts.
    pub fn cancel(&mut self, context: &mut Context, connection: ConnectionId) {
        for (id, partition) in self.requests.open_on(connection) {
            let was_waiting = self.queues.remove(&partition, id);
            self.requests.resolve(context, id, Verdict::failure(!was_waiting, "the login no longer holds"));
        }
    }

    pub fn replied(&mut self, context: &mut Context, flush: TimedId, result: CallResult, is_refused: bool) {
        self.flushes.replied(context, &mut self.queues, flush, result, is_refused);
        self.deliver_verdicts(context);
    }

    /// The records of one batch of a flush that is not settled.
    pub fn sent(&self, flush: TimedId, slot: u32, position: u32) -> Option<Bytes> {
        Some(self.flushes.get(flush)?.partitions.get(slot as usize)?.batches.get(position as usize)?.records.clone())
    }

    pub fn expire(&mut self, context: &mut Context) {
        self.flushes.expire(context, &mut self.queues);
        self.deliver_verdicts(context);
        while let Some(batches) = self.requests.pop_overdue(context.now) {
            for (id, partition) in batches {
                let was_waiting = self.queues.remove(&partition, id);
                // If not, it is in a flush that goes on for the sake of more patient requests.
                let verdict = Verdict::failure(!was_waiting, "storage did not take the records in time");
                self.resolve(context, id, verdict);
            }
        }
        self.marks.expire(context.now);
    }

    pub fn in_flight(&self) -> usize {
        self.flushes.in_flight
    }

    pub fn has_flush(&self, now: Ms) -> bool {
        self.flushes.has_next(&self.queues, now)
    }

    pub fn flush(&mut self, context: &mut Context, grants: &mut Grants) {
        self.flushes.send_next(context, &mut self.queues, grants);
    }

    pub fn deadline(&self, now: Ms) -> Option<Ms> {
        earliest([self.requests.deadline(), self.flushes.deadline(&self.queues, now), self.marks.deadline()])
    }

    fn deliver_verdicts(&mut self, context: &mut Context) {
        for (id, verdict) in self.flushes.take_verdicts() {
            self.resolve(context, id, verdict);
        }
    }

    /// A client resends a batch that failed, so nothing that it has sent behind that batch may land first.
    fn resolve(&mut self, context: &mut Context, id: BatchId, verdict: Verdict) {
        let (is_stored, will_be_resent) = (verdict.is_success(), verdict.is_storage_failure());
        let Some((partition, sequence)) = self.requests.resolve(context, id, verdict) else { return };
        if is_stored {
            self.marks.stored(id, &partition, sequence);
        } else if will_be_resent {
            self.marks.failed(id, &partition, sequence, context.now);
            for behind in self.queues.remove_behind(&partition, id) {
                if let Some((_, sequence)) = self.requests.resolve(context, behind, Verdict::behind_a_failure()) {
                    self.marks.failed(behind, &partition, sequence, context.now);
                }
            }
        }
    }
}
