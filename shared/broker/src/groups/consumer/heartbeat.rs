//! ConsumerGroupHeartbeat 0-1.

use std::collections::BTreeSet;

use uuid::Uuid;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::consumer_group_heartbeat::{Assignment, Request, Response, TopicPartitions};

use super::assignors::Assignor;
use super::partitions::{Holding, Partitions, by_topic};
use super::reconcile::{assigned_to, reconcile, target_of};
use super::subscriptions::Interests;
use super::{migration, raise_epoch, subscriptions};
use crate::Settings;
use crate::error::{Error, Result};
use crate::groups::call::{Origin, Step};
use crate::groups::draft::{Draft, evict};
use crate::groups::packs::{Shelf, Value};
use crate::groups::state::{
    CONSUMER_PROTOCOL_TYPE, Course, Group, Kind, Member, Profile, Progress, hash, unknown_member,
};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
pub const AWAY_EPOCH: i32 = -2;
/// From this version on, a member makes up its own id.
const OWN_ID_VERSION: i16 = 1;

fn changes_profile(request: &Request) -> bool {
    request.member_epoch == JOIN_EPOCH
        || request.subscribed_topic_names.is_some()
        || request.subscribed_topic_regex.is_some()
        || request.server_assignor.is_some()
        || request.rack_id.is_some()
}

/// Whether a member that has missed nothing says no more than that it is alive, and perhaps what it owns.
pub fn is_plain(member: &Member, request: &Request) -> bool {
    let is_current = |course: &Course| request.member_epoch >= course.valid_from && !course.unconfirmed;
    !changes_profile(request) && member.course.as_ref().is_some_and(is_current)
}

fn owned(request: &Request) -> Option<Partitions> {
    let topics = request.topic_partitions.as_ref()?.iter();
    Some(topics.flat_map(|topic| topic.partitions.iter().map(|number| (topic.topic_id, *number))).collect())
}

/// A report that comes with every other field may be out of date: librdkafka sends one while it looks up the topics of
/// an assignment, and takes that assignment afterwards. It counts only if the member has nothing left to confirm.
fn trusted_report(member: &Member, shelf: &Shelf, request: &Request) -> Result<Option<Partitions>> {
    let Some(owned) = owned(request) else { return Ok(None) };
    if !changes_profile(request) || request.member_epoch == JOIN_EPOCH {
        return Ok(Some(owned));
    }
    let assigned = assigned_to(member, shelf)?;
    let is_final = owned == assigned || owned == &assigned & &target_of(member, shelf)?.all();
    Ok(is_final.then_some(owned))
}

pub async fn heartbeat(draft: &mut Draft<'_>, origin: Origin<'_>, request: &Request) -> Result<Step> {
    validate(origin.version, request)?;
    if draft.group.kind() != Kind::Consumer {
        if request.member_epoch != JOIN_EPOCH {
            // Unlike GROUP_ID_NOT_FOUND, this makes a member that outlived its group join again.
            return Err(unknown_member());
        }
        if draft.group.members.is_empty() {
            draft.group.restart_as(Kind::Consumer, origin.now_ms);
            CONSUMER_PROTOCOL_TYPE.clone_into(&mut draft.group.protocol_type);
        } else {
            migration::upgrade(draft).await?;
        }
    }
    let (group, shelf) = (&mut draft.group, &draft.shelf);
    if request.member_epoch < JOIN_EPOCH {
        return leave(group, shelf, origin, request);
    }
    let place = find_place(group, shelf, origin, request)?;
    let key = hash(origin.member_id);
    if changes_profile(request) {
        update_profile(group, shelf, origin, request, place)?;
    }
    let member = group.member_mut(key)?;
    member.hear(origin.front_id, origin.now_ms);
    member.unclaimed = request.member_id.is_empty();
    member.session_timeout_ms = draft.cx.settings().group_consumer_session_timeout_ms;
    if request.rebalance_timeout_ms >= 0 {
        member.rebalance_timeout_ms = request.rebalance_timeout_ms;
    }
    Ok(Step::Reconcile)
}

