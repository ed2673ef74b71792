use wadi_envelope::{BROKER_ID, CallBody, Flushed, Poll, Reply, ReplyBody, Watch};
use wadi_protocol::messages::{create_topics, delete_topics, end_txn, join_group, metadata, offset_commit};
use wadi_protocol::{ErrorCode, Request, Response};

use super::rig::{Rig, fetch, not_yet, produce, response, settled, watch};
use crate::Options;
use crate::limits::{ASK_AGAIN_MS_MAX, CALL_MS, DRAIN_MS, Ms, POLL_MS_MAX, POLL_MS_MIN};
use crate::machine::{ConnectionId, Input};

fn park_fetch(rig: &mut Rig, id: ConnectionId, watch: Watch, wait_ms: Ms) {
    rig.send(id, 12, fetch());
    let (call, _) = rig.request();
    rig.answer(call, [not_yet(watch, wait_ms, Some("empty"))]);
}

/// Another client's produce request changes the item.
fn change(rig: &mut Rig, watch: Watch) {
    rig.send(99, 9, produce(&[(0, b"a")]));
    let (call, _) = rig.calls.pop_back().unwrap();
    rig.reply(call, ReplyBody::Flushed(Flushed { partitions: vec![settled(&[0])] }), &[watch]);
}

fn named_metadata() -> metadata::Request {
    let topic = metadata::MetadataRequestTopic { name: Some("t".into()), ..Default::default() };
    metadata::Request { topics: Some(vec![topic]), ..Default::default() }
}

