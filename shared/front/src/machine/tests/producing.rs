use wadi_envelope::PartitionState::{Blocked, Fenced, Unavailable, Unknown};
use wadi_envelope::{CallBody, FLUSH_BATCHES_PER_PARTITION_MAX, Flush, Message, RAW_BYTES_MAX};
use wadi_protocol::Uuid;
use wadi_protocol::messages::produce::Request;

use super::rig::{Rig, fetch, produce, response, sequenced, settled, state};
use crate::Options;
use crate::limits::{CALL_MS, FLUSH_PARTITIONS_MAX, MIB};
use crate::machine::Input;

const NOT_WRITTEN: (i16, i64) = (19, -1);
const UNKNOWN: (i16, i64) = (7, -1);

fn one(records: &[u8]) -> Request {
    produce(&[(0, records)])
}

fn batch_counts(flush: &Flush) -> Vec<usize> {
    flush.partitions.iter().map(|partition| partition.batches.len()).collect()
}

#[test]
fn a_quiet_front_flushes_at_once_all_that_it_has_read() {
    let mut rig = Rig::lambda();
    rig.queue(1, 9, produce(&[(0, b"a"), (1, b"b")]));
    rig.queue(1, 9, one(b"c"));
    rig.send(2, 3, Request { transactional_id: Some("txn".into()), ..one(b"d") });

    let (call, flush) = rig.flush();
    rig.flushed(call, [settled(&[0, 1, 2]), settled(&[9])]);

    assert_eq!(batch_counts(&flush), [3, 1]);
    let producer = &flush.producers[flush.partitions[0].batches[2].producer as usize];
    assert_eq!((producer.version, producer.transactional_id.as_deref()), (3, Some("txn")));
    assert_eq!(rig.acks(1), [(0, 0), (0, 9), (0, 1)]);
    assert_eq!(rig.acks(2), [(0, 2)]);
    assert!(rig.calls.is_empty());
}

#[test]
fn flushes_under_load_are_paced_and_answered_in_request_order() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, one(b"a"));
    let (first, _) = rig.flush();
    rig.send(1, 9, produce(&[(1, b"b")]));
    rig.send(1, 9, produce(&[(1, b"c")]));

    assert_eq!(rig.until_call(), Options::lambda().flush_pace_ms);
    let (second, _) = rig.flush();
    rig.flushed(second, [settled(&[5, 6])]);
    assert_eq!(rig.acks(1), []);
    rig.flushed(first, [settled(&[0])]);
    assert_eq!(rig.acks(1), [(0, 0), (0, 5), (0, 6)]);
}

#[test]
fn the_embedded_shape_has_one_flush_for_each_partition_and_no_pacing() {
    let mut rig = Rig::new(Options::embedded());
    rig.send(1, 9, one(b"a"));
    rig.send(1, 9, one(b"b"));
    rig.send(1, 9, produce(&[(1, b"c")]));
    let (first, _) = rig.flush();

    assert_eq!(rig.flush().1.partitions[0].partition, 1);
    assert!(rig.calls.is_empty());
    rig.flushed(first, [settled(&[0])]);
    assert_eq!(rig.flush().1.partitions[0].after, None);
}

#[test]
fn race_03_a_flush_follows_the_unsettled_one_before_it() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, one(b"a"));
    let (first_call, first) = rig.flush();
    rig.send(1, 9, one(b"b"));
    rig.until_call();
    let (second_call, mut second) = rig.flush();
    assert_eq!((first.partitions[0].after, second.partitions[0].after), (None, Some(first.id)));

    rig.flushed(second_call, [state(Blocked)]);
    rig.pass(2_000);
    assert!(rig.calls.is_empty(), "a copy would only be blocked again");
    rig.flushed(first_call, [settled(&[0])]);

    let (call, copy) = rig.flush();
    second.partitions[0].after = None;
    assert_eq!(copy, second);
    rig.flushed(call, [settled(&[1])]);
    assert_eq!(rig.acks(1), [(0, 0), (0, 1)]);
}

