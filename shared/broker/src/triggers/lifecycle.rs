//! Creating, changing and deleting a trigger. Each can be interrupted, and then repeated.

use wadi_protocol::ErrorCode;

use super::TRIGGERS_WORKER;
use super::definition::{self, Start, Trigger, TriggerSettings, invalid};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::groups;
use crate::lake::LakeMode;
use crate::log::{self, LoadedHead, Partition};
use crate::nudges::{self, Task};
use crate::offsets::{self, Advance};
use crate::storage::{Change, concurrently};
use crate::topics::{self, TopicRef};

/// A partition's first write reads them all.
const TRIGGERS_PER_TENANT_MAX: usize = 256;
/// Each that has caught up has its name in the partition's head.
const TRIGGERS_PER_TOPIC_MAX: usize = 16;
const SIGNING_KEY_BYTES: usize = 32;
/// Longer than a command may last, so that the task never runs before the change that it is to finish.
const RESCUE_DELAY_MS: i64 = 120_000;

pub struct NewTrigger<'a> {
    pub name: &'a str,
    pub topic: &'a str,
    pub start: Start,
    pub is_paused: bool,
    pub settings: TriggerSettings,
}

fn missing(name: &str) -> Error {
    Error::kafka(ErrorCode::RESOURCE_NOT_FOUND, format!("there is no trigger {name:?}: `wadi trigger list` shows them"))
}

pub async fn find(cx: &Context<'_>, name: &str) -> Result<Trigger> {
    definition::named(cx, name).await?.ok_or_else(|| missing(name))
}

/// Empty if the topic has been deleted.
pub async fn partitions(cx: &Context<'_>, trigger: &Trigger) -> Result<Vec<Partition>> {
    let topic = topics::find_one(cx, TopicRef::Name(&trigger.topic)).await?;
    Ok(topic.map(|topic| topic.all_partitions()).unwrap_or_default())
}

pub async fn create(cx: &Context<'_>, new: NewTrigger<'_>) -> Result<Trigger> {
    let (name, topic, key) = (new.name, new.topic, definition::key(new.name)?);
    let trigger = Trigger {
        name: name.to_owned(),
        id: cx.random(),
        topic: topic.to_owned(),
        settings: new.settings,
        signing_key: cx.random_bytes(SIGNING_KEY_BYTES),
        is_paused: true,
        start: Some(new.start.code()),
    };
    let exists = || Error::kafka(ErrorCode::DUPLICATE_RESOURCE, format!("the trigger {name:?} exists already"));
    let others = definition::all(cx).await?;
    if others.iter().any(|other| other.name == name) {
        return Err(exists());
    }
    let Some(source) = topics::find_one(cx, TopicRef::Name(&trigger.topic)).await? else {
        return Err(Error::kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("there is no topic {topic:?}")));
    };
    if source.config.lake.mode == LakeMode::Sink {
        return Err(invalid(format!("{topic} has wadi.lake=sink, and so no log to deliver: use wadi.lake=copy")));
    }
    let on_topic = others.iter().filter(|other| other.topic == topic).count();
    if others.len() >= TRIGGERS_PER_TENANT_MAX || on_topic >= TRIGGERS_PER_TOPIC_MAX {
        let limits = format!("{TRIGGERS_PER_TENANT_MAX} triggers, and a topic {TRIGGERS_PER_TOPIC_MAX}");
        return Err(Error::kafka(ErrorCode::POLICY_VIOLATION, format!("a tenant has at most {limits}")));
    }
    check(cx, &trigger, &others).await?;
    trigger.enter_group(cx).await?;
    cx.storage().save(&key, &trigger, None).await?.ok_or_else(exists)?;
    if new.is_paused { position(cx, trigger).await } else { resume(cx, name).await }
}

async fn check(cx: &Context<'_>, trigger: &Trigger, others: &[Trigger]) -> Result<()> {
    trigger.settings.check()?;
    trigger.check_no_loop(others)?;
    let name = &trigger.settings.dead_letter_topic;
    let exists = topics::is_taken(cx, name).await?;
    if exists && topics::find_named(cx, [name]).await?.iter().flatten().any(|topic| topic.config.compacts) {
        return Err(invalid(format!("{name} is compacted, which would erase dead letters: choose another topic")));
    }
    Ok(())
}

pub async fn pause(cx: &Context<'_>, name: &str) -> Result<Trigger> {
    change(cx, &find(cx, name).await?, |trigger| trigger.is_paused = true).await
}

/// Also ends any back-off, and has the trigger look at offsets that were reset.
pub async fn resume(cx: &Context<'_>, name: &str) -> Result<Trigger> {
    let trigger = position(cx, find(cx, name).await?).await?;
    change_and_wake(cx, &trigger, |trigger| trigger.is_paused = false).await
}

pub async fn update(cx: &Context<'_>, name: &str, edit: impl Fn(&mut TriggerSettings)) -> Result<Trigger> {
    let mut trigger = find(cx, name).await?;
    edit(&mut trigger.settings);
    check(cx, &trigger, &definition::all(cx).await?).await?;
    change_and_wake(cx, &trigger, |trigger| edit(&mut trigger.settings)).await
}