#[test]
fn a_default_fetch_that_sees_no_change_costs_one_call() {
    let mut rig = Rig::lambda();
    park_fetch(&mut rig, 1, watch("head", 1), 500);
    change(&mut rig, watch("head", 1));
    change(&mut rig, watch("other", 2));

    assert_eq!(rig.pass_until(|rig| !rig.client(1).frames.is_empty()), 500);
    assert_eq!(rig.bodies(1), ["empty"]);
    rig.pass(60_000);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_change_wakes_a_parked_request_at_once() {
    let mut rig = Rig::lambda();
    park_fetch(&mut rig, 1, watch("head", 1), 500);
    rig.pass(100);

    change(&mut rig, watch("head", 2));

    let (call, request) = rig.request();
    assert_eq!((request.waited_ms, &request.resume[..]), (100, &b"resume"[..]));
    assert_eq!((&*request.client_host, &*request.advertised_host, request.advertised_port), ("10.0.0.9", "wadi", 9092));
    rig.answer(call, [response("records")]);
    assert_eq!(rig.bodies(1), ["records"]);
}

#[test]
fn a_change_seen_while_the_call_was_in_flight_is_not_missed() {
    // In the third case the replies of two writes overtook each other.
    for (seen, wakes) in [(&[2][..], true), (&[1], false), (&[2, 1], true), (&[], false)] {
        let mut rig = Rig::lambda();
        change(&mut rig, watch("head", 9));
        rig.send(1, 12, fetch());
        let (call, _) = rig.request();
        seen.iter().for_each(|version| change(&mut rig, watch("head", *version)));

        rig.answer(call, [not_yet(watch("head", 1), 500, Some("empty"))]);
        rig.pass(10);

        assert_eq!(rig.calls.len(), usize::from(wakes), "{seen:?}");
    }
}

#[test]
fn waking_does_not_spin() {
    for keeps_changing in [true, false] {
        let mut rig = Rig::lambda();
        rig.send(1, 12, fetch());
        let mut calls = 0;
        while rig.now < 2_000 {
            let (call, _) = rig.request();
            calls += 1;
            if keeps_changing {
                change(&mut rig, watch("head", 2));
            }
            rig.answer(call, [not_yet(watch("head", 1), if keeps_changing { 60_000 } else { 0 }, None)]);
            assert!(rig.until_call() > 0);
        }

        assert!(calls < 10 + 2_000 / ASK_AGAIN_MS_MAX, "{calls}");
    }
}

#[test]
fn one_poll_covers_all_parked_requests_and_backs_off() {
    let mut rig = Rig::lambda();
    for (id, key) in [(1, "a"), (2, "a"), (3, "b")] {
        park_fetch(&mut rig, id, watch(key, 1), 300_000);
        rig.pass(100);
    }
    let mut gaps = Vec::new();
    for _ in 0..12 {
        gaps.push(rig.until_call());
        let (call, body) = rig.call();
        assert_eq!(body, CallBody::Poll(Poll { watches: vec![watch("a", 1), watch("b", 1)] }));
        rig.done(call, &[]);
    }
    assert!(gaps.is_sorted() && gaps[1] == POLL_MS_MIN && gaps[11] == POLL_MS_MAX, "{gaps:?}");

    rig.until_call();
    let (call, _) = rig.call();
    rig.done(call, &[watch("a", 2)]);
    assert_eq!(rig.calls.len(), 2);
}

#[test]
fn a_closed_connection_leaves_nothing_parked() {
    let mut rig = Rig::lambda();
    park_fetch(&mut rig, 1, watch("head", 1), 60_000);
    rig.send(2, 12, fetch());
    let (call, _) = rig.request();

    rig.input(Input::Ended(1));
    rig.input(Input::Ended(2));
    rig.answer(call, [not_yet(watch("head", 1), 60_000, None)]);

    assert!(rig.client(1).closed && rig.client(2).closed);
    assert_eq!(rig.machine.deadline(), None);
}

#[test]
fn race_09_a_request_that_may_have_run_is_resent_only_if_it_is_read_only() {
    let requests: [(Request, bool); 7] = [
        (delete_topics::Request::default().into(), false),
        (end_txn::Request::default().into(), false),
        (offset_commit::Request::default().into(), false),
        (join_group::Request::default().into(), false),
        (named_metadata().into(), false),
        (metadata::Request { allow_auto_topic_creation: false, ..named_metadata() }.into(), true),
        (fetch().into(), true),
    ];
    let refuse = |rig: &mut Rig, call| rig.input(Input::Replied(call, Ok(Reply::refusal("storage is down"))));
    for (request, read_only) in requests {
        let attempts = |fail| {
            let mut rig = Rig::lambda();
            rig.send(1, 4, request.clone());
            assert_eq!(rig.calls[0].1.deadline_ms, rig.unix_at_zero + CALL_MS);
            let attempts = rig.fail_all(1, fail).len();
            assert!(rig.now <= CALL_MS);
            attempts
        };

        assert_eq!(attempts(Rig::lose) > 1, read_only, "{request:?}");
        assert!(attempts(Rig::throttle) > 1 && attempts(refuse) > 1, "{request:?}");
    }
}

#[test]
fn a_transport_that_hangs_gets_each_request_its_retriable_error_in_time() {
    let create =
        |timeout_ms| create_topics::Request { timeout_ms, topics: vec![Default::default()], ..Default::default() };
    let cases: [(i16, Request, i16, Ms); 7] = [
        (6, fetch().into(), 56, CALL_MS),
        (5, fetch().into(), 6, CALL_MS),
        (3, end_txn::Request::default().into(), 15, CALL_MS),
        (5, join_group::Request::default().into(), 15, CALL_MS),
        (5, create(0).into(), 7, CALL_MS),
        (5, create(15_000).into(), 7, 15_000),
        (5, create(60_000).into(), 7, 25_000),
    ];
    for (version, request, code, deadline) in cases {
        let mut rig = Rig::lambda();
        rig.send(1, version, request);

        assert_eq!(rig.pass_until(|rig| !rig.client(1).frames.is_empty()), deadline);
        let found = match rig.response(1).unwrap() {
            Response::Fetch(response) => response.responses[0].partitions[0].error_code,
            Response::EndTxn(response) => response.error_code,
            Response::JoinGroup(response) => response.error_code,
            Response::CreateTopics(response) => response.topics[0].error_code,
            other => panic!("{other:?}"),
        };
        assert_eq!(found, ErrorCode(code));
    }
}

#[test]
fn failed_metadata_lists_the_broker_and_never_says_that_topics_are_absent() {
    let mut rig = Rig::lambda();
    rig.send(1, 13, named_metadata());
    rig.send(2, 12, metadata::Request { topics: None, ..Default::default() });
    rig.send(3, 0, metadata::Request::default());

    rig.pass(CALL_MS);

    let Some(Response::Metadata(response)) = rig.response(1) else { panic!("no metadata") };
    assert_eq!(
        (response.error_code, response.topics[0].error_code),
        (ErrorCode::NONE, ErrorCode::LEADER_NOT_AVAILABLE)
    );
    let broker = &response.brokers[0];
    assert_eq!((broker.node_id, &*broker.host, broker.port), (BROKER_ID, "wadi", 9092));
    assert!([2, 3].into_iter().all(|id| rig.client(id).closed && rig.client(id).frames.is_empty()));
}

#[test]
fn fetches_are_capped_and_starve_nothing_else() {
    let mut rig = Rig::new(Options { fetches_in_flight_max: 2, ..Options::lambda() });
    (1..=5).for_each(|id| rig.send(id, 12, fetch()));
    rig.send(6, 9, produce(&[(0, b"a")]));
    rig.send(7, 5, join_group::Request::default());
    rig.send(8, 12, named_metadata());

    let kinds: Vec<_> = rig.calls.iter().map(|(_, call)| call.kind()).collect();
    assert_eq!(kinds, ["request", "request", "flush", "group", "request"]);
    rig.answer(0, [response("")]);
    assert_eq!(rig.calls.len(), 6);
}

#[test]
fn a_drain_answers_parked_requests_and_finishes_flushes() {
    let mut rig = Rig::lambda();
    park_fetch(&mut rig, 1, watch("head", 1), 60_000);
    rig.send(2, 5, join_group::Request::default());
    let (join, _) = rig.group_call();
    rig.send(3, 9, produce(&[(0, b"a")]));
    let (flush, _) = rig.flush();

    rig.input(Input::Shutdown);
    rig.answer(join, [not_yet(watch("group", 1), 60_000, None)]);

    assert_eq!(rig.bodies(1), ["empty"]);
    assert!(matches!(rig.response(2), Some(Response::JoinGroup(response)) if response.error_code.0 == 15));
    assert!(rig.client(1).closed && rig.client(2).closed && rig.client(3).paused && !rig.machine.is_drained());
    rig.flushed(flush, [settled(&[0])]);
    assert_eq!(rig.acks(3), [(0, 0)]);
    assert!(rig.machine.is_drained() && rig.calls.is_empty());
}

#[test]
fn a_drain_ends_even_if_nothing_replies() {
    let mut rig = Rig::lambda();
    rig.send(1, 9, produce(&[(0, b"a")]));

    rig.input(Input::Shutdown);
    rig.pass(DRAIN_MS);

    assert!(rig.machine.is_drained());
}
