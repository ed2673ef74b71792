//! Forgets the producers that have not written to a partition for a day.

use super::rewrite::Rewrite;
use super::shift::{DAY_MS, HOUR_MS, Shift, round_up};
use crate::error::Result;
use crate::log::{Head, LoadedHead, Producer};
use crate::storage::{ItemKey, concurrently};

/// Kafka's `producer.id.expiration.ms`.
const IDLE_MS_MAX: i64 = DAY_MS;

fn next_look_ms(now_ms: i64) -> i64 {
    round_up(now_ms + IDLE_MS_MAX, HOUR_MS)
}

/// For a merge to call: one follows every write of a producer.
pub fn watch(head: &mut Head, now_ms: i64) {
    if !head.producers.is_empty() || head.has_evicted_producers {
        head.ledger.producers_due_ms.get_or_insert(next_look_ms(now_ms));
    }
}

/// The items go before the head's states, or an older state in an item would come back into force. True if there are
/// more items to look at.
pub async fn forget_idle(shift: &Shift<'_>, loaded: &mut LoadedHead) -> Result<bool> {
    let (storage, now_ms, ledger) = (shift.cx.storage(), shift.cx.now_ms(), &loaded.head.ledger);
    let Some(due_ms) = ledger.producers_due_ms.filter(|due_ms| *due_ms <= now_ms) else { return Ok(false) };
    // From the due time and not the clock, so that all the steps of one look agree.
    let is_idle = |head: &Head, producer: &Producer| {
        producer.written_ms <= due_ms - IDLE_MS_MAX && head.open_transaction(producer.id).is_none()
    };
    let (name, count) = (Producer::items(loaded.partition), shift.limits.step_items);
    let items = storage.scan::<Producer>(&name, ledger.producers_after.as_deref(), None, count).await?;
    let mut removals = Vec::new();
    for (sort, item) in items.iter().filter(|(_, item)| is_idle(&loaded.head, &item.value)) {
        let key = ItemKey::new(&name, sort);
        removals.push(async move { storage.remove(&key, item.version).await });
    }
    let removed = concurrently(removals).await.into_iter().collect::<Result<Vec<bool>>>()?;
    let may_have_items = ledger.producers_after.is_some() || removed.len() < items.len() || removed.contains(&false);
    let after = items.get(count - 1).map(|(sort, _)| sort.clone());
    let change = |head: &mut Head| {
        head.ledger.producers_after = after.clone();
        if after.is_none() {
            let producers = std::mem::take(&mut head.producers);
            head.producers = producers.into_iter().filter(|producer| !is_idle(head, producer)).collect();
            head.ledger.producers_due_ms = (may_have_items || !head.producers.is_empty()).then(|| next_look_ms(now_ms));
        }
    };
    Rewrite::default().commit(shift, loaded, change).await?;
    Ok(after.is_some())
}
