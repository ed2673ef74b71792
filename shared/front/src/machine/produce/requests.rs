//! The responses to produce requests, filled in batch by batch.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use wadi_envelope::BatchOutcome;
use wadi_protocol::messages::produce::{
    self, BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use wadi_protocol::{ErrorCode, Response};

use super::marks::Sequence;
use super::{BatchId, Partition};
use crate::limits::Ms;
use crate::machine::ConnectionId;
use crate::machine::context::{Context, Outcome, RequestId};
use crate::machine::deadlines::Deadlines;

/// What to tell the client of one batch. The partition's index is filled in later.
pub struct Verdict(PartitionProduceResponse);

impl Verdict {
    pub fn error(error_code: ErrorCode, message: &str) -> Self {
        let error_message = Some(message.to_owned());
        Self(PartitionProduceResponse { error_code, base_offset: -1, error_message, ..Default::default() })
    }

    /// Every client retries both codes, and only the first leaves open whether the records were stored.
    pub fn failure(may_be_written: bool, message: &str) -> Self {
        let code = if may_be_written { ErrorCode::REQUEST_TIMED_OUT } else { ErrorCode::NOT_ENOUGH_REPLICAS };
        Self::error(code, message)
    }

    pub fn behind_a_failure() -> Self {
        Self::failure(false, "an earlier batch for this partition failed")
    }

    pub fn from_handler(outcome: BatchOutcome, log_start_offset: i64) -> Self {
        let error_code = ErrorCode(outcome.error_code as i16);
        let record_errors = outcome.record_errors.into_iter().map(|error| BatchIndexAndErrorMessage {
            batch_index: error.index,
            batch_index_error_message: Some(error.message),
        });
        Self(PartitionProduceResponse {
            error_code,
            base_offset: if error_code.is_error() { -1 } else { outcome.base_offset },
            log_append_time_ms: outcome.log_append_time_ms,
            log_start_offset,
            record_errors: record_errors.collect(),
            error_message: outcome.error_message,
            ..Default::default()
        })
    }

    pub fn is_success(&self) -> bool {
        self.0.error_code.is_none()
    }

    pub fn is_storage_failure(&self) -> bool {
        matches!(self.0.error_code, ErrorCode::REQUEST_TIMED_OUT | ErrorCode::NOT_ENOUGH_REPLICAS)
    }
}

/// A batch that has no verdict yet.
struct Open {
    partition: Partition,
    sequence: Option<Sequence>,
    /// Its topic's place in the response, and its own under that.
    place: (usize, usize),
}

struct Pending {
    version: i16,
    wants_response: bool,
    response: produce::Response,
    open: BTreeMap<usize, Open>,
}

impl Pending {
    fn into_outcome(self) -> Outcome {
        if self.wants_response {
            return Outcome::Response(Response::from(self.response).encode(self.version));
        }
        let mut partitions = self.response.responses.iter().flat_map(|topic| &topic.partition_responses);
        match partitions.find(|partition| partition.error_code.is_error()) {
            Some(failed) => {
                tracing::warn!(error = %failed.error_code, "closing a connection: a produce request with acks=0 failed");
                Outcome::HangUp
            }
            None => Outcome::Silence,
        }
    }
}

#[derive(Default)]
pub struct Requests {
    pending: BTreeMap<RequestId, Pending>,
    deadlines: Deadlines<RequestId>,
}

impl Requests {
    /// Gives the request's batches, each of which needs a verdict.
    pub fn open(
        &mut self,
        context: &mut Context,
        id: RequestId,
        version: i16,
        request: produce::Request,
        deadline: Ms,
    ) -> Vec<(BatchId, Partition, Bytes)> {
        let mut pending =
            Pending { version, wants_response: request.acks != 0, response: Default::default(), open: BTreeMap::new() };
        let mut batches = Vec::new();
        for (topic_place, topic) in request.topic_data.into_iter().enumerate() {
            let name: Arc<str> = topic.name.as_str().into();
            let partition_responses = vec![PartitionProduceResponse::default(); topic.partition_data.len()];
            let topic_id = topic.topic_id;
            pending.response.responses.push(TopicProduceResponse { name: topic.name, topic_id, partition_responses });
            for (place, data) in topic.partition_data.into_iter().enumerate() {
                let partition = Partition { index: data.index, topic: name.clone(), topic_id };
                let records = data.records.unwrap_or_default();
                let sequence = Sequence::of(&records);
                let index = batches.len();
                pending
                    .open
                    .insert(index, Open { partition: partition.clone(), sequence, place: (topic_place, place) });
                batches.push((BatchId { request: id, index }, partition, records));
            }
        }
        if batches.is_empty() {
            context.finished.push((id, pending.into_outcome()));
        } else {
            self.pending.insert(id, pending);
            self.deadlines.set(id, deadline);
        }
        batches
    }

    /// Says where the batch was going. `None` if it has a verdict already, which then stands.
    pub fn resolve(
        &mut self,
        context: &mut Context,
        id: BatchId,
        Verdict(verdict): Verdict,
    ) -> Option<(Partition, Option<Sequence>)> {
        let pending = self.pending.get_mut(&id.request)?;
        let Open { partition, sequence, place: (topic, place) } = pending.open.remove(&id.index)?;
        pending.response.responses[topic].partition_responses[place] =
            PartitionProduceResponse { index: partition.index, ..verdict };
        if pending.open.is_empty() {
            self.deadlines.cancel(&id.request);
            context.finished.push((id.request, self.pending.remove(&id.request)?.into_outcome()));
        }
        Some((partition, sequence))
    }

    /// The open batches of a request whose time is up.
    pub fn pop_overdue(&mut self, now: Ms) -> Option<Vec<(BatchId, Partition)>> {
        let request = self.deadlines.pop_due(now)?;
        Some(self.open_in(request..=request))
    }

    pub fn open_on(&self, connection: ConnectionId) -> Vec<(BatchId, Partition)> {
        self.open_in(RequestId::all_of(connection))
    }

    fn open_in(&self, requests: RangeInclusive<RequestId>) -> Vec<(BatchId, Partition)> {
        let batches = self.pending.range(requests).flat_map(|(&request, pending)| {
            pending.open.iter().map(move |(&index, open)| (BatchId { request, index }, open.partition.clone()))
        });
        batches.collect()
    }

    pub fn deadline(&self) -> Option<Ms> {
        self.deadlines.next()
    }
}
