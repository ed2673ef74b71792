//! What an operator chooses, and what differs between the two shapes.

use crate::Activity;
use crate::limits::{CALL_SLOT_BYTES, MEMORY_MIB, MIB, Ms, POLL_MS_MAX};

/// Not `Debug`, because it holds a secret.
#[derive(Clone)]
pub struct Options {
    /// Whether every connection has to log in.
    pub authentication: bool,
    /// The SASL mechanisms on offer. By default, all of [`wadi_envelope::MECHANISMS`] but OAUTHBEARER.
    pub mechanisms: Vec<&'static str>,
    /// Shows the handlers that this front may vouch for client certificates.
    pub front_secret: Option<String>,
    /// Kafka's `connections.max.reauth.ms`: how long a SASL login lasts at most.
    pub session_ms_max: Option<Ms>,
    /// Is kept told whether any client is connected.
    pub activity: Activity,
    pub observer: Option<std::sync::Arc<dyn crate::Observer>>,
    /// Whether the front repeats the answers that the handlers lease to it.
    pub(crate) leases: bool,
    /// How far polls back off.
    pub(crate) poll_ms_max: Ms,
    /// There are three budgets of this size: unanswered requests, partly received ones, and unwritten responses.
    pub(crate) budget_bytes: usize,
    /// What all connections that have not logged in may hold together.
    pub(crate) lobby_bytes: usize,
    pub(crate) lease_bytes: usize,
    /// For the batches that are kept for consumers at the ends of partitions.
    pub(crate) tail_bytes: usize,
    /// For each kind of call, the slots beyond its cap that are kept for tenants with no such call in flight.
    pub(crate) reserved_calls_max: usize,
    pub(crate) flushes_in_flight_max: usize,
    /// The same while several tenants write. One process has one queue to its store, which a flood must not fill.
    pub(crate) shared_flushes_in_flight_max: usize,
    /// How many unsettled flushes may hold the same partition.
    pub(crate) flushes_per_partition_max: usize,
    /// While a flush is in flight, the least time between the starts of two that are not full.
    pub(crate) flush_pace_ms: Ms,
    /// The longest that the records of a client that is not waiting are gathered.
    pub(crate) flush_wait_ms_max: Ms,
    pub(crate) fetches_in_flight_max: usize,
    pub(crate) group_calls_in_flight_max: usize,
    pub(crate) other_calls_in_flight_max: usize,
}

impl Options {
    /// For handlers in the same process, where calls are cheap and quick.
    pub fn embedded() -> Self {
        let mut options = Self {
            authentication: false,
            mechanisms: vec!["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
            front_secret: None,
            session_ms_max: None,
            activity: Activity::default(),
            observer: None,
            leases: true,
            poll_ms_max: POLL_MS_MAX,
            budget_bytes: 0,
            lobby_bytes: 0,
            lease_bytes: 0,
            tail_bytes: 0,
            reserved_calls_max: 32,
            flushes_in_flight_max: 8,
            shared_flushes_in_flight_max: 1,
            flushes_per_partition_max: 1,
            flush_pace_ms: 0,
            flush_wait_ms_max: 0,
            fetches_in_flight_max: 32,
            group_calls_in_flight_max: 32,
            other_calls_in_flight_max: 64,
        };
        options.divide_memory(MEMORY_MIB as usize * MIB);
        options
    }

    /// For handlers on Lambda, where a flush takes long and costs a PUT.
    pub fn lambda() -> Self {
        Self {
            reserved_calls_max: 128,
            flushes_in_flight_max: 16,
            shared_flushes_in_flight_max: 16,
            flushes_per_partition_max: 4,
            flush_pace_ms: 50,
            flush_wait_ms_max: 700,
            ..Self::embedded()
        }
    }

    /// Calls in flight hold copies of their records, so a small budget also allows fewer of them.
    pub(crate) fn divide_memory(&mut self, bytes: usize) {
        let part = bytes / 24;
        (self.budget_bytes, self.lease_bytes, self.tail_bytes, self.lobby_bytes) = (4 * part, 4 * part, 2 * part, part);
        let slots = bytes / CALL_SLOT_BYTES;
        self.flushes_in_flight_max = self.flushes_in_flight_max.min(slots);
        self.shared_flushes_in_flight_max = self.shared_flushes_in_flight_max.min(slots);
        self.fetches_in_flight_max = self.fetches_in_flight_max.min(2 * slots);
    }
}
