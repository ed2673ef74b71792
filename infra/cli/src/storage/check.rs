//! `wadi storage check`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::HumanBytes;
use wadi_broker::Checked;
use wadi_engines::EngineUrl;
use wadi_startup::{Fatal, say};

use super::progress::Progress;

fn summary(done: Checked) -> String {
    format!("{} partitions, {} index entries, {}", done.partitions, done.entries, HumanBytes(done.bytes))
}

pub async fn run(url: &EngineUrl, lake: Option<&str>) -> Result<(), Fatal> {
    let broker = wadi_broker::open_cluster(wadi_engines::open_existing(url).await?).await?;
    let (lake, lacks_lake) = (lake.filter(|lake| !lake.is_empty()), AtomicBool::new(false));
    if let Some(lake) = lake {
        broker.read_lake_with(Arc::new(wadi_lake::single::Reader::at(lake).await?));
    }
    let progress = Progress::new("{spinner} {msg}");
    let report = |done: Checked, fault: Option<String>| match fault {
        Some(fault) => {
            lacks_lake.fetch_or(lake.is_none() && fault.contains("--data-lake"), Ordering::Relaxed);
            progress.say(&fault);
        }
        None => progress.show(done.bytes, 0, summary(done)),
    };
    let done = broker.operator().check(&report).await;
    drop(progress);
    let done = done.map_err(|cause| format!("the check did not finish ({cause}): run it again"))?;
    say(format_args!("checked {}", summary(done)));
    match done.faults {
        0 => Ok(()),
        _ if lacks_lake.load(Ordering::Relaxed) => {
            Err("the records of single-copy topics were not checked: run it again with --data-lake".into())
        }
        faults => Err(format!(
            "{url} is damaged in {faults} place(s): restore it from a backup, or delete the records up to the damage"
        )
        .into()),
    }
}
