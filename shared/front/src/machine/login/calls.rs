//! The calls that logins make, and the limits on their rate.
//!
//! A login pays one token of its source's and one of the front's before its first call, and gets both back if it
//! succeeds. Its later calls are not held up, since the tokens are only returned once they are done.

use std::collections::{BTreeMap, BTreeSet};

use wadi_envelope::{CallBody, Login, LoginStep, ReplyBody};

use super::Source;
use crate::limits::{
    ADDRESS_LOGINS_BURST, ADDRESS_LOGINS_PER_SECOND, CALL_MS, LOGIN_CALL_ATTEMPTS_MAX, LOGIN_CALLS_IN_FLIGHT_MAX,
    LOGINS_BURST, LOGINS_PER_SECOND, Ms,
};
use crate::machine::ConnectionId;
use crate::machine::bucket::Bucket;
use crate::machine::context::{CallResult, Context, Outcome, Purpose, RequestId};
use crate::machine::deadlines::{Deadlines, earliest};

struct Pending {
    request: RequestId,
    source: Source,
    login: Login,
    attempts: u32,
}

struct Account {
    tokens: Bucket,
    waiting: BTreeSet<ConnectionId>,
}

pub struct Logins {
    pending: BTreeMap<ConnectionId, Pending>,
    tokens: Bucket,
    accounts: BTreeMap<Source, Account>,
    /// The sources with a login waiting, by when they could first pay for it. That serves them in rotation.
    turns: Deadlines<Source>,
    /// The others, by when they can be forgotten.
    refilled: Deadlines<Source>,
    /// The calls that are paid for, by when they may be made.
    paid: Deadlines<ConnectionId>,
    in_flight: usize,
}

impl Logins {
    pub fn new() -> Self {
        Self {
            pending: BTreeMap::new(),
            tokens: Bucket::full(LOGINS_PER_SECOND, LOGINS_BURST, 0),
            accounts: BTreeMap::new(),
            turns: Deadlines::default(),
            refilled: Deadlines::default(),
            paid: Deadlines::default(),
            in_flight: 0,
        }
    }

    pub fn start(&mut self, request: RequestId, source: Source, login: Login, now: Ms) {
        if login.state.is_empty() {
            self.change(source, now, |account| account.waiting.insert(request.connection));
        } else {
            self.paid.set(request.connection, now);
        }
        self.pending.insert(request.connection, Pending { request, source, login, attempts: 0 });
    }

    /// Ends the login, and its connection, without a response.
    pub fn abandon(&mut self, context: &mut Context, connection: ConnectionId) {
        let Some(Pending { request, source, .. }) = self.pending.remove(&connection) else { return };
        self.paid.cancel(&connection);
        self.change(source, context.now, |account| account.waiting.remove(&connection));
        context.finished.push((request, Outcome::HangUp));
    }

    pub fn refund(&mut self, source: Source, now: Ms) {
        self.tokens.give_back_one(now);
        self.change(source, now, |account| account.tokens.give_back_one(now));
    }

    pub fn dispatch(&mut self, context: &mut Context) {
        let now = context.now;
        while self.tokens.holds_at(1, now) <= now
            && let Some(source) = self.turns.pop_due(now)
        {
            self.tokens.take(1, now);
            let first = self.change(source, now, |account| {
                account.tokens.take(1, now);
                account.waiting.pop_first()
            });
            first.into_iter().for_each(|connection| self.paid.set(connection, now));
        }
        while self.in_flight < LOGIN_CALLS_IN_FLIGHT_MAX
            && let Some(connection) = self.paid.pop_due(now)
        {
            let Some(pending) = self.pending.get_mut(&connection) else { continue };
            pending.attempts += 1;
            self.in_flight += 1;
            context.call(Purpose::Login(connection), CallBody::Login(pending.login.clone()), now + CALL_MS);
        }
        while let Some(source) = self.refilled.pop_due(now) {
            self.accounts.remove(&source);
        }
    }

    /// Gives what the handlers said, if they said anything and the client still waits.
    pub fn replied(
        &mut self,
        context: &mut Context,
        connection: ConnectionId,
        result: CallResult,
    ) -> Option<(RequestId, LoginStep)> {
        self.in_flight -= 1;
        let attempts = self.pending.get(&connection)?.attempts;
        match result {
            Ok(ReplyBody::Login(step)) => return Some((self.pending.remove(&connection)?.request, step)),
            _ if attempts < LOGIN_CALL_ATTEMPTS_MAX => self.paid.set(connection, context.retry_at(attempts)),
            // Clients give up for good on an authentication error, and try again after a close.
            _ => self.abandon(context, connection),
        }
        None
    }

    pub fn deadline(&self, now: Ms) -> Option<Ms> {
        earliest([
            self.turns.next().map(|at| at.max(self.tokens.holds_at(1, now))),
            self.paid.next().filter(|_| self.in_flight < LOGIN_CALLS_IN_FLIGHT_MAX),
            self.refilled.next(),
        ])
    }

    /// Every change to an account goes through here, which keeps its timers true.
    fn change<T>(&mut self, source: Source, now: Ms, change: impl FnOnce(&mut Account) -> T) -> T {
        let account = self.accounts.entry(source).or_insert_with(|| Account {
            tokens: Bucket::full(ADDRESS_LOGINS_PER_SECOND, ADDRESS_LOGINS_BURST, now),
            waiting: BTreeSet::new(),
        });
        let result = change(account);
        let can_pay_at = account.tokens.holds_at(1, now);
        let turn = self.turns.get(&source).map_or(can_pay_at, |turn| turn.min(can_pay_at));
        self.turns.update(source, (!account.waiting.is_empty()).then_some(turn));
        self.refilled.update(source, account.waiting.is_empty().then(|| account.tokens.full_at(now)));
        result
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.accounts.is_empty()
    }
}
