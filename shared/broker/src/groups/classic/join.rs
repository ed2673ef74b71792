//! JoinGroup 0-9.

use prost::Message;
use uuid::Uuid;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::join_group::{JoinGroupResponseMember, Request, Response};

use super::rebalance::{choose_protocol, gather, start_rebalance};
use super::rebalancing;
use crate::error::{Error, Result};
use crate::groups::call::{Origin, Step};
use crate::groups::limits::{NAME_BYTES_MAX, PROTOCOLS_PER_GROUP_MAX, PROTOCOLS_PER_MEMBER_MAX, SESSION_TIMEOUTS_MS};
use crate::groups::packs::{Shelf, Value};
use crate::groups::state::{Group, Kind, Member, Phase, Profile, Progress, Protocol, hash, unknown_member};

const MEMBER_ID_REQUIRED_VERSION: i16 = 4;
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

/// What a member is told about the leader.
pub enum Role {
    AsElected,
    /// A static member has taken over an assignment, which must not be made again.
    Successor {
        former_leader_id: String,
    },
}

/// Assignors sort by member id, so it starts with the client's own name, as in Kafka.
pub fn new_member_id(name: &str, unique: Uuid) -> String {
    format!("{}-{unique}", &name[..name.floor_char_boundary(NAME_BYTES_MAX)])
}

pub fn join_refusal(error_code: ErrorCode) -> Response {
    Response { error_code, protocol_name: None, ..Response::default() }
}

pub fn join(group: &mut Group, origin: Origin<'_>, request: &Request, initial_delay_ms: i64) -> Result<Step> {
    let (key, instance_id, now_ms) = (hash(origin.member_id), request.group_instance_id.as_deref(), origin.now_ms);
    let is_known = !request.member_id.is_empty();
    if group.kind() != Kind::Classic && is_known {
        return Err(unknown_member());
    }
    let demand = check_join(group, origin, request)?;
    if is_known && !(group.invited.contains_key(&key) && instance_id.is_none()) {
        group.identify(origin.member_id, instance_id)?;
    }
    if group.kind() != Kind::Classic {
        group.restart_as(Kind::Classic, now_ms);
    }
    if let Some(demand) = demand {
        group.invited.insert(key, now_ms + i64::from(request.session_timeout_ms));
        return Ok(demand);
    }

    let subscription = hash(Profile { protocols: protocols(request), ..Profile::default() }.encode_to_vec());
    let is_unchanged = group.member(key).is_ok_and(|member| member.subscription == subscription);
    // A leader joins again when it has seen the topics change.
    if is_unchanged && (group.phase() == Phase::Syncing || group.phase() == Phase::Stable && group.leader != Some(key))
    {
        group.member_mut(key)?.hear(origin.front_id, now_ms);
        return Ok(Step::Rejoin(Role::AsElected));
    }

    let replaced = instance_id.and_then(|instance_id| group.static_member(instance_id)).filter(|old| *old != key);
    admit(group, origin, request, subscription);
    if replaced.is_some() {
        let former_leader_id = group.leader_id.clone();
        if group.leader == replaced {
            (group.leader, group.leader_id) = (Some(key), origin.member_id.to_owned());
        }
        if group.phase() == Phase::Stable && choose_protocol(group) == group.protocol {
            return Ok(Step::Rejoin(Role::Successor { former_leader_id }));
        }
    }
    start_rebalance(group, now_ms);
    if !is_unchanged {
        gather(group, initial_delay_ms, now_ms);
    }
    group.member_mut(key)?.set_progress(Progress::Joined);
    Ok(Step::AwaitGeneration(group.epoch))
}

/// Refuses a join that no group could take, or that this one can't. Gives a response if the member has to come back
/// with an id.
pub fn check_join(group: &Group, origin: Origin<'_>, request: &Request) -> Result<Option<Step>> {
    if !SESSION_TIMEOUTS_MS.contains(&request.session_timeout_ms) {
        let message = format!("The session time-out must be in {SESSION_TIMEOUTS_MS:?} ms.");
        return Err(Error::kafka(ErrorCode::INVALID_SESSION_TIMEOUT, message));
    }
    if !is_within_limits(group, request) || !is_compatible(group, request) {
        let message = "The member shares no protocol with the group, or its protocols are past a limit.";
        return Err(Error::kafka(ErrorCode::INCONSISTENT_GROUP_PROTOCOL, message));
    }
    let instance_id = request.group_instance_id.as_deref();
    let place = instance_id.and_then(|instance_id| group.static_member(instance_id));
    group.check_room(place.unwrap_or_else(|| hash(origin.member_id)), &Value::of(&profile(origin, request)))?;
    let needs_id =
        request.member_id.is_empty() && instance_id.is_none() && origin.version >= MEMBER_ID_REQUIRED_VERSION;
    let demand = Response { member_id: origin.member_id.to_owned(), ..join_refusal(ErrorCode::MEMBER_ID_REQUIRED) };
    Ok(needs_id.then(|| Step::respond(demand)))
}

fn number_of(group: &Group, protocol: &str) -> Option<u32> {
    group.protocol_names.iter().find(|(_, name)| *name == protocol).map(|(number, _)| *number)
}

