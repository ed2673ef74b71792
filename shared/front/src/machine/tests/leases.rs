use bytes::Bytes;
use wadi_envelope::{
    Answer, CallBody, Checked, Done, Flushed, GrantUpdate, Growth, Lease, LogEnds, MemberTimer, Notice, Renew, Reply,
    ReplyBody, StoredBatch, Watch,
};
use wadi_protocol::Response;
use wadi_protocol::messages::{fetch, heartbeat, metadata, offset_commit};

use super::rig::{Rig, not_yet, produce, response, settled, watch};
use super::users::grant;
use crate::Options;
use crate::limits::{CHECK_MS, MIB, Ms, TAIL_MS, TENANT_SHARES};
use crate::machine::{CallId, ConnectionId, Input};

const MINUTE_MS: Ms = 60_000;
const PRODUCER: ConnectionId = 1_000;

pub fn hearing(options: Options) -> Rig {
    let mut rig = Rig::new(options);
    rig.input(Input::Hearing(true));
    rig
}

fn secured() -> Options {
    Options { authentication: true, ..Options::lambda() }
}

pub fn notice(changed: Vec<Watch>) -> Input {
    Input::Notice(Notice { tenant: "default".into(), changed, ..Notice::default() })
}

pub fn fetch_at(fetch_offset: i64) -> fetch::Request {
    let asked = fetch::FetchPartition { fetch_offset, partition_max_bytes: MIB as i32, ..Default::default() };
    let topic = fetch::FetchTopic { topic: "t".into(), partitions: vec![asked], ..Default::default() };
    fetch::Request { topics: vec![topic], max_wait_ms: 500, min_bytes: 1, ..Default::default() }
}

/// A head's version is its end.
fn log(end: i64) -> LogEnds {
    LogEnds { head: watch("head", end as u64), start: 0, end, stable_end: end, overdue_after_ms: None }
}

fn leased(answer: Answer, key: &str) -> Answer {
    Answer { lease: Some(Lease { watches: vec![watch(key, 1)], ..Lease::default() }), ..answer }
}

fn at_the_end(log: LogEnds) -> Answer {
    let answer = not_yet(log.head.clone(), 500, Some("empty"));
    Answer { lease: Some(Lease { watches: vec![watch("topic", 1)], logs: vec![log], ..Lease::default() }), ..answer }
}

fn beat() -> heartbeat::Request {
    heartbeat::Request { group_id: "g".into(), member_id: "m".into(), ..Default::default() }
}

fn commit(group_id: &str) -> offset_commit::Request {
    offset_commit::Request { group_id: group_id.into(), ..Default::default() }
}

impl Rig {
    fn follow(&mut self, id: ConnectionId, request: fetch::Request, log: LogEnds) {
        self.send(id, 12, request);
        let (call, _) = self.request();
        self.answer(call, [at_the_end(log)]);
    }

    fn lease_heartbeat(&mut self, id: ConnectionId, timeout_ms: Ms) {
        self.send(id, 4, beat());
        let (call, _) = self.group_call();
        let timer = Some(MemberTimer { group_id: "g".into(), member_id: "m".into(), timeout_ms });
        self.answer(call, [Answer { timer, ..leased(response("alive"), "group") }]);
        assert_eq!(self.bodies(id), ["alive"]);
    }

    /// The high watermark and the records.
    pub fn fetched(&mut self, id: ConnectionId) -> Option<(i64, Bytes)> {
        let Response::Fetch(mut response) = self.response(id)? else { panic!("not a fetch response") };
        let partition = response.responses.remove(0).partitions.remove(0);
        assert!(partition.error_code.is_none());
        Some((partition.high_watermark, partition.records.unwrap()))
    }

    fn start_flush(&mut self, records: &[u8]) -> CallId {
        self.send(PRODUCER, 9, produce(&[(0, records)]));
        self.until_call();
        self.flush().0
    }

    /// The log puts `#` in the place of the batch's first byte.
    fn commit_flush(&mut self, call: CallId, base_offset: i64, bytes: usize, is_transactional: bool) {
        let (end_offset, kept_bytes) = (base_offset + 1, bytes as u64 - 1);
        let batch =
            StoredBatch { position: 0, base_offset, end_offset, prefix: "#".into(), kept_bytes, is_transactional };
        let growth = vec![Growth { slot: 0, log: log(end_offset), batches: vec![batch] }];
        let flushed = ReplyBody::Flushed(Flushed { partitions: vec![settled(&[base_offset])] });
        self.input(Input::Replied(call, Ok(Reply { changed: vec![log(end_offset).head], growth, ..flushed.into() })));
    }

