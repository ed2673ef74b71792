//! One tenant's leases: the answers that the front may repeat. A lease ends when one of its watches is seen to change.

mod reading;
mod tails;
mod trust;

use std::collections::BTreeMap;

use bytes::Bytes;
use wadi_envelope::{CHECKED_WATCHES_MAX, Growth, KafkaRequest, Lease, MemberTimer, Message, Watch};
use wadi_protocol::ApiKey;
use wadi_protocol::messages::fetch;

pub use self::reading::Progress;
use self::reading::Reading;
use self::tails::Tails;
use self::trust::Trust;
use super::context::Context;
use super::deadlines::{Deadlines, earliest};
use super::watches::{WatchIndex, Watches};
use super::{CallId, ConnectionId};
use crate::limits::{LEASE_OVERHEAD_BYTES, Ms, TENANT_SHARES, WATCH_OVERHEAD_BYTES};

type LeaseId = u64;

/// Bytes charged to the front's limits.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub leases: usize,
    pub tails: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    /// It has at most one lease for each API key.
    Connection(ConnectionId, i32),
    /// A user's name, and a request.
    User(String, Bytes),
}

enum Terms {
    Repeat { request: Bytes, response: Bytes, timer: Option<MemberTimer> },
    Read(Reading),
}

struct Held {
    holder: Holder,
    terms: Terms,
    watches: Vec<Watch>,
    asked_at: Ms,
    ends_at: Ms,
    /// How long it is kept unused, if it has no connection to end with.
    shared_for_ms: Option<Ms>,
    /// Every check from this call on has included it.
    stamp: CallId,
    bytes: usize,
}

/// A lease as it came, and what it came with.
pub struct Offer<'a> {
    pub lease: Lease,
    pub connection: ConnectionId,
    pub call: CallId,
    pub asked_at: Ms,
    pub request: &'a KafkaRequest,
    pub subject: Subject<'a>,
}

