//! A partition's own job: retention, idle producers, what a sweep left unmerged, and compaction.

use super::compaction::Cleaner;
use super::shift::{Shift, earliest};
use super::{merge, producers, retention};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Head, LoadedHead, Partition};
use crate::topics::{self, TopicConfig, TopicRef};

pub fn parse(text: &str) -> Result<Partition> {
    Partition::parse(text).ok_or_else(|| Error::Unreadable(format!("{text:?} is listed, and is no partition")))
}

/// When a partition that has just changed needs its job. A time in the past means now.
pub fn due_after_sweep(cx: &Context<'_>, head: &Head, config: &TopicConfig) -> Option<i64> {
    let may_compact = config.compacts && head.ledger.clean_end.max(head.start) < head.archived_end;
    let may_have_waited = config.compacts && config.lake.is_on() && head.ledger.horizon_ms.is_some();
    earliest(
        cx,
        [
            (may_compact || may_have_waited).then_some(0),
            retention::due_ms(cx, head, config),
            head.ledger.producers_due_ms,
        ],
    )
}

pub async fn run(shift: &Shift<'_>, subject: &str) -> Result<Option<i64>> {
    let (cx, partition) = (shift.cx, parse(subject)?);
    let mut loaded = log::head(cx, partition).await?;
    let topic = topics::find_one(cx, TopicRef::Id(partition.topic_id)).await?;
    let Some(topic) = topic.filter(|_| loaded.version.is_some() && !loaded.head.sealed) else { return Ok(None) };
    let version = loaded.head.ledger.version;
    match tend(shift, &mut loaded, &topic.config).await {
        Err(gone @ Error::Vanished(_)) => {
            // If neither run has got anywhere, then nothing explains it.
            let head = log::head(cx, partition).await?.head;
            if head.sealed || head.ledger.version != version { Ok(Some(cx.now_ms())) } else { Err(gone) }
        }
        outcome => outcome,
    }
}

async fn tend(shift: &Shift<'_>, loaded: &mut LoadedHead, config: &TopicConfig) -> Result<Option<i64>> {
    let cx = shift.cx;
    // Takes steps until one finds nothing more to do. Each is committed, so any run can go on from there.
    macro_rules! work_off {
        ($step:expr) => {
            while $step.await? {
                if !shift.may_go_on() {
                    return Ok(Some(cx.now_ms()));
                }
            }
        };
    }
    work_off!(retention::raise_start(shift, loaded, config));
    work_off!(retention::trim(shift, loaded));
    work_off!(producers::forget_idle(shift, loaded));
    // Before compaction, whose steps would otherwise keep winning against a sweep's.
    work_off!(merge::catch_up(shift, loaded));
    if !merge::erase_spilled(shift, loaded).await? {
        return Ok(Some(cx.now_ms()));
    }
    let mut cleaner = Cleaner::new(shift, config);
    work_off!(cleaner.step(loaded));
    let head = &loaded.head;
    Ok(earliest(cx, [cleaner.due_ms, retention::due_ms(cx, head, config), head.ledger.producers_due_ms]))
}
