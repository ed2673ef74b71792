//! One tenant's requests other than Produce, from start to answer: waiting for a call, sent, parked, and asked again.

mod calls;
mod repeats;

use std::collections::BTreeMap;
use std::mem::replace;

use bytes::Bytes;
use tracing::warn;
use wadi_envelope::{Answer, AnswerBody, NotYet, Watch};
use wadi_protocol::messages::fetch;

use self::calls::{Lane, Sent};
use super::context::{Context, Outcome, RequestId};
use super::deadlines::{Deadlines, earliest};
use super::failure::retriable_error;
use super::leases::Leases;
use super::members::Members;
use super::request::{Question, Route};
use super::watches::Watches;
use super::{CallId, ConnectionId};
use crate::limits::{ASK_AGAIN_MS_MAX, Ms};

/// Stands in for the session time-out of a parked group request that came without a timer.
const SESSION_MS_DEFAULT: Ms = 10_000;

struct Ask {
    question: Question,
    state: State,
    started_at: Ms,
    sent_at: Ms,
    /// When to answer with an error, unless it is parked.
    deadline: Ms,
    failures: u32,
    times_parked: u32,
    abandoned: bool,
    /// Decoded once there is a lease to read it by.
    fetch: Option<Box<fetch::Request>>,
}

/// What the request's timer means depends on this.
enum State {
    /// For a call. The timer is its deadline.
    Waiting,
    Sent,
    /// After a failure or a change, until the timer lets it be asked again.
    Resting,
    Parked {
        if_unchanged: Option<Bytes>,
    },
    /// A fetch that waits at the tails, under a lease. The timer is the end of its wait or of the front's trust.
    Following,
}

impl Ask {
    /// The gap doubles, so that one change is acted on at once and a stream of them can't make the front spin.
    fn earliest_repeat(&self) -> Ms {
        self.sent_at + (1 << self.times_parked.min(16)).min(ASK_AGAIN_MS_MAX)
    }

    fn waits_in_group(&self) -> bool {
        self.times_parked > 0 && matches!(self.question.route, Route::Group(_))
    }
}

#[derive(Default)]
pub struct Asks {
    pub members: Members,
    pub watches: Watches,
    pub leases: Leases,
    /// False while the tenant has more than its share of unwritten responses.
    pub may_fetch: bool,
    asks: BTreeMap<RequestId, Ask>,
    timers: Deadlines<RequestId>,
    sent: BTreeMap<CallId, Sent>,
    pub fetch_lane: Lane<RequestId>,
    pub other_lane: Lane<RequestId>,
    pub group_lane: Lane<String>,
    /// For each group that is in the lane or has a call in flight, the requests for its next call.
    groups: BTreeMap<String, Vec<RequestId>>,
    /// How many group requests have been parked and are not answered yet.
    waiting_in_groups: usize,
}

impl Asks {
    pub fn new() -> Self {
        Self { may_fetch: true, ..Self::default() }
    }

    pub fn start(&mut self, context: &mut Context, id: RequestId, question: Question) {
        let ask = Ask {
            state: State::Waiting,
            started_at: context.now,
            sent_at: context.now,
            deadline: context.now + question.patience_ms,
            failures: 0,
            times_parked: 0,
            abandoned: false,
            fetch: None,
            question,
        };
        self.asks.insert(id, ask);
        if !self.repeat(context, id) {
            self.enqueue(id);
        }
    }

    /// Its client has gone. It still takes effect, but waits for nothing.
    pub fn abandon(&mut self, context: &mut Context, id: RequestId) {
        if let Some(ask) = self.asks.get_mut(&id) {
            ask.abandoned = true;
            if matches!(ask.state, State::Parked { .. } | State::Following) {
                self.finish(context, id, Outcome::HangUp);
            }
        }
    }

    /// Ends the connection's requests without another call.
    pub fn cancel(&mut self, context: &mut Context, connection: ConnectionId) {
        let mut unsent = Vec::new();
        for (id, ask) in self.asks.range_mut(RequestId::all_of(connection)) {
            (ask.abandoned, ask.deadline) = (true, context.now);
            unsent.extend((!matches!(ask.state, State::Sent)).then_some(*id));
        }
        unsent.into_iter().for_each(|id| self.finish(context, id, Outcome::HangUp));
    }

    pub fn drain(&mut self, context: &mut Context) {
        self.members.forget_timers();
        let parked = self.asks.iter_mut().filter_map(|(id, ask)| match &mut ask.state {
            State::Parked { if_unchanged } => Some((*id, if_unchanged.take())),
            _ => None,
        });
        for (id, if_unchanged) in parked.collect::<Vec<_>>() {
            self.stop_waiting(context, id, if_unchanged);
        }
        for (id, _) in self.asks.iter().filter(|(_, ask)| matches!(ask.state, State::Following)) {
            self.leases.stirred.set_if_absent(id.connection, context.now);
        }
    }

    /// The tails already know of the versions in `grown`, which is sorted.
    pub fn changed(&mut self, context: &mut Context, changes: Vec<Watch>, grown: &[Watch]) {
        for change in changes {
            if grown.binary_search(&change).is_err() {
                self.leases.changed(context, &change);
            }
            for id in self.watches.changed(change, context.next_call) {
                self.wake(id, context.now);
            }
        }
    }

