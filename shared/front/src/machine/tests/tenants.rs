use wadi_envelope::{Answer, Answers, CallBody, Done, Flushed, MemberTimer, ReplyBody};
use wadi_protocol::messages::{api_versions, heartbeat, list_groups};

use super::rig::{Rig, fetch, not_yet, pour, produce, response, settled, watch};
use super::users::secured;
use crate::Options;
use crate::limits::{CALL_GRANTS_MAX, CROWDED_STALL_MS, GRANT_CHECK_MS, IDLE_MS, KIB, MIB, UNREPORTED_MS};
use crate::machine::{CallId, ConnectionId, Input};

const SESSION_MS: i64 = 30_000;

fn with_users(options: Options, names: &[&str]) -> Rig {
    let mut rig = Rig::new(options);
    (1..).zip(names).for_each(|(id, name)| rig.log_in(id, name));
    rig
}

fn heartbeat() -> heartbeat::Request {
    heartbeat::Request { group_id: "g".into(), member_id: "m".into(), ..Default::default() }
}

fn timed() -> Answer {
    let timer = MemberTimer { group_id: "g".into(), member_id: "m".into(), timeout_ms: SESSION_MS };
    Answer { timer: Some(timer), ..response("alive") }
}

/// Leaves the next call that is not a renewal of the lease in `calls`.
fn until_tenant_call(rig: &mut Rig) {
    rig.pass_until(|rig| {
        while let Some((call, _)) = rig.calls.pop_front_if(|(_, call)| call.kind() == "renew") {
            rig.done(call, &[]);
        }
        !rig.calls.is_empty()
    });
}

fn settle(rig: &mut Rig, call: CallId, body: CallBody) {
    let CallBody::Flush(flush) = body else { panic!("not a flush: {body:?}") };
    let outcomes = flush.partitions.iter().map(|partition| settled(&vec![0; partition.batches.len()]));
    rig.flushed(call, Vec::from_iter(outcomes));
}

#[test]
fn a_flush_is_of_one_tenant_and_names_each_senders_grant_and_host() {
    let mut rig = with_users(secured(), &["a/ann", "a/bob", "b/ann"]);
    rig.connect(4, "::ffff:10.0.0.4", None);
    rig.log_in(4, "a/ann");
    (1..=4).for_each(|id| rig.queue(id, 9, produce(&[(0, &[id as u8])])));
    rig.advance();

    assert_eq!(rig.callers(), [vec!["a/ann", "a/bob"], vec!["b/ann"]]);
    let ((_, first), (_, second)) = (rig.flush(), rig.flush());
    let senders = first.partitions[0].batches.iter().map(|batch| {
        let producer = &first.producers[batch.producer as usize];
        (batch.records[0], producer.grant, producer.client_host.as_str())
    });
    assert_eq!(Vec::from_iter(senders), [(1, 0, "10.0.0.9"), (2, 1, "10.0.0.9"), (4, 0, "10.0.0.4")]);
    assert!(second.partitions[0].after.is_none() && second.id > first.id);
}

#[test]
fn a_copy_of_a_flush_carries_the_same_grants() {
    let mut rig = with_users(secured(), &["a/ann"]);
    rig.send(1, 9, produce(&[(0, b"a")]));
    let (call, _) = rig.flush();
    rig.lose(call);
    rig.until_call();

    assert_eq!(rig.callers(), [["a/ann"]]);
}

#[test]
fn no_call_carries_more_grants_than_the_handlers_take() {
    let mut rig = Rig::new(secured());
    let ids = 1..=CALL_GRANTS_MAX as ConnectionId + 1;
    ids.clone().for_each(|id| rig.log_in(id, &format!("a/{id}")));
    ids.clone().for_each(|id| rig.queue(id, 9, produce(&[(id as i32 % 2, b"a")])));
    ids.for_each(|id| rig.queue(id, 4, heartbeat()));
    rig.advance();

    let mut counts = Vec::new();
    while !rig.calls.is_empty() {
        counts.push(rig.callers()[0].len());
        match rig.call() {
            (call, CallBody::Group(group)) => rig.answer(call, vec![response("ok"); group.requests.len()]),
            (call, flush) => settle(&mut rig, call, flush),
        }
    }
    assert!(counts.iter().all(|count| *count <= CALL_GRANTS_MAX), "{counts:?}");
    assert_eq!(counts.iter().sum::<usize>(), 2 * (CALL_GRANTS_MAX + 1));
}

