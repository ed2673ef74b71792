use wadi_envelope::{Answer, CallBody, GroupCall, MemberTimer, Renew};
use wadi_protocol::messages::{heartbeat, join_group};

use super::rig::{Rig, fetch, not_yet, response, watch};
use crate::limits::Ms;
use crate::machine::{CallId, ConnectionId, Input};

fn heartbeat(group: &str, member: &str) -> heartbeat::Request {
    heartbeat::Request { group_id: group.into(), member_id: member.into(), ..Default::default() }
}

fn join(member: &str) -> join_group::Request {
    let (group_id, member_id) = ("g".into(), member.into());
    join_group::Request { group_id, member_id, session_timeout_ms: 12_000, ..Default::default() }
}

fn timed(answer: Answer, member: &str, timeout_ms: Ms) -> Answer {
    Answer { timer: Some(MemberTimer { group_id: "g".into(), member_id: member.into(), timeout_ms }), ..answer }
}

fn beat(rig: &mut Rig, id: ConnectionId, member: &str, timeout_ms: Ms) {
    rig.send(id, 4, heartbeat("g", member));
    let (call, _) = rig.group_call();
    rig.answer(call, [timed(response(""), member, timeout_ms)]);
}

/// Answers renewals and polls until a group call is made or the time is up.
fn next_group_call(rig: &mut Rig, within_ms: Ms) -> Option<(CallId, GroupCall)> {
    let end = rig.now + within_ms;
    while rig.now < end {
        rig.pass(1);
        while !rig.calls.is_empty() {
            match rig.call() {
                (id, CallBody::Group(call)) => return Some((id, call)),
                (id, _) => rig.done(id, &[]),
            }
        }
    }
    None
}

fn next_renewal(rig: &mut Rig) -> (CallId, Ms, Ms) {
    rig.until_call();
    let (id, CallBody::Renew(Renew { lease_ms, .. })) = rig.call() else { panic!("not a renewal") };
    (id, rig.now, lease_ms)
}

#[test]
fn a_group_has_one_call_in_flight_and_the_next_takes_all_that_waits() {
    let mut rig = Rig::lambda();
    rig.send(1, 4, heartbeat("g", "a"));
    rig.send(2, 4, heartbeat("g", "b"));
    rig.send(3, 5, join(""));
    rig.send(4, 4, heartbeat("other", "a"));
    let (first, _) = rig.group_call();
    assert_eq!(rig.group_call().1.group_id, "other");
    assert!(rig.calls.is_empty());

    rig.answer(first, [response("1")]);
    let (second, _) = rig.group_call();
    rig.answer(second, [response("2"), response("3")]);

    assert_eq!([1, 2, 3].map(|id| rig.bodies(id)), [["1"], ["2"], ["3"]]);
}

#[test]
fn expiry_is_reported_until_a_call_succeeds_and_then_the_front_falls_silent() {
    let mut rig = Rig::lambda();
    beat(&mut rig, 1, "a", 9_000);
    rig.pass(3_000);
    beat(&mut rig, 1, "a", 9_000);
    rig.input(Input::Ended(1));

    let (id, call) = next_group_call(&mut rig, 20_000).unwrap();
    assert_eq!((rig.now, call.expired_members), (12_000, vec!["a".to_owned()]));
    rig.lose(id);
    let (id, call) = next_group_call(&mut rig, 1_000).unwrap();
    assert!(rig.now > 12_010, "it backs off");
    assert_eq!(call.expired_members, ["a"]);
    rig.answer(id, []);

    assert_eq!(rig.machine.deadline(), None);
}

#[test]
fn a_member_that_has_gone_is_not_timed() {
    let mut rig = Rig::lambda();
    beat(&mut rig, 1, "a", 9_000);
    beat(&mut rig, 1, "a", 0);
    rig.input(Input::Ended(1));

    assert_eq!(rig.machine.deadline(), None);
}

