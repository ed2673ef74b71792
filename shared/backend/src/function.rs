use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use clap::{CommandFactory, Parser};
use tokio::sync::OnceCell;
use wadi_broker::{Broker, Courier};
use wadi_engines::EngineUrl;
use wadi_startup::{AccessFlags, Fatal, HandlerFlags, LogFlags, LogFormat, unless_empty};
use wadi_telemetry::SpanKind;
use wadi_triggers::{AllowedFlag, NudgeFlag, Nudges};
use wadi_usage::{Quantity, Usage};

const ENGINE_FORM: &str = "set WADI_STORAGE_ENGINE to dynamodb://TABLE?bucket=BUCKET";

#[derive(Parser)]
#[command(name = "a Wadi function")]
struct Variables {
    #[arg(long, env = "WADI_STORAGE_ENGINE")]
    storage_engine: Option<String>,
    #[arg(long, env = "WADI_HTTP_CORS_ORIGINS", default_value = "")]
    http_cors_origins: String,
    #[command(flatten)]
    handlers: HandlerFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    allowed: AllowedFlag,
    #[command(flatten)]
    nudges: NudgeFlag,
    #[arg(long, env = "WADI_LAKE_FUNCTION")]
    lake_function: Option<String>,
    #[arg(long, env = "WADI_LAKE_TIMER_FUNCTION")]
    lake_timer_function: Option<String>,
    #[arg(long, env = "WADI_BOOTSTRAP_SERVERS", default_value = "")]
    bootstrap_servers: String,
    #[command(flatten)]
    log: LogFlags,
}

/// The functions that do a worker's tasks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Worker {
    /// It nudges itself.
    Triggers,
    /// It reads the lake itself.
    Lake,
}

/// The broker of a Lambda function, opened on first use and kept while the process lives.
///
/// A function that exits tells its caller nothing. So a wrong setting or missing storage is each call's error instead.
pub struct Function {
    variables: Result<Variables, String>,
    broker: Arc<OnceCell<Arc<Broker>>>,
    worker: Option<Worker>,
    nudges: Nudges,
    memory_mb: u64,
    /// Lambda bills the start too. The first invocation takes this.
    start_time: Mutex<Duration>,
}

impl Function {
    /// Reads the variables, and starts logs and traces. It fails only outside Lambda.
    pub async fn start() -> Result<Self, Fatal> {
        Self::start_as(None).await
    }

    pub async fn start_as(worker: Option<Worker>) -> Result<Self, Fatal> {
        let started = Instant::now();
        if !is_in_lambda() {
            return Err("this program is a Lambda function: deploy it, or run it with infra/local/up".into());
        }
        let variables = wadi_startup::parse_variables::<Variables>();
        variables.as_ref().map_or(&LogFlags::default(), |variables| &variables.log).start(LogFormat::Json);
        wadi_startup::warn_of_unknown_variables(&Variables::command());
        wadi_telemetry::start("wadi-function");
        let broker = Arc::new(OnceCell::<Arc<Broker>>::new());
        let retiring = broker.clone();
        crate::retirement::before_retirement(async move {
            if let Some(broker) = retiring.get() {
                broker.meter().save().await;
            }
        })
        .await;
        let memory_mb = std::env::var("AWS_LAMBDA_FUNCTION_MEMORY_SIZE").ok().and_then(|mb| mb.parse().ok());
        let given = variables.as_ref().ok();
        let trigger_function = match worker {
            Some(Worker::Triggers) => Some(std::env::var("AWS_LAMBDA_FUNCTION_NAME")?),
            _ => given.and_then(|given| given.nudges.function()),
        };
        let lake_function = given.and_then(|given| unless_empty(&given.lake_function)).map(str::to_owned);
        let (nudges, start_time) = (Nudges::to(trigger_function, lake_function), Mutex::new(started.elapsed()));
        Ok(Self { variables, broker, worker, nudges, memory_mb: memory_mb.unwrap_or(0), start_time })
    }

