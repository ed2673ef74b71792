//! For hosts that pay for waiting: the ticks that some timer is waiting for already, so that all tables share one.
//!
//! A tick is struck off before the tasks are read. So whoever finds it still set knows that its task will be seen.

use super::LAKE_WORKER;
use super::topic::STEP_MS_MAX;
use crate::Broker;
use crate::context::Context;
use crate::error::Result;
use crate::nudges;
use crate::storage::{Change, ItemKey};

/// A function runs for 15 minutes at most.
const WAIT_MS_MAX: i64 = 840_000;
/// A wait of over two intervals, and over this, is a failing table's. It is left to the schedule.
const WAIT_MS_MAX_AT_LEAST: i64 = 10_000;

#[derive(Clone, PartialEq, prost::Message)]
struct Alarms {
    #[prost(int64, repeated, tag = "1")]
    ticks_ms: Vec<i64>,
}

fn key() -> ItemKey {
    ItemKey::new("alarms", LAKE_WORKER)
}

impl Broker {
    /// For a table that was told to [wait](super::LakeProgress::Wait). If it gives a time, the caller must have
    /// [`Self::ring_lake_alarm`] called then. Otherwise another caller does, or the schedule sees to the table.
    pub async fn set_lake_alarm(&self, until_ms: i64) -> Result<Option<i64>> {
        let Some(options) = self.lake_options() else { return Ok(None) };
        let (now_ms, tick_ms) = (self.process.clock.now_ms(), options.tick_after(until_ms - 1));
        if tick_ms - now_ms > (2 * options.interval_ms).clamp(WAIT_MS_MAX_AT_LEAST, WAIT_MS_MAX) {
            return Ok(None);
        }
        let set = |alarms: Option<Alarms>| {
            // One that has passed may be a timer's that was lost.
            let mut ticks_ms = alarms.unwrap_or_default().ticks_ms;
            ticks_ms.retain(|at_ms| *at_ms > now_ms);
            if ticks_ms.contains(&tick_ms) {
                return Ok((Change::Keep, None));
            }
            ticks_ms.push(tick_ms);
            Ok((Change::Put(Alarms { ticks_ms }), Some(tick_ms)))
        };
        let cx = Context::without_tenant(&self.process, now_ms + STEP_MS_MAX);
        cx.global_lists().update(&key(), set).await
    }

    /// Nudges for every table that has something due.
    pub async fn ring_lake_alarm(&self, tick_ms: i64) -> Result<()> {
        let now_ms = self.process.clock.now_ms();
        let cx = Context::without_tenant(&self.process, now_ms + STEP_MS_MAX);
        let strike = |alarms: Option<Alarms>| {
            let mut ticks_ms = alarms.unwrap_or_default().ticks_ms;
            ticks_ms.retain(|at_ms| *at_ms != tick_ms);
            Ok((Change::Put(Alarms { ticks_ms }), ()))
        };
        cx.global_lists().update(&key(), strike).await?;
        nudges::nudge_overdue(&cx, LAKE_WORKER).await
    }
}

#[cfg(test)]
mod tests {
    use crate::lake::LakeOptions;
    use crate::testing::Cluster;

    #[tokio::test]
    async fn all_who_wait_for_a_tick_share_one_timer_until_it_has_rung() {
        let mut cluster = Cluster::new();
        let options = cluster.settings.lake.insert(LakeOptions::new("file://lake")).clone();
        let (first, second) = (cluster.node().await.broker, cluster.node().await.broker);
        let tick_ms = options.tick_after(cluster.now_ms());

        assert_eq!(first.set_lake_alarm(tick_ms - 1).await, Ok(Some(tick_ms)));
        assert_eq!(second.set_lake_alarm(tick_ms).await, Ok(None));
        assert_eq!(second.set_lake_alarm(tick_ms + 1).await, Ok(Some(tick_ms + 60_000)));
        assert_eq!(second.set_lake_alarm(tick_ms + 300_000).await, Ok(None));
        // Early, by these clocks.
        first.ring_lake_alarm(tick_ms).await.unwrap();
        assert_eq!(second.set_lake_alarm(tick_ms).await, Ok(Some(tick_ms)));
    }
}
