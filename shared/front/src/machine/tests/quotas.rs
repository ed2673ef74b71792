use bytes::Bytes;
use wadi_envelope::{Answers, CallBody, Quotas, Reply, ReplyBody, Session};
use wadi_protocol::messages::{fetch as fetch_api, heartbeat, list_groups, produce as produce_api};
use wadi_protocol::{ApiKey, ErrorCode, Request, Response};

use super::rig::{Rig, fetch, produce, response, settled};
use super::users::{secured, session};
use crate::limits::{FREE_HEARTBEAT_MS, Ms};
use crate::machine::{ConnectionId, Input};

fn limited(quotas: Quotas) -> Session {
    Session { quotas, ..session("a/ann") }
}

fn with_quotas(quotas: Quotas, connections: ConnectionId) -> Rig {
    let mut rig = Rig::new(secured());
    (1..=connections).for_each(|id| drop(rig.log_in_with(id, limited(quotas))));
    rig
}

fn requests_per_second(rate: u64) -> Quotas {
    Quotas { requests_per_second: Some(rate), ..Quotas::default() }
}

fn bytes_in_per_second(rate: u64) -> Quotas {
    Quotas { bytes_in_per_second: Some(rate), ..Quotas::default() }
}

fn listed() -> Bytes {
    Response::from(list_groups::Response::default()).encode(1)
}

/// Serves every call at once for this long. Gives how many batches and requests there were.
fn serve_for(rig: &mut Rig, duration: Ms) -> usize {
    let (end, mut served) = (rig.now + duration, 0);
    loop {
        while !rig.calls.is_empty() {
            match rig.call() {
                (call, CallBody::Flush(flush)) => {
                    let counts = flush.partitions.iter().map(|partition| partition.batches.len());
                    served += counts.clone().sum::<usize>();
                    rig.flushed(call, Vec::from_iter(counts.map(|count| settled(&vec![0; count]))));
                }
                (call, CallBody::Group(group)) => {
                    served += group.requests.len();
                    rig.answer(call, vec![response(vec![0; 7]); group.requests.len()]);
                }
                (call, _) => {
                    served += 1;
                    rig.answer(call, [response(listed())]);
                }
            }
        }
        if rig.now >= end {
            return served;
        }
        rig.pass(10);
    }
}

#[test]
fn a_producer_over_its_quota_is_told_how_long_to_wait_and_is_muted_that_long() {
    let mut rig = with_quotas(bytes_in_per_second(10_000), 1);
    let frame = rig.frame(1, 9, produce(&[(0, &[0; 30_000])]));
    rig.send_bytes(1, &frame);
    serve_for(&mut rig, 0);
    let Some(Response::Produce(response)) = rig.response(1) else { panic!() };
    assert_eq!(response.throttle_time_ms as usize, (frame.len() - 4 - 10_000).div_ceil(10));

    rig.send(1, 9, produce(&[(0, &[0; 100_000])]));

    assert!(rig.client(1).paused);
    assert_eq!(rig.until_call(), Ms::from(response.throttle_time_ms));
}

#[test]
fn acks_0_and_many_connections_gain_nothing_and_other_tenants_lose_nothing() {
    let mut rig = with_quotas(bytes_in_per_second(10_000), 10);
    for id in (1..=10).cycle().take(300) {
        rig.send(id, 9, produce_api::Request { acks: 0, ..produce(&[(0, &[0; 960])]) });
    }
    assert!((108..=112).contains(&serve_for(&mut rig, 10_000)));

    rig.log_in(11, "b/ann");
    rig.send(11, 9, produce(&[(0, &[0; 50_000])]));
    assert_eq!(rig.callers(), [["b/ann"]]);
}

#[test]
fn a_debt_outlives_the_tenants_connections_and_then_the_tenant_is_forgotten() {
    let quotas = bytes_in_per_second(10_000);
    let mut rig = with_quotas(quotas, 1);
    rig.send(1, 9, produce(&[(0, &[0; 50_000])]));
    serve_for(&mut rig, 0);
    rig.input(Input::Ended(1));

    rig.log_in_with(2, limited(quotas));
    rig.send(2, 9, produce(&[(0, b"a")]));
    assert!(rig.until_call() >= 4_000);

    rig.input(Input::Ended(2));
    serve_for(&mut rig, 2_000);
    assert!(rig.holds_nothing());
}

