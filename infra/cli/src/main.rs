//! The `wadi` command.

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod background;
mod broker;
mod completions;
mod cost;
mod deliveries;
mod erase;
mod http;
mod kafka;
mod lake;
mod metering;
mod operator;
mod output;
mod restore;
mod storage;
mod table_writers;
mod tenant;
mod token;
mod trigger;
mod user;
mod wake;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use wadi_startup::{Fatal, LogFlags, LogFormat};

/// A Kafka-compatible broker that costs nothing when idle.
///
/// Without a command it runs the broker. Each flag is also read from its variable, and from .env.
#[derive(Parser)]
#[command(name = "wadi", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    broker: broker::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker (the default)
    Broker(Box<broker::Flags>),
    /// Create, list, describe, alter and delete the topics of any Kafka cluster
    Topic(Box<kafka::topic::Flags>),
    /// Show consumer groups and their lag, and reset or delete them
    Group(Box<kafka::group::Flags>),
    /// Send a file to a topic, or print a topic
    Cat(Box<kafka::cat::Flags>),
    /// Stand in front of any Kafka cluster, so that its clients can be moved without new settings
    Proxy(Box<kafka::proxy::Flags>),
    /// Copy topics and groups' positions from one cluster to another
    Mirror(Box<kafka::mirror::Flags>),
    /// Wake a broker that has scaled to zero, and wait until it is ready
    Wake(Box<wake::Flags>),
    /// Print a shell's completion script
    Completions(completions::Flags),
    /// Manage the storage engine
    #[command(subcommand)]
    Storage(storage::Command),
    /// Bring back the objects that a table restored to an earlier time names
    Restore(restore::Flags),
    /// Erase one person's records from a topic, its dead letters and its table
    Erase(Box<erase::Flags>),
    /// Manage tenants, each of which sees a Kafka cluster of its own
    Tenant(tenant::Flags),
    /// Deliver a topic's records to a Lambda function or a URL
    #[command(after_help = trigger::EXAMPLE)]
    Trigger(Box<trigger::Flags>),
    /// Show how topics' tables are getting on
    Lake(lake::Flags),
    /// Manage a tenant's users
    User(user::Flags),
    /// Manage scoped tokens for HTTP
    Token(token::Flags),
    /// Price measured usage, or estimate a workload
    Cost(cost::Flags),
}

fn main() -> ExitCode {
    wadi_startup::run(run())
}

async fn run() -> Result<(), Fatal> {
    let cli: Cli = wadi_startup::parse()?;
    match cli.command.unwrap_or(Command::Broker(Box::new(cli.broker))) {
        Command::Broker(flags) => broker::run(*flags).await,
        Command::Topic(flags) => kafka::topic::run(*flags).await,
        Command::Group(flags) => kafka::group::run(*flags).await,
        Command::Cat(flags) => kafka::cat::run(*flags).await,
        Command::Proxy(flags) => kafka::proxy::run(*flags).await,
        Command::Mirror(flags) => kafka::mirror::run(*flags).await,
        Command::Wake(flags) => wake::run(*flags).await,
        Command::Completions(flags) => completions::run(flags),
        Command::Storage(command) => storage::run(command).await,
        Command::Restore(flags) => restore::run(flags).await,
        Command::Erase(flags) => erase::run(*flags).await,
        Command::Tenant(flags) => tenant::run(flags).await,
        Command::Trigger(flags) => trigger::run(*flags).await,
        Command::Lake(flags) => lake::run(flags).await,
        Command::User(flags) => user::run(flags).await,
        Command::Token(flags) => token::run(flags).await,
        Command::Cost(flags) => cost::run(flags).await,
    }
}

fn start_logging(flags: &LogFlags) {
    flags.start(LogFormat::Text);
    wadi_startup::warn_of_unknown_variables(&Cli::command());
}
