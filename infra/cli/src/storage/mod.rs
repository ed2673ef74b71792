//! `wadi storage`.

mod check;
mod copy;
mod progress;

use clap::{Args, Subcommand};
use wadi_engines::{EngineUrl, OpenError};
use wadi_startup::{Fatal, LogFlags, say};

#[derive(Subcommand)]
pub enum Command {
    /// Create the engine's file, tables or bucket, if missing
    #[command(after_help = "Example:\n  wadi storage init --storage-engine s3://my-bucket/wadi")]
    Init {
        #[command(flatten)]
        engine: EngineFlag,
        #[command(flatten)]
        log: LogFlags,
    },
    /// Copy a stopped cluster to an empty engine; run it again to resume
    #[command(after_help = "Example:\n  wadi storage copy sqlite://wadi.db postgres://wadi@localhost/wadi")]
    Copy {
        /// The URL of the engine that holds the cluster
        from: String,
        /// The URL of an empty engine
        to: String,
        #[command(flatten)]
        log: LogFlags,
    },
    /// Verify that every index entry has its bytes and a good checksum
    #[command(after_help = "Example:\n  wadi storage check --storage-engine sqlite://backup.db")]
    Check {
        #[command(flatten)]
        engine: EngineFlag,
        /// The lake that has the records of single-copy topics
        #[arg(long, env = "WADI_DATA_LAKE", value_name = "file://DIR|s3://BUCKET/PREFIX")]
        data_lake: Option<String>,
        #[command(flatten)]
        log: LogFlags,
    },
}

#[derive(Args)]
pub struct EngineFlag {
    /// Where data is kept: sqlite://PATH, postgres://USER@HOST/DATABASE, s3://BUCKET[/PREFIX],
    /// dynamodb://TABLE?bucket=BUCKET or memory://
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

pub async fn run(command: Command) -> Result<(), Fatal> {
    let (Command::Init { log, .. } | Command::Copy { log, .. } | Command::Check { log, .. }) = &command;
    crate::start_logging(log);
    match command {
        Command::Init { engine, .. } => init(&engine.url()?).await,
        Command::Copy { from, to, .. } => copy::run(&from.parse()?, &to.parse()?).await,
        Command::Check { engine, data_lake, .. } => check::run(&engine.url()?, data_lake.as_deref()).await,
    }
}

async fn init(url: &EngineUrl) -> Result<(), Fatal> {
    for created in wadi_engines::init(url).await? {
        say(format_args!("created {created}"));
    }
    wadi_sql::Sql::open(url).await?;
    say(format_args!("{url} is ready"));
    Ok(())
}
