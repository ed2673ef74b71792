//! Shares the slots for one kind of call among tenants.
//!
//! A free slot goes to the tenant with the fewest calls in flight, and among equals in rotation. Some slots are only
//! for a tenant's first call, so a backlog can't fill them.

use std::collections::{BTreeMap, BTreeSet};

use crate::limits::Ms;
use crate::machine::context::TenantId;

/// How long after two tenants' calls have met the slots still count as shared.
const SHARED_MS: Ms = 10_000;

#[derive(Clone, Copy, Default, PartialEq)]
struct Seat {
    in_flight: usize,
    /// Its place in the rotation, if it has a call to make.
    ticket: Option<u64>,
}

#[derive(Default)]
pub struct Slots {
    /// The most that one tenant can have.
    cap: usize,
    /// The same, while other tenants are making calls too.
    shared_cap: usize,
    shared_until: Ms,
    last_served: Option<(TenantId, Ms)>,
    reserved: usize,
    seats: BTreeMap<TenantId, Seat>,
    waiting: BTreeSet<(usize, u64, TenantId)>,
    in_flight: usize,
    /// The calls in flight that are not their tenant's first.
    further: usize,
    tickets: u64,
}

impl Slots {
    pub fn new(cap: usize, shared_cap: usize, reserved: usize) -> Self {
        Self { cap, shared_cap, reserved, ..Self::default() }
    }

    pub fn update(&mut self, tenant: TenantId, in_flight: usize, has_call: bool) {
        let before = self.seats.remove(&tenant).unwrap_or_default();
        if let Some(ticket) = before.ticket {
            self.waiting.remove(&(before.in_flight, ticket, tenant));
        }
        self.in_flight = self.in_flight + in_flight - before.in_flight;
        self.further = self.further + in_flight.saturating_sub(1) - before.in_flight.saturating_sub(1);
        self.tickets += 1;
        let seat = Seat { in_flight, ticket: has_call.then(|| before.ticket.unwrap_or(self.tickets)) };
        self.waiting.extend(seat.ticket.map(|ticket| (in_flight, ticket, tenant)));
        if seat != Seat::default() {
            self.seats.insert(tenant, seat);
        }
    }

    /// The tenant that may make a call now. It loses its place, and is to be updated afterwards.
    pub fn next(&mut self, now: Ms) -> Option<TenantId> {
        let &(in_flight, _, tenant) = self.waiting.first()?;
        let cap = if now < self.shared_until { self.shared_cap } else { self.cap };
        if self.in_flight >= self.cap + self.reserved || (in_flight > 0 && self.further + 1 >= cap) {
            return None;
        }
        if self.last_served.replace((tenant, now)).is_some_and(|(last, then)| last != tenant && now < then + SHARED_MS)
        {
            self.shared_until = now + SHARED_MS;
        }
        self.update(tenant, in_flight, false);
        Some(tenant)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.seats.is_empty() && self.waiting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts the flood's calls until it is refused, and says how many it then has in flight.
    fn flood(slots: &mut Slots, now: Ms) -> usize {
        let mut in_flight = 0;
        slots.update(1, in_flight, true);
        while slots.next(now).is_some() {
            in_flight += 1;
            slots.update(1, in_flight, true);
        }
        in_flight
    }

    #[test]
    fn a_flood_is_held_to_the_shared_cap_only_while_another_tenant_is_active() {
        let mut slots = Slots::new(8, 1, 4);
        assert_eq!(flood(&mut slots, 0), 8);

        slots.update(2, 0, true);
        assert_eq!(slots.next(1), Some(2));

        assert_eq!(flood(&mut slots, 2), 1);
        assert_eq!(flood(&mut slots, 2 + SHARED_MS), 8);
    }
}
