//! How many bytes each topic has stored, over time. A size stands until the next is taken, so an idle topic is free.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::DAY_MS;
use crate::access::quotas;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Change, ItemKey, key_number};
use crate::topics::{self, TopicRef};
use crate::upkeep::due::{self, JobKind};

/// In the global scope. A sort key is the tenant's scope, the topic's id and the first day of a [`History`].
pub const STORED_PARTITION: &str = "stored";
const HISTORY_DAYS: i64 = 32;
const HOUR_MS: i64 = 3_600_000;
const MINUTE_MS: i64 = 60_000;
pub const DAY_MINUTES: i64 = DAY_MS / MINUTE_MS;

/// The sizes that were taken of one topic within some days. Times are Unix minutes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct History {
    #[prost(int64, tag = "1")]
    pub first_minute: i64,
    #[prost(int64, tag = "2")]
    pub last_minute: i64,
    /// From the first minute to the last.
    #[prost(btree_map = "int64, message", tag = "3")]
    pub days: BTreeMap<i64, Day>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Day {
    #[prost(uint64, tag = "1")]
    pub byte_minutes: u64,
    /// The size at the day's end, or at the last minute.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
}

impl History {
    pub fn last_bytes(&self) -> u64 {
        self.days.values().next_back().map_or(0, |day| day.bytes)
    }

    fn add(&mut self, minute: i64, bytes: u64) {
        let last_bytes = self.last_bytes();
        while self.last_minute < minute {
            let day = self.last_minute / DAY_MINUTES;
            let until = minute.min((day + 1) * DAY_MINUTES);
            let entry = self.days.entry(day).or_insert(Day { byte_minutes: 0, bytes: last_bytes });
            let accrued = last_bytes.saturating_mul((until - self.last_minute).unsigned_abs());
            entry.byte_minutes = entry.byte_minutes.saturating_add(accrued);
            self.last_minute = until;
        }
        self.days.entry(self.last_minute / DAY_MINUTES).or_default().bytes = bytes;
    }
}

/// Call before upkeep changes a partition. All changes within an hour name one job, which is at least an hour off.
pub async fn measure_later(cx: &Context<'_>, topic_id: Uuid) -> Result<()> {
    if !cx.settings().metering {
        return Ok(());
    }
    due::schedule_once(cx, JobKind::Measure, &topic_id.to_string(), (cx.now_ms() / HOUR_MS + 2) * HOUR_MS).await
}

pub async fn upkeep(cx: &Context<'_>, subject: &str) -> Result<()> {
    let topic_id = subject.parse().map_err(|_| Error::Unreadable(format!("{subject:?} is listed, and is no topic")))?;
    record(cx, topic_id, measure(cx, topic_id).await?).await
}

pub async fn measure(cx: &Context<'_>, topic_id: Uuid) -> Result<u64> {
    let topic = topics::find_one(cx, TopicRef::Id(topic_id)).await?;
    quotas::measure_bytes(cx, topic.as_slice()).await
}

async fn record(cx: &Context<'_>, topic_id: Uuid, bytes: u64) -> Result<()> {
    let minute = cx.now_ms() / MINUTE_MS;
    let first_day = minute / DAY_MINUTES / HISTORY_DAYS * HISTORY_DAYS;
    let key = ItemKey::new(STORED_PARTITION, format!("{}/{topic_id}/{}", cx.tenant().scope, key_number(first_day)));
    let add = |stored: Option<History>| {
        if stored.as_ref().is_some_and(|history| history.last_bytes() == bytes) {
            return Ok((Change::Keep, ()));
        }
        let mut history = stored.unwrap_or(History { first_minute: minute, last_minute: minute, ..History::default() });
        history.add(minute, bytes);
        Ok((Change::Put(history), ()))
    };
    cx.global_lists().update(&key, add).await
}

/// The scope and the topic of a sort key.
pub fn owner(sort: &str) -> Option<(&str, Uuid)> {
    let mut segments = sort.split('/');
    Some((segments.next()?, segments.next()?.parse().ok()?))
}

/// Ends the histories of a tenant that has been deleted.
pub async fn close_tenant(cx: &Context<'_>) -> Result<()> {
    if !cx.settings().metering {
        return Ok(());
    }
    // '0' follows '/'.
    let [after, before] = ['/', '0'].map(|end| format!("{}{end}", cx.tenant().scope));
    let mut sizes = BTreeMap::new();
    super::report::each_item(cx, STORED_PARTITION, after, Some(&before), |sort, history: History| {
        sizes.extend(owner(sort).map(|(_, topic_id)| (topic_id, history.last_bytes())));
    })
    .await?;
    for (topic_id, _) in sizes.into_iter().filter(|(_, bytes)| *bytes > 0) {
        record(cx, topic_id, 0).await?;
    }
    Ok(())
}
