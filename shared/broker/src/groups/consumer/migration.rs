//! Classic consumers in a consumer group, which lets a running group change protocol one member at a time. The broker
//! assigns for them too, and tells them to join again whenever they have a step to take.

use bytes::Bytes;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::consumer_protocol::{ConsumerProtocolAssignment, TopicPartition};
use wadi_protocol::messages::{heartbeat, join_group, sync_group};

use super::heartbeat::restart_course;
use super::partitions::{Holding, Partitions, Target, by_topic};
use super::raise_epoch;
use super::reconcile::{assigned_to, free_part, reconcile, target_of};
use super::subscriptions::{self, Interests, classic_subscription, topic_names};
use crate::error::{Error, Result};
use crate::groups::call::{Origin, Step};
use crate::groups::classic;
use crate::groups::draft::Draft;
use crate::groups::packs::{Shelf, Value};
use crate::groups::state::{
    CONSUMER_PROTOCOL_TYPE, Course, Group, Kind, Member, Phase, Profile, Progress, hash, unknown_member,
};

/// Every version of an assignment has the same fields.
const ASSIGNMENT_VERSION: i16 = 0;

fn by_id(topics: &[TopicPartition], interests: &Interests) -> Partitions {
    let known =
        topics.iter().filter_map(|named| Some((interests.topics[interests.position(&named.topic)?].id(), named)));
    known.flat_map(|(topic_id, named)| named.partitions.iter().map(move |number| (topic_id, *number))).collect()
}

/// Makes a consumer group of a classic one, in which every member keeps what it has.
pub async fn upgrade(draft: &mut Draft<'_>) -> Result<()> {
    draft.fetch_everything().await?;
    let members = draft.group.members.values();
    let claims: Option<Vec<_>> = members.map(|member| claim(member, &draft.shelf)).collect();
    let Some(claims) = claims.filter(|_| draft.group.protocol_type == CONSUMER_PROTOCOL_TYPE) else {
        let message = "This is a classic group, and its members use a protocol or an assignor of their own.";
        return Err(Error::kafka(ErrorCode::GROUP_ID_NOT_FOUND, message));
    };
    let mut names: Vec<String> = claims.iter().flat_map(|(_, held)| held).map(|held| held.topic.clone()).collect();
    names.sort();
    names.dedup();
    let interests = Interests::resolve(draft.cx, names, Vec::new()).await?;

    let group = &mut draft.group;
    for (member, (subscription, held)) in group.members.values_mut().zip(claims) {
        let held = match member.former_holding.take() {
            Some(holding) => draft.shelf.read::<Holding>(&holding)?.all(),
            None => by_id(&held, &interests),
        };
        let (epoch, target) = (group.epoch, Value::of(&Target::new(&held, |_| None)));
        member.course = Some(Course { epoch, valid_from: epoch, previously_from: epoch, target, ..Course::default() });
        (member.subscription, member.assignment) = (subscription, Value::of(&Holding::of(&held)));
        member.set_progress(Progress::Settled);
    }
    group.set_kind(Kind::Consumer);
    group.set_phase(Phase::Empty);
    group.invited.clear();
    (group.leader, group.leader_id, group.deadline_ms) = (None, String::new(), None);
    (group.assigned_epoch, group.assigned_at_ms, group.interests) = (group.epoch, 0, Value::of(&interests));
    raise_epoch(group, draft.now_ms);
    Ok(())
}

/// A classic member's subscription, and all that it may be working on. `None` if its bytes are not a plain consumer's.
fn claim(member: &Member, shelf: &Shelf) -> Option<(u64, Vec<TopicPartition>)> {
    let profile: Profile = shelf.read(&member.profile).ok()?;
    let assignment = shelf.bytes(&member.assignment).ok()?;
    let held = if assignment.is_empty() {
        classic_subscription(&profile).ok()?.owned_partitions
    } else {
        let assignment = ConsumerProtocolAssignment::decode(assignment).ok()?;
        assignment.user_data.is_none_or(|data| data.is_empty()).then_some(assignment.assigned_partitions)?
    };
    Some((subscriptions::digest(&profile).ok()?, held))
}

/// Once the last member of the consumer protocol has gone, the rest go back to choosing a leader.
pub fn downgrade_if_all_classic(group: &mut Group, now_ms: i64) {
    if group.members.is_empty() || !group.members.values().all(Member::speaks_classic) {
        return;
    }
    // Members that were up to date can then still commit before they join again.
    group.epoch = group.members.values().map(Member::epoch).max().unwrap_or_default();
    for member in group.members.values_mut() {
        member.former_holding = Some(std::mem::take(&mut member.assignment));
        (member.course, member.subscription) = (None, 0);
        member.set_progress(Progress::Settled);
    }
    group.set_kind(Kind::Classic);
    group.set_phase(Phase::Stable);
    (group.assigned_epoch, group.interests, group.protocol) = (0, Value::default(), classic::choose_protocol(group));
    classic::start_rebalance(group, now_ms);
}