#[test]
fn a_member_does_not_expire_while_its_heartbeat_is_queued_behind_a_fetch() {
    let mut rig = Rig::lambda();
    beat(&mut rig, 1, "a", 6_000);
    rig.send(1, 12, fetch());
    rig.send(1, 4, heartbeat("g", "a"));
    let (call, _) = rig.request();
    rig.answer(call, [not_yet(watch("head", 1), 10_000, Some(""))]);

    let (_, call) = next_group_call(&mut rig, 20_000).unwrap();

    assert_eq!((rig.now, call.requests.len(), call.expired_members.len()), (10_000, 1, 0));
}

#[test]
fn a_parked_member_s_timer_stands_still_until_its_connection_closes() {
    let mut rig = Rig::lambda();
    rig.send(1, 5, join(""));
    let (call, _) = rig.group_call();
    rig.answer(call, [timed(not_yet(watch("group", 1), 300_000, None), "a", 6_000)]);
    assert!(next_group_call(&mut rig, 20_000).is_none());

    rig.input(Input::Ended(1));

    let (_, call) = next_group_call(&mut rig, 20_000).unwrap();
    assert_eq!((rig.now, call.expired_members), (26_000, vec!["a".to_owned()]));
}

#[test]
fn a_member_whose_join_may_have_been_stored_is_timed() {
    let mut rig = Rig::lambda();
    rig.send(1, 5, join("a"));
    let (call, _) = rig.group_call();

    rig.lose(call);

    let (_, call) = next_group_call(&mut rig, 20_000).unwrap();
    assert_eq!((rig.now, call.expired_members), (12_000, vec!["a".to_owned()]));
}

#[test]
fn a_member_that_has_gone_is_still_timed_while_a_lost_join_may_bring_it_back() {
    let mut rig = Rig::lambda();
    rig.send(1, 5, join("a"));
    let (call, _) = rig.group_call();
    rig.lose(call);

    beat(&mut rig, 1, "a", 0);

    let (_, call) = next_group_call(&mut rig, 20_000).unwrap();
    assert_eq!((rig.now, call.expired_members), (12_000, vec!["a".to_owned()]));
}

#[test]
fn race_14_a_member_is_reported_every_minute_for_as_long_as_its_lost_join_may_land() {
    let mut rig = Rig::lambda();
    rig.send(1, 5, join("a"));
    let (call, _) = rig.group_call();
    rig.lose(call);
    rig.input(Input::Ended(1));

    let mut reported_at = Vec::new();
    while let Some((id, call)) = next_group_call(&mut rig, 70_000) {
        assert_eq!(call.expired_members, ["a"]);
        reported_at.push(rig.now);
        rig.answer(id, []);
    }

    assert_eq!(reported_at, (0..=15).map(|minute| 12_000 + minute * 60_000).collect::<Vec<_>>());
    assert_eq!(rig.machine.deadline(), None);
}

#[test]
fn race_14_the_lease_is_renewed_for_the_smallest_session_and_given_up_on_a_drain() {
    let mut rig = Rig::lambda();
    beat(&mut rig, 1, "a", 45_000);
    let (call, at, lease_ms) = next_renewal(&mut rig);
    assert_eq!((at, lease_ms), (30_000, 45_000));
    rig.done(call, &[]);

    beat(&mut rig, 2, "b", 6_000);
    let (call, at, lease_ms) = next_renewal(&mut rig);
    assert_eq!((at, lease_ms), (34_000, 6_000));
    rig.lose(call);
    let (call, at, _) = next_renewal(&mut rig);
    assert!(at < 34_100);
    rig.done(call, &[]);

    rig.input(Input::Shutdown);
    let (call, _, lease_ms) = next_renewal(&mut rig);
    assert!(lease_ms == 0 && !rig.machine.is_drained());
    rig.done(call, &[]);
    assert!(rig.machine.is_drained());
}

#[test]
fn a_draining_front_expires_nobody() {
    let mut rig = Rig::lambda();
    beat(&mut rig, 1, "a", 6_000);
    rig.send(2, 12, fetch());
    rig.request();

    rig.input(Input::Shutdown);
    rig.pass(9_000);

    assert!(rig.calls.is_empty() && rig.machine.is_drained());
}
