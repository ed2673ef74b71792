//! Shares the slots for one kind of call among tenants.
//!
//! A free slot goes to the tenant with the fewest calls in flight, and among equals in rotation. Some slots are only
//! for a tenant's first call, so a backlog can't fill them.

use std::collections::{BTreeMap, BTreeSet};

use crate::machine::context::TenantId;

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
    reserved: usize,
    seats: BTreeMap<TenantId, Seat>,
    waiting: BTreeSet<(usize, u64, TenantId)>,
    in_flight: usize,
    /// The calls in flight that are not their tenant's first.
    further: usize,
    tickets: u64,
}

impl Slots {
    pub fn new(cap: usize, reserved: usize) -> Self {
        Self { cap, reserved, ..Self::default() }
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
    pub fn next(&mut self) -> Option<TenantId> {
        let &(in_flight, _, tenant) = self.waiting.first()?;
        if self.in_flight >= self.cap + self.reserved || (in_flight > 0 && self.further + 1 >= self.cap) {
            return None;
        }
        self.update(tenant, in_flight, false);
        Some(tenant)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.seats.is_empty() && self.waiting.is_empty()
    }
}
