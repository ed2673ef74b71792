use wadi_envelope::{Certificate, LoginStep, ReplyBody, Session};
use wadi_protocol::messages::{api_versions, heartbeat};
use wadi_protocol::{ErrorCode, Response};

use super::rig::{Rig, fetch, produce, response, settled};
use super::users::{admitted, challenge, grant, handshake, refused, secured, session, token};
use crate::Options;
use crate::limits::{
    ADDRESS_LOGINS_BURST, ADDRESS_LOGINS_PER_SECOND, KIB, LOBBY_OVERHEAD_BYTES, LOGIN_CALL_ATTEMPTS_MAX,
    LOGIN_CALLS_IN_FLIGHT_MAX, LOGIN_FRAME_BYTES_MAX, LOGIN_MS, LOGIN_REQUESTS_MAX, LOGINS_BURST, LOGINS_PER_SECOND,
    Ms, REFUSED_CLOSE_MS,
};
use crate::machine::Input;

fn until_closed(rig: &mut Rig) -> Ms {
    rig.pass_until(|rig| rig.client(1).closed)
}

/// Refuses every login for this long, and gives the hosts that they came from.
fn refuse_for(rig: &mut Rig, duration: Ms) -> Vec<String> {
    let (end, mut hosts) = (rig.now + duration, Vec::new());
    loop {
        while !rig.calls.is_empty() {
            hosts.push(rig.decide(refused()).client_host);
        }
        if rig.now >= end {
            return hosts;
        }
        rig.pass(10);
    }
}

#[test]
fn each_token_is_a_call_and_what_is_sent_behind_the_last_carries_the_grant() {
    let mut rig = Rig::new(secured());
    rig.send(1, 3, api_versions::Request::default());
    rig.send(1, 1, handshake("SCRAM-SHA-512"));
    rig.send(1, 2, token("first"));
    rig.send(1, 2, token("final"));
    rig.send(1, 12, fetch());
    assert_eq!((rig.bodies(1).len(), rig.calls.len()), (2, 1));

    let first = rig.decide(challenge());
    assert_eq!(
        (&*first.mechanism, &first.message[..], &*first.client_host),
        ("SCRAM-SHA-512", &b"first"[..], "10.0.0.9")
    );
    assert_eq!(rig.verdict(1).auth_bytes, "challenge");
    let last = rig.decide(LoginStep { message: "proof".into(), ..admitted(session("a/ann")) });
    assert_eq!((last.message, last.state), ("final".into(), "state".into()));

    let verdict = rig.verdict(1);
    assert_eq!(
        (verdict.error_code, verdict.auth_bytes, verdict.session_lifetime_ms),
        (ErrorCode::NONE, "proof".into(), 0)
    );
    assert_eq!(rig.callers(), [["a/ann"]]);
}

#[test]
fn after_handshake_0_tokens_are_bare_frames() {
    for (step, is_admitted) in [(admitted(session("a/ann")), true), (refused(), false)] {
        let mut rig = Rig::new(secured());
        rig.send(1, 0, handshake("SCRAM-SHA-256"));
        rig.response(1).unwrap();
        rig.send_bytes(1, b"\0\0\0\x05first");
        assert_eq!(rig.decide(challenge()).message, "first");
        assert_eq!(rig.client(1).frames.pop_front().unwrap(), "\0\0\0\x09challenge");
        rig.send_bytes(1, b"\0\0\0\x01x");
        rig.decide(step);
        rig.send(1, 12, fetch());
        rig.pass(REFUSED_CLOSE_MS);

        assert_eq!(rig.client(1).frames.pop_front(), is_admitted.then(|| "\0\0\0\0".into()));
        assert_eq!((rig.calls.len() == 1, rig.client(1).closed), (is_admitted, !is_admitted));
    }
}