#[test]
fn race_03_a_refused_flush_in_the_middle_does_not_break_the_chain() {
    let mut rig = Rig::lambda();
    let [(_, first), (second, _), (third, _)] = [b"a", b"b", b"c"].map(|records| {
        rig.send(1, 9, one(records));
        rig.until_call();
        rig.flush()
    });

    rig.flushed(second, [settled(&[-2])]);
    rig.flushed(third, [state(Unavailable)]);
    rig.until_call();

    assert_eq!(rig.flush().1.partitions[0].after, Some(first.id));
}

#[test]
fn race_09_a_lost_flush_is_resent_unchanged_and_then_reported_as_unknown() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, Request { timeout_ms: 10_000, ..one(b"a") });

    let copies = rig.fail_all(1, Rig::lose);

    assert!(copies.len() > 5 && copies.iter().all(|copy| *copy == copies[0]));
    assert_eq!(rig.acks(1), [UNKNOWN]);
    assert!((7_000..=8_000).contains(&rig.now), "{}", rig.now);
}

#[test]
fn race_02_a_fenced_flush_is_unknown_and_is_not_sent_again() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, one(b"a"));
    let (call, _) = rig.flush();

    rig.flushed(call, [state(Fenced)]);

    assert_eq!(rig.acks(1), [UNKNOWN]);
    rig.pass(60_000);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_flush_that_never_ran_is_reported_as_not_written_within_the_time_out() {
    for (timeout_ms, deadline) in [(-1, 25_000), (0, 25_000), (1, 1_000), (5_000, 4_000), (i32::MAX, 25_000)] {
        let mut rig = Rig::lambda();
        rig.send(1, 9, Request { timeout_ms, ..one(b"a") });

        rig.fail_all(1, Rig::throttle);

        assert_eq!(rig.acks(1), [NOT_WRITTEN]);
        assert!((deadline - 300..=deadline).contains(&rig.now), "{timeout_ms}: {}", rig.now);
    }
}

#[test]
fn a_flush_that_hangs_is_resent_and_its_late_reply_is_ignored() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, one(b"a"));
    let (hung, flush) = rig.flush();

    assert!(rig.until_call() >= CALL_MS);
    let (call, copy) = rig.flush();
    rig.flushed(hung, [settled(&[4])]);
    rig.flushed(call, [settled(&[4])]);

    assert_eq!(copy, flush);
    assert_eq!(rig.acks(1), [(0, 4)]);
}

#[test]
fn an_error_after_an_unknown_attempt_is_unknown_for_that_partition_only() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, produce(&[(0, b"a"), (1, b"b")]));
    let (call, _) = rig.flush();
    rig.flushed(call, [state(Unknown), state(Unavailable)]);
    rig.until_call();
    let (call, _) = rig.flush();

    rig.flushed(call, [settled(&[-3]), settled(&[-3])]);

    assert_eq!(rig.acks(1), [UNKNOWN, (3, -1)]);
}

#[test]
fn a_copy_cannot_commit_a_partition_that_was_refused() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, produce(&[(0, b"a"), (1, b"b")]));
    let (call, flush) = rig.flush();
    rig.flushed(call, [settled(&[-3]), state(Unavailable)]);
    rig.until_call();
    let (call, copy) = rig.flush();

    rig.flushed(call, [state(Blocked), settled(&[8])]);

    assert!(copy.partitions[0].after > Some(flush.id));
    assert_eq!(copy.partitions[0].batches, flush.partitions[0].batches);
    assert_eq!(rig.acks(1), [(3, -1), (0, 8)]);
}

#[test]
fn an_impatient_request_does_not_end_the_flush_for_others() {
    let mut rig = Rig::lambda();
    rig.queue(1, 9, Request { timeout_ms: 1_000, ..one(b"a") });
    rig.send(2, 9, one(b"b"));

    rig.fail_all(1, Rig::throttle);
    assert_eq!(rig.acks(1), [UNKNOWN], "a later copy may still store it");
    rig.until_call();
    let (call, _) = rig.flush();
    rig.flushed(call, [settled(&[0, 1])]);

    assert_eq!(rig.acks(2), [(0, 1)]);
}

