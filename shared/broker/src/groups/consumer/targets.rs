//! Makes new targets when the members, their subscriptions or the topics have changed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::assignors::{Assignor, Subscriber};
use super::partitions::{Holding, Partition, Partitions, Target};
use super::reconcile::target_of;
use super::subscriptions::{Interests, named_topics};
use super::{has_reached_target, raise_epoch};
use crate::error::Result;
use crate::groups::draft::Draft;
use crate::groups::packs::Shelf;
use crate::groups::state::{Group, Kind, Profile, Progress};

/// Only so many members' heartbeats look for changed topics, so the cost does not grow with the group.
const WATCHERS: usize = 2;
/// Making targets reads every member's values. So a larger group lets changes gather, for a time that grows with it.
const PROMPT_MEMBERS_MAX: usize = 32;
const GATHER_MS_PER_MEMBER: u64 = 3;

/// `heard` are the members whose requests wait for the result.
pub async fn update_targets(draft: &mut Draft<'_>, heard: &BTreeSet<u64>) -> Result<()> {
    if draft.group.kind() != Kind::Consumer || heard.is_empty() {
        return Ok(());
    }
    if draft.group.epoch == draft.group.assigned_epoch && includes_watcher(&draft.group, heard) {
        draft.fetch(vec![draft.group.interests.clone()]).await?;
        let known: Interests = draft.shelf.read(&draft.group.interests)?;
        if Interests::resolve(draft.cx, known.names, known.regexes).await?.topics != known.topics {
            raise_epoch(&mut draft.group, draft.now_ms);
        }
    }
    if !is_due(&draft.group, draft.now_ms) {
        return Ok(());
    }
    draft.fetch_everything().await?;
    let members = draft.group.members.values();
    let profiles = members.map(|member| draft.shelf.read(&member.profile)).collect::<Result<Vec<Profile>>>()?;
    let (mut names, mut regexes) = (BTreeSet::new(), BTreeSet::new());
    for profile in &profiles {
        names.extend(named_topics(profile)?);
        regexes.extend(Some(profile.regex.clone()).filter(|regex| !regex.is_empty()));
    }
    let interests = Interests::resolve(draft.cx, Vec::from_iter(names), Vec::from_iter(regexes)).await?;
    let targets = assign(&mut draft.group, &draft.shelf, &profiles, &interests)?;
    draft.shelf.replace(&mut draft.group.interests, &interests);
    set_targets(&mut draft.group, &draft.shelf, targets, draft.now_ms)
}

fn includes_watcher(group: &Group, heard: &BTreeSet<u64>) -> bool {
    let present = group.members.iter().filter(|(_, member)| member.progress() != Progress::Away);
    present.take(WATCHERS).any(|(key, _)| heard.contains(key))
}

fn is_due(group: &Group, now_ms: i64) -> bool {
    let gather_ms = group.members.len().saturating_sub(PROMPT_MEMBERS_MAX) as u64 * GATHER_MS_PER_MEMBER;
    group.epoch != group.assigned_epoch && now_ms.abs_diff(group.assigned_at_ms) >= gather_ms
}

/// `profiles` and the result are in the order of the group's members.
fn assign(group: &mut Group, shelf: &Shelf, profiles: &[Profile], interests: &Interests) -> Result<Vec<Partitions>> {
    let assignor = Assignor::elect(profiles.iter().map(|profile| profile.assignor.as_str()));
    assignor.name().clone_into(&mut group.protocol);
    // Most members want the same, so each subscription is worked out once.
    let mut wanted = BTreeMap::new();
    for (member, profile) in group.members.values().zip(profiles) {
        if let Entry::Vacant(entry) = wanted.entry(member.subscription) {
            entry.insert(interests.wanted_by(profile)?);
        }
    }
    let mut subscribers = Vec::new();
    for (member, profile) in group.members.values().zip(profiles) {
        subscribers.push(Subscriber {
            name: profile.instance_id.as_ref().unwrap_or(&profile.member_id),
            topics: &wanted[&member.subscription],
            previous: target_of(member, shelf)?.all(),
        });
    }
    let topics: Vec<_> = interests.topics.iter().map(|topic| (topic.id(), topic.partitions)).collect();
    Ok(assignor.assign(&topics, &subscribers))
}

fn set_targets(group: &mut Group, shelf: &Shelf, targets: Vec<Partitions>, now_ms: i64) -> Result<()> {
    let mut holders: BTreeMap<Partition, u64> = BTreeMap::new();
    let mut unaffected = BTreeSet::new();
    for (member, target) in group.members.values().zip(&targets) {
        let held = shelf.read::<Holding>(&member.assignment)?.all();
        if held == *target && has_reached_target(group, member) && !member.speaks_classic() {
            unaffected.insert(member.seat);
        }
        holders.extend(held.into_iter().map(|partition| (partition, member.seat)));
    }
    for (member, target) in group.members.values_mut().zip(&targets) {
        if member.progress() == Progress::Away {
            let kept = &shelf.read::<Holding>(&member.assignment)?.all() & target;
            shelf.replace(&mut member.assignment, &Holding::of(&kept));
        }
        let other_holder = |partition: &Partition| holders.get(partition).copied().filter(|seat| *seat != member.seat);
        let target = Target::new(target, other_holder);
        let course = member.course.get_or_insert_default();
        shelf.replace(&mut course.target, &target);
        // Otherwise every change would cost a write for each member.
        if unaffected.contains(&member.seat) {
            course.epoch = group.epoch;
        }
    }
    (group.assigned_epoch, group.assigned_at_ms) = (group.epoch, now_ms);
    Ok(())
}
