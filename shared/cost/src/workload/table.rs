//! What a topic's Iceberg table adds, with `wadi.lake=copy`.

use wadi_usage::Quantity::{GbSeconds, Gets, Invocations, Puts};

use super::{Counts, FUNCTION_GB, MONTH_SECONDS, NONCURRENT_DAYS, Workload};

const TIMER_GB: f64 = 0.125;
/// The timer leaves the start of a longer wait to the schedule.
const TIMER_SECONDS_MAX: f64 = 840.0;
/// How many files are merged into one.
const FAN_IN: f64 = 8.0;
/// Assumptions: the requests of a round that wait for each other, and how fast records become Parquet.
const REQUESTS_PER_INVOCATION_TIME: f64 = 3.0;
const BYTES_PER_SECOND: f64 = 20e6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Table {
    pub days: f64,
    pub interval_seconds: f64,
}

impl Table {
    /// S3 keeps the files that two rounds of merging have replaced.
    pub(super) fn stored_days(self) -> f64 {
        self.days + 2.0 * NONCURRENT_DAYS
    }

    /// The commits that are made at once after a quiet interval, and those that wait for the timer.
    fn commits(self, workload: &Workload) -> (f64, f64) {
        let Some(bursts) = workload.bursts else {
            let commits = workload.every(self.interval_seconds);
            return if commits < workload.flushes() { (0.0, commits) } else { (commits, 0.0) };
        };
        let ticks = MONTH_SECONDS / self.interval_seconds;
        let all = (bursts.count * (1.5 + bursts.seconds / self.interval_seconds)).min(ticks).min(workload.flushes());
        let prompt = if bursts.count < ticks { bursts.count.min(all) } else { 0.0 };
        (prompt, all - prompt)
    }

    pub(super) fn write(self, workload: &Workload, counts: &mut Counts) {
        let (prompt, timed) = self.commits(workload);
        let commits = prompt + timed;
        let shares = workload.flushes() * workload.partitions_per_flush();
        let files = (commits * workload.partitions_of(workload.events / commits)).min(shares);
        let before = counts.requests();

        // The writer's nudge; then the timer, its ring and the nudge that follows.
        workload.invoke(counts, commits + 2.0 * timed, FUNCTION_GB);
        counts.add(Invocations, timed);
        counts.read(8.0 * commits + 8.0 * timed + 3.0 * files + shares / workload.index().0, 1.0);
        counts.write(5.0 * commits + 2.0 * timed + 2.0 * files, 1.0);
        counts.write(files, workload.index().2);
        counts.add(Puts, (4.5 * commits + files) * (1.0 + 1.0 / FAN_IN));
        counts.add(Gets, 4.0 * commits + 2.0 * files + if workload.is_inline() { 0.0 } else { shares });

        let waiting = (counts.requests() - before) / REQUESTS_PER_INVOCATION_TIME * workload.invocation_ms / 1000.0;
        counts.add(GbSeconds, FUNCTION_GB * (waiting + 3.0 * workload.bytes() / BYTES_PER_SECOND));
        counts.add(GbSeconds, TIMER_GB * timed * self.interval_seconds.min(TIMER_SECONDS_MAX));
    }
}
