//! For how long leases are trusted, and when they must be checked. Word of a change can be lost, so a lease is trusted
//! only for a while after the handlers last read its items.

use super::Held;
use crate::limits::{CHECK_MS, LEASE_POLL_MS_MIN, Ms};
use crate::machine::CallId;
use crate::machine::context::Context;
use crate::machine::deadlines::earliest;

/// A check that takes this long, or a fifth of the time between two, does not interrupt the repeats.
const GRACE_MS_MIN: Ms = 1_000;

#[derive(Default)]
pub(super) struct Trust {
    /// The last check that succeeded, and when it was made.
    checked: Option<(CallId, Ms)>,
    /// How old the oldest lease is that has been relied on since. If none has, no check is needed.
    relied_on: Option<Ms>,
    /// A change may have been missed before this call, and no check has looked since.
    doubted: Option<CallId>,
    /// A lease from a call before this one is in doubt when it comes.
    first_trusted_call: CallId,
    last_taken_at: Ms,
}

impl Trust {
    /// A lease has come with the reply to `call`.
    pub(super) fn taken(&mut self, context: &Context, call: CallId) {
        self.last_taken_at = context.now;
        // Refusing it instead would keep an overloaded front, whose calls time out, from ever getting rid of calls.
        if call < self.first_trusted_call {
            self.doubted = Some(context.next_call);
        }
    }

    pub(super) fn until(&self, context: &Context, held: &Held) -> Ms {
        let interval_ms = longest_interval_ms(context);
        held.ends_at.min(self.confirmed_at(held) + interval_ms + (interval_ms / 5).max(GRACE_MS_MIN))
    }

    pub(super) fn rely_on(&mut self, held: &Held) {
        self.relied_on = earliest([self.relied_on, Some(self.confirmed_at(held))]);
    }

    pub(super) fn doubt(&mut self, context: &Context, has_leases: bool) {
        self.first_trusted_call = context.next_call;
        self.doubted = has_leases.then_some(context.next_call);
    }

    /// A front that hears no notices looks often after a new lease, which is a sign that things are moving, and backs
    /// off.
    pub(super) fn check_due(&self, context: &Context) -> Option<(Ms, Ms)> {
        if self.doubted.is_some() {
            // However often there is reason to doubt.
            return Some((self.checked.map_or(context.now, |(_, made_at)| made_at + LEASE_POLL_MS_MIN), 0));
        }
        let since = self.relied_on?;
        let longest_ms = longest_interval_ms(context);
        let backed_off_ms = ((since - self.last_taken_at) / 2).max(LEASE_POLL_MS_MIN).min(longest_ms);
        let interval_ms = if context.hears_notices { longest_ms } else { backed_off_ms };
        Some((since + interval_ms, interval_ms))
    }

    pub(super) fn confirm(&mut self, call: CallId, made_at: Ms, has_waiting_fetches: bool) {
        self.checked = Some((call, made_at));
        self.relied_on = self.relied_on.and(has_waiting_fetches.then_some(made_at));
        self.doubted.take_if(|doubted| *doubted <= call);
    }

    /// With no lease left, there is nothing to check.
    pub(super) fn all_ended(&mut self) {
        (self.relied_on, self.doubted) = (None, None);
    }

    /// When the handlers last read its items.
    fn confirmed_at(&self, held: &Held) -> Ms {
        self.checked.filter(|(call, _)| held.stamp <= *call).map_or(held.asked_at, |(_, made_at)| made_at)
    }
}

fn longest_interval_ms(context: &Context) -> Ms {
    if context.hears_notices { CHECK_MS } else { context.options.poll_ms_max }
}
