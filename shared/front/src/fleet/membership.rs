//! What a front knows of the others, and when it enrols. It does no I/O, and its only clock is the count of rounds: a
//! front that was itself paused does not take the others for dead.

use std::collections::BTreeMap;
use std::mem::take;

use tracing::{info, warn};
use wadi_envelope::{BROKER_ID, Enrolled, Front};
use wadi_notices::Word;

use super::Directory;

/// A round is a second, in which a front tells each of the others that it is alive.
type Round = u32;

/// A front that has missed this many gets no more clients.
const SILENT_ROUNDS: Round = 4;
/// Each front's rounds start at another moment, so another's count may be one ahead.
const FADING_ROUNDS: Round = SILENT_ROUNDS - 1;
/// After this many it may be taken off the roster, and a front that is left alone is broker 1 again.
const GONE_ROUNDS: Round = 60;
/// How long a starting front waits to hear from those on the roster.
const START_ROUNDS: Round = 3;
/// Longer than the handlers trust the roster that they have read.
const SETTLE_ROUNDS: Round = 7;
/// A front that sees writes enrols again this often, in case it has been dropped and was not told.
const RECHECK_ROUNDS: Round = 300;
const RETRY_ROUNDS: Round = 2;
const ATTEMPTS_MAX: u32 = 3;

#[derive(Debug, PartialEq)]
pub enum Action {
    Send(Front, Box<Word>),
    /// To be answered by [`Membership::enrolled`].
    Enrol {
        front: Front,
        silent: Vec<u64>,
    },
    /// The front may serve clients, or must not start.
    Started(Result<(), String>),
}

struct Peer {
    front: Front,
    missed: Round,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The next reply is the first.
    Enrolling,
    Listening {
        until: Round,
    },
    /// Clearing out the dead, which may free broker id 1.
    Clearing,
    Running,
}

#[derive(Default)]
struct Attempt {
    /// Counts from 1 until an attempt has both its reply and its datagram.
    number: u32,
    round: Round,
    is_in_flight: bool,
    is_answered: bool,
    is_confirmed: bool,
}

pub struct Membership {
    own: Front,
    peers: BTreeMap<u64, Peer>,
    phase: Phase,
    attempt: Attempt,
    round: Round,
    alone_since: Round,
    hearing_since: Option<Round>,
    actions: Vec<Action>,
}

impl Peer {
    fn is_live(&self) -> bool {
        self.missed < SILENT_ROUNDS
    }
}

impl Attempt {
    fn has_failed(&self) -> bool {
        !(self.is_in_flight || (self.is_answered && self.is_confirmed))
    }
}

impl Membership {
    pub fn new(own: Front) -> Self {
        let mut membership = Self {
            own,
            peers: BTreeMap::new(),
            phase: Phase::Enrolling,
            attempt: Attempt::default(),
            round: 0,
            alone_since: 0,
            hearing_since: None,
            actions: Vec::new(),
        };
        membership.enrol(1, GONE_ROUNDS);
        membership
    }

    pub fn own(&self) -> &Front {
        &self.own
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        take(&mut self.actions)
    }

    pub fn is_hearing(&self) -> bool {
        self.hearing_since.is_some_and(|since| self.round >= since + SETTLE_ROUNDS)
    }

    /// Whether the roster has no other front, dead or alive.
    pub fn is_alone(&self) -> bool {
        self.peers.is_empty() && self.attempt.is_answered && self.hearing_since.is_some()
    }

    pub fn directory(&self) -> Directory {
        let (mut fronts, mut fading) = (vec![self.own.clone()], Vec::new());
        for peer in self.peers.values().filter(|peer| peer.is_live()) {
            if fronts.iter().all(|front| front.broker_id != peer.front.broker_id) {
                fronts.push(peer.front.clone());
                fading.extend((peer.missed >= FADING_ROUNDS).then_some(peer.front.broker_id));
            }
        }
        // A survivor keeps its id for a while, so that a restart of the other does not make its clients reconnect.
        let is_broker_1 = self.own.broker_id == BROKER_ID || self.round >= self.alone_since + GONE_ROUNDS;
        if !self.is_enrolled() || (fronts.len() == 1 && is_broker_1) {
            Directory::default()
        } else {
            Directory { fronts, fading }
        }
    }

    pub fn next_round(&mut self) {
        self.round += 1;
        for peer in self.peers.values_mut() {
            peer.missed = peer.missed.saturating_add(1);
            if peer.missed == SILENT_ROUNDS {
                warn!(front = ?peer.front, "a front has gone silent, and gets no more clients");
            }
        }
        if self.peers.values().any(|peer| peer.is_live() && peer.front.broker_id != self.own.broker_id) {
            self.alone_since = self.round;
        }
        self.greet_all();
        match self.phase {
            Phase::Listening { until } if self.round >= until => {
                self.phase = Phase::Clearing;
                self.enrol(1, SILENT_ROUNDS);
            }
            Phase::Running if self.attempt.has_failed() => self.retry(),
            _ => {}
        }
    }

