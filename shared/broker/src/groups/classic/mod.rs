//! The classic protocol, in which the members choose a leader and the leader assigns.

mod join;
mod rebalance;
mod sync;

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::leave_group::{MemberIdentity, MemberResponse};
use wadi_protocol::messages::{heartbeat, leave_group};

pub use join::{Role, admit, await_generation, check_join, join, join_refusal, join_response, new_member_id, profile};
pub use rebalance::{advance, choose_protocol, start_rebalance};
pub use sync::{await_assignment, check_protocol, sync};

use super::call::{Origin, Step};
use super::draft::evict;
use super::state::{Group, Phase, hash, unknown_member};
use crate::error::{Error, Result};

/// LeaveGroup takes a list of members from this version on.
const LEAVE_BATCH_VERSION: i16 = 3;

pub fn check_generation(given: i32, current: i32) -> Result<()> {
    if given != current {
        return Err(Error::kafka(ErrorCode::ILLEGAL_GENERATION, format!("The generation is {current}, not {given}.")));
    }
    Ok(())
}

pub fn rebalancing() -> Error {
    Error::kafka(ErrorCode::REBALANCE_IN_PROGRESS, "The group is rebalancing.")
}

pub fn heartbeat(group: &mut Group, origin: Origin<'_>, request: &heartbeat::Request) -> Result<Step> {
    let key = group.identify(&request.member_id, request.group_instance_id.as_deref())?;
    check_generation(request.generation_id, group.epoch)?;
    group.member_mut(key)?.hear(origin.front_id, origin.now_ms);
    let error_code = match group.phase() {
        Phase::Syncing | Phase::Stable => ErrorCode::NONE,
        Phase::Empty | Phase::Gathering | Phase::Joining => ErrorCode::REBALANCE_IN_PROGRESS,
    };
    Ok(Step::respond(heartbeat::Response { error_code, throttle_time_ms: 0 }))
}

/// Serves consumer groups too, since it is how an administrator removes their static members.
pub fn leave(group: &mut Group, origin: Origin<'_>, request: &leave_group::Request) -> Step {
    let mut remove = |member_id: &str, instance_id: Option<&str>| {
        let key = match instance_id {
            Some(instance_id) if member_id.is_empty() => group.static_member(instance_id).ok_or_else(unknown_member),
            _ if group.invited.remove(&hash(member_id)).is_some() => return ErrorCode::NONE,
            _ => group.identify(member_id, instance_id),
        };
        key.map(|key| evict(group, vec![key], origin.now_ms))
            .map_or_else(|refusal| refusal.for_client(ErrorCode::COORDINATOR_NOT_AVAILABLE).0, |()| ErrorCode::NONE)
    };
    if origin.version < LEAVE_BATCH_VERSION {
        let error_code = remove(&request.member_id, None);
        return Step::respond(leave_group::Response { error_code, ..leave_group::Response::default() });
    }
    let respond = |member: &MemberIdentity| MemberResponse {
        member_id: member.member_id.clone(),
        group_instance_id: member.group_instance_id.clone(),
        error_code: remove(&member.member_id, member.group_instance_id.as_deref()),
    };
    let members = request.members.iter().map(respond).collect();
    Step::respond(leave_group::Response { members, ..leave_group::Response::default() })
}
