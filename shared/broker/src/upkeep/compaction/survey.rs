//! Whether a partition is worth a pass now, and if not, when time alone will make it so.

use std::ops::Range;

use crate::context::Context;
use crate::error::Result;
use crate::lake;
use crate::log::{LoadedHead, PageRef};
use crate::topics::TopicConfig;
use crate::upkeep::shift::{grain_ms, round_up, settle_ms};
use crate::upkeep::{archive, segment};

#[derive(Default)]
pub struct Survey {
    /// The dirty offsets, if a pass is due. They may be none: tombstones go even if nothing is written.
    pub pass: Option<Range<i64>>,
    pub due_ms: Option<i64>,
}

/// A batch with a later time than this is not cleaned, and nor is any after it.
pub fn young_after_ms(cx: &Context<'_>, config: &TopicConfig) -> i64 {
    match config.min_compaction_lag_ms {
        0 => i64::MAX,
        lag_ms => cx.now_ms().saturating_sub(lag_ms),
    }
}

pub async fn survey(cx: &Context<'_>, loaded: &LoadedHead, config: &TopicConfig) -> Result<Survey> {
    let head = &loaded.head;
    if head.start >= head.archived_end {
        return Ok(Survey::default());
    }
    let from = head.ledger.clean_end.max(head.start);
    let mut dirty = from..head.last_stable_offset().min(head.archived_end).min(lake::held_from(head, config)).max(from);

    let mut ripe_ms = None;
    if config.min_compaction_lag_ms > 0
        && let Some((base, time_ms)) = first_after(cx, loaded, &dirty, young_after_ms(cx, config)).await?
    {
        let lag_ms = config.min_compaction_lag_ms;
        dirty.end = base.max(from);
        ripe_ms = Some(round_up(time_ms.saturating_add(lag_ms), grain_ms(cx, lag_ms)));
    }
    let mut overdue_ms = None;
    if config.max_compaction_lag_ms < i64::MAX
        && let Some((_, time_ms)) = first_after(cx, loaded, &dirty, i64::MIN).await?
    {
        // Rounded down, since this is a promise.
        let grain_ms = (config.max_compaction_lag_ms / 8).max(settle_ms(cx));
        overdue_ms = Some(time_ms.saturating_add(config.max_compaction_lag_ms) / grain_ms * grain_ms);
    }
    let horizon_ms = head.ledger.horizon_ms.map(|at_ms| round_up(at_ms, grain_ms(cx, config.delete_retention_ms)));

    let forced_ms = overdue_ms.into_iter().chain(horizon_ms).min();
    if forced_ms.is_some_and(|at_ms| at_ms <= cx.now_ms()) || is_dirty_enough(cx, loaded, &dirty, config).await? {
        return Ok(Survey { pass: Some(dirty), due_ms: None });
    }
    Ok(Survey { pass: None, due_ms: forced_ms.into_iter().chain(ripe_ms).min() })
}

async fn is_dirty_enough(
    cx: &Context<'_>,
    loaded: &LoadedHead,
    dirty: &Range<i64>,
    config: &TopicConfig,
) -> Result<bool> {
    if dirty.is_empty() {
        return Ok(false);
    }
    let beyond = archive::bytes_from(cx, loaded, dirty.end).await?;
    let dirty_bytes = archive::bytes_from(cx, loaded, dirty.start).await? - beyond;
    let all_bytes = archive::bytes_from(cx, loaded, loaded.head.start).await? - beyond;
    Ok(dirty_bytes > config.min_cleanable_dirty_ratio * all_bytes)
}

/// The base and the time of the first batch among `offsets` whose time is after `after_ms`. Pages don't sum up the
/// times of batches without a timestamp, so beyond the first page it may miss those; the mapping does not.
async fn first_after(
    cx: &Context<'_>,
    loaded: &LoadedHead,
    offsets: &Range<i64>,
    after_ms: i64,
) -> Result<Option<(i64, i64)>> {
    if offsets.is_empty() {
        return Ok(None);
    }
    let (mut walk, mut is_first) = (archive::walk(loaded, offsets.start), true);
    loop {
        let enter = |page: &PageRef, _| page.base < offsets.end && (is_first || page.max_timestamp > after_ms);
        let Some(entry) = walk.next_where(cx, enter).await?.filter(|entry| entry.base < offsets.end) else {
            return Ok(None);
        };
        is_first = false;
        if segment::newest_ms(&entry) > after_ms {
            let pieces = segment::read(cx, loaded.partition, &[entry], offsets.start).await?;
            if let Some(piece) = pieces.iter().find(|piece| piece.base < offsets.end && piece.time_ms() > after_ms) {
                return Ok(Some((piece.base, piece.time_ms())));
            }
        }
    }
}
