//! All connections, and their time limits. One that is within its allowance is read however short memory is.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;

use tracing::{debug, warn};

use super::connection::Connection;
use super::context::Context;
use super::deadlines::{Deadlines, earliest};
use super::login::{Access, Lobby, Logins, Source};
use super::memory::{Claim, Memory, Usage};
use super::tenants::Tenants;
use super::{ConnectionId, Output, Peer};
use crate::limits::{CONNECTION_ALLOWANCE_BYTES, CROWDED_STALL_MS, Ms, STALL_MS};

/// One connection's unanswered requests may take this fraction of the budget.
const SHARES: usize = 4;

#[derive(Default)]
pub struct Connections {
    /// Each with what its tenant has been charged for it.
    all: BTreeMap<ConnectionId, (Box<Connection>, Usage)>,
    to_review: BTreeSet<ConnectionId>,
    memory: Memory,
    lobby: Lobby,
    unwritten_since: Deadlines<ConnectionId>,
    silence_deadlines: Deadlines<ConnectionId>,
    login_deadlines: Deadlines<ConnectionId>,
}

impl Connections {
    pub fn new(budget_bytes: usize) -> Self {
        Self { memory: Memory::new(budget_bytes), ..Self::default() }
    }

    pub fn open(&mut self, context: &mut Context, tenants: &mut Tenants, id: ConnectionId, peer: Peer) {
        let access = if Access::is_needed(&context.options, &peer) {
            Ok(Access::stranger(context.now))
        } else {
            tenants.join_default(context).map(Access::without_login)
        };
        match access {
            Ok(access) => {
                self.all.insert(id, (Box::new(Connection::new(id, peer, access, context.now)), Usage::default()));
                self.to_review.insert(id);
            }
            Err(cause) => {
                warn!(client = %peer.address, "closing a connection: {cause}");
                context.outputs.push(Output::Close(id));
            }
        }
    }

    /// Changes a connection, if it is still there, and has it reviewed.
    pub fn with(&mut self, id: ConnectionId, change: impl FnOnce(&mut Connection)) {
        if let Some((connection, _)) = self.all.get_mut(&id) {
            change(connection);
            self.to_review.insert(id);
        }
    }

    pub fn review_all(&mut self) {
        self.to_review.extend(self.all.keys());
    }

    /// Lets one connection act on what has changed. False when none needs to.
    pub fn review_next(&mut self, context: &mut Context, tenants: &mut Tenants, logins: &mut Logins) -> bool {
        if self.to_review.is_empty() {
            self.memory.share_out(tenants, &mut self.to_review, context.now);
        }
        let Some(id) = self.to_review.pop_first() else { return false };
        let Some((connection, charged)) = self.all.get_mut(&id) else { return true };
        let tenant_id = connection.access.tenant;
        let mut tenant = tenant_id.and_then(|id| tenants.touch(id));
        connection.progress(context, tenant.as_deref_mut(), logins);

        let usage = connection.usage();
        let wants_to_read = !context.draining && connection.wants_to_read(context.options.budget_bytes / SHARES);
        let is_starved = tenant_id.is_some_and(|tenant| {
            let claim = Claim {
                before: replace(charged, usage),
                usage,
                needs_budget: wants_to_read && usage.unanswered + usage.partial >= CONNECTION_ALLOWANCE_BYTES,
                partial_since: connection.partial_since(),
                unwritten_since: connection.unwritten_since(),
            };
            self.memory.claim(tenant, id, claim)
        });
        connection.set_reading(context, wants_to_read && !is_starved);

        let is_in_lobby = tenant_id.is_none() && !connection.is_closed();
        let bytes = usage.unanswered + usage.partial + usage.unwritten;
        self.lobby.update(Source::of(&connection.peer), id, is_in_lobby.then_some(bytes));
        self.unwritten_since.update(id, connection.unwritten_since());
        self.silence_deadlines.update(id, connection.silence_deadline());
        self.login_deadlines.update(id, connection.access.deadline().filter(|_| !connection.is_closed()));
        if connection.is_finished() {
            self.all.remove(&id);
            if let Some(tenant) = tenant {
                tenant.leave(id, context.now);
            }
        }
        while let Some(id) = self.lobby.shed(context.options.lobby_bytes) {
            self.with(id, |connection| {
                warn!(client = %connection.peer.address, "closing a connection: too many have not logged in");
                connection.evict();
            });
        }
        true
    }

    pub fn expire(&mut self, now: Ms) {
        while let Some(id) = self.login_deadlines.pop_due(now) {
            self.to_review.insert(id);
        }
        while let Some(id) = self.silence_deadlines.pop_due(now) {
            self.with(id, |connection| {
                // Bytes may have come since the timer was set.
                if connection.silence_deadline().is_some_and(|deadline| deadline <= now) {
                    let client = connection.peer.address;
                    match connection.partial_since() {
                        Some(_) => warn!(%client, "closing a connection: it stopped in the middle of a request"),
                        None => debug!(%client, "closing an idle connection"),
                    }
                    connection.cut();
                }
            });
        }
        while let Some(id) = self.unwritten_since.pop_due(now - STALL_MS) {
            self.cut_if_not_read_since(id, now - STALL_MS);
        }
        while let Some(id) = self.memory.pop_slow_reader(now) {
            self.cut_if_not_read_since(id, now - CROWDED_STALL_MS);
        }
        if let Some(id) = self.memory.pop_slow_writer(now) {
            self.with(id, |connection| {
                warn!(client = %connection.peer.address, "closing a connection: its slow request holds up others");
                connection.cut();
            });
        }
    }

    fn cut_if_not_read_since(&mut self, id: ConnectionId, stalled_since: Ms) {
        self.with(id, |connection| {
            if connection.unwritten_since().is_some_and(|since| since <= stalled_since) {
                warn!(client = %connection.peer.address, "closing a connection: it does not read its responses");
                connection.cut();
            }
        });
    }

    pub fn deadline(&self) -> Option<Ms> {
        let write_deadline = self.unwritten_since.next().map(|since| since + STALL_MS);
        earliest([self.silence_deadlines.next(), self.login_deadlines.next(), write_deadline, self.memory.deadline()])
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    #[cfg(test)]
    pub fn hold_nothing(&self) -> bool {
        self.all.is_empty() && self.memory.is_empty() && self.lobby.is_empty()
    }
}
