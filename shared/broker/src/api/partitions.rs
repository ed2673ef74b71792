//! From the partitions that a request names to their heads, or to Kafka's errors.

use std::collections::{BTreeMap, BTreeSet};

use wadi_protocol::ErrorCode;

use crate::cluster::LEADER_EPOCH;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, LoadedHead, Partition};
use crate::storage::concurrently;
use crate::topics::{self, Topic, TopicRef};
use crate::transactions;

pub struct OpenTopic {
    pub topic: Option<Topic>,
    /// One for each partition asked for.
    pub heads: Vec<Result<LoadedHead>>,
}

/// Two batched reads, however many partitions. One that is named twice is refused, as in Kafka's ListOffsets.
pub async fn open(cx: &Context<'_>, wanted: &[(TopicRef<'_>, Vec<i32>)]) -> Result<Vec<OpenTopic>> {
    let names: Vec<TopicRef<'_>> = wanted.iter().map(|(name, _)| *name).collect();
    let topics = topics::find(cx, &names).await?;
    let mut mentions = BTreeMap::<Partition, usize>::new();
    for ((name, indexes), topic) in wanted.iter().zip(&topics) {
        for partition in indexes.iter().filter_map(|index| locate(*name, topic.as_ref(), *index).ok()) {
            *mentions.entry(partition).or_default() += 1;
        }
    }
    let distinct: Vec<Partition> = mentions.into_iter().filter(|(_, count)| *count == 1).map(|(at, _)| at).collect();
    let mut heads: BTreeMap<_, _> = distinct.iter().copied().zip(log::heads(cx, &distinct).await?).collect();
    let open_topic = |((name, indexes), topic): (&(TopicRef<'_>, Vec<i32>), Option<Topic>)| {
        let head = |index: &i32| {
            let repeated = || Error::kafka(ErrorCode::INVALID_REQUEST, "The partition is named more than once.");
            let loaded = heads.remove(&locate(*name, topic.as_ref(), *index)?).ok_or_else(repeated)?;
            loaded.check_unsealed().map(|()| loaded)
        };
        OpenTopic { heads: indexes.iter().map(head).collect(), topic }
    };
    Ok(wanted.iter().zip(topics).map(open_topic).collect())
}

/// [`open`], for a reader. An overdue transaction that would hold it back is ended first, so that takes no timer.
pub async fn open_for_reading(
    cx: &Context<'_>,
    wanted: &[(TopicRef<'_>, Vec<i32>)],
    read_committed: bool,
) -> Result<Vec<OpenTopic>> {
    let (opened, now_ms) = (open(cx, wanted).await?, cx.now_ms());
    let heads = opened.iter().flat_map(|topic| &topic.heads).flatten();
    let overdue: BTreeSet<&str> = heads.flat_map(|loaded| loaded.overdue(now_ms)).collect();
    if !read_committed || overdue.is_empty() {
        return Ok(opened);
    }
    let settled = concurrently(overdue.into_iter().map(|id| transactions::settle(cx, id)).collect()).await;
    for failure in settled.into_iter().filter_map(Result::err) {
        // What is already stable can still be read.
        tracing::warn!(%failure, "an overdue transaction could not be ended");
    }
    open(cx, wanted).await
}

/// `topic` is what was found for `name`.
pub fn locate(name: TopicRef<'_>, topic: Option<&Topic>, index: i32) -> Result<Partition> {
    match (topic, name) {
        (Some(topic), _) if topic.has_partition(index) => Ok(Partition { topic_id: topic.id, index }),
        (None, TopicRef::Id(_)) => Err(Error::kafka(ErrorCode::UNKNOWN_TOPIC_ID, "No topic has this id.")),
        _ => Err(Error::kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "There is no such topic or partition.")),
    }
}

/// -1 means that the client does not check. A greater epoch than ours comes from some other cluster.
pub fn check_leader_epoch(current_leader_epoch: i32) -> Result<()> {
    if current_leader_epoch > LEADER_EPOCH {
        return Err(Error::kafka(ErrorCode::UNKNOWN_LEADER_EPOCH, "The leader epoch is newer than the partition's."));
    }
    Ok(())
}
