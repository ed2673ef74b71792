//! What the commands that work on the storage itself have in common.

use std::ops::Deref;

use clap::Args;
use wadi_broker::{Broker, Settings};
use wadi_engines::EngineUrl;
use wadi_startup::{Fatal, LogFlags};

use crate::output::Output;
use crate::storage::EngineFlag;

#[derive(Args)]
pub struct OperatorFlags {
    #[command(flatten)]
    engine: EngineFlag,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    log: LogFlags,
}

impl OperatorFlags {
    pub fn engine_url(&self) -> Result<EngineUrl, Fatal> {
        Ok(self.engine.url()?)
    }

    pub fn start_logging(&self) {
        crate::start_logging(&self.log);
    }

    pub async fn open(&self) -> Result<Broker, Fatal> {
        self.start_logging();
        let url = self.engine.url()?;
        if url == EngineUrl::Memory {
            return Err("memory:// is not shared with any broker: name another engine".into());
        }
        let broker = Broker::open(wadi_engines::open(&url).await?, Settings::default()).await?;
        if let Some(sql) = wadi_sql::Sql::open(&url).await? {
            sql.carry_notices_of(&broker);
        }
        Ok(broker)
    }
}

impl Deref for OperatorFlags {
    type Target = Output;

    fn deref(&self) -> &Output {
        &self.output
    }
}
