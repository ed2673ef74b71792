//! Lambda bills a sleeping function by its memory. So the waiting is left to a small one, which all tables share.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lambda_runtime::Error;
use wadi_backend::Function;
use wadi_broker::Broker;
use wadi_triggers::LakeEvent;
use wadi_usage::{Quantity, Usage};

/// As in template.yaml.
const TIMER_MEMORY_MB: u64 = 128;

/// Sees to it that the tables are nudged at that time, or by the schedule. False if the time has come already.
pub async fn set(function: &Function, broker: &Broker, until_ms: i64) -> Result<bool, Error> {
    if time_until(until_ms).is_zero() {
        return Ok(false);
    }
    let timer = function.lake_timer_function().ok_or("nothing can wait for a commit: set WADI_LAKE_TIMER_FUNCTION")?;
    if let Some(until_ms) = broker.set_lake_alarm(until_ms).await? {
        // The timer has no meter of its own.
        let waiting = Usage::of_running(time_until(until_ms), TIMER_MEMORY_MB);
        broker.meter().add_overhead(waiting.and(Quantity::Invocations, 1));
        function.nudges().send(timer, &LakeEvent::Wait { until_ms }).await;
    }
    Ok(true)
}

pub async fn ring_at(function: &Function, tick_ms: i64) -> Result<(), Error> {
    let lake = function.nudges().lake_function().ok_or("the timer has nothing to invoke: set WADI_LAKE_FUNCTION")?;
    tokio::time::sleep(time_until(tick_ms)).await;
    function.nudges().send(lake, &LakeEvent::Ring { tick_ms }).await;
    Ok(())
}

fn time_until(time_ms: i64) -> Duration {
    let time = UNIX_EPOCH + Duration::from_millis(time_ms.max(0).unsigned_abs());
    time.duration_since(SystemTime::now()).unwrap_or_default()
}