#[test]
fn batches_behind_a_failed_one_fail_and_other_clients_go_on() {
    let mut rig = Rig::lambda();
    let [first, blocked, in_flight] = [b"a", b"b", b"c"].map(|records| {
        rig.send(1, 9, one(records));
        rig.until_call();
        rig.flush().0
    });
    rig.flushed(blocked, [state(Blocked)]);
    rig.send(1, 9, one(b"waiting"));
    rig.send(2, 9, one(b"other"));

    rig.flushed(first, [settled(&[-7])]);
    assert_eq!(rig.acks(1), [UNKNOWN, NOT_WRITTEN]);
    rig.send(1, 9, one(b"sent before the client could know"));
    rig.pass(1_000);
    assert!(rig.calls.is_empty(), "nothing may join a failing chain");
    rig.lose(in_flight);

    assert_eq!(rig.acks(1), [UNKNOWN, NOT_WRITTEN, NOT_WRITTEN]);
    let (_, flush) = rig.flush();
    assert_eq!((batch_counts(&flush), flush.partitions[0].after), (vec![1], None));
    assert_eq!(flush.partitions[0].batches[0].records, "other");
}

#[test]
fn an_idempotent_producer_must_go_back_to_its_failed_batch() {
    for (failed, next) in [(0, 1), (i32::MAX, 0)] {
        for again in [sequenced(5, 0, failed), sequenced(5, 1, 0)] {
            let mut rig = Rig::lambda();
            rig.send(1, 9, one(&sequenced(5, 0, failed)));
            rig.fail_all(1, Rig::throttle);
            assert_eq!(rig.acks(1), [NOT_WRITTEN]);

            rig.send(1, 9, one(&sequenced(5, 0, next)));
            assert_eq!(rig.acks(1), [NOT_WRITTEN]);
            assert!(rig.calls.is_empty());

            rig.queue(1, 9, one(&again));
            rig.send(1, 9, one(&sequenced(5, 0, next)));
            assert_eq!(batch_counts(&rig.flush().1), [2]);
        }
    }
}

#[test]
fn a_producer_that_skips_its_failed_batch_is_not_locked_out() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, one(&sequenced(5, 0, 0)));
    rig.fail_all(1, Rig::lose);
    rig.send(1, 9, one(&sequenced(5, 0, 1)));
    assert_eq!(rig.acks(1), [UNKNOWN, NOT_WRITTEN]);

    rig.pass(3_000);
    rig.send(1, 9, one(&sequenced(5, 0, 1)));

    assert_eq!(batch_counts(&rig.flush().1), [1]);
}

#[test]
fn a_batch_that_is_stored_behind_an_unknown_one_lets_its_producer_go_on() {
    let mut rig = Rig::lambda();
    let [first, second] = [0, 1].map(|sequence| {
        rig.send(1, 9, one(&sequenced(5, 0, sequence)));
        rig.until_call();
        rig.flush().0
    });
    rig.flushed(first, [state(Fenced)]);
    rig.flushed(second, [settled(&[1])]);

    rig.send(1, 9, one(&sequenced(5, 0, 2)));

    assert_eq!(rig.acks(1), [UNKNOWN, (0, 1)]);
    assert_eq!(batch_counts(&rig.flush().1), [1]);
}

#[test]
fn flushes_keep_to_their_limits_and_split_requests() {
    let small = vec![(0, &b"x"[..]); FLUSH_BATCHES_PER_PARTITION_MAX + 1];
    let wide: Vec<_> = (0..=FLUSH_PARTITIONS_MAX as i32).map(|index| (index, &b"x"[..])).collect();
    let bytes = vec![0; 5 * MIB];
    let large = [(0, &bytes[..MIB]), (1, &bytes[..]), (2, &bytes[..2 * MIB]), (3, &bytes[..2 * MIB])];
    for (batches, expected) in [
        (&small[..], vec![FLUSH_BATCHES_PER_PARTITION_MAX, 1]),
        (&wide[..], vec![FLUSH_PARTITIONS_MAX, 1]),
        (&large[..], vec![1; 4]),
    ] {
        let mut rig = Rig::lambda();
        rig.send(1, 9, produce(batches));
        let mut counts = Vec::new();
        while let Some((id, call)) = rig.calls.pop_front() {
            let Some(CallBody::Flush(flush)) = &call.body else { panic!("not a flush") };
            assert!(call.encoded_len() <= RAW_BYTES_MAX || flush.partitions[0].batches[0].records.len() == bytes.len());
            counts.push(batch_counts(flush).iter().sum::<usize>());
            rig.flushed(id, Vec::from_iter(batch_counts(flush).into_iter().map(|count| settled(&vec![0; count]))));
        }

        assert_eq!(counts, expected);
        assert_eq!(rig.acks(1), vec![(0, 0); batches.len()]);
    }
}

