//! What a topic says about its table, and what that means for its log.

use crate::context::Context;
use crate::dead_letters;
use crate::error::Result;
use crate::log::Head;
use crate::topics::config::invalid;
use crate::topics::{TopicConfig, names};
use crate::triggers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LakeMode {
    Off,
    Copy,
    SingleCopy,
    Sink,
}

impl LakeMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Copy => "copy",
            Self::SingleCopy => "single-copy",
            Self::Sink => "sink",
        }
    }
}

/// What a table is partitioned by, of its records' timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LakePeriod {
    Hour,
    Day,
    Month,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LakeSettings {
    pub mode: LakeMode,
    pub period: LakePeriod,
    /// The table's own. `None`: for ever.
    pub retention_ms: Option<i64>,
}

impl LakeSettings {
    /// A mode that only a later release knows is an error, since taking it for `off` would let retention loose.
    pub(crate) fn read(mode: &str, period: &str, retention_ms: i64) -> Result<Self> {
        let modes = [LakeMode::Off, LakeMode::Copy, LakeMode::SingleCopy, LakeMode::Sink];
        let known = modes.into_iter().find(|known| known.name() == mode);
        let period = match period {
            "hour" => LakePeriod::Hour,
            "day" => LakePeriod::Day,
            "month" => LakePeriod::Month,
            "none" => LakePeriod::None,
            other => return Err(invalid(format!("wadi.lake.partitioning is {other:?}"))),
        };
        let mode = known.ok_or_else(|| invalid(format!("wadi.lake is {mode:?}")))?;
        Ok(Self { mode, period, retention_ms: Some(retention_ms).filter(|ms| *ms >= 0) })
    }

    pub fn is_on(self) -> bool {
        self.mode != LakeMode::Off
    }
}

/// The offset from which on the log may have the only copy.
pub fn held_from(head: &Head, config: &TopicConfig) -> i64 {
    if config.lake.is_on() { head.lake_end.max(head.start) } else { i64::MAX }
}

/// For settings that are about to be stored. A topic may keep a mode that it got while there was a lake.
pub fn check(cx: &Context<'_>, name: &str, before: Option<&TopicConfig>, after: &TopicConfig) -> Result<()> {
    let mode = after.lake.mode;
    let refused = |why: &str| Err(invalid(format!("wadi.lake={} {why}.", mode.name())));
    if mode == LakeMode::Off {
        return Ok(());
    }
    if cx.settings().lake.is_none() && before.is_none_or(|before| before.lake.mode != mode) {
        return refused("needs a lake: start the broker with --data-lake");
    }
    if names::check(name).is_ok() && names::check(&dead_letters::topic_for(name)).is_err() {
        return refused("needs a topic name that has room for .dlq at its end");
    }
    if mode != LakeMode::Copy && after.compacts {
        return refused("can't be combined with cleanup.policy=compact: use wadi.lake=copy");
    }
    if mode == LakeMode::Sink && after.sql_records {
        return refused("keeps no log, which wadi.sql.records needs: use wadi.lake=copy");
    }
    Ok(())
}

/// Also for a new topic, since a trigger outlasts its topic and follows the next of that name.
pub async fn check_triggers(
    cx: &Context<'_>,
    name: &str,
    before: Option<&TopicConfig>,
    after: &TopicConfig,
) -> Result<()> {
    let is_sink = |config: &TopicConfig| config.lake.mode == LakeMode::Sink;
    if !is_sink(after) || before.is_some_and(is_sink) {
        return Ok(());
    }
    match triggers::all(cx).await?.iter().find(|trigger| trigger.topic == name) {
        Some(trigger) => Err(invalid(format!(
            "wadi.lake=sink keeps no log, which the trigger {} needs: use wadi.lake=copy.",
            trigger.name
        ))),
        None => Ok(()),
    }
}
