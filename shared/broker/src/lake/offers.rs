//! Tells a table that a killed round left ahead of its heads from one that is ahead because the engine was restored.
//!
//! Before each commit the engine notes what the topic's offsets in the table will then add up to. The note goes back in
//! time with the log, so a table with more than that has records that this log never gave it.

use super::{LakeTopic, Round};
use crate::error::{Error, Result};
use crate::storage::{Change, ItemKey};

#[derive(Clone, PartialEq, prost::Message)]
struct Offered {
    /// It never falls, since a stalled round may write after a later one.
    #[prost(int64, tag = "1")]
    offsets_sum: i64,
}

fn key(topic: &LakeTopic) -> ItemKey {
    ItemKey::new("lake-offers", topic.id().to_string())
}

/// It does not say to move the table, which may hold the only copy of what consumers are served.
pub(super) fn table_is_ahead() -> Error {
    Error::Unreadable(
        "the table has records that the log never had, so the storage has been put back in time or cloned: the topic \
         needs a new table, but this one's files may be the only copy, so read \"After a restore\" in docs/lake.md first"
            .to_owned(),
    )
}

impl Round {
    /// Call before a commit that brings the sum of the topic's offsets in the table to this.
    pub async fn offer(&mut self, offsets_sum: i64) -> Result<()> {
        let raise = |offered: Option<Offered>| match offered {
            Some(offered) if offered.offsets_sum >= offsets_sum => Ok((Change::Keep, ())),
            _ => Ok((Change::Put(Offered { offsets_sum }), ())),
        };
        self.topic.cx().storage().update(&key(&self.topic), raise).await
    }

    /// Call after reading the table, and before changing it. Going on would skip the records that took those offsets.
    pub async fn check_offered(&mut self, offsets_sum: i64) -> Result<()> {
        let offered = self.topic.cx().storage().get::<Offered>(&key(&self.topic)).await?;
        // Stored data may have commits from before offers were noted.
        let unnoted = if self.has_ever_committed() { i64::MAX } else { 0 };
        let offered_sum = offered.map_or(unnoted, |item| item.value.offsets_sum);
        if offsets_sum > offered_sum { Err(table_is_ahead()) } else { Ok(()) }
    }

    /// Whether a table of this name has taken records, in any lake.
    pub fn has_ever_committed(&self) -> bool {
        self.state.committed_ms.is_some()
    }
}
