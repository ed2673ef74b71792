use bytes::Bytes;
use wadi_protocol::messages::api_versions;
use wadi_protocol::{ApiKey, ErrorCode, RequestHeader, Response};

use super::rig::{Rig, fetch, not_yet, pour, produce, response, settled, watch};
use crate::Options;
use crate::limits::{CONNECTION_REQUESTS_MAX, CROWDED_STALL_MS, FRAME_BYTES_MAX, IDLE_MS, KIB, MIB, STALL_MS};
use crate::machine::{ConnectionId, Input};

fn with_small_budget() -> Rig {
    Rig::new(Options { budget_bytes: MIB, ..Options::embedded() })
}

fn raw(api_key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    RequestHeader { api_key, version, correlation_id: 5, client_id: None }.frame(body).into()
}

fn large_produce(rig: &mut Rig, id: ConnectionId, size: usize) -> Bytes {
    rig.frame(id, 9, produce(&[(id as i32, &vec![0; size])]))
}

#[test]
fn api_versions_is_answered_by_the_front_however_it_arrives() {
    let mut rig = Rig::lambda();
    for byte in rig.frame(1, 3, api_versions::Request::default()) {
        rig.send_bytes(1, &[byte]);
    }

    assert_eq!(rig.response(1), Some(wadi_protocol::api_versions::served()));
    assert!(rig.calls.is_empty());
}

#[test]
fn api_versions_that_is_too_new_gets_error_35_and_keeps_its_socket() {
    let mut rig = Rig::lambda();
    rig.send_bytes(1, &raw(ApiKey::ApiVersions, 99, b"anything"));

    let frame = rig.client(1).frames.pop_front().unwrap();
    assert_eq!(frame[4..8], 5i32.to_be_bytes());
    let response = Response::decode(ApiKey::ApiVersions, 0, frame.slice(8..)).unwrap();
    assert!(matches!(response, Response::ApiVersions(it) if it.error_code == ErrorCode::UNSUPPORTED_VERSION));
    assert!(!rig.client(1).closed);
}

#[test]
fn bad_input_closes_its_connection_once_earlier_requests_are_answered() {
    for bad in [
        b"GET / HTTP/1.1\r\n".to_vec(),
        vec![0x16, 3, 1, 2, 0],
        (-1i32).to_be_bytes().into(),
        0i32.to_be_bytes().into(),
        (FRAME_BYTES_MAX as i32 + 1).to_be_bytes().into(),
        vec![0, 99, 0, 0, 0x7f, 0x7f],
        raw(ApiKey::Fetch, 99, b""),
        raw(ApiKey::Metadata, 1, &i32::MAX.to_be_bytes()),
    ] {
        let mut rig = Rig::lambda();
        rig.client(2);
        rig.send(1, 12, fetch());
        rig.send_bytes(1, &bad);
        rig.send(1, 12, fetch());
        let (call, _) = rig.request();
        rig.answer(call, [response("first")]);

        assert_eq!(rig.bodies(1), ["first"]);
        assert!(rig.client(1).closed && !rig.client(2).closed && rig.calls.is_empty(), "{bad:?}");
    }
}

#[test]
fn stalled_and_idle_connections_are_closed_but_a_parked_one_is_not() {
    let mut rig = Rig::lambda();
    rig.send_bytes(1, &[0, 0, 1, 0, 0]);
    rig.not_reading.insert(2);
    rig.send(2, 0, api_versions::Request::default());
    rig.client(3);
    rig.send(4, 12, fetch());
    let (call, _) = rig.request();
    rig.answer(call, [not_yet(watch("head", 1), 2 * IDLE_MS, None)]);
    rig.pass(1_000);
    rig.send_bytes(1, &[0]);

    let closed_at = [2, 1, 3].map(|id| {
        rig.pass_until(|rig| rig.client(id).closed);
        rig.now
    });

    assert_eq!(closed_at, [STALL_MS, 1_000 + STALL_MS, IDLE_MS]);
    assert!(!rig.client(4).closed);
}

