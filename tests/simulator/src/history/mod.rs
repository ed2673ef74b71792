//! The checkers. They hold what clients asked and were told against what was really stored, which they see as it lands.

mod logs;
mod observer;
mod offsets;
mod reads;
mod settings;
mod tables;
mod transactions;
mod triggers;
mod writes;

use std::collections::BTreeMap;

pub use logs::{LogId, Policy};
pub use observer::{Sighting, fetch_directly, observe};
pub use offsets::Position;
pub use reads::fetch_request;
pub use tables::{check_table, open_table};
pub use transactions::TransactionId;
pub use triggers::Event;
use wadi_envelope::{Flush, TimedId};
use wadi_protocol::Uuid;
pub use writes::{Draft, RecordId};

use crate::mix::{Mix, Topic};
use crate::timeline::Ms;

#[derive(Default)]
pub struct History {
    skew_ms: Ms,
    /// Every topic that is known to have existed.
    topics: BTreeMap<Uuid, logs::Incarnation>,
    policies: BTreeMap<Topic, Policy>,
    stampings: BTreeMap<Uuid, settings::Stamping>,
    logs: BTreeMap<LogId, logs::Log>,
    records: Vec<writes::Sent>,
    flushes: BTreeMap<TimedId, Flush>,
    writers: usize,
    /// For each writer and log, the offsets of its acknowledged records.
    acknowledged: BTreeMap<(usize, LogId), BTreeMap<RecordId, i64>>,
    transactions: Vec<transactions::Transaction>,
    groups: offsets::Groups,
    deliveries: BTreeMap<LogId, triggers::Deliveries>,
    tables: tables::Tables,
    /// How far each consumer outside a group has read each partition of its topic.
    readers: BTreeMap<String, (Topic, BTreeMap<LogId, i64>)>,
}

impl History {
    pub fn new(mix: &Mix) -> Self {
        Self { skew_ms: mix.skew_ms, ..Self::default() }
    }

    pub fn clients_stopped(&mut self) {
        self.groups.may_expire = true;
    }

    /// Who has yet to catch up, once nobody writes any more.
    pub fn laggard(&self, mix: &Mix) -> Option<String> {
        self.live_logs().find_map(|(id, topic, log)| {
            let is_behind = |offset: Option<i64>| offset.unwrap_or(0).max(log.start) < log.end();
            let groups = mix.groups.iter().map(|group| group.name).filter(|_| topic == Topic::Events);
            let mut groups = groups.chain((mix.trigger == Some(topic)).then_some(triggers::GROUP));
            let mut readers = self.readers.iter().filter(|(_, (read, _))| *read == topic);
            let who = (log.first_open().map(|_| "an open transaction"))
                .or_else(|| (mix.lake?.topic == topic && self.table_lags(id)).then_some("the table"))
                .or_else(|| groups.find(|group| is_behind(self.groups.stored(group, id))))
                .or_else(|| readers.find(|(_, (_, at))| is_behind(at.get(&id).copied())).map(|(name, _)| &**name))?;
            Some(format!("{who} is stuck in {id}, which ends at {}", log.end()))
        })
    }
}
