//! The jobs that go through all of a topic's partitions: after a change of its settings, and after its deletion.

use uuid::Uuid;

use super::due::{self, JobKind};
use super::ledger;
use super::shift::{DAY_MS, HOUR_MS, PARTITIONS_AT_ONCE, Shift, in_turns, round_up};
use crate::error::{Error, Result};
use crate::log::{self, DIRTY_PARTITION, Dirty, Head, LoadedHead, Partition, Producer, Segment, Tree};
use crate::storage::{ItemKey, concurrently};
use crate::topics::{self, TopicRef};

/// A job's subject: a topic's id, and after it, if the job was listed by another, where to go on.
#[derive(Clone, Copy)]
struct Place {
    topic_id: Uuid,
    next: i32,
    is_last_look: bool,
}

impl Place {
    fn parse(subject: &str) -> Result<Self> {
        let mut parts = subject.split('/');
        let topic_id = parts.next().and_then(|id| id.parse().ok());
        let next = parts.next().map_or(Some(0), |next| next.parse().ok());
        let is_last_look = parts.next() == Some("true");
        let place = topic_id.zip(next).map(|(topic_id, next)| Self { topic_id, next, is_last_look });
        place.ok_or_else(|| Error::Unreadable(format!("{subject:?} is listed, and is no topic")))
    }

    /// Lists the rest of the job in place of this one.
    async fn hand_over(self, shift: &Shift<'_>, kind: JobKind, at_ms: i64) -> Result<Option<i64>> {
        let subject = format!("{}/{}/{}", self.topic_id, self.next, self.is_last_look);
        due::schedule(shift.cx, kind, &subject, at_ms).await.map(|()| None)
    }

    /// The next few of the heads below `count`.
    async fn heads(self, shift: &Shift<'_>, count: i32) -> Result<Vec<LoadedHead>> {
        let partitions = (self.next..count).map(|index| Partition { topic_id: self.topic_id, index });
        log::heads(shift.cx, &partitions.take(shift.limits.step_partitions).collect::<Vec<_>>()).await
    }
}

/// Lists the job of each partition that has been written to.
pub async fn reconsider(shift: &Shift<'_>, subject: &str) -> Result<Option<i64>> {
    let (cx, mut place) = (shift.cx, Place::parse(subject)?);
    let Some(topic) = topics::find_one(cx, TopicRef::Id(place.topic_id)).await? else { return Ok(None) };
    loop {
        let heads = place.heads(shift, topic.partitions).await?;
        let written = heads.iter().filter(|loaded| loaded.version.is_some());
        let subjects: Vec<String> = written.map(|loaded| loaded.partition.to_string()).collect();
        let listings = subjects.iter().map(|subject| due::schedule(cx, JobKind::Partition, subject, cx.now_ms()));
        concurrently(listings.collect()).await.into_iter().collect::<Result<()>>()?;
        place.next += heads.len() as i32;
        if place.next >= topic.partitions {
            return Ok(None);
        }
        if !shift.may_go_on() {
            return place.hand_over(shift, JobKind::Topic, cx.now_ms()).await;
        }
    }
}

/// Erases all of a deleted topic but its sealed heads. The sweep sees to its uploads.
pub async fn purge(shift: &Shift<'_>, subject: &str) -> Result<Option<i64>> {
    let (cx, mut place) = (shift.cx, Place::parse(subject)?);
    topics::finish_deletion(cx, place.topic_id).await?;
    let Some(count) = topics::deleted(cx, place.topic_id).await? else { return Ok(None) };
    if !shift.erase_blobs(&Segment::blob_prefix(place.topic_id), None).await? {
        return Ok(Some(cx.now_ms()));
    }
    while place.next < count {
        let heads = place.heads(shift, count).await?;
        let erased = in_turns(heads.into_iter().map(|loaded| erase(shift, loaded)).collect(), PARTITIONS_AT_ONCE).await;
        let erased = erased.into_iter().collect::<Result<Vec<bool>>>()?;
        place.next += erased.iter().take_while(|is_erased| **is_erased).count() as i32;
        if place.next < count && !shift.may_go_on() {
            return place.hand_over(shift, JobKind::PurgeTopic, cx.now_ms()).await;
        }
    }
    if place.is_last_look {
        return topics::forget_name(cx, place.topic_id).await.map(|()| None);
    }
    // For what a writer that had stalled wrote before it met the seal.
    let last_look = Place { next: 0, is_last_look: true, ..place };
    last_look.hand_over(shift, JobKind::PurgeTopic, round_up(cx.now_ms() + DAY_MS, HOUR_MS)).await
}

/// False if it stopped with something left.
async fn erase(shift: &Shift<'_>, mut loaded: LoadedHead) -> Result<bool> {
    let partition = loaded.partition;
    if !loaded.head.sealed {
        return Err(Error::Unreadable(format!("{partition} is of a deleted topic, and is not sealed")));
    }
    // A deletion that was cut short has yet to read that time.
    let bare = Head { sealed: true, fence_ms: loaded.head.newest_flush_ms(), ..Head::default() };
    ledger::amend(shift.cx, &mut loaded, |head| *head != bare, |head| *head = bare.clone()).await?;
    let dirty = ItemKey::new(DIRTY_PARTITION, partition.to_string());
    if let Some(item) = shift.cx.storage().get::<Dirty>(&dirty).await? {
        shift.cx.storage().remove(&dirty, item.version).await?;
    }
    for items in [Tree::Spilled.pages(partition), Tree::Archive.pages(partition), Producer::items(partition)] {
        if !shift.erase_items(&items, None).await? {
            return Ok(false);
        }
    }
    Ok(true)
}