pub fn join_classic(group: &mut Group, origin: Origin<'_>, request: &join_group::Request) -> Result<Step> {
    if let Some(demand) = classic::check_join(group, origin, request)? {
        return Ok(demand);
    }
    let (key, instance_id) = (hash(origin.member_id), request.group_instance_id.as_deref());
    if instance_id.is_some() && !request.member_id.is_empty() {
        group.identify(origin.member_id, instance_id)?;
    }
    let profile = classic::profile(origin, request);
    subscriptions::check_topic_count(classic_subscription(&profile)?.topics.len())?;
    let subscription = subscriptions::digest(&profile)?;
    let place = instance_id.and_then(|instance_id| group.static_member(instance_id)).unwrap_or(key);
    if !group.member(place).is_ok_and(|member| member.subscription == subscription) {
        raise_epoch(group, origin.now_ms);
    }
    let member = classic::admit(group, origin, request, subscription);
    if member.progress() != Progress::Revoking {
        restart_course(member);
    }
    Ok(Step::Reconcile)
}

pub fn conclude_join(
    group: &mut Group,
    shelf: &Shelf,
    origin: Origin<'_>,
    request: &join_group::Request,
) -> Result<join_group::Response> {
    let key = hash(origin.member_id);
    let owned = classic_subscription(&classic::profile(origin, request))?.owned_partitions;
    // A topic that nobody wants any more has no id here, and no next owner to protect either.
    let owned = by_id(&owned, &shelf.read(&group.interests)?);
    reconcile(group, shelf, key, Some(&owned), None, origin.now_ms)?;
    let member = group.member_mut(key)?;
    expect_step(member, origin.now_ms);
    Ok(join_group::Response {
        generation_id: member.epoch(),
        protocol_type: Some(CONSUMER_PROTOCOL_TYPE.to_owned()),
        protocol_name: request.protocols.first().map(|protocol| protocol.name.clone()),
        member_id: origin.member_id.to_owned(),
        ..join_group::Response::default()
    })
}

/// The member is evicted unless it joins, or syncs, within its rebalance time-out.
fn expect_step(member: &mut Member, now_ms: i64) {
    let deadline_ms = now_ms + i64::from(member.rebalance_timeout_ms);
    member.course.get_or_insert_default().deadline_ms.get_or_insert(deadline_ms);
}

fn hear_classic(group: &mut Group, origin: Origin<'_>, instance_id: Option<&str>, generation: i32) -> Result<Step> {
    let member = group.member_mut(group.identify(origin.member_id, instance_id)?)?;
    if !member.speaks_classic() {
        return Err(unknown_member());
    }
    classic::check_generation(generation, member.epoch())?;
    member.hear(origin.front_id, origin.now_ms);
    Ok(Step::Reconcile)
}

pub fn sync_classic(group: &mut Group, origin: Origin<'_>, request: &sync_group::Request) -> Result<Step> {
    hear_classic(group, origin, request.group_instance_id.as_deref(), request.generation_id)
}

pub fn heartbeat_classic(group: &mut Group, origin: Origin<'_>, request: &heartbeat::Request) -> Result<Step> {
    hear_classic(group, origin, request.group_instance_id.as_deref(), request.generation_id)
}

pub fn conclude_sync(
    group: &mut Group,
    shelf: &Shelf,
    origin: Origin<'_>,
    request: &sync_group::Request,
) -> Result<sync_group::Response> {
    let (names, assigned_epoch) = (topic_names(group, shelf)?, group.assigned_epoch);
    let member = group.member_mut(hash(origin.member_id))?;
    let protocol = shelf.read::<Profile>(&member.profile)?.protocols.into_iter().next().unwrap_or_default().name;
    classic::check_protocol(request, CONSUMER_PROTOCOL_TYPE, &protocol)?;
    if member.progress() != Progress::Revoking {
        if member.epoch() != assigned_epoch {
            expect_step(member, origin.now_ms);
            return Err(classic::rebalancing());
        }
        member.course.get_or_insert_default().deadline_ms = None;
    }
    let named = |(topic_id, partitions)| Some(TopicPartition { topic: names.get(&topic_id)?.clone(), partitions });
    let assigned_partitions = by_topic(&assigned_to(member, shelf)?).into_iter().filter_map(named).collect();
    let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: Some(Bytes::new()) };
    Ok(sync_group::Response {
        protocol_type: Some(CONSUMER_PROTOCOL_TYPE.to_owned()),
        protocol_name: Some(protocol),
        assignment: assignment.encode(ASSIGNMENT_VERSION),
        ..sync_group::Response::default()
    })
}

pub fn conclude_heartbeat(group: &mut Group, shelf: &Shelf, origin: Origin<'_>) -> Result<heartbeat::Response> {
    let key = hash(origin.member_id);
    let member = group.member(key)?;
    let has_step = match member.progress() {
        _ if member.epoch() != group.assigned_epoch => true,
        Progress::Waiting => {
            let target = target_of(member, shelf)?;
            free_part(group, &target) == target.all()
        }
        progress => progress == Progress::Revoking,
    };
    if has_step {
        expect_step(group.member_mut(key)?, origin.now_ms);
        return Err(classic::rebalancing());
    }
    Ok(heartbeat::Response::default())
}