    fn retry(&mut self) {
        let Attempt { number, round, is_answered, .. } = self.attempt;
        if number > ATTEMPTS_MAX || self.round < round + (RETRY_ROUNDS << (number - 1)) {
            return;
        }
        if number < ATTEMPTS_MAX {
            return self.enrol(number + 1, GONE_ROUNDS);
        }
        (self.attempt.number, self.hearing_since) = (number + 1, None);
        if is_answered {
            let address = &self.own.notice_address;
            warn!(
                "no notice reaches udp://{address}, so this front polls: check --advertised-notice-url and the firewall"
            );
        }
    }

    /// The front has made a call for its clients. Only then is a request worth its price.
    pub fn saw_call(&mut self, saw_writes: bool) {
        let (has_failed, age) = (self.attempt.has_failed(), self.round - self.attempt.round);
        let is_due = if has_failed { age >= GONE_ROUNDS } else { saw_writes && age >= RECHECK_ROUNDS };
        if is_due && self.phase == Phase::Running {
            self.enrol(if has_failed { ATTEMPTS_MAX } else { 1 }, GONE_ROUNDS);
        }
    }

    pub fn enrolled(&mut self, reply: Result<Enrolled, String>) {
        (self.attempt.is_in_flight, self.attempt.round) = (false, self.round);
        match reply {
            Ok(Enrolled { refusal: None, fronts }) => self.adopt(fronts),
            Ok(Enrolled { refusal: Some(cause), .. }) if self.phase == Phase::Enrolling => {
                return self.actions.push(Action::Started(Err(format!("cannot join the other fronts: {cause}"))));
            }
            Ok(Enrolled { refusal: Some(cause), .. }) | Err(cause) => {
                warn!(?cause, "cannot join the other fronts yet");
            }
        }
        match self.phase {
            Phase::Enrolling => self.phase = Phase::Listening { until: self.round + START_ROUNDS },
            Phase::Clearing => self.start(),
            _ => {}
        }
        self.start_if_all_are_heard();
    }

    fn adopt(&mut self, roster: Vec<Front>) {
        self.attempt.is_answered = true;
        self.peers.retain(|id, peer| peer.is_live() || roster.iter().any(|front| front.front_id == *id));
        for front in roster {
            if front.front_id == self.own.front_id {
                self.own.broker_id = front.broker_id;
            } else {
                self.peers.entry(front.front_id).or_insert(Peer { front, missed: SILENT_ROUNDS });
            }
        }
        self.greet_all();
    }

    pub fn heard(&mut self, word: Word) {
        match word {
            Word::Listed(front) if front.front_id == self.own.front_id => {
                self.attempt.is_confirmed = true;
                self.hearing_since.get_or_insert(self.round);
            }
            Word::Unlisted(id) if id == self.own.front_id => {
                (self.attempt.is_confirmed, self.hearing_since) = (false, None);
                self.enrol(1, Round::MAX);
            }
            Word::Listed(front) => {
                self.greet(front.clone());
                self.peers.entry(front.front_id).or_insert(Peer { front, missed: SILENT_ROUNDS });
            }
            Word::Unlisted(id) => drop(self.peers.remove(&id)),
            Word::Alive(front) if front.front_id != self.own.front_id => {
                let known = self.peers.insert(front.front_id, Peer { front: front.clone(), missed: 0 });
                if !known.is_some_and(|peer| peer.is_live()) {
                    info!(?front, "another front is alive");
                    self.greet(front);
                }
            }
            Word::Alive(_) | Word::Changed(_) => {}
        }
        self.start_if_all_are_heard();
    }

    /// Tells the others at once, since the handlers may be slow to.
    pub fn leave(&mut self) {
        let farewell = |peer: &Peer| Action::Send(peer.front.clone(), Word::Unlisted(self.own.front_id).into());
        self.actions = self.peers.values().map(farewell).collect();
    }

    fn is_enrolled(&self) -> bool {
        self.own.broker_id != 0
    }

    /// Names as silent the fronts that have missed `rounds`.
    fn enrol(&mut self, number: u32, rounds: Round) {
        if self.attempt.is_in_flight {
            return;
        }
        self.attempt = Attempt { number, round: self.round, is_in_flight: true, ..Attempt::default() };
        let silent = self.peers.iter().filter(|(_, peer)| peer.missed >= rounds).map(|(id, _)| *id).collect();
        let broker_id = if self.phase == Phase::Clearing { 0 } else { self.own.broker_id };
        self.actions.push(Action::Enrol { front: Front { broker_id, ..self.own.clone() }, silent });
    }

    fn greet(&mut self, to: Front) {
        if self.is_enrolled() {
            self.actions.push(Action::Send(to, Word::Alive(self.own.clone()).into()));
        }
    }

    fn greet_all(&mut self) {
        let fronts: Vec<Front> = self.peers.values().map(|peer| peer.front.clone()).collect();
        fronts.into_iter().for_each(|front| self.greet(front));
    }

