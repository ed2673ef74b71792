//! `wadi token`.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use wadi_broker::{NewToken, TokenInfo, TokenScope};
use wadi_startup::Fatal;

use crate::operator::{OperatorFlags, duration};

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
    /// The token's tenant
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    tenant: String,
    #[command(flatten)]
    operator: OperatorFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Create a token, and print it: it is not stored, and cannot be shown again
    #[command(group = ArgGroup::new("access").required(true).multiple(true))]
    #[command(after_help = "Examples:\n  wadi token create site --topic clicks --write\n  \
        wadi token create report --topic 'orders*' --read --group report --expires-in 30d")]
    Create {
        name: String,
        /// A topic that it is for, or a prefix that ends in *; may be repeated
        #[arg(long = "topic", value_name = "TOPIC", required = true)]
        topics: Vec<String>,
        /// Let it write. With nothing else, it is safe to publish in a web page
        #[arg(long, group = "access")]
        write: bool,
        /// Let it read
        #[arg(long, group = "access")]
        read: bool,
        /// A group that it may read and commit as, or a prefix that ends in *; may be repeated
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// For all its holders together, or `none`. A request counts once for each 16 KiB or 100 records
        #[arg(long, value_name = "COUNT", default_value = "600", value_parser = limit)]
        requests_per_minute: Limit,
        /// How long it works, such as 90s, 30m, 24h or 7d [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        expires_in: Option<Duration>,
    },
    /// List a tenant's tokens
    #[command(after_help = "Example:\n  wadi token list --tenant acme")]
    List,
    /// Revoke a token; it stops working within 15 s
    #[command(after_help = "Example:\n  wadi token revoke site")]
    Revoke { name: String },
}

#[derive(Clone)]
struct Limit(Option<u64>);

fn limit(text: &str) -> Result<Limit, &'static str> {
    match text {
        "none" => Ok(Limit(None)),
        _ => text.parse().map(|count| Limit(Some(count))).map_err(|_| "give a whole number, or none"),
    }
}

pub async fn run(Flags { command, tenant, operator: flags }: Flags) -> Result<(), Fatal> {
    let broker = flags.open().await?;
    let operator = broker.operator();
    match command {
        Command::Create { name, topics, write, read, groups, requests_per_minute, expires_in } => {
            let requests_per_minute = requests_per_minute.0;
            let scope = TokenScope { topics, may_read: read, may_write: write, groups, requests_per_minute };
            let token =
                operator.create_token(NewToken { tenant: &tenant, name: &name, scope, lifetime: expires_in }).await?;
            // Alone on standard output, for `TOKEN=$(wadi token create ...)`.
            flags.report(token.reveal(), json!({"name": name, "token": token.reveal()}));
        }
        Command::List => {
            let names = |names: Vec<String>| if flags.is_json() { json!(names) } else { json!(names.join(",")) };
            let row = |TokenInfo { name, scope, created_ms, expires_ms, .. }| {
                [
                    json!(name),
                    names(scope.topics),
                    json!(scope.may_read),
                    json!(scope.may_write),
                    names(scope.groups),
                    json!(scope.requests_per_minute),
                    json!(created_ms),
                    json!(expires_ms),
                ]
            };
            let columns =
                ["name", "topics", "read", "write", "groups", "requests_per_minute", "created_ms", "expires_ms"];
            flags.print_table(columns, operator.tokens(&tenant).await?.into_iter().map(row));
        }
        Command::Revoke { name } => {
            operator.revoke_token(&tenant, &name).await?;
            flags.confirm(format_args!("revoked the token {tenant}/{name}"));
        }
    }
    Ok(())
}
