//! Lets a flush skip reading its topics, where one write is otherwise all that it needs.
//!
//! Whoever changes a topic then rewrites its dirty heads, before it answers. So if a process wrote a head, read the
//! topic, and then replaced that very head, the topic holds for as long as the process goes on replacing its own heads.

use bytes::Bytes;
use prost::Message;
use uuid::Uuid;
use wadi_store::Version;

use super::{LoadedHead, Partition, head, heads};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Saved, concurrently};
use crate::topics::{self, Topic, TopicRef};

/// For a change whose maker died before it had rewritten the heads, and so never reported success.
const AGE_MS_MAX: i64 = 60_000;
/// Only a topic's first partitions have vouchers, which bounds the work of a change.
const PARTITIONS_MAX: i32 = 128;

/// What a process knows of a topic from its last append to one partition.
#[derive(Clone)]
pub struct Voucher {
    key: String,
    pub topic: Topic,
    read_ms: i64,
    /// Of the head that the process had written before it read the topic, or that has descended from that one.
    version: Option<Version>,
    /// Whether the topic holds while the head has that version.
    is_proven: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct KeptVoucher {
    #[prost(bytes = "bytes", tag = "1")]
    topic: Bytes,
    #[prost(int64, tag = "2")]
    read_ms: i64,
    #[prost(fixed64, tag = "3")]
    version: u64,
    #[prost(bool, tag = "4")]
    is_proven: bool,
}

fn cache_key(cx: &Context<'_>, name: TopicRef<'_>, index: i32) -> String {
    format!("voucher:{}/{name:?}/{index}", cx.tenant().scope)
}

impl Voucher {
    /// Call it before the topic is read.
    pub fn recall(cx: &Context<'_>, name: TopicRef<'_>, index: i32) -> Option<Self> {
        let key = cache_key(cx, name, index);
        let KeptVoucher { topic, read_ms, version, is_proven } =
            KeptVoucher::decode(cx.process().cache.get(&key)?).ok()?;
        let is_proven = is_proven && (0..AGE_MS_MAX).contains(&(cx.now_ms() - read_ms));
        Some(Self { key, topic: Topic::from_bytes(topic)?, read_ms, version: Some(Version(version)), is_proven })
    }

    /// For a topic that has been read since `earlier` was recalled.
    pub fn begin(
        cx: &Context<'_>,
        name: TopicRef<'_>,
        index: i32,
        topic: &Topic,
        earlier: Option<Self>,
    ) -> Option<Self> {
        (0..PARTITIONS_MAX).contains(&index).then(|| Self {
            key: cache_key(cx, name, index),
            topic: topic.clone(),
            read_ms: cx.now_ms(),
            version: earlier.and_then(|earlier| earlier.version),
            is_proven: false,
        })
    }

    pub fn is_proven(&self) -> bool {
        self.is_proven
    }

    /// Whether an append may commit on this head with no look at the topic.
    pub(super) fn covers(&self, loaded: &LoadedHead) -> bool {
        !self.is_proven || loaded.version == self.version
    }

    /// For any outcome but such a commit. If the topic has changed, the front sends the flush again.
    pub async fn confirm(&self, cx: &Context<'_>) -> Result<()> {
        if !self.is_proven {
            return Ok(());
        }
        self.void(cx);
        match topics::find_one(cx, TopicRef::Name(&self.topic.name)).await? {
            Some(topic) if topic == self.topic => Ok(()),
            _ => Err(Error::Unavailable("the topic has changed since this process read it".to_owned())),
        }
    }

    pub fn void(&self, cx: &Context<'_>) {
        cx.process().cache.insert(self.key.clone(), Bytes::new());
    }

    /// After an append has replaced the head that had the version `replaced`.
    pub(super) fn renew(&self, cx: &Context<'_>, replaced: Option<Version>, Version(version): Version) {
        let is_proven = replaced.is_some() && replaced == self.version;
        let kept = KeptVoucher { topic: self.topic.to_bytes(), read_ms: self.read_ms, version, is_proven };
        cx.process().cache.insert(self.key.clone(), kept.encode_to_vec().into());
    }
}

/// Call it after a change to the topic has been stored. A head that is not dirty was not written by an append.
pub async fn void_vouchers(cx: &Context<'_>, topic_id: Uuid, count: i32) -> Result<()> {
    let indexes = 0..count.min(PARTITIONS_MAX);
    let partitions: Vec<_> = indexes.map(|index| Partition { topic_id, index }).collect();
    let rewrites = heads(cx, &partitions).await?.into_iter().map(|loaded| rewrite(cx, loaded));
    concurrently(rewrites.collect()).await.into_iter().collect()
}

async fn rewrite(cx: &Context<'_>, mut loaded: LoadedHead) -> Result<()> {
    let mut attempt = 0;
    while loaded.head.dirty && !loaded.head.sealed && !matches!(loaded.commit(cx).await?, Saved::Applied(_)) {
        attempt += 1;
        cx.pace(attempt).await?;
        loaded = head(cx, loaded.partition).await?;
    }
    Ok(())
}