fn validate(version: i16, request: &Request) -> Result<()> {
    let is_blank = |text: &Option<String>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let is_joining = request.member_epoch == JOIN_EPOCH;
    let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let faults = [
        (request.group_id.trim().is_empty(), "The group id is empty."),
        (request.member_id.is_empty() && (version >= OWN_ID_VERSION || !is_joining), "The member id is empty."),
        (is_blank(&request.instance_id), "The instance id is empty."),
        (is_blank(&request.rack_id), "The rack id is empty."),
        (request.member_epoch < AWAY_EPOCH, "The member epoch is below -2."),
        (request.member_epoch == AWAY_EPOCH && request.instance_id.is_none(), "Epoch -2 needs an instance id."),
        (is_joining && request.rebalance_timeout_ms < 0, "A joining member must give its rebalance time-out."),
        (is_joining && !has_subscription, "A joining member must give topic names or a regular expression."),
        (
            is_joining && !request.topic_partitions.as_ref().is_some_and(Vec::is_empty),
            "A joining member must give an empty list of partitions.",
        ),
    ];
    if let Some((_, message)) = faults.iter().find(|(is_at_fault, _)| *is_at_fault) {
        return Err(Error::kafka(ErrorCode::INVALID_REQUEST, *message));
    }
    if request.server_assignor.as_deref().is_some_and(|name| Assignor::named(name).is_none()) {
        return Err(Error::kafka(ErrorCode::UNSUPPORTED_ASSIGNOR, "The assignors are uniform and range."));
    }
    subscriptions::check_topic_count(request.subscribed_topic_names.as_ref().map_or(0, Vec::len))?;
    request.subscribed_topic_regex.as_deref().map_or(Ok(()), |regex| subscriptions::compile(regex).map(drop))
}

/// The key of the member that this one is, or will replace.
fn find_place(group: &Group, shelf: &Shelf, origin: Origin<'_>, request: &Request) -> Result<u64> {
    let (key, instance_id) = (hash(origin.member_id), request.instance_id.as_deref());
    if request.member_epoch == JOIN_EPOCH {
        let Some(place) = instance_id.and_then(|id| group.static_member(id)).filter(|place| *place != key) else {
            return Ok(key);
        };
        let holder = group.member(place)?;
        // An unclaimed member never learnt its id, so this is its own second try.
        let is_released = holder.progress() == Progress::Away || holder.speaks_classic() || holder.unclaimed;
        if !is_released || group.members.contains_key(&key) {
            return Err(Error::kafka(ErrorCode::UNRELEASED_INSTANCE_ID, "Another member still has this instance id."));
        }
        return Ok(place);
    }
    let member = group.member(group.identify(origin.member_id, instance_id)?)?;
    let course = member.course.as_ref().filter(|_| !member.speaks_classic()).ok_or_else(unknown_member)?;
    let is_current = (course.valid_from..=course.epoch).contains(&request.member_epoch);
    let missed_response = (course.previously_from..course.valid_from).contains(&request.member_epoch)
        && match owned(request) {
            Some(owned) => owned.is_subset(&assigned_to(member, shelf)?),
            None => true,
        };
    if member.progress() == Progress::Away || !(is_current || missed_response) {
        let message = format!(
            "The member's epoch is not {}: it must give up its partitions and join again.",
            request.member_epoch
        );
        return Err(Error::kafka(ErrorCode::FENCED_MEMBER_EPOCH, message));
    }
    Ok(key)
}

/// Adds the member if it is new. A field that is null has not changed.
fn update_profile(group: &mut Group, shelf: &Shelf, origin: Origin<'_>, request: &Request, place: u64) -> Result<()> {
    let old: Profile = match request.member_epoch {
        JOIN_EPOCH => Profile { instance_id: request.instance_id.clone(), ..Profile::default() },
        _ => shelf.read(&group.member(place)?.profile)?,
    };
    let mut profile = Profile {
        member_id: origin.member_id.to_owned(),
        client_id: origin.client_id.to_owned(),
        client_host: origin.client_host.to_owned(),
        rack_id: request.rack_id.clone().or(old.rack_id),
        topics: request.subscribed_topic_names.clone().unwrap_or(old.topics),
        regex: request.subscribed_topic_regex.clone().unwrap_or(old.regex),
        assignor: request.server_assignor.clone().unwrap_or(old.assignor),
        ..old
    };
    profile.topics.sort();
    profile.topics.dedup();
    group.check_room(place, &Value::of(&profile))?;
    let subscription = subscriptions::digest(&profile)?;
    if !group.member(place).is_ok_and(|member| member.subscription == subscription) {
        raise_epoch(group, origin.now_ms);
    }
    let member = group.seat(hash(origin.member_id), request.instance_id.as_deref(), origin.now_ms);
    shelf.replace(&mut member.profile, &profile);
    member.subscription = subscription;
    member.protocols.clear();
    if request.member_epoch == JOIN_EPOCH {
        restart_course(member);
    }
    Ok(())
}

