//! Moves one member towards its target.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::has_reached_target;
use super::partitions::{Holding, Partition, Partitions, Target, from_runs, to_runs};
use crate::error::Result;
use crate::groups::packs::Shelf;
use crate::groups::state::{Group, Member, Progress};

pub fn target_of(member: &Member, shelf: &Shelf) -> Result<Target> {
    member.course.as_ref().map_or(Ok(Target::default()), |course| shelf.read(&course.target))
}

pub fn assigned_to(member: &Member, shelf: &Shelf) -> Result<Partitions> {
    Ok(from_runs(&shelf.read::<Holding>(&member.assignment)?.assigned))
}

/// The part of a target that no other member holds. A member reaches the targets' epoch, or goes away, only once it
/// holds nothing outside its own target.
pub fn free_part(group: &Group, target: &Target) -> Partitions {
    let is_behind = |member: &&Member| member.epoch() < group.assigned_epoch && member.progress() != Progress::Away;
    let behind: BTreeSet<u64> = if target.shares.iter().any(|share| share.holder.is_some()) {
        group.members.values().filter(is_behind).map(|member| member.seat).collect()
    } else {
        BTreeSet::new()
    };
    let free = target.shares.iter().filter(|share| share.holder.is_none_or(|seat| !behind.contains(&seat)));
    from_runs(free.flat_map(|share| &share.runs))
}

/// `owned` is what the member says that it has, if it says. It gains nothing in this step outside `only_topics`, if
/// given. True if its assignment has changed.
pub fn reconcile(
    group: &mut Group,
    shelf: &Shelf,
    key: u64,
    owned: Option<&Partitions>,
    only_topics: Option<&BTreeSet<Uuid>>,
    now_ms: i64,
) -> Result<bool> {
    let member = group.member(key)?;
    if has_reached_target(group, member) || member.progress() == Progress::Away {
        return Ok(false);
    }
    let may_own =
        |partitions: &Partitions| !partitions.is_empty() && owned.is_none_or(|own| !own.is_disjoint(partitions));
    let holding: Holding = shelf.read(&member.assignment)?;
    if may_own(&from_runs(&holding.revoking)) {
        return Ok(false);
    }
    let (before, target) = (from_runs(&holding.assigned), target_of(member, shelf)?);
    let wanted = target.all();
    let (mut assigned, revoking): (Partitions, Partitions) = before.iter().partition(|held| wanted.contains(held));
    let must_revoke = may_own(&revoking);
    if !must_revoke {
        let is_due = |(topic_id, _): &Partition| only_topics.is_none_or(|topics| topics.contains(topic_id));
        assigned.extend(free_part(group, &target).into_iter().filter(is_due));
    }
    if !assigned.is_subset(&before) {
        group.raise_fence(now_ms);
    }

    let assigned_epoch = group.assigned_epoch;
    let member = group.member_mut(key)?;
    let course = member.course.get_or_insert_default();
    course.deadline_ms = must_revoke.then(|| now_ms + i64::from(member.rebalance_timeout_ms));
    if !must_revoke && course.epoch != assigned_epoch {
        (course.previously_from, course.valid_from, course.epoch) = (course.valid_from, assigned_epoch, assigned_epoch);
    }
    let revoking = if must_revoke { to_runs(&revoking) } else { Vec::new() };
    shelf.replace(&mut member.assignment, &Holding { assigned: to_runs(&assigned), revoking });
    member.set_progress(match (must_revoke, assigned == wanted) {
        (true, _) => Progress::Revoking,
        (false, true) => Progress::Settled,
        (false, false) => Progress::Waiting,
    });
    Ok(assigned != before)
}
