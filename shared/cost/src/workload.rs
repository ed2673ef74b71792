//! The requests that a month of a workload takes. `tests/test_estimate.py` holds this model to measured counts.

mod table;

pub use table::Table;
use wadi_usage::Quantity::{
    self, Deletes, GbSeconds, Gets, Invocations, Lists, Puts, ReadUnits, TableReads, TableWrites, WriteUnits,
};
use wadi_usage::{ONE, Usage};

use crate::MONTH_HOURS;
use crate::bill::Quantities;

pub const MONTH_SECONDS: f64 = MONTH_HOURS * 3600.0;
const KB: f64 = 1024.0;
const MIB: f64 = KB * KB;

/// The model is of one front, and stops here.
const BYTES_PER_SECOND_MAX: f64 = 100e6;
const HTTP_REQUESTS_PER_SECOND_MAX: f64 = 1e3;

// The rest are the broker's, the template's and the clients' defaults.
const FUNCTION_GB: f64 = 1.0;
const HTTP_FUNCTION_GB: f64 = 0.25;
const FLUSH_PACE_MS: f64 = 50.0;
/// A stream waits this long for each partition of a flush, and for eight more, up to twenty.
const STREAM_WAIT_MS: f64 = 35.0;
/// A writer that sends less often than this never has more than five requests unanswered.
const STREAM_GAP_MS_MAX: f64 = 16.0;
const FLUSH_BYTES_MAX: f64 = 4.0 * MIB;
const BATCH_OVERHEAD_BYTES: f64 = 70.0;
const PAGE_ENTRIES: f64 = 12.0;
const INLINE_BYTES_MAX: f64 = 4.0 * KB;
const HEAD_INLINE_BYTES_MAX: f64 = 1536.0;
const SEGMENT_BYTES: f64 = 8.0 * MIB;
/// A step of one partition's merging ends at a segment, or at this many entries.
const STEP_ENTRIES: f64 = 2048.0;
/// A sweep reads the steps of several partitions together, in a bundle of up to this size and this many.
const BUNDLE_BYTES: f64 = 4.0 * SEGMENT_BYTES;
const SWEEP_PARTITIONS: f64 = 64.0;
const UPKEEP_SECONDS: f64 = 300.0;
const RENEWAL_SECONDS: f64 = 45.0;
const STATUS_SECONDS: f64 = 15.0;
/// How long the HTTP function trusts the ACLs and the list of fronts.
const REFRESH_SECONDS: f64 = 5.0;
const COMMIT_SECONDS: f64 = 5.0;
/// How long S3 keeps what upkeep has deleted, for a restore.
const NONCURRENT_DAYS: f64 = 8.0;
/// The meter's share.
const WRITES_PER_SAVE: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bursts {
    pub count: f64,
    pub seconds: f64,
}

/// One topic, for a month.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workload {
    pub events: f64,
    pub event_bytes: f64,
    /// What a producer sends at once: a batch, or an HTTP request.
    pub events_per_batch: f64,
    /// Without any, events come evenly.
    pub bursts: Option<Bursts>,
    pub partitions: u32,
    /// Each is one Kafka consumer, which keeps up.
    pub consumer_groups: u32,
    /// Whether clients are also connected between bursts.
    pub stays_connected: bool,
    pub over_http: bool,
    /// Whether the producer goes on sending, however many of its requests are unanswered.
    pub is_stream: bool,
    pub retention_days: f64,
    /// How long a function takes to serve a call.
    pub invocation_ms: f64,
    pub table: Option<Table>,
}

#[derive(Default)]
struct Counts([f64; Quantity::ALL.len()]);

impl Counts {
    fn add(&mut self, quantity: Quantity, count: f64) {
        self.0[quantity as usize] += count;
    }

    fn of(&self, quantity: Quantity) -> f64 {
        self.0[quantity as usize]
    }

    fn requests(&self) -> f64 {
        Quantity::STORAGE_REQUESTS.into_iter().map(|quantity| self.of(quantity)).sum()
    }

