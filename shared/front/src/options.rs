//! What differs between the two shapes.

use crate::limits::{MIB, Ms};

#[derive(Clone, Debug)]
pub struct Options {
    /// There are three budgets of this size: unanswered requests, partly received ones, and unwritten responses.
    pub(crate) budget_bytes: usize,
    pub(crate) flushes_in_flight_max: usize,
    /// How many unsettled flushes may hold the same partition.
    pub(crate) flushes_per_partition_max: usize,
    /// While a flush is in flight, the least time between the starts of two that are not full.
    pub(crate) flush_pace_ms: Ms,
    pub(crate) fetches_in_flight_max: usize,
    pub(crate) group_calls_in_flight_max: usize,
    pub(crate) other_calls_in_flight_max: usize,
}

impl Options {
    /// For handlers in the same process, where calls are cheap and quick.
    pub fn embedded() -> Self {
        Self {
            budget_bytes: 128 * MIB,
            flushes_in_flight_max: 8,
            flushes_per_partition_max: 1,
            flush_pace_ms: 0,
            fetches_in_flight_max: 32,
            group_calls_in_flight_max: 32,
            other_calls_in_flight_max: 64,
        }
    }

    /// For handlers on Lambda, where a flush takes long and costs a PUT.
    pub fn lambda() -> Self {
        Self { flushes_in_flight_max: 16, flushes_per_partition_max: 4, flush_pace_ms: 50, ..Self::embedded() }
    }
}