/// For a member that joins, or joins again: whatever it was doing, it is reconciled afresh.
pub fn restart_course(member: &mut Member) {
    member.course.get_or_insert_default().deadline_ms = None;
    member.set_progress(Progress::Waiting);
}

fn leave(group: &mut Group, shelf: &Shelf, origin: Origin<'_>, request: &Request) -> Result<Step> {
    let key = group.identify(origin.member_id, request.instance_id.as_deref())?;
    if request.member_epoch == LEAVE_EPOCH {
        evict(group, vec![key], origin.now_ms);
    } else {
        let member = group.member_mut(key)?;
        let kept = &assigned_to(member, shelf)? & &target_of(member, shelf)?.all();
        shelf.replace(&mut member.assignment, &Holding::of(&kept));
        restart_course(member);
        member.set_progress(Progress::Away);
        member.hear(origin.front_id, origin.now_ms);
    }
    Ok(Step::respond(response(origin, request.member_epoch)))
}

fn response(origin: Origin<'_>, member_epoch: i32) -> Response {
    let member_id = Some(origin.member_id.to_owned());
    Response { member_id, member_epoch, error_message: None, assignment: None, ..Response::default() }
}

/// Kafka matches expressions in the background. So a member that joins with names and an expression gets the named
/// topics first and the matches on its next heartbeat, and clients can tell.
pub fn joins_with_names_and_regex(request: &Request) -> bool {
    request.member_epoch == JOIN_EPOCH
        && request.subscribed_topic_names.as_ref().is_some_and(|names| !names.is_empty())
        && request.subscribed_topic_regex.as_ref().is_some_and(|regex| !regex.is_empty())
}

fn first_topics(group: &Group, shelf: &Shelf, request: &Request) -> Result<Option<BTreeSet<Uuid>>> {
    if !joins_with_names_and_regex(request) {
        return Ok(None);
    }
    let interests: Interests = shelf.read(&group.interests)?;
    let named = request.subscribed_topic_names.iter().flatten().filter_map(|name| interests.position(name));
    Ok(Some(named.map(|position| interests.topics[position].id()).collect()))
}

pub fn conclude(
    group: &mut Group,
    shelf: &Shelf,
    origin: Origin<'_>,
    request: &Request,
    settings: &Settings,
) -> Result<Response> {
    let key = hash(origin.member_id);
    let is_plain = is_plain(group.member(key)?, request);
    let report = trusted_report(group.member(key)?, shelf, request)?;
    let first_topics = first_topics(group, shelf, request)?;
    let has_changed = reconcile(group, shelf, key, report.as_ref(), first_topics.as_ref(), origin.now_ms)?;
    let member = group.member_mut(key)?;
    let mut response = response(origin, member.epoch());
    // Never shortened: librdkafka also takes it as the request's time-out, and a lost response can stall the member.
    response.heartbeat_interval_ms = settings.group_consumer_heartbeat_interval_ms;
    if is_plain && !has_changed {
        return Ok(response);
    }
    let assigned = assigned_to(member, shelf)?;
    let course = member.course.get_or_insert_default();
    // librdkafka repeats a heartbeat that timed out as it was, without saying that it may have missed something.
    course.unconfirmed = (course.unconfirmed || has_changed) && owned(request).as_ref() != Some(&assigned);
    if course.unconfirmed || has_changed || changes_profile(request) && request.topic_partitions.is_some() {
        let topics = by_topic(&assigned).into_iter();
        let topic_partitions = topics.map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions }).collect();
        response.assignment = Some(Assignment { topic_partitions });
    }
    Ok(response)
}