    fn append(&mut self, base_offset: i64, records: &[u8]) {
        let call = self.start_flush(records);
        self.commit_flush(call, base_offset, records.len(), false);
    }

    fn periodic_call(&mut self) -> (CallId, Renew) {
        match self.call() {
            (id, CallBody::Renew(renew)) => (id, renew),
            (_, other) => panic!("not the periodic call: {other:?}"),
        }
    }

    fn confirm(&mut self, call: CallId, renew: &Renew, changed: &[Watch]) {
        let reply = Reply { changed: changed.to_vec(), ..ReplyBody::Done(Done {}).into() };
        match renew.checks.len() {
            0 => self.done(call, &[]),
            count => self.reply(call, ReplyBody::Checked(Checked { replies: vec![reply; count] }), &[]),
        }
    }

    /// Has `act` run twice a second. Every call must be the periodic one; gives them with their times.
    fn idle(&mut self, duration: Ms, mut act: impl FnMut(&mut Self)) -> Vec<(Ms, Renew)> {
        let (end, mut calls) = (self.now + duration, Vec::new());
        while self.now < end {
            self.pass(500);
            act(self);
            while !self.calls.is_empty() {
                let (call, renew) = self.periodic_call();
                self.confirm(call, &renew, &[]);
                calls.push((self.now, renew));
            }
        }
        calls
    }
}

fn fetch_again(rig: &mut Rig) {
    assert_eq!(rig.fetched(1), Some((0, Bytes::new())));
    rig.send(1, 12, fetch_at(0));
}

fn gaps(calls: &[(Ms, Renew)]) -> Vec<Ms> {
    calls.windows(2).map(|pair| pair[1].0 - pair[0].0).collect()
}

#[test]
fn a_quiet_member_costs_one_call_every_45_seconds_whatever_its_session() {
    for session_ms in [6_000, 45_000, 300_000] {
        let mut rig = hearing(secured());
        (1..=2).for_each(|id| rig.log_in(id, "a/ann"));
        rig.follow(1, fetch_at(0), log(0));
        rig.lease_heartbeat(2, session_ms);

        let calls = rig.idle(5 * MINUTE_MS, |rig| {
            fetch_again(rig);
            rig.send(2, 4, beat());
            assert_eq!(rig.bodies(2), ["alive"]);
        });

        assert!(calls.len() >= 6 && gaps(&calls).iter().all(|gap| *gap == CHECK_MS), "{:?}", gaps(&calls));
        for (_, renew) in calls {
            assert!(!renew.only_checks && renew.lease_ms > CHECK_MS);
            assert_eq!(renew.checks[0].grants, [grant("a/ann")]);
            assert_eq!(renew.checks[0].watches, [watch("group", 1), watch("topic", 1), watch("head", 0)]);
        }
    }
}

#[test]
fn a_member_whose_heartbeats_were_repeated_still_expires() {
    let mut rig = hearing(Options::lambda());
    rig.lease_heartbeat(1, 6_000);
    rig.idle(10_000, |rig| rig.send(1, 4, beat()));

    assert_eq!(rig.until_call(), 6_000);
    assert_eq!(rig.group_call().1.expired_members, ["m"]);
}

#[test]
fn a_front_without_notices_backs_off_to_its_limit() {
    for poll_ms_max in [5_000, 2_000] {
        let mut rig = Rig::new(Options { poll_ms_max, ..Options::lambda() });
        rig.follow(1, fetch_at(0), log(0));

        let calls = rig.idle(MINUTE_MS, fetch_again);

        let gaps = gaps(&calls);
        assert_eq!((calls[0].0, gaps.last()), (500, Some(&poll_ms_max)));
        assert!(gaps.is_sorted() && calls.iter().all(|(_, renew)| renew.only_checks));
    }
}

#[test]
fn a_lease_that_nobody_uses_causes_no_call_and_is_not_trusted_later() {
    let mut rig = hearing(Options::lambda());
    rig.send(1, 9, commit("g"));
    let (call, _) = rig.request();
    rig.answer(call, [leased(response("stored"), "shard")]);

    assert!(rig.idle(MINUTE_MS, |_| ()).is_empty());
    rig.send(1, 9, commit("g"));

    rig.request();
}

