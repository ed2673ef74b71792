//! The protocol of KIP-848. The broker gives each member a *target*, and each member moves towards its own, heartbeat
//! by heartbeat: it first gives up what is no longer meant for it, and then takes what others have given up.

mod assignors;
mod describe;
mod heartbeat;
mod migration;
mod partitions;
mod reconcile;
mod subscriptions;
mod targets;

use wadi_protocol::{Request, Response};

pub use describe::{describe, state_name};
pub use heartbeat::heartbeat;
pub use migration::{downgrade_if_all_classic, heartbeat_classic, join_classic, sync_classic};
pub use subscriptions::{named_topics, topic_names};
pub use targets::update_targets;

use super::call::Origin;
use super::classic::rebalancing;
use super::packs::{Shelf, Value};
use super::state::{Group, Kind, Member, Progress, hash, unknown_member};
use crate::Settings;
use crate::error::Result;

/// Calls for new targets.
pub fn raise_epoch(group: &mut Group, now_ms: i64) {
    group.epoch += 1;
    group.raise_fence(now_ms);
}

/// Whether the member has run past its rebalance time-out.
pub fn is_late(member: &Member, now_ms: i64) -> bool {
    member.course.as_ref().and_then(|course| course.deadline_ms).is_some_and(|deadline_ms| deadline_ms <= now_ms)
}

fn has_reached_target(group: &Group, member: &Member) -> bool {
    member.progress() == Progress::Settled && member.epoch() == group.assigned_epoch
}

/// The values that [`heartbeat`] reads, so that a whole call's can be fetched at once.
pub fn needs_to_apply(group: &Group, key: u64, request: &Request) -> Vec<Value> {
    match request {
        Request::ConsumerGroupHeartbeat(request) if group.kind() == Kind::Consumer => {
            let key = request.instance_id.as_deref().and_then(|id| group.static_member(id)).unwrap_or(key);
            let member = group.members.get(&key).filter(|member| !heartbeat::is_plain(member, request));
            member.into_iter().flat_map(Member::values).cloned().collect()
        }
        _ => Vec::new(),
    }
}

/// The values that [`conclude`] reads. An ordinary heartbeat needs none.
pub fn needs_to_conclude(group: &Group, member: &Member, request: &Request) -> Vec<Value> {
    let is_settled = has_reached_target(group, member);
    match request {
        Request::ConsumerGroupHeartbeat(request) if is_settled && heartbeat::is_plain(member, request) => Vec::new(),
        Request::ConsumerGroupHeartbeat(request) if !heartbeat::joins_with_names_and_regex(request) => {
            member.values().cloned().collect()
        }
        Request::Heartbeat(_) if is_settled => Vec::new(),
        _ => member.values().chain([&group.interests]).cloned().collect(),
    }
}

/// Answers a request once the targets are up to date.
pub fn conclude(
    group: &mut Group,
    shelf: &Shelf,
    origin: Origin<'_>,
    request: &Request,
    settings: &Settings,
) -> Result<Response> {
    let key = hash(origin.member_id);
    group.member(key)?;
    match request {
        Request::ConsumerGroupHeartbeat(request) => {
            heartbeat::conclude(group, shelf, origin, request, settings).map(Response::from)
        }
        _ if group.kind() != Kind::Consumer => Err(rebalancing()),
        Request::JoinGroup(request) => migration::conclude_join(group, shelf, origin, request).map(Response::from),
        Request::SyncGroup(request) => migration::conclude_sync(group, shelf, origin, request).map(Response::from),
        Request::Heartbeat(_) => migration::conclude_heartbeat(group, shelf, origin).map(Response::from),
        _ => Err(unknown_member()),
    }
}