/// Its tasks, and its name in heads, go when they are next met.
pub async fn delete(cx: &Context<'_>, name: &str) -> Result<()> {
    let remove = |stored: Option<Trigger>| Ok((Change::Delete, stored.ok_or_else(|| missing(name))?));
    let trigger = cx.storage().update(&definition::key(name)?, remove).await?;
    match groups::delete(cx, &trigger.group_id()).await {
        // It has gone already, or consumers have taken it over.
        Err(Error::Kafka(..)) => Ok(()),
        deleted => deleted,
    }
}

async fn change(cx: &Context<'_>, read: &Trigger, edit: impl Fn(&mut Trigger)) -> Result<Trigger> {
    let decide = |stored: Option<Trigger>| {
        let mut trigger = stored.filter(|stored| stored.id == read.id).ok_or_else(|| missing(&read.name))?;
        edit(&mut trigger);
        Ok((Change::Put(trigger.clone()), trigger))
    };
    cx.storage().update(&definition::key(&read.name)?, decide).await
}

/// Gives the group its first offsets, unless it has had them.
async fn position(cx: &Context<'_>, trigger: Trigger) -> Result<Trigger> {
    let Some(start) = trigger.start.map(Start::of_code) else { return Ok(trigger) };
    let (partitions, group_id) = (partitions(cx, &trigger).await?, trigger.group_id());
    let fence = trigger.enter_group(cx).await?;
    let stored = offsets::committed(cx, &group_id, &partitions).await?;
    let heads = log::heads(cx, &partitions).await?;
    let firsts = concurrently(heads.iter().map(|loaded| first_offset(cx, loaded, start)).collect()).await;
    let advances = partitions.into_iter().zip(stored).zip(firsts);
    let advances = advances.map(|((partition, from), to)| Ok(Advance { partition, from, to: to? }));
    offsets::advance(cx, &group_id, fence, &advances.collect::<Result<Vec<_>>>()?).await?;
    change(cx, &trigger, |trigger| trigger.start = None).await
}

async fn first_offset(cx: &Context<'_>, loaded: &LoadedHead, start: Start) -> Result<i64> {
    Ok(match start {
        Start::Earliest => loaded.head.start,
        Start::Latest => loaded.head.last_stable_offset(),
        Start::Time(time_ms) => {
            log::first_at_or_after(cx, loaded, time_ms).await?.map_or(loaded.head.end, |at| at.offset)
        }
    })
}

async fn change_and_wake(cx: &Context<'_>, read: &Trigger, edit: impl Fn(&mut Trigger)) -> Result<Trigger> {
    let (watcher, not_before_ms) = (read.watcher(), cx.now_ms() + RESCUE_DELAY_MS);
    let id = watcher.list(cx, None, |task| task.not_before_ms = not_before_ms).await?;
    let rescue = Task::key(TRIGGERS_WORKER, &id);
    let listed = cx.global_lists().get::<Task>(&rescue).await?;
    let trigger = change(cx, read, edit).await?;
    if !trigger.is_paused {
        wake(cx, &trigger).await?;
    }
    // With another time it is that of a command beside this one.
    if let Some(listed) = listed.filter(|listed| listed.value.not_before_ms == not_before_ms) {
        cx.global_lists().remove(&rescue, listed.version).await?;
    }
    Ok(trigger)
}

/// Has an active trigger watch every partition, and lists those in which it is not at the end.
pub async fn wake(cx: &Context<'_>, trigger: &Trigger) -> Result<()> {
    let partitions = partitions(cx, trigger).await?;
    let stored = offsets::committed(cx, &trigger.group_id(), &partitions).await?;
    let mut wakings = Vec::new();
    for (partition, stored) in partitions.into_iter().zip(stored) {
        wakings.push(wake_partition(cx, trigger, partition, stored.map_or(0, |stored| stored.offset)));
    }
    let listed = concurrently(wakings).await.into_iter().collect::<Result<Vec<_>>>()?;
    cx.nudges().send(listed.into_iter().flatten().map(|id| (TRIGGERS_WORKER.to_owned(), id)).collect()).await;
    Ok(())
}

/// A partition that is listed is watched too, so that its next write nudges even if this process can't.
async fn wake_partition(cx: &Context<'_>, trigger: &Trigger, at: Partition, offset: i64) -> Result<Option<String>> {
    let (watcher, mut attempt) = (trigger.watcher(), 0);
    loop {
        cx.pace(attempt).await?;
        let mut loaded = log::head(cx, at).await?;
        let is_at_end = offset == loaded.head.last_stable_offset();
        if loaded.head.sealed {
            return Ok(None);
        }
        if nudges::watch(cx, &mut loaded, &watcher).await? {
            let afresh = |task: &mut Task| (task.not_before_ms, task.setback) = (0, None);
            return if is_at_end { Ok(None) } else { watcher.list(cx, Some(at), afresh).await.map(Some) };
        }
        attempt += 1;
    }
}
