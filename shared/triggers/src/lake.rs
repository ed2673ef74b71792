//! The lake function's events, and the end that asks it to read single-copy ranges.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_lambda::types::InvocationType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wadi_broker::LakeCaller;

use crate::NudgeEvent;
use crate::lambda::{self, Lambda};

/// Well inside the caller's own 25 s.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LakeEvent {
    Read(LakeRead),
    /// For the timer: ring at that time.
    Wait {
        until_ms: i64,
    },
    /// From the timer.
    Ring {
        tick_ms: i64,
    },
    Nudge(NudgeEvent),
}

/// A request to read, or its reply.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LakeRead {
    read: String,
}

impl LakeRead {
    pub fn of(bytes: &[u8]) -> Self {
        Self { read: STANDARD.encode(bytes) }
    }

    pub fn bytes(&self) -> Result<Bytes, String> {
        STANDARD.decode(&self.read).map(Bytes::from).map_err(|cause| format!("a read is not base64: {cause}"))
    }
}

pub(crate) struct LakeReads {
    pub function: String,
    pub lambda: Arc<Lambda>,
}

#[async_trait]
impl LakeCaller for LakeReads {
    async fn call(&self, request: Bytes) -> Result<Bytes, String> {
        let json = serde_json::to_vec(&LakeRead::of(&request)).map_err(|cause| cause.to_string())?;
        let client = self.lambda.client(None).await?;
        let answer = lambda::invoke(&client, &self.function, InvocationType::RequestResponse, json);
        let answer = tokio::time::timeout(READ_TIMEOUT, answer).await.map_err(|_| "the lake function took too long")?;
        let output = answer.map_err(|failure| failure.to_string())?;
        let result = output.payload.as_ref().map_or(&[][..], AsRef::as_ref);
        lambda::judge(output.function_error.is_some(), result)
            .map_err(|cause| format!("{}: {cause}", self.function))?;
        serde_json::from_slice::<LakeRead>(result)
            .map_err(|cause| format!("the lake function's reply: {cause}"))?
            .bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_event_is_read_as_itself_and_any_other_as_a_nudge_without_tasks() {
        let timed = [LakeEvent::Wait { until_ms: 7 }, LakeEvent::Ring { tick_ms: 7 }];
        let nudge = serde_json::from_str(r#"{"tasks": ["task"], "hops": 3}"#).unwrap();
        for event in [LakeEvent::Read(LakeRead::of(b"\xff")), LakeEvent::Nudge(nudge)].into_iter().chain(timed) {
            assert_eq!(serde_json::from_slice::<LakeEvent>(&serde_json::to_vec(&event).unwrap()).unwrap(), event);
        }
        let scheduled: LakeEvent = serde_json::from_str(r#"{"source": "aws.events"}"#).unwrap();
        assert_eq!(scheduled, LakeEvent::Nudge(NudgeEvent::default()));
    }
}