#[test]
fn a_lost_notice_delays_a_record_by_less_than_a_minute_even_if_checks_fail() {
    for checks_fail in [false, true] {
        let mut rig = hearing(Options::lambda());
        rig.follow(1, fetch::Request { max_wait_ms: 600_000, ..fetch_at(0) }, log(0));

        loop {
            rig.until_call();
            match rig.call() {
                (call, CallBody::Renew(_)) if checks_fail => rig.lose(call),
                (call, CallBody::Renew(renew)) => rig.confirm(call, &renew, &[log(1).head]),
                (_, body) => break assert!(matches!(body, CallBody::Request(_))),
            }
        }

        assert!((CHECK_MS..MINUTE_MS).contains(&rig.now), "{}", rig.now);
    }
}

#[test]
fn a_notice_ends_the_leases_that_watch_its_item_and_no_others() {
    let mut rig = hearing(Options::lambda());
    rig.follow(1, fetch_at(0), log(0));
    rig.lease_heartbeat(2, 45_000);
    rig.pass(10);

    rig.input(notice(vec![watch("topic", 1), watch("other", 2)]));
    assert!(rig.calls.is_empty());
    rig.input(notice(vec![watch("topic", 2)]));
    rig.request();
    rig.send(2, 4, beat());
    assert!(rig.calls.is_empty());
    rig.input(notice(vec![watch("group", 2)]));
    rig.send(2, 4, beat());
    rig.group_call();
}

#[test]
fn whatever_may_have_hidden_a_change_brings_a_check_at_once() {
    let partial = || Input::Notice(Notice { tenant: "default".into(), is_partial: true, ..Notice::default() });
    let lost_reply = |rig: &mut Rig| {
        rig.send(2, 9, commit("g"));
        let (call, _) = rig.request();
        rig.lose(call);
    };
    let causes: [&dyn Fn(&mut Rig); 3] =
        [&|rig| rig.input(partial()), &|rig| rig.input(Input::Hearing(true)), &lost_reply];
    for cause in causes {
        let mut rig = hearing(Options::lambda());
        rig.follow(1, fetch_at(0), log(0));

        cause(&mut rig);

        assert_eq!(rig.periodic_call().1.checks[0].watches.len(), 2);
    }
}

#[test]
fn a_lease_that_was_on_its_way_when_notices_were_missed_is_kept_and_checked() {
    let mut rig = hearing(Options::lambda());
    rig.send(1, 9, commit("g"));
    let (call, _) = rig.request();
    rig.input(Input::Hearing(true));

    rig.answer(call, [leased(response("stored"), "shard")]);

    assert_eq!(rig.periodic_call().1.checks[0].watches, [watch("shard", 1)]);
}

#[test]
fn race_13_a_lease_that_was_overtaken_by_a_change_is_not_kept() {
    let mut rig = hearing(Options::lambda());
    rig.send(1, 9, commit("g"));
    let (call, _) = rig.request();
    rig.input(notice(vec![watch("shard", 2)]));
    rig.answer(call, [leased(response("stored"), "shard")]);

    rig.send(1, 9, commit("g"));

    rig.request();
}

#[test]
fn race_13_a_commit_is_repeated_only_on_its_connection_and_until_another_is_sent() {
    let mut rig = hearing(Options::lambda());
    rig.send(1, 9, commit("g"));
    let (call, _) = rig.request();
    rig.answer(call, [leased(response("stored"), "shard")]);
    rig.send(1, 9, commit("g"));
    assert_eq!((rig.bodies(1).len(), rig.calls.len()), (2, 0));

    let later_generation = offset_commit::Request { generation_id_or_member_epoch: 2, ..commit("g") };
    for (id, request) in [(2, commit("g")), (1, later_generation), (1, commit("g"))] {
        rig.send(id, 9, request);
        let (call, _) = rig.request();
        rig.answer(call, [response("asked")]);
    }
}

#[test]
fn race_13_only_the_handlers_answer_a_fetch_outside_what_is_known() {
    let mut other_partition = fetch_at(7);
    other_partition.topics[0].partitions[0].partition = 1;
    let mut later_epoch = fetch_at(7);
    later_epoch.topics[0].partitions[0].current_leader_epoch = 1;
    let mut twice = fetch_at(7);
    twice.topics.push(twice.topics[0].clone());
    let in_a_session = fetch::Request { session_epoch: 3, ..fetch_at(7) };
    for request in [fetch_at(8), fetch_at(6), fetch_at(-1), other_partition, later_epoch, twice, in_a_session] {
        let mut rig = hearing(Options::lambda());
        rig.follow(1, fetch_at(7), log(7));
        rig.pass(500);
        assert_eq!(rig.fetched(1), Some((7, Bytes::new())));

        rig.send(1, 12, request);

        rig.request();
    }
}