#[test]
fn a_connection_with_too_many_requests_is_not_read_until_some_are_answered() {
    let mut rig = Rig::new(Options::embedded());
    for _ in 0..CONNECTION_REQUESTS_MAX {
        assert!(!rig.client(1).paused);
        rig.send(1, 9, produce(&[(0, b"a")]));
    }
    assert!(rig.client(1).paused);

    let (call, _) = rig.flush();
    rig.flushed(call, [settled(&[0])]);

    assert!(!rig.client(1).paused);
}

#[test]
fn a_client_that_does_not_read_is_asked_no_more_for() {
    let mut rig = Rig::lambda();
    rig.not_reading.insert(1);
    rig.send(1, 12, fetch());
    rig.send(1, 12, fetch());
    let (call, _) = rig.request();

    rig.answer(call, [response(vec![0; 2 * MIB])]);
    assert!(rig.calls.is_empty() && rig.client(1).paused);
    rig.input(Input::Written(1, 2 * MIB));

    assert!(rig.calls.len() == 1 && !rig.client(1).paused);
}

#[test]
fn unread_responses_hold_up_other_fetches_only_briefly() {
    let mut rig = with_small_budget();
    rig.not_reading.insert(1);
    rig.send(1, 12, fetch());
    let (call, _) = rig.request();
    rig.answer(call, [response(vec![0; MIB])]);

    rig.send(2, 12, fetch());

    assert_eq!(rig.until_call(), CROWDED_STALL_MS);
    assert!(rig.client(1).closed);
}

#[test]
fn a_used_up_budget_holds_back_large_requests_only() {
    let mut rig = with_small_budget();
    let mut first = large_produce(&mut rig, 1, 2 * MIB);
    pour(&mut rig, 1, &mut first);
    let (call, _) = rig.flush();
    let mut second = large_produce(&mut rig, 2, 200 * KIB);
    pour(&mut rig, 2, &mut second);
    rig.send(3, 12, fetch());
    assert!(rig.client(2).paused && !rig.client(3).paused && rig.calls.len() == 1);

    rig.flushed(call, [settled(&[0])]);
    pour(&mut rig, 2, &mut second);

    assert!(second.is_empty() && rig.calls.len() == 2);
}

#[test]
fn partial_requests_that_together_exceed_the_budget_all_finish() {
    let mut rig = with_small_budget();
    let mut unsent: Vec<_> = (1..=8).map(|id| (id, large_produce(&mut rig, id, 900 * KIB))).collect();

    for _ in 0..1_000 {
        for (id, bytes) in &mut unsent {
            if !bytes.is_empty() && !rig.client(*id).paused {
                rig.send_bytes(*id, &bytes.split_to(bytes.len().min(32 * KIB)));
            }
        }
        let begun = unsent.iter().filter(|(_, bytes)| !bytes.is_empty());
        assert!(begun.map(|(_, bytes)| (900 * KIB).saturating_sub(bytes.len())).sum::<usize>() < 5 * MIB / 2);
        while !rig.calls.is_empty() {
            let (call, _) = rig.flush();
            rig.flushed(call, [settled(&[0])]);
        }
    }

    assert!((1..=8).all(|id| rig.acks(id) == [(0, 0)]));
}

#[test]
fn stalled_partial_requests_do_not_starve_others() {
    let mut rig = with_small_budget();
    let mut stalled = large_produce(&mut rig, 1, 3 * MIB).slice(..2 * MIB);
    pour(&mut rig, 1, &mut stalled);
    // A length alone takes no memory.
    rig.send_bytes(2, &(FRAME_BYTES_MAX as i32).to_be_bytes());
    let mut honest = large_produce(&mut rig, 3, 500 * KIB);

    let waited = rig.pass_until(|rig| {
        pour(rig, 3, &mut honest);
        honest.is_empty()
    });

    assert_eq!(waited, CROWDED_STALL_MS);
    assert!(rig.client(1).closed && !rig.client(2).closed && rig.calls.len() == 1);
}