    fn start_if_all_are_heard(&mut self) {
        if matches!(self.phase, Phase::Listening { .. }) && self.peers.values().all(Peer::is_live) {
            self.start();
        }
    }

    fn start(&mut self) {
        self.phase = Phase::Running;
        self.actions.push(Action::Started(Ok(())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn front(id: i32) -> Front {
        Front { front_id: id as u64, broker_id: id, ..Front::default() }
    }

    fn roster(ids: &[i32]) -> Result<Enrolled, String> {
        Ok(Enrolled { fronts: ids.iter().copied().map(front).collect(), refusal: None })
    }

    /// Front 2, which has heard from `others`.
    fn running(others: &[i32]) -> Membership {
        let mut membership = Membership::new(Front { broker_id: 0, ..front(2) });
        membership.enrolled(roster(&[others, &[2]].concat()));
        membership.heard(Word::Listed(front(2)));
        others.iter().for_each(|id| membership.heard(Word::Alive(front(*id))));
        assert!(membership.take_actions().contains(&Action::Started(Ok(()))));
        membership
    }

    /// The silent fronts of each enrolment that these rounds ask for.
    fn enrolments(membership: &mut Membership, rounds: Round) -> Vec<Vec<u64>> {
        (0..rounds).for_each(|_| membership.next_round());
        let silent = |action| if let Action::Enrol { silent, .. } = action { Some(silent) } else { None };
        membership.take_actions().into_iter().filter_map(silent).collect()
    }

    #[test]
    fn an_idle_front_makes_no_call_whatever_becomes_of_the_others() {
        let mut membership = running(&[1]);
        membership.heard(Word::Alive(front(3)));
        assert_eq!(membership.directory().broker_ids(), [2, 1, 3]);
        membership.heard(Word::Unlisted(3));

        assert!(enrolments(&mut membership, SILENT_ROUNDS).is_empty());
        assert_eq!(membership.directory().broker_ids(), [2]);
        assert!(enrolments(&mut membership, 10_000).is_empty());
        assert_eq!(membership.directory(), Directory::default());
        membership.saw_call(false);
        assert!(enrolments(&mut membership, 1).is_empty());
        assert!(membership.is_hearing() && !membership.is_alone());

        membership.saw_call(true);
        assert_eq!(enrolments(&mut membership, 0), [[1]]);
    }

    #[test]
    fn a_silent_fronts_share_is_taken_over_a_round_before_it_is_given_up() {
        let mut membership = running(&[1]);
        enrolments(&mut membership, SILENT_ROUNDS - 2);
        assert!(membership.directory().fading.is_empty());

        membership.next_round();

        assert_eq!(membership.directory().broker_ids(), [2, 1]);
        assert_eq!(membership.directory().fading, [1]);
        membership.heard(Word::Alive(front(1)));
        assert!(membership.directory().fading.is_empty());
    }

    #[test]
    fn a_starting_front_clears_out_the_dead_before_it_serves() {
        let mut membership = Membership::new(Front { broker_id: 0, ..front(2) });
        membership.enrolled(roster(&[1, 2]));
        assert!(!membership.take_actions().contains(&Action::Started(Ok(()))));

        assert_eq!(enrolments(&mut membership, START_ROUNDS), [[1]]);
        membership.enrolled(Ok(Enrolled { fronts: vec![Front { broker_id: 1, ..front(2) }], refusal: None }));

        assert_eq!(membership.take_actions(), [Action::Started(Ok(()))]);
        assert_eq!(membership.directory(), Directory::default());
    }

    #[test]
    fn a_front_that_was_dropped_polls_until_it_is_listed_again() {
        let mut membership = running(&[1]);
        enrolments(&mut membership, SETTLE_ROUNDS);
        assert!(membership.is_hearing());

        membership.heard(Word::Unlisted(2));

        assert_eq!(enrolments(&mut membership, 0), [[0; 0]]);
        membership.enrolled(roster(&[1, 2]));
        membership.heard(Word::Listed(front(2)));
        assert!(!membership.is_hearing());
        assert!(enrolments(&mut membership, SETTLE_ROUNDS).is_empty() && membership.is_hearing());
    }

    #[test]
    fn a_front_that_no_datagram_reaches_polls_and_asks_again_only_while_it_has_clients() {
        for reply in [roster(&[2]), Err("the function is of an earlier release".to_owned())] {
            let mut membership = Membership::new(Front { broker_id: 0, ..front(2) });
            let mut calls = 0;
            for _ in 0..1000 {
                for _ in enrolments(&mut membership, 1) {
                    calls += 1;
                    membership.enrolled(reply.clone());
                }
            }
            assert_eq!((calls, membership.is_hearing(), membership.is_alone()), (ATTEMPTS_MAX, false, false));

            membership.saw_call(false);

            assert_eq!(enrolments(&mut membership, 0).len(), 1);
        }
    }
}
