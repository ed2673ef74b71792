//! SyncGroup 0-5.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::sync_group::{Request, Response};

use super::{check_generation, rebalancing};
use crate::error::{Error, Result};
use crate::groups::call::{Origin, Step};
use crate::groups::packs::Shelf;
use crate::groups::state::{Group, Kind, Phase, Progress, hash};

pub fn sync(group: &mut Group, origin: Origin<'_>, request: &Request) -> Result<Step> {
    let key = group.identify(&request.member_id, request.group_instance_id.as_deref())?;
    check_generation(request.generation_id, group.epoch)?;
    check_protocol(request, &group.protocol_type, &group.protocol)?;
    let phase = group.phase();
    let member = group.member_mut(key)?;
    member.hear(origin.front_id, origin.now_ms);
    if !matches!(phase, Phase::Syncing | Phase::Stable) {
        return Ok(Step::respond(Response { error_code: ErrorCode::REBALANCE_IN_PROGRESS, ..Response::default() }));
    }
    member.set_progress(Progress::Settled);
    if phase == Phase::Syncing && group.leader == Some(key) {
        for given in &request.assignments {
            if let Some(member) = group.members.get_mut(&hash(&given.member_id)) {
                member.assignment = given.assignment.clone().into();
            }
        }
        group.assigned_epoch = group.epoch;
        group.set_phase(Phase::Stable);
    }
    Ok(Step::AwaitAssignment)
}

pub fn check_protocol(request: &Request, protocol_type: &str, protocol: &str) -> Result<()> {
    let differs = |given: &Option<String>, actual| given.as_ref().is_some_and(|given| given != actual);
    if differs(&request.protocol_type, protocol_type) || differs(&request.protocol_name, protocol) {
        return Err(Error::kafka(ErrorCode::INCONSISTENT_GROUP_PROTOCOL, "The group has chosen another protocol."));
    }
    Ok(())
}

/// Assignments stay in the group throughout the next rebalance, so a slow front can't miss one.
pub fn await_assignment(group: &Group, shelf: &Shelf, request: &Request) -> Result<Option<Response>> {
    let member = group.member(group.identify(&request.member_id, request.group_instance_id.as_deref())?)?;
    if group.kind() != Kind::Classic || group.epoch != request.generation_id {
        return Err(rebalancing());
    }
    if group.assigned_epoch != group.epoch {
        return if group.phase() == Phase::Syncing { Ok(None) } else { Err(rebalancing()) };
    }
    Ok(Some(Response {
        protocol_type: Some(group.protocol_type.clone()),
        protocol_name: Some(group.protocol.clone()),
        assignment: shelf.bytes(&member.assignment)?,
        ..Response::default()
    }))
}
