//! The front of the AWS shape: Kafka's TCP on one side, Lambda's Invoke on the other.

// The SDK's futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod certificate;
mod helper;
mod lambda;
mod task;
#[cfg(test)]
mod tests;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Command, CommandFactory, Parser};
use wadi_aws::Service;
use wadi_envelope::Ping;
use wadi_front::{FleetFlags, InParts, LeaseFlags, Listener, LoadFlags, Options, SecurityFlags};
use wadi_metrics::MetricsFlags;
use wadi_startup::{AccessFlags, Fatal, HandlerFlags, ListenFlags, LogFlags, LogFormat};

use crate::certificate::CertificateFlags;
use crate::lambda::Lambda;
use crate::task::TaskFlags;

/// Forwards Kafka requests to Wadi's broker function.
///
/// Each flag is also read from its variable, and from .env. AWS settings come from the SDK's standard chain.
#[derive(Parser)]
#[command(name = "wadi-lambda-front", version)]
struct Flags {
    /// The name or ARN of the broker function
    #[arg(long, env = "WADI_FUNCTION", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    function: String,
    #[command(flatten)]
    listen: ListenFlags,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    security: SecurityFlags,
    #[command(flatten)]
    metrics: MetricsFlags,
    #[command(flatten)]
    certificate: CertificateFlags,
    #[command(flatten)]
    task: TaskFlags,
    #[command(flatten)]
    leases: LeaseFlags,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    log: LogFlags,
}

fn main() -> ExitCode {
    wadi_startup::run(run())
}

async fn run() -> Result<(), Fatal> {
    refuse_the_functions_settings()?;
    let mut flags: Flags = wadi_startup::parse()?;
    flags.log.start(LogFormat::Text);
    wadi_startup::warn_of_unknown_variables(&Flags::command());

    let listener = Listener::bind(&flags.listen.listener_url, flags.listen.advertised_url()).await?;
    let config = wadi_aws::load_config(&[Service::Lambda]).await?;
    flags.certificate.apply(&config, &mut flags.security).await?;
    let mut options = Options::lambda();
    let mut monitor = flags.metrics.start(&mut options, "wadi-front").await?;
    flags.leases.apply(&mut options);
    flags.load.apply(&mut options);
    let tls = flags.security.apply(&mut options, flags.access.authentication, flags.access.front_secret()?)?;
    let is_secured = tls.is_some() && flags.access.authentication;
    let listener = listener.with_tls(tls);
    let lambda = Lambda::new(&config, &flags.function);
    let ready = lambda.ping(&config, Ping { authenticates: flags.access.authentication }).await?;
    monitor.count_ping();
    options.mechanisms.extend(ready.accepts_tokens.then_some("OAUTHBEARER"));
    let signal = wadi_startup::stop_signal()?;
    let task = flags.task.join(&config, is_secured).await?;
    task.iter().for_each(|task| task.locate(&mut flags.fleet));
    let transport = Arc::new(monitor.calls(InParts::new(monitor.invocations(lambda))));
    let fleet = flags.fleet.join(&listener, &options, transport.clone()).await?;
    let activity = options.activity.clone();
    let stop = async {
        match task {
            Some(task) => task.run(activity, signal).await,
            None => signal.await,
        }
    };
    wadi_startup::say(format_args!("forwarding to the function {}", flags.function));
    monitor.serve().into_iter().for_each(wadi_startup::say);
    wadi_startup::announce(listener.local_addr());

    wadi_front::serve(listener.with_fleet(fleet), options, transport, stop).await;
    monitor.finish().await;
    Ok(())
}

/// Here they would have no effect, and whoever set them expects one.
fn refuse_the_functions_settings() -> Result<(), String> {
    let mut variables = wadi_startup::variables_of(&HandlerFlags::augment_args(Command::new("function")));
    variables.insert("WADI_STORAGE_ENGINE".to_owned());
    for variable in variables {
        let flag = variable.replace("WADI_", "--").replace('_', "-").to_lowercase();
        let given = if env::args_os().any(|argument| argument.to_string_lossy().split('=').next() == Some(&flag)) {
            &flag
        } else if env::var_os(&variable).is_some_and(|value| !value.is_empty()) {
            &variable
        } else {
            continue;
        };
        return Err(format!(
            "{given} is not a setting of the front: remove it here, and set {variable} on the functions"
        ));
    }
    Ok(())
}
