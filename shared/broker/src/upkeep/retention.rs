//! Raises a log's start as `retention.ms` and `retention.bytes` allow, and frees what is below it.

use super::archive::{self, Segments};
use super::ledger::Checked;
use super::rewrite::Rewrite;
use super::segment::{self, Packer, Segment};
use super::shift::{Shift, grain_ms, round_up};
use crate::context::Context;
use crate::error::Result;
use crate::lake;
use crate::log::{self, Head, LoadedHead};
use crate::topics::TopicConfig;

/// The age and the size beyond which records go.
fn limits(config: &TopicConfig) -> (Option<i64>, Option<i64>) {
    let limit = |value: i64| (config.deletes && value >= 0).then_some(value);
    (limit(config.retention_ms), limit(config.retention_bytes))
}

/// Retention looks no further than the archive, nor beyond what the topic's table has.
fn reach(head: &Head, config: &TopicConfig) -> i64 {
    head.archived_end.min(lake::held_from(head, config))
}

/// A time in the past means now.
pub fn due_ms(cx: &Context<'_>, head: &Head, config: &TopicConfig) -> Option<i64> {
    let (archive, checked) = (head.archive?, head.ledger.checked);
    let (age_ms, size) = limits(config);
    let unmerged = head.roots.iter().map(|root| root.size).chain(head.entries.iter().map(|entry| entry.size));
    let may_be_over = size.is_some_and(|size| archive.size + unmerged.sum::<u64>() > size.cast_unsigned());
    let may_have_a_first = age_ms.is_some() && checked.oldest_ms.is_none();
    let has_grown = checked.archived_end != reach(head, config);
    if checked.start != head.start || (has_grown && (may_be_over || may_have_a_first)) {
        return Some(0);
    }
    let (oldest_ms, age_ms) = checked.oldest_ms.zip(age_ms)?;
    Some(round_up(oldest_ms.saturating_add(age_ms).saturating_add(1), grain_ms(cx, age_ms)))
}

/// Which batches may go, asked in the log's order.
struct Policy {
    expired_before_ms: i64,
    /// How far the log is over its size.
    excess: i64,
    held_from: i64,
}

impl Policy {
    /// As in Kafka, the size never takes the log below its limit.
    fn takes(&mut self, time_ms: i64, size: u64) -> bool {
        let takes = time_ms < self.expired_before_ms || size.cast_signed() <= self.excess;
        self.excess -= if takes { size.cast_signed() } else { 0 };
        takes
    }
}

/// Goes batch by batch, so that old records expire although they share a segment with new ones. True if it was cut
/// short.
pub async fn raise_start(shift: &Shift<'_>, loaded: &mut LoadedHead, config: &TopicConfig) -> Result<bool> {
    let (cx, head) = (shift.cx, &loaded.head);
    let mut checked = Checked { start: head.start, archived_end: 0, oldest_ms: None };
    let mut is_cut = false;
    let (age_ms, size) = limits(config);
    if age_ms.or(size).is_some() {
        let expired_before_ms = age_ms.map_or(i64::MIN, |age_ms| cx.now_ms().saturating_sub(age_ms));
        let excess = match size {
            Some(size) => log::size_bytes(cx, loaded).await?.cast_signed() - size,
            None => 0,
        };
        checked.archived_end = reach(head, config);
        let policy = Policy { expired_before_ms, excess, held_from: lake::held_from(head, config) };
        is_cut = find_start(shift, loaded, policy, &mut checked).await?;
    }
    if checked != head.ledger.checked {
        let change = |head: &mut Head| {
            head.start = head.start.max(checked.start);
            head.ledger.checked = checked;
        };
        Rewrite::default().commit(shift, loaded, change).await?;
    }
    Ok(is_cut)
}

async fn find_start(shift: &Shift<'_>, loaded: &LoadedHead, mut policy: Policy, found: &mut Checked) -> Result<bool> {
    let (cx, stable) = (shift.cx, loaded.head.last_stable_offset().min(policy.held_from));
    let mut walk = archive::walk(loaded, found.start);
    for _ in 0..shift.limits.step_entries {
        let Some(entry) = walk.next(cx).await?.filter(|entry| entry.base < stable) else { return Ok(false) };
        if entry.end <= stable && policy.takes(segment::newest_ms(&entry), entry.size) {
            found.start = entry.end;
            continue;
        }
        // It goes whole, so that retention needs no lake, and gets past a file that has been lost.
        if entry.in_lake().is_some() {
            found.oldest_ms = (entry.end <= stable).then(|| segment::newest_ms(&entry));
            return Ok(false);
        }
        for piece in segment::read(cx, loaded.partition, &[entry], 0).await? {
            if piece.end() <= found.start {
                policy.excess -= piece.size().cast_signed();
            } else if piece.end() <= stable && policy.takes(piece.time_ms(), piece.size()) {
                found.start = piece.end();
            } else {
                found.oldest_ms = (piece.end() <= stable).then(|| piece.time_ms());
                return Ok(false);
            }
        }
        // Rare, and it cost a GET.
        return Ok(true);
    }
    Ok(true)
}

/// Drops the segments below the start. The one that it falls in is copied once half of it is dead, which keeps the
/// copying in proportion to what is freed. True if it changed anything.
pub async fn trim(shift: &Shift<'_>, loaded: &mut LoadedHead) -> Result<bool> {
    let (cx, start) = (shift.cx, loaded.head.start);
    if loaded.head.archive.is_none_or(|archive| archive.base >= start) {
        return Ok(false);
    }
    let mut segments = Segments::new(cx, loaded, 0).await?;
    let (mut dead, mut entry_count) = (Vec::new(), 0);
    let mut packer = Packer::new(shift, loaded.head.ledger.clean_end);
    while dead.len() < shift.limits.step_items
        && entry_count < shift.limits.step_entries
        && let Some(segment) = segments.next(cx).await?.filter(|segment| segment.base < start)
    {
        if segment.end > start {
            if segment.is_in_lake() || !is_half_dead(&segment, start) {
                break;
            }
            let live = segment::read(cx, loaded.partition, &segment.entries, start).await?;
            if live.first().is_some_and(|first| first.base == segment.base) {
                break;
            }
            live.iter().for_each(|piece| packer.push(piece));
        }
        entry_count += segment.entries.len();
        dead.push(segment);
    }
    if dead.is_empty() {
        return Ok(false);
    }
    Rewrite::replacing(shift, loaded, &dead, packer).await?.commit(shift, loaded, |_| {}).await.map(|()| true)
}

fn is_half_dead(segment: &Segment, start: i64) -> bool {
    let bytes_from = |from| segment.entries.iter().map(|entry| archive::entry_bytes_from(entry, from)).sum::<f64>();
    2.0 * bytes_from(start) <= bytes_from(0)
}
