//! One invocation's share of the tables that a nudge names.

use std::time::{Duration, SystemTime};

use futures::{StreamExt, stream};
use lambda_runtime::Error;
use wadi_backend::{Function, time_left};
use wadi_broker::lake::{LAKE_WORKER, one_per_table};
use wadi_broker::{Broker, Nudge, Nudger};
use wadi_lake::{Lake, LakeProgress};

use crate::timer;

/// The rest go to other invocations, so that no table waits long for its turn.
const TABLES_MAX: usize = 8;
/// Each may hold a few hundred megabytes.
const TABLES_AT_ONCE: usize = 2;
/// Enough for a round of each table.
const TIME_LEFT_MIN: Duration = Duration::from_secs(240);

pub async fn work(
    function: &Function,
    broker: &Broker,
    lake: &Lake,
    tasks: &[String],
    deadline: SystemTime,
) -> Result<(), Error> {
    let nudge = |tasks| function.nudges().nudge(Nudge { worker: LAKE_WORKER.to_owned(), tasks });
    let mut due = one_per_table(tasks);
    for others in due.split_off(due.len().min(TABLES_MAX)).chunks(TABLES_MAX) {
        nudge(others.to_vec()).await;
    }
    let mut outcome = Ok(());
    while !due.is_empty() {
        let rounds = stream::iter(std::mem::take(&mut due)).map(|task| async move {
            let is_due = match lake.work(&task, time_left(deadline)).await? {
                LakeProgress::Settled => false,
                LakeProgress::MoreDue => true,
                LakeProgress::Wait { until_ms } => !timer::set(function, broker, until_ms).await?,
            };
            Ok::<_, Error>(is_due.then_some(task))
        });
        for round in rounds.buffer_unordered(TABLES_AT_ONCE).collect::<Vec<_>>().await {
            match round {
                Ok(task) => due.extend(task),
                Err(error) => outcome = Err(error),
            }
        }
        if !due.is_empty() && time_left(deadline) < TIME_LEFT_MIN {
            nudge(std::mem::take(&mut due)).await;
        }
    }
    // An error has Lambda run the event again.
    outcome
}