#[test]
fn groups_and_members_of_equal_names_are_apart() {
    let mut rig = with_users(secured(), &["a/ann", "a/bob", "b/ann"]);
    (1..=3).for_each(|id| rig.queue(id, 4, heartbeat()));
    rig.advance();
    assert_eq!(rig.callers(), [vec!["a/ann", "a/bob"], vec!["b/ann"]]);
    let ((of_a, sent), (of_b, _)) = (rig.group_call(), rig.group_call());
    assert_eq!(Vec::from_iter(sent.requests.iter().map(|request| request.grant)), [0, 1]);
    rig.answer(of_a, [timed(), timed()]);
    rig.answer(of_b, [timed()]);
    rig.input(Input::Ended(3));

    rig.pass(10_000);
    rig.send(1, 4, heartbeat());
    let (call, _) = rig.group_call();
    rig.answer(call, [timed()]);
    until_tenant_call(&mut rig);

    assert_eq!((rig.now, rig.callers()), (SESSION_MS, vec![vec!["b/ann"]]));
    assert_eq!(rig.group_call().1.expired_members, ["m"]);
}

#[test]
fn a_change_wakes_only_its_own_tenant_and_each_polls_with_its_own_grant() {
    let mut rig = with_users(secured(), &["a/ann", "b/ann", "a/bob"]);
    for id in [1, 2] {
        rig.send(id, 12, fetch());
        let (call, _) = rig.request();
        rig.answer(call, [not_yet(watch("head", 1), 60_000, None)]);
    }
    rig.send(3, 9, produce(&[(0, b"a")]));
    let (call, _) = rig.flush();
    rig.reply(call, ReplyBody::Flushed(Flushed { partitions: vec![settled(&[0])] }), &[watch("head", 2)]);
    rig.pass(100);
    assert_eq!(rig.callers(), [["a/ann"]]);
    let (call, _) = rig.request();
    rig.answer(call, [response("records")]);

    rig.until_call();
    assert_eq!(rig.callers(), [["b/ann"]]);
    assert!(matches!(rig.call().1, CallBody::Poll(poll) if poll.watches == [watch("head", 1)]));
}

#[test]
fn a_renewed_grant_is_used_by_all_who_held_the_old_one() {
    let mut rig = with_users(secured(), &["a/ann", "a/ann"]);
    rig.send(1, 12, fetch());
    let (call, _) = rig.request();
    rig.reply_with_grant(call, ReplyBody::Answers(Answers { answers: vec![response("ok")] }), 0, Some("renewed"));
    rig.send(1, 12, fetch());
    rig.send(2, 9, produce(&[(0, b"a")]));

    assert_eq!(rig.callers(), [["renewed"], ["renewed"]]);
}

#[test]
fn a_grant_that_no_longer_holds_closes_its_connections_before_they_hear_anything() {
    let mut rig = with_users(secured(), &["a/ann", "a/bob", "a/bob"]);
    (1..=2).for_each(|id| rig.queue(id, 9, produce(&[(0, b"a")])));
    rig.advance();
    let (call, _) = rig.flush();
    rig.send(2, 9, produce(&[(1, b"waiting")]));
    rig.send(2, 4, heartbeat());

    rig.reply_with_grant(call, ReplyBody::Flushed(Flushed { partitions: vec![settled(&[0, -29])] }), 1, None);
    rig.pass(30_000);

    assert_eq!((rig.acks(1), rig.acks(2)), (vec![(0, 0)], vec![]));
    assert!(!rig.client(1).closed && rig.client(2).closed && rig.client(3).closed && rig.calls.is_empty());
}