    fn read(&mut self, requests: f64, units_each: f64) {
        self.add(TableReads, requests);
        self.add(ReadUnits, requests * units_each);
    }

    fn write(&mut self, requests: f64, units_each: f64) {
        self.add(TableWrites, requests);
        self.add(WriteUnits, requests * units_each);
    }
}

impl Workload {
    pub const IDLE: Self = Self {
        events: 0.0,
        event_bytes: 1000.0,
        events_per_batch: 1.0,
        bursts: Some(Bursts { count: 0.0, seconds: 1.0 }),
        partitions: 1,
        consumer_groups: 0,
        stays_connected: false,
        over_http: false,
        is_stream: false,
        retention_days: 7.0,
        invocation_ms: 50.0,
        table: None,
    };

    pub fn bytes(&self) -> f64 {
        self.events * self.event_bytes
    }

    pub fn busy_seconds(&self) -> f64 {
        self.bursts.map_or(MONTH_SECONDS, |bursts| bursts.count * bursts.seconds)
    }

    /// The most that the model holds for, in these bursts.
    pub fn events_max(&self) -> f64 {
        let requests_max = if self.over_http { HTTP_REQUESTS_PER_SECOND_MAX } else { f64::INFINITY };
        self.busy_seconds() * (BYTES_PER_SECOND_MAX / self.event_bytes).min(requests_max * self.events_per_batch)
    }

    pub fn flushes(&self) -> f64 {
        let batches = self.events / self.events_per_batch;
        let busy_ms = self.busy_seconds() * 1000.0;
        let paced = if self.is_stream && batches * STREAM_GAP_MS_MAX >= busy_ms {
            // A burst's first flushes are not held back.
            let unheld = self.bursts.map_or(0.0, |bursts| bursts.count * 10.0);
            unheld + busy_ms / (STREAM_WAIT_MS * (8.0 + f64::from(self.partitions)).min(20.0))
        } else {
            // A front starts a flush when the last has ended, or at its pace.
            busy_ms / self.invocation_ms.min(FLUSH_PACE_MS)
        };
        if self.over_http { batches } else { batches.min(paced).max(self.bytes() / FLUSH_BYTES_MAX) }
    }

    pub fn quantities(&self) -> Quantities {
        let mut counts = Counts::default();
        if self.events > 0.0 {
            self.produce(&mut counts);
            self.merge(&mut counts);
            if let Some(table) = self.table {
                table.write(self, &mut counts);
            }
        }
        self.consume(&mut counts);
        let runs = MONTH_SECONDS / UPKEEP_SECONDS;
        self.invoke(&mut counts, runs, FUNCTION_GB);
        counts.read(if self.table.is_some() { 3.0 } else { 2.0 } * runs, 1.0);
        let spent = counts.of(WriteUnits) + 8.0 * counts.of(Puts) + counts.of(Gets) + 27.0 * counts.of(GbSeconds);
        counts.write(runs / 4.0 + spent / WRITES_PER_SAVE, 1.0);

        let upload_days = if self.is_inline() { 0.0 } else { NONCURRENT_DAYS };
        let table_days = self.table.map_or(0.0, Table::stored_days);
        let kept_minutes = (self.retention_days + NONCURRENT_DAYS + upload_days + table_days) * 24.0 * 60.0;
        Quantities {
            usage: Usage(counts.0.map(|count| (count.round() * ONE as f64) as u64)),
            stored_byte_minutes: (self.bytes() * kept_minutes) as u128,
        }
    }

    fn invoke(&self, counts: &mut Counts, times: f64, memory_gb: f64) {
        counts.add(Invocations, times);
        counts.add(GbSeconds, times * memory_gb * self.invocation_ms / 1000.0);
    }

    /// How many partitions some events reach, if they are spread at random.
    fn partitions_of(&self, events: f64) -> f64 {
        let partitions = f64::from(self.partitions);
        (partitions * (1.0 - (1.0 - 1.0 / partitions).powf(events))).max(1.0)
    }