#[test]
fn a_refusal_is_told_and_then_the_connection_is_closed_with_no_second_try() {
    let mut rig = Rig::new(secured());
    rig.begin_login(1);
    rig.send(1, 2, token("another"));
    rig.decide(refused());

    let verdict = rig.verdict(1);
    assert_eq!(
        (verdict.error_code, verdict.error_message),
        (ErrorCode::SASL_AUTHENTICATION_FAILED, Some("wrong".into()))
    );
    assert_eq!(until_closed(&mut rig), REFUSED_CLOSE_MS);
    assert!(rig.calls.is_empty());
    rig.pass(1_000);
    assert!(rig.holds_nothing());
}

#[test]
fn a_mechanism_that_is_not_offered_gets_the_list_of_those_that_are() {
    let mut rig = Rig::new(secured());
    rig.send(1, 1, handshake("OAUTHBEARER"));

    let Some(Response::SaslHandshake(response)) = rig.response(1) else { panic!() };
    assert_eq!(response.error_code, ErrorCode::UNSUPPORTED_SASL_MECHANISM);
    assert_eq!(response.mechanisms, ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]);
    assert_eq!(until_closed(&mut rig), REFUSED_CLOSE_MS);
}

#[test]
fn requests_out_of_turn_reach_no_handler() {
    let mut rig = Rig::new(secured());
    rig.send(1, 9, produce(&[(0, b"a")]));
    rig.send(2, 2, token("early"));
    rig.send(3, 1, handshake("PLAIN"));
    rig.send(3, 4, heartbeat::Request::default());
    rig.pass(REFUSED_CLOSE_MS);

    assert_eq!(rig.response(1), None);
    assert_eq!(rig.verdict(2).error_code, ErrorCode::ILLEGAL_SASL_STATE);
    rig.response(3).unwrap();
    assert!(matches!(rig.response(3), Some(Response::Heartbeat(it)) if it.error_code == ErrorCode::ILLEGAL_SASL_STATE));
    assert!((1..=3).all(|id| rig.client(id).closed) && rig.calls.is_empty());
}

#[test]
fn without_authentication_sasl_is_an_illegal_state_and_the_connection_goes_on() {
    let mut rig = Rig::lambda();
    rig.send(1, 1, handshake("PLAIN"));
    rig.send(1, 2, token("secret"));
    rig.send(1, 12, fetch());

    assert!(
        matches!(rig.response(1), Some(Response::SaslHandshake(it)) if it.error_code == ErrorCode::ILLEGAL_SASL_STATE)
    );
    assert_eq!(rig.verdict(1).error_code, ErrorCode::ILLEGAL_SASL_STATE);
    assert!(rig.whole_call().1.grants.is_empty());
}

#[test]
fn a_login_call_that_fails_is_tried_again_and_is_never_a_wrong_password() {
    let mut rig = Rig::new(secured());
    rig.begin_login(1);
    assert_eq!(rig.fail_all(1, Rig::lose).len(), LOGIN_CALL_ATTEMPTS_MAX as usize);
    assert!(rig.client(1).closed && rig.response(1).is_none());

    rig.begin_login(2);
    let (call, _) = rig.login_call();
    rig.throttle(call);
    rig.until_call();
    rig.decide(admitted(session("a/ann")));
    assert!(rig.verdict(2).error_code.is_none());
}

#[test]
fn a_session_lasts_as_long_as_both_the_credential_and_the_front_allow() {
    for (lifetime_ms, session_ms_max, expected) in
        [(0, None, 0), (700, None, 700), (0, Some(900), 900), (700, Some(900), 700), (1_000, Some(900), 900)]
    {
        let mut rig = Rig::new(Options { session_ms_max, ..secured() });
        let verdict = rig.log_in_with(1, Session { lifetime_ms, ..session("a/ann") });
        assert_eq!(verdict.session_lifetime_ms, expected);

        rig.pass(if expected > 0 { expected - 1 } else { 30_000 });
        rig.send(1, 3, api_versions::Request::default());
        assert!(rig.response(1).is_some());
        rig.pass(1);
        rig.send(1, 12, fetch());
        assert_eq!((rig.client(1).closed, rig.calls.is_empty()), (expected > 0, expected > 0));
    }
}

