use std::collections::VecDeque;

use wadi_protocol::messages::produce::Request;

use super::rig::{Rig, produce, settled};
use crate::Options;
use crate::limits::Ms;
use crate::machine::CallId;
use crate::machine::produce::pace::{REFILL_MS, SILENCE_MS};

const FLUSH_MS: Ms = 80;

/// A front whose every flush takes [`FLUSH_MS`].
struct Bench {
    rig: Rig,
    in_flight: VecDeque<(Ms, CallId, Vec<usize>)>,
    flushes: usize,
    /// When each of a client's unanswered requests was sent.
    unanswered: [VecDeque<Ms>; 2],
    latencies: [Vec<Ms>; 2],
    timeout_ms: i32,
}

impl Bench {
    fn new(options: Options) -> Self {
        let (rig, in_flight) = (Rig::new(options), VecDeque::new());
        Self {
            rig,
            in_flight,
            flushes: 0,
            unanswered: Default::default(),
            latencies: Default::default(),
            timeout_ms: 30_000,
        }
    }

    fn send(&mut self, client: usize, partition: i32) {
        self.unanswered[client].push_back(self.rig.now);
        self.rig.send(client as u64 + 1, 9, Request { timeout_ms: self.timeout_ms, ..produce(&[(partition, b"r")]) });
    }

    /// Lets the clients act once in each millisecond, and counts afresh.
    fn play(&mut self, duration: Ms, mut act: impl FnMut(&mut Self)) {
        (self.flushes, self.latencies) = Default::default();
        for _ in 0..duration {
            act(self);
            while !self.rig.calls.is_empty() {
                let (call, flush) = self.rig.flush();
                let counts = flush.partitions.iter().map(|share| share.batches.len()).collect();
                self.in_flight.push_back((self.rig.now + FLUSH_MS, call, counts));
                self.flushes += 1;
            }
            self.rig.pass(1);
            while let Some((_, call, counts)) = self.in_flight.pop_front_if(|(ends, ..)| *ends <= self.rig.now) {
                self.rig.flushed(call, counts.into_iter().map(|count| settled(&vec![0; count])).collect::<Vec<_>>());
            }
            for client in 0..2 {
                for ack in self.rig.acks(client as u64 + 1) {
                    assert_eq!(ack, (0, 0));
                    self.latencies[client].push(self.rig.now - self.unanswered[client].pop_front().unwrap());
                }
            }
        }
    }

    fn slowest(&self, client: usize) -> Ms {
        *self.latencies[client].iter().max().unwrap()
    }
}

/// As librdkafka does, it sends whatever is unanswered.
fn stream(partitions: i32) -> impl Fn(&mut Bench) + Copy {
    move |bench| {
        if bench.rig.now % 4 == 0 {
            bench.send(0, (bench.rig.now / 4) as i32 % partitions);
        }
    }
}

fn streaming(mut bench: Bench, partitions: i32) -> Bench {
    bench.play(2_000, stream(partitions));
    bench
}

#[test]
fn a_stream_is_flushed_less_often_the_more_each_flush_costs() {
    for (partitions, wait_ms) in [(1, 315), (12, 700), (40, 700)] {
        let mut bench = streaming(Bench::new(Options::lambda()), partitions);

        bench.play(10 * wait_ms, stream(partitions));

        assert_eq!(bench.flushes, 10);
        assert!((wait_ms..=wait_ms + FLUSH_MS).contains(&bench.slowest(0)), "{}", bench.slowest(0));
    }
}

#[test]
fn a_short_burst_is_not_slowed() {
    let mut bench = Bench::new(Options::lambda());

    bench.play(500, stream(1));

    assert!(bench.slowest(0) <= Options::lambda().flush_pace_ms + FLUSH_MS);
}

#[test]
fn a_stream_that_stops_is_flushed_without_the_rest_of_its_wait() {
    let mut bench = streaming(Bench::new(Options::lambda()), 12);

    bench.play(SILENCE_MS + FLUSH_MS, |_| {});

    assert!(bench.unanswered[0].is_empty());
}

#[test]
fn a_writer_that_waits_for_each_answer_is_not_held_back_by_a_stream_beside_it() {
    let mut bench = streaming(Bench::new(Options::lambda()), 12);

    bench.play(3_000, |bench| {
        stream(12)(bench);
        if bench.unanswered[1].is_empty() {
            bench.send(1, 0);
        }
    });

    assert!(bench.slowest(1) <= Options::lambda().flush_pace_ms + FLUSH_MS);
}

#[test]
fn a_writer_whose_partition_is_busy_does_not_inherit_the_wait_of_a_stream() {
    let options = Options { flush_wait_ms_max: 700, ..Options::embedded() };
    let mut bench = streaming(Bench::new(options), 12);

    bench.play(6_000, |bench| {
        stream(12)(bench);
        if bench.rig.now % 1_000 == 0 || bench.rig.now % 1_000 == 20 {
            bench.send(1, 20);
        }
    });

    assert!(bench.slowest(1) <= 2 * FLUSH_MS, "{}", bench.slowest(1));
}

#[test]
fn a_stream_is_not_held_when_the_wait_is_turned_off_or_its_time_out_is_short() {
    let off = Bench::new(Options { flush_wait_ms_max: 0, ..Options::lambda() });
    for bench in [off, Bench { timeout_ms: 2_000, ..Bench::new(Options::lambda()) }] {
        let mut bench = streaming(bench, 12);

        bench.play(1_000, stream(12));

        assert_eq!(bench.flushes, 20);
    }
}

#[test]
fn a_window_of_five_requests_travels_in_one_flush_as_often_as_the_store_allows() {
    let mut bench = Bench::new(Options::lambda());
    let keep_five_in_flight = |bench: &mut Bench| {
        for _ in 0..(5 - bench.unanswered[0].len()).min(2) {
            bench.send(0, 0);
        }
    };
    bench.play(500, keep_five_in_flight);

    bench.play(20 * (FLUSH_MS + REFILL_MS), keep_five_in_flight);

    assert!((20..=21).contains(&bench.flushes), "{}", bench.flushes);
    assert!(bench.latencies[0].len() >= 100);
}
