//! All connections, and the memory that they share.
//!
//! Unanswered requests free their memory by themselves, so when there are too many it is enough to stop reading.
//! Partial requests do not: when they fill their budget, they take turns to be finished, oldest first, and one that
//! wastes its turn is closed. A connection within its allowance is read regardless.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;

use tracing::{debug, warn};

use super::connection::{Connection, Event, Usage};
use super::context::Context;
use super::deadlines::{Deadlines, earliest};
use super::{ConnectionId, Peer};
use crate::limits::{CONNECTION_ALLOWANCE_BYTES, CROWDED_STALL_MS, Ms, STALL_MS};

/// One connection's unanswered requests may take this fraction of the budget.
const SHARES: usize = 4;

/// The right to go on reading one request beyond the budget.
#[derive(Clone, Copy)]
struct Turn {
    /// When the request began, and on which connection.
    request: (Ms, ConnectionId),
    deadline: Ms,
}

#[derive(Default)]
pub struct Connections {
    all: BTreeMap<ConnectionId, (Connection, Usage)>,
    to_review: BTreeSet<ConnectionId>,
    budget_bytes: usize,
    used: Usage,
    /// Those that are not read only because a budget is used up.
    starved: BTreeSet<ConnectionId>,
    /// Those that could use a turn, by the age of their partial request.
    partial_since: Deadlines<ConnectionId>,
    turn: Option<Turn>,
    unwritten_since: Deadlines<ConnectionId>,
    silence_deadlines: Deadlines<ConnectionId>,
}

impl Connections {
    pub fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, ..Self::default() }
    }

    pub fn open(&mut self, id: ConnectionId, peer: Peer, now: Ms) {
        self.all.insert(id, (Connection::new(id, peer, now), Usage::default()));
        self.to_review.insert(id);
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
    pub fn review_next(&mut self, context: &mut Context, events: &mut Vec<Event>) -> bool {
        if self.to_review.is_empty() {
            self.share_out(context.now);
        }
        let Some(id) = self.to_review.pop_first() else { return false };
        let Some((connection, charged)) = self.all.get_mut(&id) else { return true };
        connection.progress(context, events);

        let usage = connection.usage();
        let before = replace(charged, usage);
        self.used.unanswered = self.used.unanswered + usage.unanswered - before.unanswered;
        self.used.partial = self.used.partial + usage.partial - before.partial;
        self.used.unwritten = self.used.unwritten + usage.unwritten - before.unwritten;

        let wants_to_read = !context.draining && connection.wants_to_read(self.budget_bytes / SHARES);
        let needs_budget = wants_to_read && usage.unanswered + usage.partial >= CONNECTION_ALLOWANCE_BYTES;
        let has_turn = self.turn.is_some_and(|turn| turn.request.1 == id);
        let is_starved = needs_budget
            && (self.used.unanswered >= self.budget_bytes || (self.used.partial >= self.budget_bytes && !has_turn));
        connection.set_reading(context, wants_to_read && !is_starved);
        if is_starved {
            self.starved.insert(id);
        } else {
            self.starved.remove(&id);
        }

        self.partial_since.update(id, connection.partial_since().filter(|_| needs_budget));
        self.unwritten_since.update(id, connection.unwritten_since());
        self.silence_deadlines.update(id, connection.silence_deadline());
        if connection.is_finished() {
            self.all.remove(&id);
        }
        true
    }

    /// Gives the starved what memory has come free.
    fn share_out(&mut self, now: Ms) {
        let oldest = self.partial_since.first().copied();
        if self.starved.is_empty() || self.used.unanswered >= self.budget_bytes {
            self.turn = self.turn.filter(|turn| self.starved.is_empty() && Some(turn.request) == oldest);
        } else if self.used.partial < self.budget_bytes {
            self.turn = None;
            self.to_review.append(&mut self.starved);
        } else if self.turn.map(|turn| turn.request) != oldest {
            self.to_review.extend(self.turn.map(|turn| turn.request.1));
            self.to_review.extend(oldest.map(|(_, id)| id));
            self.turn = oldest.map(|request| Turn { request, deadline: now + CROWDED_STALL_MS });
        }
    }

    pub fn expire(&mut self, context: &mut Context) {
        let now = context.now;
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
        let stalled_since = now - self.write_stall_ms();
        while let Some(id) = self.unwritten_since.pop_due(stalled_since) {
            self.with(id, |connection| {
                if connection.unwritten_since().is_some_and(|since| since <= stalled_since) {
                    warn!(client = %connection.peer.address, "closing a connection: it does not read its responses");
                    connection.cut();
                }
            });
        }
        if self.turn_deadline().is_some_and(|deadline| deadline <= now)
            && let Some(Turn { request: (_, id), .. }) = self.turn.take()
        {
            self.with(id, |connection| {
                warn!(client = %connection.peer.address, "closing a connection: its slow request holds up others");
                connection.cut();
            });
        }
    }

    pub fn deadline(&self) -> Option<Ms> {
        let write_deadline = self.unwritten_since.next().map(|since| since + self.write_stall_ms());
        earliest([self.silence_deadlines.next(), write_deadline, self.turn_deadline()])
    }

    fn turn_deadline(&self) -> Option<Ms> {
        self.turn.filter(|_| !self.starved.is_empty()).map(|turn| turn.deadline)
    }

    fn write_stall_ms(&self) -> Ms {
        if self.has_too_much_unwritten() { CROWDED_STALL_MS } else { STALL_MS }
    }

    pub fn has_too_much_unwritten(&self) -> bool {
        self.used.unwritten >= self.budget_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}
