//! Sending batches, several requests at a time, and sending them again.

use std::collections::BTreeMap;

use wadi_protocol::messages::produce::{self, PartitionProduceData, TopicProduceData};
use wadi_protocol::records::{Batch, BatchOptions};
use wadi_protocol::{ErrorCode, Response};

use super::connection::{Client, NO_ANSWER, is_unsure};
use crate::dice::{below, between, one_in, pick};
use crate::history::{Draft, RecordId, TransactionId};
use crate::mix::Topic;
use crate::timeline::sleep;
use crate::trace::{self, ensure};
use crate::world::World;

/// As many as a partition remembers of a producer.
pub const IN_FLIGHT_MAX: usize = 5;

/// What a transactional batch may be told when its transaction has ended under it.
const TRANSACTION_ERRORS: [ErrorCode; 4] = [
    ErrorCode::INVALID_PRODUCER_EPOCH,
    ErrorCode::INVALID_PRODUCER_ID_MAPPING,
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::TRANSACTION_ABORTABLE,
];

pub struct Outgoing {
    pub topic: Topic,
    pub partition: i32,
    pub records: Vec<RecordId>,
}

/// A producer id at one epoch, or none.
#[derive(Default)]
pub struct Sender {
    pub identity: Option<(i64, i16)>,
    pub transactional_id: Option<String>,
    pub version: i16,
    sequences: BTreeMap<(Topic, i32), i32>,
}

struct Sealed<'a> {
    outgoing: &'a Outgoing,
    batch: Batch,
    code: ErrorCode,
}

/// From one to `count_max` batches of new records, for any of the mix's partitions.
pub fn draw(world: &World, writer: usize, transaction: Option<TransactionId>, count_max: usize) -> Vec<Outgoing> {
    let batch = |_| {
        let (topic, partition) = (pick(&world.mix.topics), below(world.mix.partitions as usize) as i32);
        let draft = Draft { writer, topic, partition: Some(partition), transaction, source: None };
        Outgoing {
            topic,
            partition,
            records: (0..pick(&[1, 1, 2, 3])).map(|_| world.history().new_record(draft)).collect(),
        }
    };
    (0..=below(count_max)).map(batch).collect()
}

impl Sender {
    pub fn new(transactional_id: Option<String>, version: i16) -> Self {
        Self { transactional_id, version, ..Self::default() }
    }

    pub fn start_as(&mut self, identity: Option<(i64, i16)>) {
        self.identity = identity;
        self.sequences.clear();
    }

    /// Whether all were acknowledged within `tries` rounds. If not, the sequence numbers can't be used again.
    pub async fn deliver(&mut self, client: &mut Client, batches: &[Outgoing], tries: usize) -> bool {
        let mut waiting: Vec<Sealed<'_>> = batches.iter().filter_map(|it| self.seal(&client.world, it)).collect();
        for _ in 0..tries {
            self.send_round(client, &mut waiting).await;
            waiting.retain(|sealed| sealed.code.is_error());
            let Some(first) = waiting.first() else { return true };
            client.back_off().await;
            // Behind a batch that failed, any other is out of order. The first is so only if a later one passed it.
            let is_passed = first.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER;
            let (name, records) = (&client.name, &first.outgoing.records);
            let may_be_new = first.outgoing.topic == Topic::Churn;
            ensure!(!is_passed || may_be_new, "broken-sequence", "{name} is told that {records:?} are out of order");
            if is_passed || TRANSACTION_ERRORS.contains(&first.code) {
                break;
            }
        }
        false
    }

    fn seal<'a>(&mut self, world: &World, outgoing: &'a Outgoing) -> Option<Sealed<'a>> {
        let mut options = BatchOptions { transactional: self.transactional_id.is_some(), ..BatchOptions::default() };
        if let Some(identity) = self.identity {
            let next = self.sequences.entry((outgoing.topic, outgoing.partition)).or_default();
            ((options.producer_id, options.producer_epoch), options.base_sequence) = (identity, *next);
            *next += outgoing.records.len() as i32;
        }
        let records: Vec<_> = outgoing.records.iter().map(|id| world.history().record(*id)).collect();
        let batch = Batch::build(&records, &options).map_err(|cause| trace::fail("simulator", cause.to_string()));
        Some(Sealed { outgoing, batch: batch.ok()?, code: NO_ANSWER })
    }

    /// Sends every batch before it reads any response. Neighbours for different partitions may share a request.
    async fn send_round(&self, client: &mut Client, batches: &mut [Sealed<'_>]) {
        batches.iter_mut().for_each(|sealed| sealed.code = NO_ANSWER);
        let (gap_ms, shares) = (pick(&[0, 20, 120]), one_in(2));
        let (mut rest, mut requests) = (batches, Vec::new());
        while let Some(first) = rest.first() {
            let place = |sealed: &Sealed<'_>| (sealed.outgoing.topic, sealed.outgoing.partition);
            let is_paired = shares && rest.get(1).is_some_and(|second| place(second) != place(first));
            let (request, later) = rest.split_at_mut(1 + usize::from(is_paired));
            if !client.send(&self.request(client, request).into(), self.version).await {
                return;
            }
            request.iter().for_each(|sealed| client.world.history().sending(&sealed.outgoing.records));
            requests.push(request);
            rest = later;
            sleep(between(0, gap_ms)).await;
        }
        for request in requests {
            let Some((Response::Produce(response), _)) = client.receive(0).await else { return };
            let outcomes = response.responses.iter().flat_map(|topic| &topic.partition_responses);
            for (sealed, outcome) in request.iter_mut().zip(outcomes) {
                sealed.code = outcome.error_code;
                self.report(client, sealed, outcome.base_offset);
            }
        }
    }

    fn request(&self, client: &Client, batches: &[Sealed<'_>]) -> produce::Request {
        let topic = |Sealed { outgoing, batch, .. }: &Sealed<'_>| TopicProduceData {
            name: outgoing.topic.name().to_owned(),
            partition_data: vec![PartitionProduceData {
                index: outgoing.partition,
                records: Some(batch.bytes().clone()),
            }],
            ..Default::default()
        };
        produce::Request {
            transactional_id: self.transactional_id.clone(),
            acks: -1,
            timeout_ms: client.patience_ms() as i32,
            topic_data: batches.iter().map(topic).collect(),
        }
    }

    fn report(&self, client: &Client, Sealed { outgoing, code, .. }: &Sealed<'_>, base_offset: i64) {
        if code.is_none() {
            return client.world.history().acknowledged(&outgoing.records, outgoing.partition, base_offset);
        }
        if !is_unsure(*code) {
            client.world.history().refused(&outgoing.records);
        }
        if *code == ErrorCode::INVALID_TIMESTAMP {
            return client.world.history().refused_as_old(outgoing.records[0]);
        }
        let mut expected = vec![ErrorCode::NOT_ENOUGH_REPLICAS];
        expected.extend(self.identity.map(|_| ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
        expected.extend((outgoing.topic == Topic::Churn).then_some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
        expected.extend(self.transactional_id.iter().flat_map(|_| TRANSACTION_ERRORS));
        client.check_error("Produce", *code, &expected);
    }
}
