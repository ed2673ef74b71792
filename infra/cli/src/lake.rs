//! `wadi lake`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use wadi_broker::lake::TableStatus;
use wadi_startup::Fatal;

use crate::operator::OperatorFlags;
use crate::output::time;

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
    /// The tables' tenant
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    tenant: String,
    #[command(flatten)]
    operator: OperatorFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Show how far behind each table is, and what is wrong with it
    Status {
        /// Only this topic's
        topic: Option<String>,
    },
}

pub async fn run(Flags { command: Command::Status { topic }, tenant, operator: flags }: Flags) -> Result<(), Fatal> {
    let mut tables = flags.open().await?.operator().tables(&tenant).await?;
    if let Some(topic) = topic {
        tables.retain(|table| table.topic == topic);
        if tables.is_empty() {
            return Err(format!("there is no topic {topic:?} with wadi.lake: `wadi lake status` shows them").into());
        }
    }
    let columns = ["topic", "mode", "lag", "last_commit", "dead_letters", "retry_at", "problem", "warning"];
    flags.print_table(columns, tables.into_iter().map(row));
    Ok(())
}

fn row(table: TableStatus) -> [Value; 8] {
    [
        json!(table.topic),
        json!(table.mode.name()),
        json!(table.lag),
        time(table.committed_ms),
        json!(table.dead_letters),
        time(table.retry_at_ms),
        json!(table.problem),
        json!(Some(table.warnings.join("; ")).filter(|text| !text.is_empty())),
    ]
}