#[test]
fn logging_in_again_amid_pipelined_requests_keeps_their_order_and_swaps_the_grant() {
    let mut rig = Rig::new(Options { session_ms_max: Some(1_000), ..secured() });
    rig.log_in(1, "a/ann");
    rig.send(1, 9, produce(&[(0, b"before")]));
    rig.pass(2_000);
    rig.send(1, 1, handshake("PLAIN"));
    rig.send(1, 2, token("secret"));
    rig.send(1, 9, produce(&[(0, b"after")]));
    assert_eq!(rig.callers(), [["a/ann"]]);

    let (call, _) = rig.flush();
    rig.flushed(call, [settled(&[0])]);
    rig.decide(admitted(Session { grant: grant("second"), ..session("a/ann") }));

    assert!(matches!(rig.response(1), Some(Response::Produce(_))));
    assert!(matches!(rig.response(1), Some(Response::SaslHandshake(_))));
    assert_eq!(rig.verdict(1).session_lifetime_ms, 1_000);
    assert_eq!(rig.callers(), [["second"]]);
}

#[test]
fn logging_in_again_as_anyone_else_closes_the_connection() {
    for other in ["a/bob", "b/ann"] {
        let mut rig = Rig::new(secured());
        rig.log_in(1, "a/ann");
        assert_eq!(rig.log_in_with(1, session(other)).error_code, ErrorCode::SASL_AUTHENTICATION_FAILED);
        rig.send(1, 12, fetch());
        until_closed(&mut rig);
        rig.pass(1_000);
        assert!(rig.calls.is_empty() && rig.holds_nothing());
    }
}

#[test]
fn a_certificate_logs_in_a_connection_that_sends_an_ordinary_request_of_any_size() {
    for (options, name) in [(secured(), "ann"), (Options::lambda(), "a/ann")] {
        let mut rig = Rig::new(Options { front_secret: Some("shared".into()), ..options });
        rig.connect(1, "10.0.0.1", Some(name));
        rig.send(1, 3, api_versions::Request::default());
        assert!(rig.response(1).is_some() && rig.calls.is_empty());
        let frame = rig.frame(1, 9, produce(&[(0, &vec![0; 200 * KIB])]));
        rig.send_bytes(1, &frame[..4]);
        rig.send_bytes(1, &frame[4..100 * KIB]);
        assert!(rig.client(1).paused);

        let login = rig.decide(admitted(session("a/ann")));
        rig.send_bytes(1, &frame[100 * KIB..]);

        let expected = Certificate { common_name: name.into(), not_after_ms: 99, front_secret: "shared".into() };
        assert_eq!(login.certificate, Some(expected));
        assert_eq!(rig.callers(), [["a/ann"]]);
        assert!(rig.client(1).frames.is_empty() && !rig.client(1).paused);
    }
}

#[test]
fn a_refused_certificate_closes_and_one_that_names_no_tenant_needs_no_login() {
    let mut rig = Rig::lambda();
    rig.connect(1, "10.0.0.1", Some("a/ann"));
    rig.send(1, 12, fetch());
    rig.decide(refused());
    until_closed(&mut rig);
    assert!(rig.calls.is_empty() && rig.response(1).is_none());

    rig.connect(2, "10.0.0.1", Some("ann"));
    rig.send(2, 12, fetch());
    let (call, sent) = rig.whole_call();
    rig.answer(call, [response("served")]);
    assert!(sent.grants.is_empty() && rig.bodies(2) == ["served"]);
}

#[test]
fn a_handshake_comes_before_a_certificate() {
    let mut rig = Rig::new(secured());
    rig.connect(1, "10.0.0.1", Some("a/ann"));
    rig.begin_login(1);

    assert_eq!(rig.login_call().1.certificate, None);
}

