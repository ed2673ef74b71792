use std::time::{Duration, SystemTime};

use clap::{CommandFactory, Parser};
use tokio::sync::OnceCell;
use wadi_broker::Broker;
use wadi_engines::EngineUrl;
use wadi_startup::{AccessFlags, Fatal, HandlerFlags, LogFlags, LogFormat};

const ENGINE_FORM: &str = "set WADI_STORAGE_ENGINE to dynamodb://TABLE?bucket=BUCKET";

#[derive(Parser)]
#[command(name = "a Wadi function")]
struct Variables {
    #[arg(long, env = "WADI_STORAGE_ENGINE")]
    storage_engine: Option<String>,
    #[command(flatten)]
    handlers: HandlerFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    log: LogFlags,
}

/// The broker of a Lambda function, opened on first use and kept while the process lives.
///
/// A function that exits tells its caller nothing. So a wrong setting or missing storage is each call's error instead.
pub struct Function {
    variables: Result<Variables, String>,
    broker: OnceCell<Broker>,
}

impl Function {
    /// Reads the variables and starts logging. It fails only outside Lambda.
    pub fn start() -> Result<Self, Fatal> {
        if std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_none() {
            return Err("this program is a Lambda function: deploy it, or run it with infra/local/up".into());
        }
        let variables = wadi_startup::parse_variables::<Variables>();
        variables.as_ref().map_or(&LogFlags::default(), |variables| &variables.log).start(LogFormat::Json);
        wadi_startup::warn_of_unknown_variables(&Variables::command());
        Ok(Self { variables, broker: OnceCell::new() })
    }

    /// After a failure, the next call tries again.
    pub async fn broker(&self) -> Result<&Broker, Fatal> {
        let open = || async {
            let variables = self.variables.as_ref().map_err(String::clone)?;
            crate::open(&shared_engine(variables.storage_engine.as_deref())?, &variables.handlers, &variables.access)
                .await
        };
        self.broker.get_or_try_init(open).await.inspect_err(|error| tracing::error!(%error, "cannot open the broker"))
    }
}

/// Until just before Lambda stops an invocation with this deadline, so that there is still time to reply.
pub fn time_left(deadline: SystemTime) -> Duration {
    const REPLY_TIME: Duration = Duration::from_millis(500);
    deadline.duration_since(SystemTime::now()).unwrap_or_default().saturating_sub(REPLY_TIME)
}

fn shared_engine(url: Option<&str>) -> Result<EngineUrl, Fatal> {
    let lost =
        |scheme| format!("a function cannot use {scheme}, which its other instances would not see: {ENGINE_FORM}");
    match url.ok_or(format!("the function has no storage: {ENGINE_FORM}"))?.parse()? {
        EngineUrl::Memory => Err(lost("memory://").into()),
        EngineUrl::Sqlite { .. } => Err(lost("sqlite://").into()),
        shared @ EngineUrl::DynamoDb { .. } => Ok(shared),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storage_that_instances_do_not_share_is_refused_by_name() {
        for (url, fault) in
            [(None, "no storage"), (Some("memory://"), "use memory://"), (Some("sqlite://wadi.db"), "use sqlite://")]
        {
            let error = shared_engine(url).unwrap_err().to_string();

            assert!(error.contains(fault) && error.ends_with(ENGINE_FORM), "{error}");
        }
        assert!(shared_engine(Some("dynamodb://table?bucket=bucket")).is_ok());
    }
}