#[test]
fn consumers_at_the_end_get_each_flush_without_a_call() {
    let mut rig = hearing(Options::lambda());
    (1..=2).for_each(|id| rig.follow(id, fetch_at(0), log(0)));

    rig.append(0, b"-a");
    assert_eq!([rig.fetched(1), rig.fetched(2)], [Some((1, "#a".into())), Some((1, "#a".into()))]);
    rig.send(1, 12, fetch_at(1));
    rig.append(1, b"-b");
    rig.append(2, b"-c");
    rig.send(2, 12, fetch_at(1));

    assert_eq!([rig.fetched(1), rig.fetched(2)], [Some((2, "#b".into())), Some((3, "#b#c".into()))]);
    assert!(rig.calls.is_empty());
    rig.pass(TAIL_MS);
    rig.send(1, 12, fetch_at(2));
    rig.request();
}

#[test]
fn a_fetch_from_the_tail_keeps_to_its_sizes() {
    let mut rig = hearing(Options::lambda());
    rig.follow(1, fetch::Request { min_bytes: 5, ..fetch_at(0) }, log(0));
    rig.append(0, b"-a");
    rig.append(1, b"-b");
    assert_eq!(rig.fetched(1), None);
    rig.pass(500);
    assert_eq!(rig.fetched(1), Some((2, "#a#b".into())));

    for (max_bytes, records) in [(1, "#a"), (3, "#a"), (4, "#a#b")] {
        rig.send(1, 12, fetch::Request { max_bytes, ..fetch_at(0) });
        assert_eq!(rig.fetched(1), Some((2, records.into())));
    }
}

#[test]
fn flushes_whose_replies_change_places_leave_the_tail_whole() {
    let mut rig = hearing(Options::lambda());
    rig.follow(1, fetch_at(0), log(0));
    rig.pass(500);
    rig.fetched(1);
    let (first, second) = (rig.start_flush(b"-a"), rig.start_flush(b"-b"));

    rig.commit_flush(second, 1, 2, false);
    rig.commit_flush(first, 0, 2, false);
    rig.send(1, 12, fetch_at(0));

    assert_eq!(rig.fetched(1), Some((2, "#a#b".into())));
}

#[test]
fn a_committed_reader_never_gets_a_transactional_batch_from_the_tail() {
    let mut rig = hearing(Options::lambda());
    rig.follow(1, fetch::Request { isolation_level: 1, ..fetch_at(0) }, log(0));
    rig.follow(2, fetch_at(0), log(0));

    // Its end is stable, as if word of the abort had been lost.
    let call = rig.start_flush(b"-a");
    rig.commit_flush(call, 0, 2, true);

    assert_eq!((rig.fetched(1), rig.fetched(2)), (None, Some((1, "#a".into()))));
    rig.until_call();
    rig.request();
}

#[test]
fn a_committed_reader_asks_when_the_transaction_that_holds_it_back_is_overdue() {
    let mut rig = hearing(Options::lambda());
    let request = fetch::Request { isolation_level: 1, max_wait_ms: 30_000, ..fetch_at(0) };
    rig.follow(1, request, LogEnds { stable_end: 0, overdue_after_ms: Some(7_000), ..log(3) });

    assert_eq!(rig.until_call(), 7_000);
    rig.request();
}

#[test]
fn a_client_of_an_old_format_waits_for_free_and_asks_for_records() {
    let mut rig = hearing(Options::lambda());
    rig.send(1, 3, fetch_at(0));
    let (call, _) = rig.request();
    rig.answer(call, [at_the_end(log(0))]);
    rig.pass(500);
    assert_eq!(rig.fetched(1), Some((0, Bytes::new())));
    rig.send(1, 3, fetch_at(0));

    rig.append(0, b"-a");

    rig.until_call();
    assert_eq!((rig.request().1.version, rig.fetched(1)), (3, None));
}

