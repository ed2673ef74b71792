//! The trigger function: works the tasks that a nudge names. An event that names none means "nudge what is overdue".

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

use std::time::SystemTime;

use futures::future::join_all;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};
use wadi_backend::{Function, Worker, time_left};
use wadi_broker::{Broker, Courier, Nudge, Nudger, TRIGGERS_WORKER, TaskProgress};
use wadi_triggers::{NudgeEvent, Nudges};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let function = &Function::start_as(Some(Worker::Triggers)).await?;
    let courier = &function.courier();
    let nudges = function.nudges();
    lambda_runtime::run(service_fn(|LambdaEvent { payload, context }: LambdaEvent<NudgeEvent>| async move {
        let courier = courier.as_ref().map_err(String::clone)?;
        let run = function
            .invoke("trigger", None, |broker| work(broker, courier, nudges, &payload.tasks, context.deadline()));
        payload.in_chain(run).await?
    }))
    .await
}

async fn work(
    broker: &Broker,
    courier: &Courier,
    nudges: &Nudges,
    tasks: &[String],
    deadline: SystemTime,
) -> Result<Value, Error> {
    if tasks.is_empty() {
        broker.nudge_overdue().await?;
    }
    let outcomes = join_all(tasks.iter().map(|task| broker.deliver(courier, task, time_left(deadline)))).await;
    let unfinished = tasks.iter().zip(&outcomes).filter(|(_, outcome)| **outcome == Ok(TaskProgress::MoreDue));
    let unfinished: Vec<String> = unfinished.map(|(task, _)| task.clone()).collect();
    if !unfinished.is_empty() {
        nudges.nudge(Nudge { worker: TRIGGERS_WORKER.to_owned(), tasks: unfinished }).await;
    }
    // An error has Lambda run the event again.
    outcomes.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(json!({ "tasks": tasks.len() }))
}