#[test]
fn a_partition_is_never_in_one_flush_by_both_name_and_id() {
    let mut rig = Rig::new(Options::embedded());
    let mut by_id = one(b"b");
    by_id.topic_data[0].topic_id = Uuid::from_u128(1);
    rig.queue(1, 12, one(b"a"));
    rig.send(2, 13, by_id);

    assert_eq!(batch_counts(&rig.flush().1), [1]);
    assert_eq!(rig.flush().1.partitions[0].topic_id, &1u128.to_be_bytes()[..]);
}

#[test]
fn flush_ids_rise_when_the_clock_steps_back() {
    let mut rig = Rig::new(Options::embedded());
    rig.send(1, 9, one(b"a"));
    rig.unix_at_zero -= 60_000;
    rig.send(1, 9, produce(&[(1, b"b")]));

    assert!(rig.flush().1.id < rig.flush().1.id);
}

#[test]
fn produces_and_other_requests_wait_for_each_other() {
    let mut rig = Rig::new(Options::embedded());
    rig.queue(1, 9, Request { acks: 0, ..one(b"a") });
    rig.queue(1, 12, fetch());
    rig.send(1, 9, produce(&[(1, b"b")]));

    let (call, flush) = rig.flush();
    assert!(rig.calls.is_empty() && batch_counts(&flush) == [1]);
    rig.flushed(call, [settled(&[0])]);
    let (call, _) = rig.request();
    assert!(rig.calls.is_empty());
    rig.answer(call, [response("fetched")]);

    assert_eq!(rig.bodies(1), ["fetched"]);
    assert_eq!(rig.flush().1.partitions[0].partition, 1);
}

#[test]
fn acks_zero_is_written_even_if_the_client_closes_at_once() {
    let mut rig = Rig::new(Options::embedded());
    // More than a connection may have unanswered, so some are still in its buffer when it ends.
    for _ in 0..3_000 {
        rig.queue(1, 9, Request { acks: 0, ..one(b"a") });
    }
    rig.input(Input::Ended(1));

    let mut written = 0;
    while !rig.calls.is_empty() {
        let (call, flush) = rig.flush();
        written += batch_counts(&flush)[0];
        rig.flushed(call, [settled(&vec![0; batch_counts(&flush)[0]])]);
    }

    assert_eq!(written, 3_000);
    assert!(rig.client(1).closed && rig.client(1).frames.is_empty());
    assert_eq!(rig.machine.deadline(), None);
}

#[test]
fn acks_zero_learns_of_a_failure_by_the_socket_closing() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, Request { acks: 0, ..one(b"a") });
    let (call, _) = rig.flush();

    rig.flushed(call, [settled(&[-3])]);

    assert!(rig.client(1).closed && rig.client(1).frames.is_empty());
}

#[test]
fn wrong_acks_and_empty_requests_are_answered_without_a_call() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, produce(&[]));
    rig.send(1, 9, Request { acks: 2, ..produce(&[(0, b"a"), (1, b"b")]) });

    assert_eq!(rig.client(1).frames.len(), 2);
    assert_eq!(rig.acks(1), [(21, -1); 2]);
    assert!(rig.calls.is_empty());
}

#[test]
fn the_start_of_a_request_does_not_keep_the_memory_of_the_one_before_it() {
    let mut rig = Rig::lambda();
    let frames = [(); 2].map(|()| rig.frame(1, 9, produce(&[(0, &[7; 4_096])])));
    rig.send_bytes(1, &[&frames[0][..], &frames[1][..100]].concat());
    let (call, flush) = rig.flush();
    let records = flush.partitions[0].batches[0].records.clone();
    drop(flush);

    rig.flushed(call, [settled(&[0])]);

    assert_eq!(rig.acks(1), [(0, 0)]);
    assert!(records.is_unique());
}