    pub fn expire(&mut self, context: &mut Context) {
        self.leases.expire(context.now);
        self.follow_stirred(context);
        while let Some(id) = self.timers.pop_due(context.now) {
            let Some(ask) = self.asks.get_mut(&id) else { continue };
            match replace(&mut ask.state, State::Waiting) {
                State::Waiting | State::Sent => {
                    warn!(api = %ask.question.api, "a request timed out while it waited for a call");
                    self.fail(context, id);
                }
                State::Resting => self.enqueue(id),
                State::Following => self.follow_or_ask(context, id),
                State::Parked { if_unchanged: Some(body) } => self.finish(context, id, Outcome::Response(body)),
                State::Parked { if_unchanged: None } => self.wake(id, context.now),
            }
        }
    }

    pub fn deadline(&self, now: Ms) -> Option<Ms> {
        earliest([self.timers.next(), self.members.deadline(), self.leases.deadline(now)])
    }

    pub fn smallest_session_ms(&self) -> Option<Ms> {
        self.members.smallest_timeout_ms().or((self.waiting_in_groups > 0).then_some(SESSION_MS_DEFAULT))
    }

    pub fn is_idle(&self) -> bool {
        self.asks.is_empty() && self.sent.is_empty()
    }

    fn answered(&mut self, context: &mut Context, call: CallId, id: RequestId, mut answer: Answer) {
        self.take_lease(context, call, id, &mut answer);
        if let Some(timer) = answer.timer.filter(|_| !context.draining) {
            self.members.set(id, timer, context.now);
        }
        match answer.body {
            Some(AnswerBody::Response(body)) => self.finish(context, id, Outcome::Response(body)),
            Some(AnswerBody::NotYet(not_yet)) => self.park(context, call, id, not_yet),
            None => self.fail(context, id),
        }
    }

    fn park(&mut self, context: &mut Context, call: CallId, id: RequestId, not_yet: NotYet) {
        let NotYet { watches, retry_after_ms, resume, if_unchanged } = not_yet;
        let Some(ask) = self.asks.get_mut(&id) else { return };
        self.members.restart_on_release(id);
        if ask.abandoned {
            return self.finish(context, id, Outcome::HangUp);
        }
        if context.draining {
            return self.stop_waiting(context, id, if_unchanged);
        }
        self.waiting_in_groups -= usize::from(ask.waits_in_group());
        ask.times_parked = ask.times_parked.saturating_add(1);
        self.waiting_in_groups += usize::from(ask.waits_in_group());
        ask.failures = 0;
        ask.question.request.resume = resume;
        ask.state = State::Parked { if_unchanged };
        if self.follow(context, id) {
            return;
        }
        if self.watches.changed_during(call, &watches) {
            self.wake(id, context.now);
        } else {
            self.timers.set(id, context.now.saturating_add(retry_after_ms));
            self.watches.add(id, watches, context);
        }
    }

    fn wake(&mut self, id: RequestId, now: Ms) {
        let Some(ask) = self.asks.get_mut(&id) else { return };
        let at = ask.earliest_repeat().max(now);
        ask.state = State::Resting;
        ask.deadline = at + ask.question.patience_ms;
        self.watches.remove(id);
        self.timers.set(id, at);
    }

    fn stop_waiting(&mut self, context: &mut Context, id: RequestId, if_unchanged: Option<Bytes>) {
        match if_unchanged {
            Some(body) => self.finish(context, id, Outcome::Response(body)),
            None => self.fail(context, id),
        }
    }

    fn retry_or_fail(&mut self, context: &mut Context, requests: Vec<RequestId>, never_ran: bool) {
        // One time for all of them, so that they share a call again.
        let mut retry_at = None;
        for id in requests {
            let Some(ask) = self.asks.get_mut(&id) else { continue };
            if !never_ran && !context.draining && matches!(ask.question.route, Route::Group(_)) {
                self.members.presume(id, ask.question.presumed_session_ms, context.now);
            }
            let at = *retry_at.get_or_insert_with(|| context.retry_at(ask.failures));
            let is_worth_it = if ask.question.read_only { !ask.abandoned } else { never_ran };
            if is_worth_it && at < ask.deadline {
                ask.failures += 1;
                ask.state = State::Resting;
                self.timers.set(id, at);
            } else {
                self.fail(context, id);
            }
        }
    }

    fn fail(&mut self, context: &mut Context, id: RequestId) {
        if let Some(outcome) = self.asks.get(&id).map(|ask| retriable_error(&ask.question)) {
            self.members.restart_on_release(id);
            self.finish(context, id, outcome);
        }
    }

    fn finish(&mut self, context: &mut Context, id: RequestId, outcome: Outcome) {
        let Some(ask) = self.asks.remove(&id) else { return };
        self.waiting_in_groups -= usize::from(ask.waits_in_group());
        self.timers.cancel(&id);
        self.watches.remove(id);
        self.members.release(id, context.now);
        context.finished.push((id, outcome));
    }
}
