//! The lake function: writes the tables that a nudge names, and reads single-copy ranges for the other functions.
//! Deployed again with little memory, it is also the timer that waits for the tables' next commits.

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod rounds;
mod timer;

use std::sync::Arc;
use std::time::SystemTime;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use wadi_backend::{Function, Worker};
use wadi_broker::Broker;
use wadi_lake::Lake;
use wadi_triggers::{LakeEvent, LakeRead};

struct Host {
    function: Function,
    lake: OnceCell<Lake>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let host = &Host { function: Function::start_as(Some(Worker::Lake)).await?, lake: OnceCell::new() };
    lambda_runtime::run(service_fn(|LambdaEvent { payload, context }: LambdaEvent<LakeEvent>| async move {
        match payload {
            // The timer may not touch storage, so it opens no broker.
            LakeEvent::Wait { until_ms } => timer::ring_at(&host.function, until_ms).await.map(|()| json!({})),
            event => host.function.invoke("lake", None, |broker| host.serve(broker, event, context.deadline())).await?,
        }
    }))
    .await
}

impl Host {
    async fn serve(&self, broker: &Arc<Broker>, event: LakeEvent, deadline: SystemTime) -> Result<Value, Error> {
        let lake = self.lake(broker).await.inspect_err(|error| tracing::error!(%error, "cannot open the lake"))?;
        match event {
            LakeEvent::Read(request) => {
                return Ok(json!(LakeRead::of(&broker.serve_lake_read(request.bytes()?).await)));
            }
            LakeEvent::Ring { tick_ms } => broker.ring_lake_alarm(tick_ms).await?,
            LakeEvent::Nudge(nudge) if !nudge.tasks.is_empty() => {
                nudge.in_chain(rounds::work(&self.function, broker, lake, &nudge.tasks, deadline)).await?;
            }
            _ => broker.nudge_overdue().await?,
        }
        Ok(json!({}))
    }

    /// After a failure, the next call tries again.
    async fn lake(&self, broker: &Arc<Broker>) -> Result<&Lake, Error> {
        let no_lake = "the function has no lake: set WADI_DATA_LAKE to s3://BUCKET";
        self.lake.get_or_try_init(|| async { Ok(Lake::open(broker.clone()).await?.ok_or(no_lake)?) }).await
    }
}
