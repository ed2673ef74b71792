//! `wadi wake`. It connects again and again, since looking the broker's name up starts a sleeping front. If it is given
//! the wake function, it invokes that first.

use std::time::{Duration, Instant};

use aws_sdk_lambda::config::{self, Region};
use aws_sdk_lambda::primitives::Blob;
use clap::{Args, value_parser};
use wadi_aws::{Failure, Service};
use wadi_client::Cluster;
use wadi_startup::{Fatal, say};

use crate::kafka::BrokerFlags;

const PAUSE: Duration = Duration::from_secs(1);
/// Over the wake function's own time-out.
const INVOKE_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Args)]
#[command(after_help = "Example: wadi wake --client-config .deploy/wadi-eu-west-1/wadi.properties && ./my-job")]
pub struct Flags {
    /// When to give up
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u64).range(1..=86_400))]
    wait_seconds: u64,
    /// The stack's WakeFunction output: invoking it is quicker than a look-up, but needs AWS credentials
    #[arg(long, env = "WADI_WAKE_FUNCTION", value_name = "ARN")]
    wake_function: Option<String>,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub async fn run(flags: Flags) -> Result<(), Fatal> {
    crate::start_logging(&flags.broker.log);
    let (started, address) = (Instant::now(), flags.broker.settings()?.bootstrap[0].to_string());
    if let Some(function) = &flags.wake_function {
        Box::pin(invoke(function)).await?;
    }
    let mut last_error = "it has not answered".to_owned();
    let connect = async {
        loop {
            // Logging in also tells a front that was about to sleep that it is wanted.
            match Cluster::connect(flags.broker.settings()?).await {
                Ok(_) => return Ok::<_, Fatal>(()),
                Err(error) if error.may_pass() => last_error = error.to_string(),
                Err(error) => return Err(error.into()),
            }
            tracing::info!("waiting for {address} to wake");
            tokio::time::sleep(PAUSE).await;
        }
    };
    let Ok(outcome) = tokio::time::timeout(Duration::from_secs(flags.wait_seconds), connect).await else {
        return Err(format!(
            "{address} is not ready after {} s ({last_error}): check the front's logs, or raise --wait-seconds",
            flags.wait_seconds
        )
        .into());
    };
    outcome.map(|()| say(format_args!("{address} is ready after {} s", started.elapsed().as_secs())))
}

async fn invoke(function: &str) -> Result<(), Fatal> {
    let settings = wadi_aws::load_config(&[Service::Lambda]).await?;
    let region = function.split(':').nth(3).map(|region| Region::new(region.to_owned()));
    let config = config::Builder::from(&settings).region(region.or(settings.region().cloned()));
    let client = aws_sdk_lambda::Client::from_conf(config.timeout_config(wadi_aws::timeouts(INVOKE_TIMEOUT)).build());
    let answer = client.invoke().function_name(function).payload(Blob::new(r#"{"action":"wake"}"#)).send().await;
    let needs = format!("lambda:InvokeFunction on {function}");
    let answer = answer.map_err(|error| Failure::new(Service::Lambda, &error).advice(&settings, &needs))?;
    if answer.function_error.is_none() {
        return Ok(());
    }
    let report: serde_json::Value = serde_json::from_slice(answer.payload.unwrap_or_default().as_ref())?;
    Err(format!("the function {function} failed: {}", report["errorMessage"]).into())
}
