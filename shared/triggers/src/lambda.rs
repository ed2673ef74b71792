//! Lambda's Invoke. A process that never needs it loads nothing of AWS.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_lambda::operation::invoke::InvokeOutput;
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::InvocationType;
use aws_sdk_lambda::{Client, config};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use wadi_aws::{Cause, Failure, Service};
use wadi_broker::Undelivered;

/// Lambda's longest run. Every caller has a shorter time-out of its own.
const INVOKE_TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct Lambda {
    settings: OnceCell<SdkConfig>,
    /// By region; `None` is the process's own.
    clients: Mutex<BTreeMap<Option<String>, Client>>,
}

impl Lambda {
    pub async fn client(&self, region: Option<&str>) -> Result<Client, String> {
        let settings = self.settings.get_or_try_init(|| Box::pin(wadi_aws::load_config(&[Service::Lambda]))).await?;
        let build = || {
            // A hidden retry could overlap the attempt before it.
            let config = config::Builder::from(settings).retry_config(RetryConfig::disabled());
            let region = region.map(|region| Region::new(region.to_owned())).or(settings.region().cloned());
            Client::from_conf(config.region(region).timeout_config(wadi_aws::timeouts(INVOKE_TIMEOUT)).build())
        };
        Ok(self.clients.lock().await.entry(region.map(str::to_owned)).or_insert_with(build).clone())
    }

    pub async fn deliver(&self, arn: &str, region: &str, event: Vec<u8>) -> Result<(), Undelivered> {
        let client = self.client(Some(region)).await.map_err(Undelivered::Postponed)?;
        let output = invoke(&client, arn, InvocationType::RequestResponse, event).await.map_err(|failure| {
            match failure.cause {
                // 409 is a function that is pending or inactive. A handler's own failure comes as a 200.
                Cause::NoCredentials | Cause::Unreachable | Cause::Status(401 | 403 | 409 | 429 | 500..) => {
                    Undelivered::Postponed(failure.to_string())
                }
                _ => Undelivered::Refused(failure.to_string()),
            }
        })?;
        let result = output.payload.as_ref().map_or(&[][..], AsRef::as_ref);
        judge(output.function_error.is_some(), result).map_err(Undelivered::Refused)
    }
}

pub async fn invoke(
    client: &Client,
    function: &str,
    kind: InvocationType,
    json: Vec<u8>,
) -> Result<InvokeOutput, Failure> {
    let request = client.invoke().function_name(function).invocation_type(kind).payload(Blob::new(json));
    Box::pin(request.send()).await.map_err(|error| Failure::new(Service::Lambda, &error))
}

pub fn judge(has_failed: bool, result: &[u8]) -> Result<(), String> {
    let result: Value = serde_json::from_slice(result).unwrap_or_default();
    if has_failed {
        let said: Vec<&str> = ["errorType", "errorMessage"].iter().filter_map(|field| result[field].as_str()).collect();
        return Err(format!("the function failed: {}", said.join(": ")));
    }
    // A handler that was written for partial failures expects those records to come again.
    match result["batchItemFailures"].as_array().map_or(0, Vec::len) {
        0 => Ok(()),
        count => Err(format!("the function reported {count} batchItemFailures")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_or_reported_items_fail_a_batch() {
        for result in ["", "null", "[1]", "not JSON", r#"{"batchItemFailures":[]}"#, r#"{"errorMessage":"a field"}"#] {
            assert_eq!(judge(false, result.as_bytes()), Ok(()), "{result}");
        }
        let error = br#"{"errorType":"KeyError","errorMessage":"'id'"}"#;
        assert_eq!(judge(true, error).unwrap_err(), "the function failed: KeyError: 'id'");
        assert!(judge(false, br#"{"batchItemFailures":[{"itemIdentifier":{}}]}"#).is_err());
    }
}