#[test]
fn the_tails_keep_to_their_memory_and_give_it_back() {
    let mut rig = hearing(Options::embedded());
    rig.follow(1, fetch_at(0), log(0));

    for offset in 0..20 {
        rig.append(offset, &vec![0; MIB]);
        assert!((1..=Options::embedded().tail_bytes / TENANT_SHARES).contains(&rig.machine.context.footprint.tails));
    }

    rig.fetched(1);
    rig.send(1, 12, fetch_at(19));
    assert_eq!(rig.fetched(1).unwrap().1.len(), MIB);
    [1, PRODUCER].into_iter().for_each(|id| rig.input(Input::Ended(id)));
    let footprint = rig.machine.context.footprint;
    assert!(rig.holds_nothing() && footprint.leases + footprint.tails == 0);
}

#[test]
fn a_flush_is_not_copied_for_more_consumers_than_the_budget_has_room_for() {
    let mut rig = hearing(Options { budget_bytes: 4 * MIB, ..Options::embedded() });
    for id in 1..=40 {
        rig.follow(id, fetch_at(0), log(0));
        rig.not_reading.insert(id);
    }

    rig.append(0, &vec![0; MIB]);

    let served = (1..=40).filter(|id| !rig.client(*id).frames.is_empty()).count();
    assert_eq!(served, 8);
}

#[test]
fn a_shared_lease_serves_one_user_until_it_goes_unused() {
    let mut rig = hearing(secured());
    [(1, "a/ann"), (2, "a/ann"), (3, "a/bob"), (4, "b/ann")].into_iter().for_each(|(id, name)| rig.log_in(id, name));
    rig.send(1, 12, metadata::Request::default());
    let (call, _) = rig.request();
    rig.answer(
        call,
        [Answer { lease: Some(Lease { shared_for_ms: Some(MINUTE_MS), ..Lease::default() }), ..response("topics") }],
    );

    (2..=4).for_each(|id| rig.send(id, 12, metadata::Request::default()));

    assert_eq!((rig.bodies(2), rig.callers()), (vec![Bytes::from("topics")], vec![vec!["a/bob"], vec!["b/ann"]]));
    while !rig.calls.is_empty() {
        let (call, _) = rig.request();
        rig.answer(call, [response("own")]);
    }
    rig.idle(MINUTE_MS, |rig| rig.send(1, 3, wadi_protocol::messages::api_versions::Request::default()));
    assert_eq!(rig.machine.context.footprint.leases, 0);
}

#[test]
fn one_call_checks_all_silent_tenants_and_closes_those_that_are_shut_out() {
    let mut rig = hearing(secured());
    for (id, name) in [(1, "a/ann"), (2, "b/bob")] {
        rig.log_in(id, name);
        rig.pass(10_000);
    }

    rig.until_call();
    let (call, renew) = rig.periodic_call();
    let shut_out = Reply { grants: vec![GrantUpdate { index: 0, renewed: None }], ..Reply::refusal("suspended") };
    rig.reply(call, ReplyBody::Checked(Checked { replies: vec![shut_out, ReplyBody::Done(Done {}).into()] }), &[]);

    assert_eq!((rig.now, renew.checks.len()), (CHECK_MS, 2));
    assert_eq!((rig.client(1).closed, rig.client(2).closed), (true, false));
    rig.input(Input::Ended(2));
    assert!(rig.holds_nothing());
}

#[test]
fn handlers_from_before_leases_are_asked_everything_and_check_grants_as_they_did() {
    let mut rig = hearing(secured());
    rig.log_in(1, "a/ann");
    rig.log_in(2, "a/bob");
    rig.follow(1, fetch::Request { max_wait_ms: 600_000, ..fetch_at(0) }, log(0));

    rig.until_call();
    let (call, _) = rig.periodic_call();
    rig.done(call, &[]);

    assert_eq!(rig.callers(), [["a/ann"], ["a/bob"]]);
    assert!(matches!([rig.call().1, rig.call().1], [CallBody::Request(_), CallBody::Poll(_)]));
}

#[test]
fn with_leases_off_none_is_asked_for_or_kept() {
    let mut rig = hearing(Options { leases: false, ..Options::lambda() });
    rig.lease_heartbeat(1, 45_000);

    rig.send(1, 4, beat());

    assert!(!rig.whole_call().1.wants_leases);
}

#[test]
fn a_shutdown_answers_the_fetches_that_wait_at_the_tails() {
    let mut rig = hearing(Options::lambda());
    rig.follow(1, fetch_at(0), log(0));

    rig.input(Input::Shutdown);

    assert_eq!(rig.fetched(1), Some((0, Bytes::new())));
    assert!(rig.machine.is_drained());
}