    /// How often something happens that waits `seconds` after a flush, and then answers for all flushes so far.
    fn every(&self, seconds: f64) -> f64 {
        let periods = self.bursts.map_or(f64::INFINITY, |bursts| bursts.count * (bursts.seconds / seconds).ceil());
        periods.min(MONTH_SECONDS / seconds).min(self.flushes())
    }

    fn partitions_per_flush(&self) -> f64 {
        // A request's events without keys stay together.
        if self.over_http { 1.0 } else { self.partitions_of(self.events / self.flushes()) }
    }

    fn is_inline(&self) -> bool {
        self.over_http && self.events_per_batch * self.event_bytes + BATCH_OVERHEAD_BYTES <= INLINE_BYTES_MAX
    }

    /// The entries in a page of the index, the page's write units, and those of a head on average.
    fn index(&self) -> (f64, f64, f64) {
        const BARE_HEAD_BYTES: f64 = 300.0;
        const BARE_PAGE_BYTES: f64 = 130.0;
        const ENTRY_BYTES: f64 = 55.0;
        if !self.is_inline() {
            return (PAGE_ENTRIES, 1.0, 1.0);
        }
        let inline_bytes = self.events_per_batch * self.event_bytes + BATCH_OVERHEAD_BYTES;
        let entries = (HEAD_INLINE_BYTES_MAX / inline_bytes).ceil().min(PAGE_ENTRIES);
        let units = |bare_bytes: f64, count: f64| ((bare_bytes + count * (inline_bytes + ENTRY_BYTES)) / KB).ceil();
        let of_head = |count| units(BARE_HEAD_BYTES, count);
        // A write is billed by the larger of the old head and the new.
        let head_units = (2..=entries as u32).map(f64::from).map(of_head).sum::<f64>() + of_head(entries);
        (entries, units(BARE_PAGE_BYTES, entries), head_units / entries)
    }

    fn produce(&self, counts: &mut Counts) {
        let (flushes, (page_entries, page_units, head_units)) = (self.flushes(), self.index());
        let shares = flushes * self.partitions_per_flush();
        self.invoke(counts, flushes, if self.over_http { HTTP_FUNCTION_GB } else { FUNCTION_GB });
        counts.add(Puts, if self.is_inline() { 0.0 } else { flushes });
        counts.read(flushes + shares + 2.0 * self.every(STATUS_SECONDS), 1.0);
        counts.read(if self.over_http { 2.0 * self.every(REFRESH_SECONDS) } else { 0.0 }, 1.0);
        counts.write(shares, head_units);
        counts.write(shares / page_entries, page_units);
    }

    /// The GETs with which a sweep reads one upload, if it merges `bytes_each` of each of `partitions`.
    fn reads_of_upload(&self, partitions: f64, bytes_each: f64) -> f64 {
        let shares = self.partitions_per_flush();
        let share_bytes = self.bytes() / self.flushes() / shares;
        let step_bytes = bytes_each.min(SEGMENT_BYTES).min(STEP_ENTRIES * share_bytes);
        // A full step is a little over a segment, so only three fit.
        let per_bundle = ((BUNDLE_BYTES / step_bytes).ceil() - 1.0).min(SWEEP_PARTITIONS).min(partitions);
        (partitions / per_bundle).ceil().min(shares)
    }

