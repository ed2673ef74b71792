//! `wadi user`.

use std::io::Read;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;
use wadi_broker::{NewUser, Role, Secret, UserInfo};
use wadi_startup::Fatal;

use crate::operator::{OperatorFlags, duration};

/// More than any password may have, so that the broker's refusal names the limit.
const STDIN_BYTES_MAX: u64 = 64 * 1024;

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
    /// The user's tenant
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    tenant: String,
    #[command(flatten)]
    operator: OperatorFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Create a user, who logs in as TENANT/NAME
    Create {
        name: String,
        /// Let the user do anything inside the tenant; others need ACLs
        #[arg(long)]
        admin: bool,
        /// An admin of the default tenant who may also set every tenant's quotas through Kafka's API
        #[arg(long = "operator")]
        is_operator: bool,
        /// Read the password from standard input, without its trailing newline
        #[arg(long, required_unless_present = "no_password")]
        password_stdin: bool,
        /// For a user who logs in only by token or certificate
        #[arg(long, conflicts_with = "password_stdin")]
        no_password: bool,
    },
    /// List a tenant's users
    List,
    /// Give a user a new password, and let the old one work a while longer
    Rotate {
        name: String,
        /// Read the password from standard input, without its trailing newline
        #[arg(long, required = true)]
        password_stdin: bool,
        /// How long the old password and its connections go on working, such as 90s, 30m, 24h or 7d; 0 ends them now
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration)]
        overlap: Duration,
    },
    /// Delete a user, and end its access on open connections too
    Delete { name: String },
}

pub async fn run(Flags { command, tenant, operator: flags }: Flags) -> Result<(), Fatal> {
    let broker = flags.open().await?;
    let operator = broker.operator();
    match command {
        Command::Create { name, admin, is_operator, password_stdin, .. } => {
            if tenant == "default" && name.contains('/') {
                return Err(format!("{name:?} looks like TENANT/USER: give the tenant with --tenant").into());
            }
            let role = match (is_operator, admin) {
                (true, _) => Role::Operator,
                (_, true) => Role::Admin,
                _ => Role::User,
            };
            let password = password_stdin.then(read_password).transpose()?;
            operator.create_user(NewUser { tenant: &tenant, name: &name, role, password }).await?;
            flags.confirm(format_args!("created the user {tenant}/{name}"));
        }
        Command::List => {
            let row = |user: UserInfo| {
                [
                    json!(user.name),
                    json!(format!("{:?}", user.role).to_lowercase()),
                    json!(user.has_password),
                    json!(user.overlap_ends_ms),
                ]
            };
            let users = operator.users(&tenant).await?;
            flags.print_table(["name", "role", "password", "overlap_ends_ms"], users.into_iter().map(row));
        }
        Command::Rotate { name, overlap, .. } => {
            operator.rotate_password(&tenant, &name, &read_password()?, overlap).await?;
            flags.confirm(format_args!(
                "{tenant}/{name} has a new password; the old one ends in {} s",
                overlap.as_secs()
            ));
        }
        Command::Delete { name } => {
            operator.delete_user(&tenant, &name).await?;
            flags.confirm(format_args!("deleted the user {tenant}/{name}"));
        }
    }
    broker.send_notices().await;
    Ok(())
}

fn read_password() -> Result<Secret, Fatal> {
    let mut text = String::new();
    (std::io::stdin().take(STDIN_BYTES_MAX).read_to_string(&mut text))
        .map_err(|error| format!("cannot read the password ({error}): pipe it in as UTF-8 text"))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    Ok(Secret::new(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text)))
}
