//! Creating a topic takes two writes, however many partitions it has.

use uuid::Uuid;
use wadi_store::Version;

use super::items::{self, IdItem, NameItem};
use super::{Topic, TopicConfig, names};
use crate::access::quotas;
use crate::context::Context;
use crate::error::Result;
use crate::storage::{Loaded, Saved};

pub enum Creation {
    Created(Topic),
    Exists(Topic),
}

/// Creates the topic, unless it exists. The caller has checked the partition count.
pub async fn create(cx: &Context<'_>, name: &str, partitions: i32, config: &TopicConfig) -> Result<Creation> {
    let mut attempt = 0;
    loop {
        cx.pace(attempt).await?;
        attempt += 1;
        let (holder, read) = holder_of(cx, name).await?.map(|Loaded { value, version }| (value, version)).unzip();
        let fence_ms = holder.as_ref().map_or(0, |holder| holder.fence_ms);
        match holder.filter(|holder| !holder.is_gone) {
            Some(holder) if !holder.deleting => return holder.into_topic().map(Creation::Exists),
            Some(half_deleted) => {
                super::finish_deletion(cx, half_deleted.id()?).await?;
                continue;
            }
            None => {}
        }
        quotas::reserve_partitions(cx, name, 0, partitions, false).await?;
        let topic = Topic { fence_ms, ..Topic::new(name, fresh_id(cx), partitions, config.clone()) };
        super::sql::list(cx, topic.id, config).await?;
        if claim(cx, &topic, read).await? {
            return Ok(Creation::Created(topic));
        }
    }
}

/// Whether [`create`] would find the topic there. Refuses the names that it would refuse.
pub async fn is_taken(cx: &Context<'_>, name: &str) -> Result<bool> {
    Ok(holder_of(cx, name).await?.is_some_and(|holder| !holder.value.deleting))
}

async fn holder_of(cx: &Context<'_>, name: &str) -> Result<Option<Loaded<NameItem>>> {
    names::check_new(name)?;
    match cx.storage().get::<NameItem>(&items::name_key(name)).await? {
        Some(Loaded { value, .. }) if value.name != name && !value.deleting => Err(names::collision(name, &value.name)),
        holder => Ok(holder),
    }
}

/// False if a rival took the name first.
async fn claim(cx: &Context<'_>, topic: &Topic, read: Option<Version>) -> Result<bool> {
    let (id_key, name_key) = (items::id_key(topic.id), items::name_key(&topic.name));
    let by_id = IdItem { name: topic.name.clone(), deleted_partitions: None };
    // On a condition, so that a late copy of this write can't replace the tombstone.
    let Some(id_version) = cx.storage().save(&id_key, &by_id, None).await? else { return Ok(false) };
    match cx.storage().try_save(&name_key, &NameItem::from(topic), read).await? {
        Saved::Applied(_) => Ok(true),
        Saved::Overtaken => {
            Ok(cx.storage().get::<NameItem>(&name_key).await?.is_some_and(|item| item.value.has_id(topic.id)))
        }
        Saved::Conflict => cx.storage().remove(&id_key, id_version).await.map(|_| false),
    }
}

/// Tools show an id in URL-safe base64, and would take a leading '-' for an option.
fn fresh_id(cx: &Context<'_>) -> Uuid {
    const DASH: u8 = 62;
    loop {
        let id = cx.random_uuid();
        if id.as_bytes()[0] >> 2 != DASH {
            return id;
        }
    }
}
