//! When a tenant's next flush may start. Each one is billed, so the front gathers records for as long as that costs
//! their writers nothing but latency, and never while a writer is waiting for it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use crate::Options;
use crate::limits::Ms;
use crate::machine::ConnectionId;
use crate::machine::context::RequestId;
use crate::machine::deadlines::Deadlines;

/// Java, and every idempotent producer, stops sending at this many unanswered requests.
const WINDOW: u64 = 5;
/// A stream that pauses for this long has ended, or is waiting for its answers.
pub const SILENCE_MS: Ms = 50;
/// How long a client gets to fill its window again, once it has had its answers.
pub const REFILL_MS: Ms = 4;
/// How long the rest of a window waits for the flush that has its first part.
const REUNION_MS_MAX: Ms = 150;
/// A PUT and an invocation cost about as much as this many partitions' commits.
const FLUSH_WEIGHT: Ms = 8;
/// That of a flush over 12 partitions, which is followed by the longest wait.
const WEIGHT_MAX: Ms = 20;
/// The waits that a writer who was quiet is let off, so that a short burst is not slowed.
const CREDIT_MS: Ms = 3_000;
/// A request is held for at most this fraction of its time-out.
const PATIENCE_FRACTION: Ms = 4;

pub struct Pace {
    gap_ms: Ms,
    wait_ms_max: Ms,
    gap_ends_at: Ms,
    /// When the flushes so far will have been paid for by waiting.
    paid_at: Ms,
    /// The connections with requests since the last flush: when each needs the next, and the number of the first.
    due: Deadlines<ConnectionId>,
    first_waiting: BTreeMap<ConnectionId, u64>,
    /// Those that go on sending beyond a window, by when each is taken to have stopped.
    streams: Deadlines<ConnectionId>,
    /// Those whose window is full, and those whose window was at the last reply.
    blocked: BTreeSet<ConnectionId>,
    refilling: BTreeSet<ConnectionId>,
    refilled_at: Ms,
}

impl Pace {
    pub fn new(options: &Options) -> Self {
        Self {
            gap_ms: options.flush_pace_ms,
            wait_ms_max: options.flush_wait_ms_max,
            gap_ends_at: Ms::MIN,
            paid_at: Ms::MIN,
            due: Deadlines::default(),
            first_waiting: BTreeMap::new(),
            streams: Deadlines::default(),
            blocked: BTreeSet::new(),
            refilling: BTreeSet::new(),
            refilled_at: Ms::MIN,
        }
    }

    pub fn requested(&mut self, id: RequestId, first_unanswered: u64, deadline: Ms, now: Ms) {
        while self.streams.pop_due(now).is_some() {}
        let (connection, unanswered) = (id.connection, id.number + 1 - first_unanswered);
        let has_part_in_flight = first_unanswered < *self.first_waiting.entry(connection).or_insert(id.number);
        let is_patient = self.wait_ms_max > 0 && deadline - now >= PATIENCE_FRACTION * self.wait_ms_max;
        self.blocked.remove(&connection);
        let due = if is_patient && (unanswered > WINDOW || self.streams.get(&connection).is_some()) {
            self.streams.set(connection, now + SILENCE_MS);
            self.paid_at.min(now + SILENCE_MS)
        } else if unanswered == WINDOW && self.gap_ms > 0 {
            // A window that is split over two flushes stays split, and each part then waits out the other's gap.
            self.blocked.insert(connection);
            if has_part_in_flight { now + REUNION_MS_MAX } else { now }
        } else if self.refilling.contains(&connection) {
            self.refilled_at
        } else {
            now
        };
        self.due.set(connection, due);
    }

    /// `has_left_some` if batches that were ready did not fit.
    pub fn flushed(&mut self, partitions: usize, has_left_some: bool, now: Ms) {
        let wait_ms = self.wait_ms_max * (FLUSH_WEIGHT + partitions as Ms).min(WEIGHT_MAX) / WEIGHT_MAX;
        self.paid_at = if has_left_some { now } else { self.paid_at.clamp(now - CREDIT_MS, now) + wait_ms };
        self.gap_ends_at = now + self.gap_ms;
        self.due = Deadlines::default();
        self.first_waiting.clear();
    }

    /// For a connection whose batches could not join the flush that has just started.
    pub fn left_waiting(&mut self, connection: ConnectionId, now: Ms) {
        if self.streams.get(&connection).is_none() {
            self.due.set(connection, now);
        }
    }

    pub fn replied(&mut self, now: Ms) {
        (self.refilling, self.refilled_at) = (take(&mut self.blocked), now + REFILL_MS);
        for connection in &self.refilling {
            self.due.update(*connection, self.due.get(connection).map(|_| self.refilled_at));
        }
    }

    /// For a flush that is not full.
    pub fn next_start_at(&self, has_one_in_flight: bool) -> Ms {
        let due = self.due.next().unwrap_or(Ms::MIN);
        if has_one_in_flight { due.max(self.gap_ends_at) } else { due }
    }
}
