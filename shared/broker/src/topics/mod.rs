//! Which topics exist, how many partitions each has, and how each is configured.

mod changes;
pub mod config;
mod creation;
mod deletion;
mod items;
pub mod layout;
pub mod names;
pub mod sql;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;
use wadi_envelope::TimedId;

pub use changes::{change, restamp, unknown};
pub use config::TopicConfig;
pub use creation::{Creation, create, is_taken};
pub use deletion::{delete, deleted, finish_deletion, forget_name};
use items::{NAMES_PARTITION, NameItem};

use crate::context::Context;
use crate::error::Result;
use crate::log::Partition;
use crate::storage::{ItemKey, concurrently};

#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: i32,
    pub config: TopicConfig,
    /// Changes when one of its subjects in the schema registry does.
    pub schemas_stamp: u64,
    /// The time of the newest flush in any earlier topic of this name.
    pub fence_ms: i64,
}

impl Topic {
    pub fn new(name: &str, id: Uuid, partitions: i32, config: TopicConfig) -> Self {
        Self { name: name.to_owned(), id, partitions, config, schemas_stamp: 0, fence_ms: 0 }
    }

    /// If so, this may be a late copy, which must not store its records again here.
    pub fn predecessor_may_have(&self, flush: TimedId) -> bool {
        flush.time_ms <= self.fence_ms
    }

    pub fn has_partition(&self, index: i32) -> bool {
        (0..self.partitions).contains(&index)
    }

    pub fn all_partitions(&self) -> Vec<Partition> {
        (0..self.partitions).map(|index| Partition { topic_id: self.id, index }).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

/// One answer for each reference, read afresh. `None` also for an invalid name, and for a topic that is being deleted.
pub async fn find(cx: &Context<'_>, wanted: &[TopicRef<'_>]) -> Result<Vec<Option<Topic>>> {
    find_where(cx, wanted, |item| !item.deleting).await
}

/// [`find`], for one topic.
pub async fn find_one(cx: &Context<'_>, wanted: TopicRef<'_>) -> Result<Option<Topic>> {
    Ok(find_where(cx, &[wanted], |item| !item.deleting).await?.pop().flatten())
}

pub async fn find_even_deleting(cx: &Context<'_>, wanted: &[TopicRef<'_>]) -> Result<Vec<Option<Topic>>> {
    find_where(cx, wanted, |item| !item.is_gone).await
}

async fn find_where(
    cx: &Context<'_>,
    wanted: &[TopicRef<'_>],
    shown: fn(&NameItem) -> bool,
) -> Result<Vec<Option<Topic>>> {
    let names_by_id = names_of_ids(cx, wanted).await?;
    let key_of = |topic: &TopicRef<'_>| match topic {
        TopicRef::Name(name) => names::check(name).is_ok().then(|| items::name_key(name)),
        TopicRef::Id(id) => names_by_id.get(id).map(|name| items::name_key(name)),
    };
    let keys: Vec<Option<ItemKey>> = wanted.iter().map(key_of).collect();
    let distinct: Vec<ItemKey> = keys.iter().flatten().cloned().collect::<BTreeSet<_>>().into_iter().collect();
    let mut found = BTreeMap::new();
    for (key, item) in distinct.iter().zip(cx.storage().get_many::<NameItem>(&distinct).await?) {
        if let Some(item) = item.filter(|item| shown(&item.value)) {
            found.insert(key, item.value.into_topic()?);
        }
    }
    // The item under a key may be that of a colliding name, or of a later topic with the same name.
    let answer = |(wanted, key): (&TopicRef<'_>, &Option<ItemKey>)| {
        let topic = found.get(key.as_ref()?)?;
        [TopicRef::Name(&topic.name), TopicRef::Id(topic.id)].contains(wanted).then(|| topic.clone())
    };
    Ok(wanted.iter().zip(&keys).map(answer).collect())
}

/// [`find`], by name.
pub async fn find_named<'a>(
    cx: &Context<'_>,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<Option<Topic>>> {
    let wanted: Vec<TopicRef<'_>> = names.into_iter().map(|name| TopicRef::Name(name)).collect();
    find(cx, &wanted).await
}

/// Every topic, in order of name.
pub async fn list(cx: &Context<'_>) -> Result<Vec<Topic>> {
    let items = cx.storage().scan_all::<NameItem>(NAMES_PARTITION).await?.into_iter().map(|(_, item)| item.value);
    let mut topics = items.filter(|item| !item.deleting).map(NameItem::into_topic).collect::<Result<Vec<_>>>()?;
    topics.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(topics)
}

pub async fn names_of_ids(cx: &Context<'_>, wanted: &[TopicRef<'_>]) -> Result<BTreeMap<Uuid, String>> {
    let id_of = |topic: &TopicRef<'_>| if let TopicRef::Id(id) = topic { Some(*id) } else { None };
    let ids: BTreeSet<Uuid> = wanted.iter().filter_map(id_of).collect();
    let names = concurrently(ids.iter().map(|id| items::name_of(cx, *id)).collect()).await;
    let names = names.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(ids.into_iter().zip(names).filter_map(|(id, name)| Some((id, name?))).collect())
}