#[test]
fn nothing_is_sent_again_for_a_tenant_that_is_shut_out_and_it_is_forgotten() {
    let mut rig = with_users(secured(), &["a/ann", "a/bob"]);
    rig.send(1, 9, produce(&[(0, b"a")]));
    rig.send(2, 0, list_groups::Request::default());
    for (call, _) in [rig.call(), rig.call()] {
        rig.shut_out(call);
    }

    assert!((1..=2).all(|id| rig.client(id).closed && rig.client(id).frames.is_empty()));
    assert!(rig.calls.is_empty() && rig.holds_nothing());
}

#[test]
fn a_parked_request_loses_its_connection_in_time_though_nothing_wakes_it() {
    let mut rig = with_users(secured(), &["a/ann", "a/bob"]);
    for id in [1, 2] {
        rig.send(id, 12, fetch());
        let (call, _) = rig.request();
        rig.answer(call, [not_yet(watch("head", 1), IDLE_MS, Some("nothing new"))]);
    }
    rig.pass_until(|rig| {
        while !rig.calls.is_empty() {
            let place = rig.callers()[0].iter().position(|name| *name == "a/ann");
            let (call, _) = rig.call();
            match place {
                Some(index) => rig.reply_with_grant(call, ReplyBody::Done(Done {}), index as u32, None),
                None => rig.done(call, &[]),
            }
        }
        rig.client(1).closed
    });

    assert!(rig.now <= GRANT_CHECK_MS && rig.client(1).frames.is_empty() && !rig.client(2).closed);
}

#[test]
fn a_silent_tenant_makes_no_calls_and_any_sign_of_life_has_its_grants_checked() {
    let mut rig = with_users(secured(), &["a/ann", "a/bob"]);
    rig.pass(IDLE_MS / 2);
    assert!(rig.calls.is_empty());

    rig.send(2, 3, api_versions::Request::default());
    assert_eq!(rig.callers(), [["a/ann", "a/bob"]]);
    let (call, _) = rig.call();
    rig.reply_with_grant(call, ReplyBody::Done(Done {}), 0, None);
    rig.send(2, 3, api_versions::Request::default());

    assert!(rig.client(1).closed && !rig.client(2).closed && rig.calls.is_empty());
}

#[test]
fn an_expiry_that_no_grant_can_report_waits_for_the_tenants_next_login() {
    for comes_back in [true, false] {
        let mut rig = with_users(secured(), &["a/ann"]);
        rig.send(1, 4, heartbeat());
        let (call, _) = rig.group_call();
        rig.answer(call, [timed()]);
        until_tenant_call(&mut rig);
        let (call, _) = rig.group_call();
        rig.shut_out(call);

        rig.pass(UNREPORTED_MS - 1);
        assert!(rig.calls.is_empty());
        if comes_back {
            rig.log_in(2, "a/bob");
            assert_eq!(rig.callers(), [["a/bob"]]);
            assert_eq!(rig.group_call().1.expired_members, ["m"]);
        } else {
            rig.pass(1);
            assert!(rig.holds_nothing());
        }
    }
}

#[test]
fn tenants_that_have_left_leave_nothing() {
    let mut rig = Rig::new(secured());
    for id in 1..=100 {
        rig.log_in(id, &format!("t{id}/ann"));
        rig.send(id, 9, produce(&[(0, b"a")]));
        rig.send(id, 12, fetch());
        rig.input(Input::Ended(id));
        let (call, flush) = rig.call();
        settle(&mut rig, call, flush);
        let (call, _) = rig.request();
        rig.answer(call, [not_yet(watch("head", 1), 500, None)]);
    }

    assert!(rig.holds_nothing());
}

#[test]
fn a_backlog_delays_no_other_tenants_flush_or_call() {
    let options = Options { flush_pace_ms: 0, flush_wait_ms_max: 0, other_calls_in_flight_max: 2, ..secured() };
    let mut rig = with_users(options, &["a/ann", "a/ann", "a/ann", "a/ann", "b/ann", "b/ann"]);
    (0..100).for_each(|partition| rig.send(1, 9, produce(&[(partition, b"flood")])));
    (2..=4).for_each(|id| rig.send(id, 0, list_groups::Request::default()));
    assert_eq!(rig.calls.drain(..).count(), secured().flushes_in_flight_max + 2);

    rig.send(5, 9, produce(&[(0, b"quiet")]));
    rig.send(6, 0, list_groups::Request::default());

    assert_eq!(rig.callers(), [["b/ann"], ["b/ann"]]);
}

