//! The session timers of the group members that this front serves.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use wadi_envelope::MemberTimer;

use super::ConnectionId;
use super::context::{Context, RequestId};
use super::deadlines::Deadlines;
use crate::limits::Ms;

/// How late a call whose reply was lost may still write: AWS takes a signed request for this long. The call's deadline
/// is no bound, since a write that began in time may stall, and the function's clock may be behind.
const DOUBT_MS: Ms = 15 * 60_000;
/// How often a member that may still come back is reported again.
const DOUBTED_REPORT_MS: Ms = 60_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub group_id: String,
    pub member_id: String,
}

struct Timer {
    timeout_ms: Ms,
    runs_out_at: Ms,
    failed_reports: u32,
    /// Until then a call whose reply was lost may still put the member in its group.
    doubted_until: Ms,
}

/// A member does not expire while one of its requests is in the front.
struct Hold {
    member: Member,
    /// Whether the timer starts afresh when the request ends, even if no handler says so.
    restarts: bool,
}

#[derive(Default)]
pub struct Members {
    timers: BTreeMap<Member, Timer>,
    /// How many timers there are of each length.
    timeouts: BTreeMap<Ms, usize>,
    /// Of the timers that are not held.
    deadlines: Deadlines<Member>,
    unreported: BTreeSet<Member>,
    holds: BTreeMap<RequestId, Hold>,
    hold_counts: BTreeMap<Member, usize>,
}

impl Members {
    pub fn hold(&mut self, request: RequestId, member: Member, now: Ms) {
        self.release(request, now);
        self.deadlines.cancel(&member);
        self.unreported.remove(&member);
        *self.hold_counts.entry(member.clone()).or_default() += 1;
        self.holds.insert(request, Hold { member, restarts: false });
    }

    /// For a request that was parked or that failed: the member was alive, and the wait was not its fault.
    pub fn restart_on_release(&mut self, request: RequestId) {
        if let Some(hold) = self.holds.get_mut(&request) {
            hold.restarts = true;
        }
    }

    pub fn release(&mut self, request: RequestId, now: Ms) {
        let Some(Hold { member, restarts }) = self.holds.remove(&request) else { return };
        count_down(&mut self.hold_counts, member.clone());
        if let Some(timer) = self.timers.get_mut(&member) {
            if restarts {
                timer.runs_out_at = now + timer.timeout_ms;
            }
            let at = timer.runs_out_at;
            self.schedule(member, at);
        }
    }

    /// For the requests that a connection dropped before they started.
    pub fn release_all(&mut self, connection: ConnectionId, now: Ms) {
        while let Some((&request, _)) = self.holds.range(RequestId::all_of(connection)).next() {
            self.release(request, now);
        }
    }

    /// Applies the timer that came with the answer to this request.
    pub fn set(&mut self, request: RequestId, timer: MemberTimer, now: Ms) {
        let member = Member { group_id: timer.group_id, member_id: timer.member_id };
        let doubted = self.timers.get(&member).filter(|known| now < known.doubted_until);
        let doubted_until = doubted.map_or(0, |known| known.doubted_until);
        let timeout_ms = match doubted {
            // Nobody else would ever time a member that comes back after it has left.
            Some(known) if timer.timeout_ms <= 0 => known.timeout_ms,
            _ => timer.timeout_ms.min(i32::MAX.into()),
        };
        self.forget(&member);
        if timeout_ms > 0 {
            self.start(member.clone(), timeout_ms, now).doubted_until = doubted_until;
            // A first JoinGroup does not name its member.
            self.hold(request, member, now);
        }
    }

    /// The request's reply was lost, so a handler may have left its member to this front without saying so.
    pub fn presume(&mut self, request: RequestId, timeout_ms: Ms, now: Ms) {
        let Some(member) = self.holds.get(&request).map(|hold| hold.member.clone()) else { return };
        match self.timers.get_mut(&member) {
            Some(timer) => timer.doubted_until = now + DOUBT_MS,
            None => self.start(member, timeout_ms, now).doubted_until = now + DOUBT_MS,
        }
    }

    /// The group of a member whose timer has run out.
    pub fn pop_expired(&mut self, now: Ms) -> Option<String> {
        let member = self.deadlines.pop_due(now)?;
        let group_id = member.group_id.clone();
        self.unreported.insert(member);
        Some(group_id)
    }

    pub fn take_unreported(&mut self, group_id: &str) -> Vec<String> {
        let first = Member { group_id: group_id.to_owned(), member_id: String::new() };
        let of_group = self.unreported.range(first..).take_while(|member| member.group_id == group_id);
        let members: Vec<Member> = of_group.cloned().collect();
        members.iter().filter_map(|member| self.unreported.take(member)).map(|member| member.member_id).collect()
    }

    pub fn reported(&mut self, context: &mut Context, group_id: &str, member_ids: Vec<String>, succeeded: bool) {
        // One time for all of them, so that they share a call again.
        let mut retry_at = None;
        for member_id in member_ids {
            let member = Member { group_id: group_id.to_owned(), member_id };
            let Some(timer) = self.timers.get_mut(&member).filter(|timer| timer.runs_out_at <= context.now) else {
                continue;
            };
            if succeeded {
                let (doubted_until, timeout_ms) = (timer.doubted_until, timer.timeout_ms.max(DOUBTED_REPORT_MS));
                self.forget(&member);
                if context.now < doubted_until {
                    self.start(member.clone(), timeout_ms, context.now).doubted_until = doubted_until;
                    self.schedule(member, context.now + timeout_ms);
                }
            } else {
                let at = *retry_at.get_or_insert_with(|| context.retry_at(timer.failed_reports));
                timer.failed_reports = timer.failed_reports.saturating_add(1);
                self.schedule(member, at);
            }
        }
    }

    /// A front that has stopped reading heartbeats can't judge anyone.
    pub fn forget_timers(&mut self) {
        self.timers.clear();
        self.timeouts.clear();
        self.unreported.clear();
        self.deadlines = Deadlines::default();
    }

    pub fn smallest_timeout_ms(&self) -> Option<Ms> {
        self.timeouts.keys().next().copied()
    }

    pub fn deadline(&self) -> Option<Ms> {
        self.deadlines.next()
    }

    fn start(&mut self, member: Member, timeout_ms: Ms, now: Ms) -> &mut Timer {
        *self.timeouts.entry(timeout_ms).or_default() += 1;
        let timer = Timer { timeout_ms, runs_out_at: now + timeout_ms, failed_reports: 0, doubted_until: 0 };
        self.timers.entry(member).or_insert(timer)
    }

    fn schedule(&mut self, member: Member, at: Ms) {
        if !self.hold_counts.contains_key(&member) {
            self.deadlines.set(member, at);
        }
    }

    fn forget(&mut self, member: &Member) {
        if let Some(timer) = self.timers.remove(member) {
            count_down(&mut self.timeouts, timer.timeout_ms);
            self.deadlines.cancel(member);
            self.unreported.remove(member);
        }
    }
}

fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}