#[test]
fn a_fetch_asks_for_one_second_of_its_quota_and_its_response_holds_back_only_fetches() {
    let mut rig = with_quotas(Quotas { bytes_out_per_second: Some(1_000), ..Quotas::default() }, 3);
    rig.send(1, 12, fetch_api::Request { min_bytes: 5_000, max_bytes: 1 << 20, ..fetch() });
    let (call, request) = rig.request();
    let expected = fetch_api::Request { min_bytes: 1_000, max_bytes: 1_000, ..fetch() };
    assert_eq!(Request::decode(ApiKey::Fetch, 12, request.body), Ok(expected.into()));
    rig.answer(call, [response(vec![0; 4_000])]);
    assert_eq!(rig.bodies(1)[0][..4], 3_000i32.to_be_bytes());

    rig.send(3, 12, fetch());
    rig.input(Input::Ended(3));
    assert!(rig.client(3).closed);
    rig.send(1, 12, fetch());
    rig.send(2, 9, produce(&[(0, b"a")]));
    assert_eq!(serve_for(&mut rig, 0), 1);
    assert_eq!(rig.until_call(), 3_000);
}

#[test]
fn requests_are_served_at_their_quota_and_connections_take_turns() {
    let mut rig = with_quotas(requests_per_second(10), 2);
    (0..40).for_each(|_| rig.send(1, 1, list_groups::Request::default()));
    assert_eq!(serve_for(&mut rig, 2_000), 31);
    let throttles = rig.bodies(1).into_iter().map(|body| i32::from_be_bytes(*body.first_chunk().unwrap()));
    assert_eq!(Vec::from_iter(throttles), [vec![0; 10], vec![100; 21]].concat());

    rig.send(2, 1, list_groups::Request::default());
    serve_for(&mut rig, 200);
    assert_eq!(rig.bodies(2).len(), 1);
}

#[test]
fn heartbeats_pass_a_used_up_quota_unless_they_are_a_flood() {
    let mut rig = with_quotas(requests_per_second(1), 21);
    (2..=21).for_each(|id| rig.send(id, 1, list_groups::Request::default()));
    serve_for(&mut rig, 0);
    for _ in 0..3 {
        rig.send(1, 4, heartbeat::Request::default());
        serve_for(&mut rig, 0);
        assert_eq!(rig.bodies(1), [vec![0; 7]]);
        serve_for(&mut rig, FREE_HEARTBEAT_MS);
    }

    (0..10).for_each(|_| rig.send(1, 4, heartbeat::Request::default()));
    serve_for(&mut rig, 5_000);
    assert_eq!(rig.bodies(1).len(), 1);
}

#[test]
fn a_login_past_the_connection_quota_is_refused_by_name() {
    let quotas = Quotas { connections: Some(2), ..Quotas::default() };
    let mut rig = with_quotas(quotas, 2);

    let verdict = rig.log_in_with(3, limited(quotas));
    assert_eq!(verdict.error_code, ErrorCode::SASL_AUTHENTICATION_FAILED);
    assert!(verdict.error_message.unwrap().contains("quota of 2 connections"));
    assert!(rig.log_in_with(2, limited(quotas)).error_code.is_none());
    rig.input(Input::Ended(1));
    assert!(rig.log_in_with(4, limited(quotas)).error_code.is_none());
}

#[test]
fn the_default_tenant_learns_its_quotas_and_their_end_from_replies() {
    let mut rig = Rig::lambda();
    let reply_with = |rig: &mut Rig, quotas| {
        let (call, _) = rig.request();
        let answers = ReplyBody::Answers(Answers { answers: vec![response(listed())] });
        rig.input(Input::Replied(call, Ok(Reply { quotas: Some(quotas), ..answers.into() })));
    };
    rig.send(1, 1, list_groups::Request::default());
    reply_with(&mut rig, Quotas { connections: Some(1), ..requests_per_second(1) });
    rig.input(Input::Ended(1));

    (0..10).for_each(|_| rig.send(2, 1, list_groups::Request::default()));
    rig.send(3, 1, list_groups::Request::default());
    assert!(rig.client(3).closed);
    assert_eq!(serve_for(&mut rig, 0), 2);
    assert_eq!(rig.until_call(), 1_000);
    reply_with(&mut rig, Quotas::default());
    assert_eq!(serve_for(&mut rig, 0), 7);
}

#[test]
fn a_shutdown_finishes_muted_requests() {
    let mut rig = with_quotas(bytes_in_per_second(1), 1);
    (0..3).for_each(|_| rig.send(1, 9, produce(&[(0, b"a")])));
    rig.input(Input::Shutdown);

    assert_eq!(serve_for(&mut rig, 0), 3);
    assert!(rig.machine.is_drained());
}