    /// Serves one invocation, metered and traced as `name`. An error means that `work` never ran.
    pub async fn invoke<'a, F: Future>(
        &'a self,
        name: &'static str,
        traceparent: Option<&str>,
        work: impl FnOnce(&'a Arc<Broker>) -> F,
    ) -> Result<F::Output, Fatal> {
        let started = Instant::now();
        let mut charged = Usage::default();
        let serve = async {
            let broker = self.broker().await.inspect_err(wadi_telemetry::fail)?;
            let price = || {
                charged = Usage::of_running(started.elapsed(), self.memory_mb);
                charged.and(Quantity::Invocations, 1)
            };
            Ok::<_, Fatal>(broker.meter().invocation(Box::pin(work(broker)), price).await)
        };
        let output = wadi_telemetry::in_span(name, SpanKind::Server, traceparent, serve).await;
        wadi_telemetry::export().await;
        if let Some(broker) = self.broker.get() {
            let start_time = std::mem::take(&mut *self.start_time.lock().unwrap_or_else(PoisonError::into_inner));
            broker
                .meter()
                .add_overhead(Usage::of_running(start_time + started.elapsed(), self.memory_mb).less(charged));
        }
        output
    }

    /// For the trigger function.
    pub fn courier(&self) -> Result<Courier, String> {
        let variables = self.variables.as_ref().map_err(String::clone)?;
        Ok(wadi_triggers::courier(variables.allowed.allowed()?, variables.bootstrap_servers.clone()))
    }

    pub fn nudges(&self) -> &Nudges {
        &self.nudges
    }

    pub fn lake_timer_function(&self) -> Option<&str> {
        unless_empty(&self.variables.as_ref().ok()?.lake_timer_function)
    }

    pub fn http_cors_origins(&self) -> &str {
        self.variables.as_ref().map_or("", |variables| &variables.http_cors_origins)
    }

    /// After a failure, the next call tries again.
    pub async fn broker(&self) -> Result<&Arc<Broker>, Fatal> {
        let open = || async {
            let variables = self.variables.as_ref().map_err(String::clone)?;
            let engine = shared_engine(variables.storage_engine.as_deref())?;
            check_lake(unless_empty(&variables.handlers.lake.data_lake), self.nudges.lake_function())?;
            let broker = crate::open(&engine, &variables.handlers, &variables.access).await?;
            self.nudges.connect(&broker);
            if self.worker != Some(Worker::Lake) {
                self.nudges.connect_reads(&broker);
            }
            Ok::<_, Fatal>(Arc::new(broker))
        };
        self.broker.get_or_try_init(open).await.inspect_err(|error| tracing::error!(%error, "cannot open the broker"))
    }
}

/// Until just before Lambda stops an invocation with this deadline, so that there is still time to reply.
pub fn time_left(deadline: SystemTime) -> Duration {
    const REPLY_TIME: Duration = Duration::from_millis(500);
    deadline.duration_since(SystemTime::now()).unwrap_or_default().saturating_sub(REPLY_TIME)
}

pub fn is_in_lambda() -> bool {
    std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_some()
}

fn check_lake(url: Option<&str>, lake_function: Option<&str>) -> Result<(), &'static str> {
    match (url, lake_function) {
        (Some(url), _) if url.starts_with("file:") => Err(
            "a function cannot use file://, which its other instances would not see: set WADI_DATA_LAKE to s3://BUCKET",
        ),
        (Some(_), None) => Err("nothing would write the tables of WADI_DATA_LAKE: set WADI_LAKE_FUNCTION"),
        _ => Ok(()),
    }
}

fn shared_engine(url: Option<&str>) -> Result<EngineUrl, Fatal> {
    let lost =
        |scheme| format!("a function cannot use {scheme}, which its other instances would not see: {ENGINE_FORM}");
    match url.ok_or(format!("the function has no storage: {ENGINE_FORM}"))?.parse()? {
        EngineUrl::Memory => Err(lost("memory://").into()),
        EngineUrl::Sqlite { .. } => Err(lost("sqlite://").into()),
        shared @ EngineUrl::DynamoDb { .. } => Ok(shared),
        other => {
            Err(format!("a function cannot use {other}, which needs a process that stays up: {ENGINE_FORM}").into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storage_that_instances_do_not_share_is_refused_by_name() {
        for (url, fault) in [
            (None, "no storage"),
            (Some("memory://"), "use memory://"),
            (Some("s3://abc"), "use s3://"),
            (Some("sqlite://wadi.db"), "use sqlite://"),
        ] {
            let error = shared_engine(url).unwrap_err().to_string();

            assert!(error.contains(fault) && error.ends_with(ENGINE_FORM), "{error}");
        }
        assert!(shared_engine(Some("dynamodb://table?bucket=bucket")).is_ok());
    }
}