pub enum Subject<'a> {
    Response(&'a Bytes, Option<MemberTimer>),
    Fetch(&'a fetch::Request),
}

#[derive(Default)]
pub struct Leases {
    held: BTreeMap<LeaseId, Held>,
    by_holder: BTreeMap<Holder, LeaseId>,
    index: WatchIndex<LeaseId>,
    ends: Deadlines<LeaseId>,
    last_id: LeaseId,
    bytes: usize,
    tails: Tails,
    users: BTreeMap<ConnectionId, String>,
    /// The connections whose waiting fetch has to be looked at again, longest waiting first.
    pub stirred: Deadlines<ConnectionId>,
    trust: Trust,
}

/// All that the handlers may go by in a request.
fn identity(request: &KafkaRequest) -> Bytes {
    KafkaRequest { client_id: String::new(), resume: Bytes::new(), ..request.clone() }.encode_to_vec().into()
}

fn reader(connection: ConnectionId) -> Holder {
    Holder::Connection(connection, ApiKey::Fetch.code().into())
}

impl Leases {
    pub fn join(&mut self, connection: ConnectionId, user: String) {
        self.users.insert(connection, user);
    }

    pub fn leave(&mut self, connection: ConnectionId, now: Ms) {
        let own = Holder::Connection(connection, i32::MIN)..=Holder::Connection(connection, i32::MAX);
        while let Some((_, &id)) = self.by_holder.range(own.clone()).next() {
            self.end(id, now);
        }
        self.users.remove(&connection);
        self.stirred.cancel(&connection);
    }

    /// Keeps the lease, unless there is no room or it may be out of date already.
    pub fn take(&mut self, context: &Context, seen: &Watches, offer: Offer<'_>) {
        let Offer { lease, connection, call, asked_at, request, subject } = offer;
        let now = context.now;
        if seen.changed_during(call, &lease.watches) {
            return;
        }
        let (holder, terms, bytes) = match subject {
            Subject::Fetch(fetch) => {
                let Some(reading) = Reading::new(request.version as i16, fetch, &lease.logs) else { return };
                (reader(connection), Terms::Read(reading), lease.logs.len() * WATCH_OVERHEAD_BYTES)
            }
            Subject::Response(response, timer) => {
                let asked = identity(request);
                let holder = if lease.shared_for_ms.is_some() {
                    self.user(connection, asked.clone())
                } else {
                    Holder::Connection(connection, request.api_key)
                };
                let bytes = asked.len() + response.len();
                // Copied, or it would keep the whole of the reply that brought it in memory.
                (holder, Terms::Repeat { request: asked, response: Bytes::copy_from_slice(response), timer }, bytes)
            }
        };
        let watch_bytes: usize = lease.watches.iter().map(|watch| watch.key.len() + WATCH_OVERHEAD_BYTES).sum();
        let bytes = bytes + watch_bytes + LEASE_OVERHEAD_BYTES;
        let new_watches = lease.watches.iter().filter(|watch| !self.index.contains(watch)).count()
            + lease.logs.iter().filter(|log| self.tails.get(&log.head.key).is_none()).count();
        if self.bytes + bytes > context.options.lease_bytes / TENANT_SHARES
            || context.footprint.leases + bytes > context.options.lease_bytes
            || self.index.len() + self.tails.len() + new_watches > CHECKED_WATCHES_MAX
        {
            return;
        }

        self.last_id += 1;
        let id = self.last_id;
        // Before the lease that this replaces ends, so that the tails which they share are kept.
        for log in &lease.logs {
            let has_changed = seen.changed_during(call, std::slice::from_ref(&log.head));
            self.tails.follow(context, (connection, id), log, call, has_changed, &mut self.stirred);
        }
        if let Some(&replaced) = self.by_holder.get(&holder) {
            self.end(replaced, now);
        }
        let ends_at = lease.lasts_ms.map_or(Ms::MAX, |lasts_ms| asked_at.saturating_add(lasts_ms));
        let Lease { watches, shared_for_ms, .. } = lease;
        let held = Held { holder, terms, watches, asked_at, ends_at, shared_for_ms, stamp: context.next_call, bytes };
        self.index.add(id, &held.watches);
        self.by_holder.insert(held.holder.clone(), id);
        self.ends.update(id, held.kept_until(now));
        self.held.insert(id, held);
        self.bytes += bytes;
        self.trust.taken(context, call);
    }

    /// The response to a request other than a fetch, and the timer that came with it.
    pub fn repeat(
        &mut self,
        context: &Context,
        connection: ConnectionId,
        request: &KafkaRequest,
    ) -> Option<(Bytes, Option<MemberTimer>)> {
        if self.held.is_empty() {
            return None;
        }
        let asked = identity(request);
        let own = self.by_holder.get(&Holder::Connection(connection, request.api_key));
        let id = *own.or_else(|| self.by_holder.get(&self.user(connection, asked.clone())))?;
        let held = self.held.get(&id)?;
        match &held.terms {
            Terms::Repeat { request, response, timer }
                if *request == asked && context.now < self.trust.until(context, held) =>
            {
                self.trust.rely_on(held);
                self.ends.update(id, held.kept_until(context.now));
                Some((response.clone(), timer.clone()))
            }
            // Whatever becomes of a different commit, the old one is no longer a repeat.
            _ => {
                self.end(id, context.now);
                None
            }
        }
    }

    pub fn may_read(&self, connection: ConnectionId) -> bool {
        self.by_holder.contains_key(&reader(connection))
    }

    /// `None` if the handlers have to be asked. Otherwise also gives the time at which that may become so.
    pub fn read(
        &mut self,
        context: &Context,
        connection: ConnectionId,
        version: i16,
        request: &fetch::Request,
        may_wait: bool,
    ) -> Option<(Progress, Ms)> {
        let held = self.held.get(self.by_holder.get(&reader(connection))?)?;
        let Terms::Read(reading) = &held.terms else { return None };
        let (progress, overdue_at) = reading.read(&self.tails, version, request, may_wait)?;
        let good_until = Some(self.trust.until(context, held).min(overdue_at)).filter(|until| context.now < *until)?;
        self.trust.rely_on(held);
        Some((progress, good_until))
    }

    pub fn changed(&mut self, context: &Context, change: &Watch) {
        for id in self.index.affected_by(change) {
            self.end(id, context.now);
        }
        self.tails.changed(context, change, &mut self.stirred);
    }

    /// `sent` gives the records of a batch of the flush, by its position.
    pub fn grow(&mut self, context: &Context, call: CallId, growth: &Growth, sent: impl Fn(u32) -> Option<Bytes>) {
        self.tails.grow(context, call, growth, sent, &mut self.stirred);
    }

    /// Something may have changed unannounced, so a check is due.
    pub fn doubt(&mut self, context: &Context) {
        self.trust.doubt(context, !self.held.is_empty());
    }

    pub fn end_all(&mut self, now: Ms) {
        while let Some(&id) = self.held.keys().next() {
            self.end(id, now);
        }
    }

    pub fn expire(&mut self, now: Ms) {
        while let Some(id) = self.ends.pop_due(now) {
            self.end(id, now);
        }
        self.tails.expire(now);
    }

    pub fn deadline(&self, now: Ms) -> Option<Ms> {
        earliest([self.ends.next(), self.tails.deadline(), self.stirred.first().map(|_| now)])
    }

    /// When the next check is due, and the time between checks.
    pub fn check_due(&self, context: &Context) -> Option<(Ms, Ms)> {
        self.trust.check_due(context)
    }

    pub fn watches(&self, now: Ms) -> Vec<Watch> {
        self.index.watches().chain(self.tails.watches(now)).collect()
    }

    /// The changes that the check found have been applied.
    pub fn confirm(&mut self, call: CallId, made_at: Ms, has_waiting_fetches: bool) {
        self.trust.confirm(call, made_at, has_waiting_fetches);
    }

    pub fn footprint(&self) -> Footprint {
        Footprint { leases: self.bytes, tails: self.tails.bytes() }
    }

    fn user(&self, connection: ConnectionId, request: Bytes) -> Holder {
        Holder::User(self.users.get(&connection).cloned().unwrap_or_default(), request)
    }

    fn end(&mut self, id: LeaseId, now: Ms) {
        let Some(Held { holder, terms, watches, bytes, .. }) = self.held.remove(&id) else { return };
        self.by_holder.remove(&holder);
        self.index.remove(id, &watches);
        self.ends.cancel(&id);
        self.bytes -= bytes;
        if let (Holder::Connection(connection, _), Terms::Read(reading)) = (holder, terms) {
            reading.heads().for_each(|head| self.tails.leave((connection, id), head));
            self.stirred.set_if_absent(connection, now);
        }
        if self.held.is_empty() {
            self.trust.all_ended();
        }
    }
}

impl Held {
    fn kept_until(&self, used_at: Ms) -> Option<Ms> {
        let unused_at = self.shared_for_ms.map(|ms| used_at.saturating_add(ms));
        earliest([unused_at, (self.ends_at < Ms::MAX).then_some(self.ends_at)])
    }
}
