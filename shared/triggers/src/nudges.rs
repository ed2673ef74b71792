//! Nudges on AWS: an asynchronous Invoke of the worker's function.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_lambda::types::InvocationType;
use serde::{Deserialize, Serialize};
use wadi_broker::lake::LAKE_WORKER;
use wadi_broker::{Broker, Nudge, Nudger, RemoteLake, TRIGGERS_WORKER};

use crate::lake::LakeReads;
use crate::lambda::{self, Lambda};

/// A producer's acknowledgement waits this long at most.
const NUDGE_TIMEOUT: Duration = Duration::from_secs(2);
/// Lambda stops a function that has invoked itself about 16 times in a row, and reports it as a runaway loop.
const HOPS_MAX: u32 = 12;

tokio::task_local! {
    /// For the nudges that the running invocation sends.
    static HOPS: u32;
}

/// A worker function's event. Any other JSON object reads as one without tasks.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NudgeEvent {
    pub tasks: Vec<String>,
    /// How many invocations of worker functions led to this one.
    hops: u32,
}

impl NudgeEvent {
    /// The nudges that `work` sends count as the next link of this event's chain.
    pub async fn in_chain<F: Future>(&self, work: F) -> F::Output {
        HOPS.scope(self.hops.saturating_add(1), work).await
    }

    /// `None` at the end of a chain. The next write or the schedule starts another.
    fn next(tasks: Vec<String>) -> Option<Self> {
        let hops = HOPS.try_with(|hops| *hops).unwrap_or(0);
        (hops <= HOPS_MAX).then_some(Self { tasks, hops })
    }
}

/// Takes each function's name or ARN. A worker without one is not nudged.
#[derive(Clone)]
pub struct Nudges {
    trigger_function: Option<String>,
    lake_function: Option<String>,
    lambda: Arc<Lambda>,
}

impl Nudges {
    pub fn to(trigger_function: Option<String>, lake_function: Option<String>) -> Self {
        Self { trigger_function, lake_function, lambda: Arc::default() }
    }

    pub fn connect(&self, broker: &Broker) {
        if self.trigger_function.is_some() || self.lake_function.is_some() {
            broker.connect_nudger(Arc::new(self.clone()));
        }
    }

    /// Has the broker read single-copy ranges through the lake function.
    pub fn connect_reads(&self, broker: &Broker) {
        if let Some(function) = self.lake_function.clone() {
            broker.read_lake_with(Arc::new(RemoteLake::new(LakeReads { function, lambda: self.lambda.clone() })));
        }
    }

    pub fn lake_function(&self) -> Option<&str> {
        self.lake_function.as_deref()
    }

    /// An asynchronous Invoke, which may be lost.
    pub async fn send(&self, function: &str, event: &(impl Serialize + Sync)) {
        if let Err(cause) = self.try_send(function, event).await {
            tracing::warn!(function, %cause, "a nudge was lost, so its work waits for the schedule");
        }
    }

    async fn try_send(&self, function: &str, event: &(impl Serialize + Sync)) -> Result<(), String> {
        let json = serde_json::to_vec(event).map_err(|cause| cause.to_string())?;
        let client = self.lambda.client(None).await?;
        let sent = lambda::invoke(&client, function, InvocationType::Event, json);
        let sent = tokio::time::timeout(NUDGE_TIMEOUT, sent).await.map_err(|_| "Lambda did not answer in time")?;
        sent.map(drop).map_err(|failure| failure.to_string())
    }
}

#[async_trait]
impl Nudger for Nudges {
    async fn nudge(&self, nudge: Nudge) {
        let function = match nudge.worker.as_str() {
            TRIGGERS_WORKER => self.trigger_function.as_deref(),
            LAKE_WORKER => self.lake_function.as_deref(),
            _ => None,
        };
        if let Some((function, event)) = function.zip(NudgeEvent::next(nudge.tasks)) {
            self.send(function, &event).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_chain_of_nudges_ends_before_lambda_would_stop_it() {
        let (mut next, mut invocations) = (NudgeEvent::next(vec!["task".to_owned()]), 0);
        while let Some(event) = next {
            let event: NudgeEvent = serde_json::from_slice(&serde_json::to_vec(&event).unwrap()).unwrap();
            next = event.in_chain(async { NudgeEvent::next(event.tasks.clone()) }).await;
            invocations += 1;
            assert!(invocations < 16);
        }
        assert_eq!(invocations, 13);
    }
}
