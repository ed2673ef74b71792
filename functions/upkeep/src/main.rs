//! The upkeep function. Any event means "do what is due", so its content is ignored.

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

use std::time::{Duration, SystemTime};

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};
use wadi_backend::{Function, time_left};
use wadi_broker::{Broker, UpkeepProgress};

const SLICE: Duration = Duration::from_secs(5);
/// No further slice starts with less time left, since a slice's last job may overrun it by 30 s.
const TIME_LEFT_MIN: Duration = SLICE.saturating_add(Duration::from_secs(30));

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let function = &Function::start().await?;
    lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| async move {
        function.invoke("upkeep", None, |broker| work(broker, event.context.deadline())).await?
    }))
    .await
}

async fn work(broker: &Broker, deadline: SystemTime) -> Result<Value, Error> {
    if let Err(error) = broker.nudge_overdue().await {
        tracing::warn!(%error, "the tasks of triggers or tables could not be read, and will be again");
    }
    let mut slices = 0;
    loop {
        // A slice is safe to drop, and its jobs stay due.
        let slice = tokio::time::timeout(time_left(deadline), broker.upkeep(SLICE)).await;
        let more_due = slice.unwrap_or(Ok(UpkeepProgress::MoreDue))? == UpkeepProgress::MoreDue;
        slices += 1;
        if !more_due || time_left(deadline) < TIME_LEFT_MIN {
            tracing::debug!(slices, more_due, "upkeep ran");
            return Ok(json!({ "slices": slices, "more_due": more_due }));
        }
    }
}
