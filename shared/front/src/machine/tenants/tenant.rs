//! All that the front holds for one tenant. Nothing in it is shared, so equal names in two tenants never meet.

use super::grants::Grants;
use super::throttle::Throttle;
use crate::limits::{Ms, UNREPORTED_MS};
use crate::machine::asks::Asks;
use crate::machine::context::{CallResult, Context, Purpose, RequestId, TenantId};
use crate::machine::deadlines::earliest;
use crate::machine::produce::Produces;
use crate::machine::request::Question;
use crate::machine::{CallId, ConnectionId};

/// The kinds of call. Each has its own slots, so that none starves another.
#[derive(Clone, Copy)]
pub enum Lane {
    Flush,
    Group,
    Other,
    Fetch,
    Poll,
}

impl Lane {
    /// Polls come last, since any other call may spare a grant its check.
    pub const ALL: [Self; 5] = [Self::Flush, Self::Group, Self::Other, Self::Fetch, Self::Poll];
}

pub struct Tenant {
    /// As its sessions give it. `None` for the callers that need no login.
    pub name: Option<String>,
    pub produces: Produces,
    pub asks: Asks,
    pub grants: Grants,
    pub throttle: Throttle,
    pub connections: u64,
    /// False while it has more than its share of unwritten responses.
    pub may_fetch: bool,
    is_checking: bool,
    /// Since when it has had no grant that holds.
    shut_out_since: Option<Ms>,
}

impl Tenant {
    pub fn new(context: &Context, id: TenantId, name: Option<String>) -> Self {
        Self {
            produces: Produces::new(context),
            asks: Asks::default(),
            grants: Grants::new(id, name.is_some()),
            throttle: Throttle::default(),
            connections: 0,
            may_fetch: true,
            is_checking: false,
            shut_out_since: None,
            name,
        }
    }

    pub fn ask(&mut self, context: &Context, id: RequestId, mut question: Question) {
        if let Some(bytes_per_second) = self.throttle.quotas().bytes_out_per_second {
            // Otherwise one response could mute its connection for longer than clients wait.
            question.limit_fetch(bytes_per_second);
        }
        self.asks.start(context, id, question);
    }

    /// The connection's grant no longer holds, so nothing more is sent for it.
    pub fn evict(&mut self, context: &mut Context, connection: ConnectionId) {
        self.asks.cancel(context, connection);
        self.produces.cancel(context, connection);
    }

    pub fn leave(&mut self, connection: ConnectionId, now: Ms) {
        self.connections -= 1;
        self.grants.remove(connection);
        self.throttle.cancel(connection);
        self.asks.members.release_all(connection, now);
    }

    /// `is_refused` when none of the call's grants holds.
    pub fn replied(
        &mut self,
        context: &mut Context,
        id: CallId,
        purpose: Purpose,
        result: CallResult,
        is_refused: bool,
    ) {
        match purpose {
            Purpose::Ask => self.asks.replied(context, id, result),
            Purpose::Flush(flush) => self.produces.replied(context, flush, result, is_refused),
            Purpose::Poll => self.asks.watches.polled(),
            Purpose::Check => self.is_checking = false,
            Purpose::Renew | Purpose::Login(_) => {}
        }
    }

    pub fn expire(&mut self, context: &mut Context) {
        self.produces.expire(context);
        self.asks.expire(context);
        while let Some(connection) = self.throttle.release(context.now) {
            context.unmuted.push(connection);
        }
    }

    /// To be called once the requests at hand have been read, since they may keep their members alive.
    pub fn expire_members(&mut self, now: Ms) {
        self.shut_out_since = (!self.grants.suffice()).then(|| self.shut_out_since.unwrap_or(now));
        if self.shut_out_since.is_some_and(|since| since + UNREPORTED_MS <= now) {
            self.asks.members.forget_timers();
        }
        self.asks.expire_members(now);
    }

    pub fn in_flight(&self, lane: Lane) -> usize {
        match lane {
            Lane::Flush => self.produces.in_flight(),
            Lane::Group => self.asks.group_lane.in_flight,
            Lane::Other => self.asks.other_lane.in_flight,
            Lane::Fetch => self.asks.fetch_lane.in_flight,
            Lane::Poll => self.asks.watches.polls_in_flight + usize::from(self.is_checking),
        }
    }

    pub fn has_call(&self, context: &Context, lane: Lane) -> bool {
        match lane {
            Lane::Flush => self.produces.has_flush(context.now),
            Lane::Group => self.asks.group_lane.has_waiting() && self.grants.suffice(),
            Lane::Other => self.asks.other_lane.has_waiting(),
            Lane::Fetch => self.asks.fetch_lane.has_waiting() && self.may_fetch,
            Lane::Poll => {
                earliest([self.asks.watches.deadline(), self.check_due(context)]).is_some_and(|due| due <= context.now)
            }
        }
    }

    /// Makes its next call of this kind, unless what waited for one has gone.
    pub fn call(&mut self, context: &mut Context, lane: Lane) {
        match lane {
            Lane::Flush => self.produces.flush(context, &mut self.grants),
            Lane::Group => self.asks.call_next_group(context, &mut self.grants),
            Lane::Other => self.asks.call_next_other(context, &mut self.grants),
            Lane::Fetch => self.asks.call_next_fetch(context, &mut self.grants),
            Lane::Poll if self.check_due(context).is_some_and(|due| due <= context.now) => {
                self.is_checking = true;
                self.grants.check(context);
            }
            Lane::Poll => self.asks.watches.poll(context, &mut self.grants),
        }
    }

    /// A front that can't report an expiry does not promise to.
    pub fn smallest_session_ms(&self) -> Option<Ms> {
        self.asks.smallest_session_ms().filter(|_| self.grants.suffice())
    }

    pub fn deadline(&self, context: &Context) -> Option<Ms> {
        let now = context.now;
        // What is due already waits for a slot, not for a time.
        let ahead = |due: Option<Ms>| due.filter(|due| *due > now);
        let has_members = self.asks.members.smallest_timeout_ms().is_some();
        earliest([
            self.produces.deadline(now),
            self.asks.deadline(),
            ahead(self.asks.watches.deadline()),
            // Idle connections alone cause no calls.
            ahead(self.check_due(context)).filter(|_| !self.asks.is_idle()),
            self.throttle.deadline(now),
            self.throttle.remembers_until(now).filter(|_| self.connections == 0),
            self.shut_out_since.filter(|_| has_members).map(|since| since + UNREPORTED_MS),
        ])
    }

    /// Whether it has no connections, and no calls in flight or to make.
    pub fn is_unused(&self, context: &Context) -> bool {
        self.connections == 0
            && Lane::ALL.iter().all(|&lane| self.in_flight(lane) == 0 && !self.has_call(context, lane))
    }

    fn check_due(&self, context: &Context) -> Option<Ms> {
        self.grants.check_due().filter(|_| !self.is_checking && !context.draining)
    }
}
