//! How a classic group passes from one generation to the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::groups::draft::evict;
use crate::groups::packs::Value;
use crate::groups::state::{Group, Member, Phase, Progress};

fn rebalance_timeout_ms(group: &Group) -> i64 {
    group.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or_default().into()
}

fn enter(group: &mut Group, phase: Phase, now_ms: i64) {
    group.set_phase(phase);
    group.phase_since_ms = now_ms;
    group.deadline_ms = (phase != Phase::Empty).then(|| now_ms + rebalance_timeout_ms(group));
}

/// Does nothing if a rebalance is under way.
pub fn start_rebalance(group: &mut Group, now_ms: i64) {
    if matches!(group.phase(), Phase::Syncing | Phase::Stable) {
        enter(group, Phase::Joining, now_ms);
    }
}

/// Each member that comes to an empty group gives the next a little more time, within the rebalance time-out.
pub fn gather(group: &mut Group, delay_ms: i64, now_ms: i64) {
    if group.phase() == Phase::Empty {
        enter(group, Phase::Gathering, now_ms);
    }
    if group.phase() == Phase::Gathering {
        group.deadline_ms = Some((now_ms + delay_ms).min(group.phase_since_ms + rebalance_timeout_ms(group)));
    }
}

fn has_joined(member: &Member) -> bool {
    member.progress() == Progress::Joined
}

pub fn advance(group: &mut Group, now_ms: i64) {
    let is_time_up = |group: &Group| group.deadline_ms.is_some_and(|deadline_ms| deadline_ms <= now_ms);
    if matches!(group.phase(), Phase::Syncing | Phase::Stable) {
        let owing = group.keys_where(|member| member.progress() == Progress::OwesSync);
        if owing.is_empty() && group.phase() == Phase::Stable {
            group.deadline_ms = None;
        } else if is_time_up(group) {
            evict(group, owing, now_ms);
            start_rebalance(group, now_ms);
        }
    }
    let is_complete = match group.phase() {
        Phase::Gathering => is_time_up(group) || group.members.is_empty(),
        Phase::Joining => is_time_up(group) || group.invited.is_empty() && group.members.values().all(has_joined),
        Phase::Empty | Phase::Syncing | Phase::Stable => false,
    };
    if is_complete {
        complete_join(group, now_ms);
    }
}

fn complete_join(group: &mut Group, now_ms: i64) {
    // A static member keeps its place until its session ends.
    for key in group.keys_where(|member| !has_joined(member) && member.instance.is_none()) {
        group.unseat(key);
    }
    let joined = group.members.iter().filter(|(_, member)| has_joined(member));
    let leader = joined.min_by_key(|(key, member)| (Some(**key) != group.leader, member.seat)).map(|(key, _)| *key);
    if leader.is_none() && !group.members.is_empty() {
        return enter(group, Phase::Joining, now_ms);
    }
    if leader != group.leader {
        (group.leader, group.leader_id) = (leader, String::new());
    }
    group.epoch += 1;
    group.raise_fence(now_ms);
    group.protocol = choose_protocol(group);
    for member in group.members.values_mut() {
        member.set_progress(Progress::OwesSync);
        (member.assignment, member.former_holding) = (Value::default(), None);
        if member.unclaimed {
            member.homed_since_ms = now_ms;
        }
    }
    enter(group, if leader.is_some() { Phase::Syncing } else { Phase::Empty }, now_ms);
}

/// Each member votes for its favourite of the protocols that all support. The oldest member settles a tie.
pub fn choose_protocol(group: &Group) -> String {
    let Some(oldest) = group.members.values().min_by_key(|member| member.seat) else { return String::new() };
    let is_common = |number: &&u32| group.members.values().all(|member| member.protocols.contains(number));
    let common: Vec<&u32> = oldest.protocols.iter().filter(is_common).collect();
    let mut votes: BTreeMap<u32, usize> = BTreeMap::new();
    for favourite in group.members.values().filter_map(|member| member.protocols.iter().find(|p| common.contains(p))) {
        *votes.entry(*favourite).or_default() += 1;
    }
    let winner = common.into_iter().min_by_key(|number| Reverse(votes.get(number)));
    winner.and_then(|number| group.protocol_names.get(number)).cloned().unwrap_or_default()
}