    fn merge(&self, counts: &mut Counts) {
        let (flushes, sweeps, (page_entries, page_units, _)) =
            (self.flushes(), self.every(UPKEEP_SECONDS), self.index());
        let partitions = self.partitions_of(self.events / sweeps).min(flushes * self.partitions_per_flush() / sweeps);
        let (visits, pages) = (sweeps * partitions, flushes * self.partitions_per_flush() / page_entries);
        let steps = visits.max(self.bytes() / SEGMENT_BYTES);
        let uploads = if self.is_inline() { 0.0 } else { flushes };
        let reads_of_upload = self.reads_of_upload(partitions, self.bytes() / visits);

        counts.add(Gets, uploads * reads_of_upload + visits);
        counts.add(Puts, steps);
        counts.add(Lists, 2.0 * sweeps + uploads / 500.0);
        counts.add(Deletes, sweeps.min(uploads) + uploads / 500.0 + visits);
        counts.read(8.0 * sweeps + 6.0 * visits + 2.0 * steps + pages, 1.0);
        counts.write(6.0 * sweeps + 6.0 * visits + 5.0 * steps, 1.0);
        counts.write(pages, page_units);
        // Taking the topic's size.
        counts.read(self.every(3600.0), 2.0 + f64::from(self.partitions));
        counts.write(3.0 * self.every(3600.0), 1.0);
        // Upkeep has about eight requests in flight.
        let requests = uploads * reads_of_upload + 2.0 * pages + 30.0 * visits + 8.0 * steps;
        counts.add(GbSeconds, requests / 8.0 * FUNCTION_GB * self.invocation_ms / 1000.0);
    }

    fn consume(&self, counts: &mut Counts) {
        let groups = f64::from(self.consumer_groups);
        let bursts = self.bursts.filter(|_| !self.stays_connected);
        let connected_seconds = bursts.map_or(MONTH_SECONDS, |bursts| bursts.count * bursts.seconds);
        if let Some(Bursts { count, .. }) = bursts {
            // Each client starts afresh: metadata, a producer id, joining and leaving.
            let producers = if self.over_http { 0.0 } else { count };
            self.invoke(counts, 2.0 * producers + 12.0 * groups * count, FUNCTION_GB);
            counts.read(3.0 * producers + 22.0 * groups * count, 1.0);
            counts.write(7.0 * groups * count, 1.0);
        }
        if groups == 0.0 {
            return;
        }
        let renewals = connected_seconds / RENEWAL_SECONDS;
        self.invoke(counts, renewals, FUNCTION_GB);
        counts.read(renewals, 5.0 + f64::from(self.partitions));
        counts.write(renewals, 1.0);
        if self.events == 0.0 {
            return;
        }
        let commits = groups * self.every(COMMIT_SECONDS);
        self.invoke(counts, commits, FUNCTION_GB);
        counts.read(3.0 * commits, 1.0);
        counts.write(commits, 1.0);
        // A front hands its own flushes to its consumers, and has to fetch those of the HTTP function.
        if self.over_http {
            let fetches = groups * self.every(self.invocation_ms / 1000.0);
            self.invoke(counts, 2.0 * fetches, FUNCTION_GB);
            counts.read(4.0 * fetches, f64::midpoint(1.0, f64::from(self.partitions)));
            counts.add(Gets, if self.is_inline() { 0.0 } else { groups * self.flushes() });
        }
    }
}

#[cfg(test)]
mod tests {
    use bigdecimal::ToPrimitive;

    use super::*;
    use crate::Prices;

    /// That of the benchmark `steady-cost`.
    const STREAM: Workload = Workload {
        events: 1000.0 * MONTH_SECONDS,
        bursts: None,
        partitions: 12,
        consumer_groups: 1,
        is_stream: true,
        ..Workload::IDLE
    };

    #[test]
    fn the_requests_of_a_stream_cost_about_what_the_benchmark_counted() {
        let counted_dollars = 77.1;
        let mut usage = STREAM.quantities().usage;
        usage[GbSeconds] = 0;

        let bill = Quantities { usage, stored_byte_minutes: 0 }.bill(&Prices::built_in().unwrap());

        let dollars = bill.total().to_f64().unwrap();
        assert!((dollars / counted_dollars - 1.0).abs() < 0.15, "{dollars}");
    }

    #[test]
    fn an_upload_is_read_once_unless_its_partitions_take_several_bundles() {
        assert_eq!(STREAM.reads_of_upload(12.0, MIB), 1.0);
        assert_eq!(STREAM.reads_of_upload(12.0, 25e6), 4.0);
    }
}
