//! `wadi storage`.

use clap::{Args, Subcommand};
use wadi_engines::{EngineUrl, OpenError};
use wadi_startup::{Fatal, LogFlags, say};

#[derive(Subcommand)]
pub enum Command {
    /// Create the table and bucket, or the database file, if missing
    Init {
        #[command(flatten)]
        engine: EngineFlag,
        #[command(flatten)]
        log: LogFlags,
    },
}

#[derive(Args)]
pub struct EngineFlag {
    /// Where data is kept: sqlite://PATH, dynamodb://TABLE?bucket=BUCKET or memory://
    #[arg(long, env = "WADI_STORAGE_ENGINE", value_name = "URL", default_value = "sqlite://wadi.db")]
    // Text until it is used, since clap would print a wrong URL whole, with any password in it.
    #[arg(hide_env_values = true, global = true)]
    storage_engine: String,
}

impl EngineFlag {
    pub fn url(&self) -> Result<EngineUrl, OpenError> {
        self.storage_engine.parse()
    }
}

pub async fn run(Command::Init { engine, log }: Command) -> Result<(), Fatal> {
    crate::start_logging(&log);
    let url = engine.url()?;
    for created in wadi_engines::init(&url).await? {
        say(format_args!("created {created}"));
    }
    say(format_args!("{url} is ready"));
    Ok(())
}