fn is_within_limits(group: &Group, request: &Request) -> bool {
    let new_names = request.protocols.iter().filter(|protocol| number_of(group, &protocol.name).is_none());
    (1..=NAME_BYTES_MAX).contains(&request.protocol_type.len())
        && (1..=PROTOCOLS_PER_MEMBER_MAX).contains(&request.protocols.len())
        && request.protocols.iter().all(|protocol| protocol.name.len() <= NAME_BYTES_MAX)
        && group.protocol_names.len() + new_names.count() <= PROTOCOLS_PER_GROUP_MAX
}

fn is_compatible(group: &Group, request: &Request) -> bool {
    let is_shared = |name: &str| {
        let number = number_of(group, name);
        let mut classic = group.members.values().filter(|member| member.speaks_classic());
        classic.all(|member| number.is_some_and(|number| member.protocols.contains(&number)))
    };
    group.members.is_empty()
        || request.protocol_type == group.protocol_type && request.protocols.iter().any(|offer| is_shared(&offer.name))
}

fn protocols(request: &Request) -> Vec<Protocol> {
    request
        .protocols
        .iter()
        .map(|offer| Protocol { name: offer.name.clone(), metadata: offer.metadata.clone() })
        .collect()
}

pub fn profile(origin: Origin<'_>, request: &Request) -> Profile {
    Profile {
        member_id: origin.member_id.to_owned(),
        instance_id: request.group_instance_id.clone(),
        client_id: origin.client_id.to_owned(),
        client_host: origin.client_host.to_owned(),
        protocols: protocols(request),
        ..Profile::default()
    }
}

/// Adds or updates the member, after [`check_join`].
pub fn admit<'g>(group: &'g mut Group, origin: Origin<'_>, request: &Request, subscription: u64) -> &'g mut Member {
    let mut numbers = Vec::new();
    for protocol in &request.protocols {
        let unused = || (0..).find(|number| !group.protocol_names.contains_key(number));
        let number = number_of(group, &protocol.name).or_else(unused).unwrap_or_default();
        group.protocol_names.insert(number, protocol.name.clone());
        numbers.push(number);
    }
    group.protocol_type.clone_from(&request.protocol_type);
    let key = hash(origin.member_id);
    // An eager member's subscription is the same from one rebalance to the next, and stays where it is stored.
    let is_stored =
        group.kind() == Kind::Classic && group.member(key).is_ok_and(|member| member.subscription == subscription);
    let member = group.seat(key, request.group_instance_id.as_deref(), origin.now_ms);
    member.hear(origin.front_id, origin.now_ms);
    member.unclaimed = request.member_id.is_empty();
    member.session_timeout_ms = request.session_timeout_ms;
    member.rebalance_timeout_ms =
        if request.rebalance_timeout_ms < 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    (member.protocols, member.subscription) = (numbers, subscription);
    if !is_stored {
        member.profile = Value::of(&profile(origin, request));
    }
    member
}

/// The result of a generation stays in the group throughout the next rebalance, so a slow front can't miss it.
pub fn await_generation(
    group: &Group,
    shelf: &Shelf,
    origin: Origin<'_>,
    request: &Request,
    after: i32,
) -> Result<Option<Response>> {
    let member = group.member(group.identify(origin.member_id, request.group_instance_id.as_deref())?)?;
    if group.epoch == after && member.progress() == Progress::Joined {
        return Ok(None);
    }
    join_response(group, shelf, origin, request, Role::AsElected).map(Some)
}

pub fn join_response(
    group: &Group,
    shelf: &Shelf,
    origin: Origin<'_>,
    request: &Request,
    role: Role,
) -> Result<Response> {
    let key = group.identify(origin.member_id, request.group_instance_id.as_deref())?;
    if group.leader.is_none() {
        // The group has changed its kind since the member joined.
        return Err(rebalancing());
    }
    let mut response = Response {
        generation_id: group.epoch,
        protocol_type: Some(group.protocol_type.clone()),
        protocol_name: Some(group.protocol.clone()),
        leader: group.leader_id.clone(),
        member_id: origin.member_id.to_owned(),
        ..Response::default()
    };
    match role {
        // Such a client would assign again if it knew that it leads.
        Role::Successor { former_leader_id } if origin.version < SKIP_ASSIGNMENT_VERSION => {
            response.leader = former_leader_id;
        }
        _ if group.leader == Some(key) => {
            response.skip_assignment = matches!(role, Role::Successor { .. });
            response.members = roster(group, shelf)?;
        }
        _ => {}
    }
    Ok(response)
}

fn roster(group: &Group, shelf: &Shelf) -> Result<Vec<JoinGroupResponseMember>> {
    let entry = |profile: Profile| JoinGroupResponseMember {
        metadata: profile.metadata(&group.protocol),
        member_id: profile.member_id,
        group_instance_id: profile.instance_id,
    };
    // Only a member that has come for the next generation can lack the protocol.
    let chosen = number_of(group, &group.protocol);
    let members =
        group.members.values().filter(|member| chosen.is_some_and(|number| member.protocols.contains(&number)));
    members.map(|member| shelf.read(&member.profile).map(entry)).collect()
}
