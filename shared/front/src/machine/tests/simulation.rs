//! Pipelining producers, against a transport that loses, delays, repeats and refuses calls.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wadi_envelope::{CallBody, Flush, FlushPartition, Flushed, PartitionOutcome, PartitionState, ReplyBody, TimedId};
use wadi_protocol::messages::produce::Request;

use super::rig::{Rig, produce, sequenced, settled, state};
use crate::Options;
use crate::limits::Ms;
use crate::machine::{CallId, ConnectionId};

const SEEDS: u64 = 50;
const PRODUCERS: ConnectionId = 3;
const PARTITIONS: usize = 2;
const STEP_MS: Ms = 20;
const FAULTY_MS: Ms = 12_000;

/// Commits as the handlers promise to, and like them takes any first sequence from a producer that is new to it.
#[derive(Default)]
struct Log {
    batches: Vec<Bytes>,
    committed: BTreeMap<TimedId, Vec<i64>>,
}

impl Log {
    fn commit(&mut self, id: TimedId, share: &FlushPartition) -> PartitionOutcome {
        if !self.committed.contains_key(&id) {
            if share.after.is_some_and(|after| !self.committed.contains_key(&after)) {
                return state(PartitionState::Blocked);
            }
            let offsets = share.batches.iter().map(|batch| self.append(&batch.records)).collect();
            self.committed.insert(id, offsets);
        }
        settled(&self.committed[&id])
    }

    fn append(&mut self, records: &Bytes) -> i64 {
        let (producer, sequence, _) = parse(records);
        let mut earlier = self.batches.iter().map(|batch| parse(batch)).enumerate().filter(|(_, it)| it.0 == producer);
        if let Some((offset, _)) = earlier.clone().find(|(_, it)| it.1 == sequence) {
            return offset as i64;
        }
        if earlier.next_back().is_some_and(|(_, last)| last.1 + 1 != sequence) {
            return -45;
        }
        self.batches.push(records.clone());
        self.batches.len() as i64 - 1
    }
}

/// The producer, the sequence number, and which sending of the batch this is.
fn parse(records: &[u8]) -> (u8, u8, &[u8]) {
    (records[50], records[56], &records[57..])
}

#[derive(Default)]
struct Producer {
    /// For each partition, the first batch that is not acknowledged and the next to send.
    acknowledged: [u8; PARTITIONS],
    next: [u8; PARTITIONS],
    in_flight: VecDeque<(usize, Vec<u8>, Ms)>,
    sendings: u32,
}

enum Step {
    Run(Option<CallId>, Flush),
    Reply(CallId, Vec<PartitionOutcome>),
}

struct World {
    rig: Rig,
    random: ChaCha8Rng,
    logs: [Log; PARTITIONS],
    producers: BTreeMap<ConnectionId, Producer>,
    steps: Vec<(Ms, Step)>,
    first_copies: BTreeMap<TimedId, Flush>,
    not_written: Vec<Vec<u8>>,
    codes_seen: BTreeMap<i16, usize>,
    fault_rate: f64,
}

impl World {
    fn faults(&mut self) -> bool {
        self.random.random_bool(self.fault_rate)
    }

    fn later(&mut self, step: Step) {
        let longest = if self.faults() && self.random.random_bool(0.2) { 10_000 } else { 150 };
        self.steps.push((self.rig.now + self.random.random_range(0..longest), step));
    }

    /// A client acts on a response only after it has sent more, as if both were on the wire together.
    fn run_producer(&mut self, id: ConnectionId, may_send: bool) {
        let producer = self.producers.entry(id).or_default();
        let partition = self.random.random_range(0..PARTITIONS);
        if may_send && producer.in_flight.len() < 5 && producer.next[partition] < 40 {
            let mut records = sequenced(id as i64, 0, producer.next[partition].into());
            producer.next[partition] += 1;
            producer.sendings += 1;
            records.extend(producer.sendings.to_be_bytes());
            let timeout_ms = 1_500 * id as i32;
            self.rig.send(id, 9, Request { timeout_ms, ..produce(&[(partition as i32, &records)]) });
            producer.in_flight.push_back((partition, records, self.rig.now + Ms::from(timeout_ms)));
        }
        for (code, offset) in self.rig.acks(id) {
            let (partition, records, _) = producer.in_flight.pop_front().unwrap();
            let sequence = parse(&records).1;
            *self.codes_seen.entry(code).or_default() += 1;
            if code == 0 {
                assert_eq!(self.logs[partition].batches[offset as usize][..57], records[..57]);
                producer.acknowledged[partition] = producer.acknowledged[partition].max(sequence + 1);
            } else {
                producer.next[partition] = producer.acknowledged[partition];
                self.not_written.extend((code != 7).then_some(records));
            }
        }
        assert!(producer.in_flight.iter().all(|(_, _, deadline)| self.rig.now <= *deadline), "answered too late");
    }