#[test]
fn scarce_slots_go_round_the_tenants() {
    let options = Options { flush_pace_ms: 0, flushes_in_flight_max: 1, reserved_calls_max: 0, ..secured() };
    let mut rig = with_users(options, &["a/ann", "b/ann", "c/ann"]);
    let mut served = String::new();
    for _ in 0..9 {
        (1..=3).for_each(|id| rig.send(id, 9, produce(&[(0, b"more")])));
        assert_eq!(rig.calls.len(), 1);
        served += &rig.callers()[0][0][..1];
        let (call, flush) = rig.call();
        settle(&mut rig, call, flush);
    }

    assert_eq!(served, "abcabcabc");
}

#[test]
fn two_floods_come_to_share_the_slots_equally() {
    let mut rig = with_users(Options { flush_pace_ms: 0, flush_wait_ms_max: 0, ..secured() }, &["a/ann", "b/ann"]);
    for partition in 0..200 {
        rig.send(1, 9, produce(&[(partition, b"flood")]));
        if partition >= 50 {
            rig.send(2, 9, produce(&[(partition, b"flood")]));
            let (call, flush) = rig.call();
            settle(&mut rig, call, flush);
        }
    }

    let of_b = rig.callers().iter().filter(|grants| grants[0] == "b/ann").count();
    assert!(of_b.abs_diff(rig.calls.len() - of_b) <= 2, "{:?}", rig.callers());
}

#[test]
fn a_tenant_that_has_used_up_a_budget_is_the_only_one_not_read() {
    for is_partial in [false, true] {
        let mut rig = with_users(Options { budget_bytes: 4 * MIB, ..secured() }, &["a/ann", "a/ann", "b/ann"]);
        let mut hog = rig.frame(1, 9, produce(&[(0, &vec![0; 5 * MIB])]));
        hog.truncate(hog.len() - usize::from(is_partial));
        pour(&mut rig, 1, &mut hog);
        rig.calls.clear();

        let unsent = [2, 3].map(|id| {
            let mut request = rig.frame(id, 9, produce(&[(1, &vec![0; 400 * KIB])]));
            pour(&mut rig, id, &mut request);
            !request.is_empty()
        });

        assert_eq!(unsent, [true, false]);
        assert_eq!(rig.callers(), [["b/ann"]]);
    }
}

#[test]
fn a_request_above_its_tenants_share_waits_for_one_turn_of_another_tenant_and_no_more() {
    let mut rig =
        with_users(Options { budget_bytes: MIB, ..secured() }, &["b/ann", "a/ann", "a/ann", "a/ann", "a/ann"]);
    for id in 2..=5 {
        let mut stalled = rig.frame(id, 9, produce(&[(0, &vec![0; 3 * MIB])])).slice(..2 * MIB);
        pour(&mut rig, id, &mut stalled);
    }
    rig.pass(1);
    let mut honest = rig.frame(1, 9, produce(&[(0, &vec![0; 900 * KIB])]));

    let waited = rig.pass_until(|rig| {
        pour(rig, 1, &mut honest);
        honest.is_empty()
    });

    assert!(waited <= CROWDED_STALL_MS && !rig.client(1).closed, "{waited}");
}

#[test]
fn unread_responses_hold_up_and_close_only_their_own_tenant() {
    let mut rig = with_users(Options { budget_bytes: MIB, ..secured() }, &["a/ann", "b/ann", "a/ann", "b/ann"]);
    for (id, size) in [(1, MIB), (2, KIB)] {
        rig.not_reading.insert(id);
        rig.send(id, 12, fetch());
        let (call, _) = rig.request();
        rig.answer(call, [response(vec![0; size])]);
    }
    (3..=4).for_each(|id| rig.send(id, 12, fetch()));
    assert_eq!(rig.callers(), [["b/ann"]]);

    rig.pass(CROWDED_STALL_MS);

    assert_eq!(rig.callers(), [["b/ann"], ["a/ann"]]);
    assert!(rig.client(1).closed && !rig.client(2).closed);
}
