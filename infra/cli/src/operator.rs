//! What the commands that work on the storage itself have in common.

use std::ops::Deref;
use std::time::Duration;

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

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let in_unit = |(unit, seconds): (char, u64)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds);
    let seconds = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter().find_map(in_unit);
    seconds.or((text == "0").then_some(0)).map(Duration::from_secs).ok_or("give a number and a unit: s, m, h or d")
}