    fn run_transport(&mut self) {
        while !self.rig.calls.is_empty() {
            let (call, CallBody::Flush(flush)) = self.rig.call() else { panic!("not a flush") };
            let mut content = flush.clone();
            content.partitions.iter_mut().for_each(|partition| partition.after = None);
            assert_eq!(*self.first_copies.entry(flush.id).or_insert_with(|| content.clone()), content);
            match self.faults().then(|| self.random.random_range(0..8)) {
                None => self.later(Step::Run(Some(call), flush)),
                Some(0) => self.later(Step::Run(None, flush)),
                Some(1) => {
                    self.rig.lose(call);
                    self.later(Step::Run(None, flush));
                }
                Some(_) => self.rig.throttle(call),
            }
        }
        let now = self.rig.now;
        for (_, step) in self.steps.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            match step {
                Step::Run(call, flush) => {
                    let outcomes = flush.partitions.iter().map(|share| self.commit(flush.id, share)).collect();
                    if let Some(call) = call {
                        self.later(Step::Reply(call, outcomes));
                    }
                }
                Step::Reply(call, partitions) => self.rig.reply(call, ReplyBody::Flushed(Flushed { partitions }), &[]),
            }
        }
    }

    fn commit(&mut self, id: TimedId, share: &FlushPartition) -> PartitionOutcome {
        if self.faults() {
            return state(PartitionState::Unavailable);
        }
        let outcome = self.logs[share.partition as usize].commit(id, share);
        if self.faults() { state(PartitionState::Unknown) } else { outcome }
    }
}

fn simulate(seed: u64) -> World {
    let mut world = World {
        rig: Rig::new(if seed.is_multiple_of(4) { Options::embedded() } else { Options::lambda() }),
        random: ChaCha8Rng::seed_from_u64(seed),
        logs: Default::default(),
        producers: BTreeMap::new(),
        steps: Vec::new(),
        first_copies: BTreeMap::new(),
        not_written: Vec::new(),
        codes_seen: BTreeMap::new(),
        fault_rate: 0.0,
    };
    while world.rig.now < FAULTY_MS + 40_000 {
        if world.rig.now % 2_000 == 0 {
            let rate = [0.1, 0.5, 1.0][world.random.random_range(0..3)];
            world.fault_rate = if world.rig.now < FAULTY_MS { rate } else { 0.0 };
        }
        for id in 1..=PRODUCERS {
            let may_send = world.random.random_bool(0.5);
            world.run_producer(id, may_send);
        }
        world.run_transport();
        world.rig.pass(STEP_MS);
    }
    world
}

#[test]
fn every_batch_lands_once_and_in_order_and_no_answer_is_untrue() {
    let mut codes_seen = BTreeMap::new();
    for seed in 0..SEEDS {
        let world = simulate(seed);

        for log in &world.logs {
            for id in 1..=PRODUCERS {
                let landed = log.batches.iter().map(|batch| parse(batch)).filter(|it| it.0 == id as u8);
                assert_eq!(Vec::from_iter(landed.map(|it| it.1)), Vec::from_iter(0..40), "seed {seed}");
            }
            assert!(!log.batches.iter().any(|batch| world.not_written.iter().any(|it| it == batch)), "seed {seed}");
        }
        assert!(world.producers.values().all(|producer| producer.acknowledged == [40; PARTITIONS]), "seed {seed}");
        codes_seen.extend(world.codes_seen);
    }
    assert!(codes_seen.contains_key(&7) && codes_seen.contains_key(&19), "the faults were too mild");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(simulate(1).first_copies, simulate(1).first_copies);
}
