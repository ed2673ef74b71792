//! A trigger's deliveries: committed records only, in order, each at least once, and one batch at a time.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::Value;

use super::{History, LogId};
use crate::timeline::{Ms, now};
use crate::trace::{self, ensure};

pub const GROUP: &str = "wadi-trigger-hook";

/// Two clocks that are further apart than this may both think that they hold a lease.
const LEASE_MARGIN_MS: Ms = 3_000;

/// A delivery, as it reaches the target.
pub struct Event {
    pub id: String,
    pub json: Bytes,
    pub is_taken: bool,
    pub busy_until: Ms,
}

#[derive(Default)]
pub struct Deliveries {
    /// The target has taken all that it is owed below this offset.
    taken_to: i64,
    busy_until: Ms,
}

impl History {
    pub(super) fn delivered(&mut self, event: &Event) {
        trace::count("deliveries", if event.is_taken { "taken" } else { "refused" });
        let Some((id, values)) = parse(event) else {
            return trace::fail("garbled-record", format!("the event {} can't be read", event.id));
        };
        let Some((first, last)) = values.first().zip(values.last()).map(|(first, last)| (first.0, last.0)) else {
            return trace::fail("garbled-record", format!("the event {} is empty", event.id));
        };
        if self.log(id).has_unseen() {
            return;
        }
        let recognise = |(offset, value): &(i64, Option<Bytes>)| {
            let record = self.logs.get(&id).and_then(|log| log.cell(*offset)).and_then(|cell| cell.record);
            (*offset, record.filter(|record| self.records[*record].value == *value))
        };
        let seen: Vec<_> = values.iter().map(recognise).collect();
        let start = self.log(id).start;
        let Deliveries { taken_to, busy_until } = self.deliveries.entry(id).or_default();
        let is_alone = *busy_until <= now() || 2 * self.skew_ms >= LEASE_MARGIN_MS;
        ensure!(is_alone, "two-runners", "{} began while the target was busy with {id}", event.id);
        let from = first.min(start.max(*taken_to));
        *busy_until = event.busy_until;
        if event.is_taken {
            *taken_to = (last + 1).max(*taken_to);
        }
        self.check_read("the trigger", id, from..last + 1, true, &seen);
    }

    pub(super) fn trigger_advanced(&mut self, id: LogId, from: i64, to: i64) {
        ensure!(from <= to, "rewound-offset", "the trigger went from {from} back to {to} in {id}");
        let taken_to = self.deliveries.get(&id).map_or(0, |deliveries| deliveries.taken_to).max(self.log(id).start);
        if self.is_alive(id.topic_id) {
            self.check_read("the trigger's offset", id, taken_to..to, true, &[]);
        }
    }
}

/// A record's offset and value.
type Delivered = (i64, Option<Bytes>);

fn parse(event: &Event) -> Option<(LogId, Vec<Delivered>)> {
    let mut place = event.id.split('_').skip(2);
    let id = LogId { topic_id: place.next()?.parse().ok()?, partition: place.next()?.parse().ok()? };
    let json: Value = serde_json::from_slice(&event.json).ok()?;
    let record = |record: &Value| {
        let value = record["value"].as_str().map(|text| BASE64_STANDARD.decode(text)).transpose().ok()?;
        Some((record["offset"].as_i64()?, value.map(Bytes::from)))
    };
    Some((id, json["records"].as_object()?.values().next()?.as_array()?.iter().map(record).collect::<Option<_>>()?))
}