#[test]
fn a_stranger_is_limited_in_frame_size_requests_and_time() {
    let mut rig = Rig::new(secured());
    rig.client(1);
    let too_long = (LOGIN_FRAME_BYTES_MAX as u32 + 1).to_be_bytes();
    rig.send_bytes(2, &too_long);
    rig.send(3, 0, handshake("PLAIN"));
    rig.send_bytes(3, &too_long);
    (0..20).for_each(|_| rig.send(4, 0, api_versions::Request::default()));

    assert!((2..=4).all(|id| rig.client(id).closed));
    assert_eq!(rig.bodies(4).len(), LOGIN_REQUESTS_MAX);
    assert_eq!(until_closed(&mut rig), LOGIN_MS);
    assert!(rig.calls.is_empty() && rig.holds_nothing());
}

#[test]
fn a_full_lobby_sheds_the_oldest_of_the_busiest_address_and_no_user() {
    let mut rig = Rig::new(Options { lobby_bytes: 10 * LOBBY_OVERHEAD_BYTES, ..secured() });
    rig.connect(1, "2001:db8::1", None);
    rig.log_in(1, "a/ann");
    rig.connect(2, "2001:db8:0:1::1", None);
    (3..=20).for_each(|id| rig.connect(id, &format!("2001:db8::{id}"), None));
    let open = |rig: &Rig| Vec::from_iter(rig.clients.iter().filter(|(_, it)| !it.closed).map(|(id, _)| *id));
    assert_eq!(open(&rig), [1, 2, 12, 13, 14, 15, 16, 17, 18, 19, 20]);

    let frame = rig.frame(20, 1, handshake(&"x".repeat(30 * KIB)));
    rig.send_bytes(20, &frame[..3 * LOBBY_OVERHEAD_BYTES]);
    assert_eq!(open(&rig), [1, 2, 15, 16, 17, 18, 19, 20]);
}

#[test]
fn failed_logins_slow_down_their_own_address_only() {
    let mut rig = Rig::new(secured());
    (1..=200).for_each(|id| rig.begin_login(id));
    assert_eq!(rig.calls.len(), LOGIN_CALLS_IN_FLIGHT_MAX);
    assert_eq!(refuse_for(&mut rig, 2_000).len() as u64, ADDRESS_LOGINS_BURST + 2 * ADDRESS_LOGINS_PER_SECOND);

    rig.connect(201, "10.0.0.1", None);
    rig.log_in(201, "a/ann");

    (1..=201).for_each(|id| rig.input(Input::Ended(id)));
    rig.pass(60_000);
    assert!(rig.calls.is_empty() && rig.holds_nothing());
}

#[test]
fn failed_logins_from_many_addresses_are_limited_together_and_take_turns() {
    let mut rig = Rig::new(secured());
    for id in 0..1_000 {
        rig.connect(id, &format!("10.0.1.{}", id % 20), None);
        rig.begin_login(id);
    }
    assert_eq!(refuse_for(&mut rig, 1_000).len() as u64, LOGINS_BURST + LOGINS_PER_SECOND);

    rig.connect(1_000, "10.0.2.1", None);
    rig.begin_login(1_000);
    assert!(refuse_for(&mut rig, 500).contains(&"10.0.2.1".to_owned()));
}

#[test]
fn a_thousand_honest_clients_of_one_address_wait_for_no_token() {
    let mut rig = Rig::new(secured());
    for id in 1..=1_000 {
        rig.begin_login(id);
        rig.send(id, 2, token("final"));
    }
    while !rig.calls.is_empty() {
        let (call, login) = rig.login_call();
        let step = if login.state.is_empty() { challenge() } else { admitted(session("a/ann")) };
        rig.reply(call, ReplyBody::Login(step), &[]);
    }

    assert!((1..=1_000).all(|id| rig.bodies(id).len() == 2 && !rig.client(id).closed));
    assert_eq!(rig.now, 0);
}
