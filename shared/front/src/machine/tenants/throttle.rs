//! A tenant's rate quotas. A request starts only while the quotas that it draws on are not overdrawn. Until then its
//! connection is muted, so a client gains nothing by ignoring its throttle time or by opening more connections.

use std::collections::BTreeMap;

use wadi_envelope::Quotas;
use wadi_protocol::ApiKey;

use crate::limits::Ms;
use crate::machine::ConnectionId;
use crate::machine::bucket::Bucket;
use crate::machine::deadlines::Deadlines;

/// Which byte quota a request draws on. All draw on the request quota.
#[derive(Clone, Copy, PartialEq)]
pub enum Draw {
    BytesIn,
    BytesOut,
    Neither,
}

impl Draw {
    const ALL: [Self; 3] = [Self::BytesIn, Self::BytesOut, Self::Neither];

    pub fn of(api: ApiKey) -> Self {
        match api {
            ApiKey::Produce => Self::BytesIn,
            ApiKey::Fetch => Self::BytesOut,
            _ => Self::Neither,
        }
    }
}

#[derive(Default)]
pub struct Throttle {
    quotas: Quotas,
    bytes_in: Option<Bucket>,
    bytes_out: Option<Bucket>,
    requests: Option<Bucket>,
    /// For each kind of draw, the muted connections by ticket.
    muted: [Deadlines<ConnectionId>; 3],
    /// The size of the request that each of them waits to start.
    sizes: BTreeMap<ConnectionId, usize>,
    tickets: i64,
}

impl Throttle {
    pub fn quotas(&self) -> Quotas {
        self.quotas
    }

    /// A tenant may save up one second's worth.
    pub fn set_quotas(&mut self, quotas: Quotas, now: Ms) {
        self.quotas = quotas;
        for (bucket, rate) in [
            (&mut self.bytes_in, quotas.bytes_in_per_second),
            (&mut self.bytes_out, quotas.bytes_out_per_second),
            (&mut self.requests, quotas.requests_per_second),
        ] {
            match (bucket.as_mut(), rate) {
                (Some(bucket), Some(rate)) => bucket.resize(rate, rate, now),
                _ => *bucket = rate.map(|rate| Bucket::full(rate, rate, now)),
            }
        }
    }

    /// Charges for a request, or mutes its connection until `release` has done so.
    pub fn admit(&mut self, connection: ConnectionId, draw: Draw, size: usize, now: Ms) -> bool {
        let may_start = self.muted[draw as usize].first().is_none() && self.clear_at(draw, now) <= now;
        if may_start {
            self.charge(draw, size, now);
        } else {
            self.tickets += 1;
            self.muted[draw as usize].set(connection, self.tickets);
            self.sizes.insert(connection, size);
        }
        may_start
    }

    /// The connection that has waited longest of those that may go on.
    pub fn release(&mut self, now: Ms) -> Option<ConnectionId> {
        let firsts = Draw::ALL.into_iter().filter_map(|draw| Some((*self.muted[draw as usize].first()?, draw)));
        let clear = firsts.filter(|(_, draw)| self.clear_at(*draw, now) <= now);
        let ((_, connection), draw) = clear.min_by_key(|(first, _)| *first)?;
        let size = self.cancel(connection)?;
        self.charge(draw, size, now);
        Some(connection)
    }

    /// Gives the size of the request that waited, if any did.
    pub fn cancel(&mut self, connection: ConnectionId) -> Option<usize> {
        self.muted.iter_mut().for_each(|muted| muted.cancel(&connection));
        self.sizes.remove(&connection)
    }

    /// Charges for a response, and gives its throttle time.
    pub fn respond(&mut self, draw: Draw, size: usize, now: Ms) -> i32 {
        if let (Draw::BytesOut, Some(bucket)) = (draw, &mut self.bytes_out) {
            bucket.take(size, now);
        }
        i32::try_from(self.clear_at(draw, now) - now).unwrap_or(i32::MAX)
    }

    pub fn deadline(&self, now: Ms) -> Option<Ms> {
        let awaited = Draw::ALL.into_iter().filter(|draw| self.muted[*draw as usize].first().is_some());
        awaited.map(|draw| self.clear_at(draw, now)).min()
    }

    /// Until then, forgetting the tenant would reward it for reconnecting.
    pub fn remembers_until(&self, now: Ms) -> Option<Ms> {
        let buckets = [&self.bytes_in, &self.bytes_out, &self.requests].into_iter().flatten();
        buckets.map(|bucket| bucket.full_at(now)).max().filter(|at| *at > now)
    }

    fn charge(&mut self, draw: Draw, size: usize, now: Ms) {
        if let Some(bucket) = &mut self.requests {
            bucket.take(1, now);
        }
        if let (Draw::BytesIn, Some(bucket)) = (draw, &mut self.bytes_in) {
            bucket.take(size, now);
        }
    }

    fn clear_at(&self, draw: Draw, now: Ms) -> Ms {
        let bytes = match draw {
            Draw::BytesIn => &self.bytes_in,
            Draw::BytesOut => &self.bytes_out,
            Draw::Neither => &None,
        };
        [bytes, &self.requests].into_iter().flatten().map(|bucket| bucket.holds_at(0, now)).max().unwrap_or(now)
    }
}
