//! The head item. DynamoDB bills a write by the item's size, so whatever grows is moved out of it.

use wadi_protocol::ErrorCode;
use wadi_store::Version;

use super::{Entry, PageRef, Partition, Producer};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::nudges::Watchers;
use crate::storage::Loaded;
use crate::upkeep::Ledger;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Head {
    #[prost(int64, tag = "1")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    pub end: i64,
    /// The newest entries, oldest first.
    #[prost(message, repeated, tag = "3")]
    pub entries: Vec<Entry>,
    /// The trees of spilled entries, oldest first. The first may reach back below `archived_end`.
    #[prost(message, repeated, tag = "4")]
    pub roots: Vec<PageRef>,
    #[prost(message, optional, tag = "5")]
    pub archive: Option<PageRef>,
    /// Always falls between two entries.
    #[prost(int64, tag = "6")]
    pub archived_end: i64,
    /// No flush of this time or older may commit. Upkeep raises it before it erases a flush id or collects an upload.
    #[prost(int64, tag = "7")]
    pub fence_ms: i64,
    #[prost(message, repeated, tag = "8")]
    pub producers: Vec<Producer>,
    /// Whether a producer that is not in `producers` may have an item of its own.
    #[prost(bool, tag = "9")]
    pub has_evicted_producers: bool,
    /// By first offset.
    #[prost(message, repeated, tag = "10")]
    pub open: Vec<OpenTransaction>,
    /// Set only while the partition is on the dirty list. A head that names an upload always has it set.
    #[prost(bool, tag = "11")]
    pub dirty: bool,
    /// The topic is deleted. A sealed head stays for ever, so that no late writer can start the log afresh.
    #[prost(bool, tag = "12")]
    pub sealed: bool,
    #[prost(message, required, tag = "13")]
    pub watchers: Watchers,
    /// The topic's table has had all that it is to have below this offset.
    #[prost(int64, tag = "14")]
    pub lake_end: i64,
    #[prost(message, required, tag = "15")]
    pub ledger: Ledger,
    /// Rises after records have been erased. Whoever copies records elsewhere starts again if it has since it read them.
    #[prost(uint64, tag = "20")]
    pub erasures: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct OpenTransaction {
    #[prost(sfixed64, tag = "1")]
    pub producer_id: i64,
    #[prost(int64, tag = "2")]
    pub first_offset: i64,
    #[prost(uint64, tag = "3")]
    pub number: u64,
    #[prost(int64, tag = "4")]
    pub expires_ms: i64,
    #[prost(string, tag = "5")]
    pub transactional_id: String,
}

impl Head {
    pub fn last_stable_offset(&self) -> i64 {
        self.open.first().map_or(self.end, |open| open.first_offset.max(self.start))
    }

    /// The fence stands for the flushes whose ids upkeep has erased.
    pub fn newest_flush_ms(&self) -> i64 {
        let listed = self.entries.iter().filter_map(|entry| Some(entry.origin?.flush.time_ms));
        listed.chain(self.roots.iter().filter_map(|root| root.newest_flush_ms)).fold(self.fence_ms, i64::max)
    }

    pub fn has_lake_entries(&self) -> bool {
        self.archive.is_some_and(|archive| archive.lake_entries > 0)
    }

    /// Where a consumer's view ends.
    pub fn visible_end(&self, read_committed: bool) -> i64 {
        if read_committed { self.last_stable_offset() } else { self.end }
    }

    pub fn open_transaction(&self, producer_id: i64) -> Option<&OpenTransaction> {
        self.open.iter().find(|open| open.producer_id == producer_id)
    }
}

/// A head as it was read. A partition that was never written has an empty one, with no version.
#[derive(Clone, Debug)]
pub struct LoadedHead {
    pub partition: Partition,
    pub head: Head,
    pub version: Option<Version>,
}

impl LoadedHead {
    fn new(partition: Partition, loaded: Option<Loaded<Head>>) -> Self {
        let (head, version) = loaded.map(|Loaded { value, version }| (value, version)).unzip();
        Self { partition, head: head.unwrap_or_default(), version }
    }

    pub fn check_unsealed(&self) -> Result<()> {
        if self.head.sealed {
            return Err(Error::kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "The topic has been deleted."));
        }
        Ok(())
    }

    /// The transactional ids that hold the partition back although their time is up.
    pub fn overdue(&self, now_ms: i64) -> impl Iterator<Item = &str> {
        self.head.open.iter().filter(move |open| open.expires_ms <= now_ms).map(|open| open.transactional_id.as_str())
    }
}

pub async fn head(cx: &Context<'_>, partition: Partition) -> Result<LoadedHead> {
    Ok(LoadedHead::new(partition, cx.storage().get(&partition.head_key()).await?))
}

pub async fn heads(cx: &Context<'_>, partitions: &[Partition]) -> Result<Vec<LoadedHead>> {
    let keys: Vec<_> = partitions.iter().map(|partition| partition.head_key()).collect();
    let loaded = cx.storage().get_many(&keys).await?;
    Ok(partitions.iter().zip(loaded).map(|(partition, loaded)| LoadedHead::new(*partition, loaded)).collect())
}
