//! A consumer group as administrators see it.

use wadi_protocol::messages::consumer_group_describe::{Assignment, DescribedGroup, Member, TopicPartitions};

use super::has_reached_target;
use super::heartbeat::AWAY_EPOCH;
use super::partitions::{Partitions, by_topic};
use super::reconcile::{assigned_to, target_of};
use super::subscriptions::{classic_subscription, named_topics, topic_names};
use crate::error::Result;
use crate::groups::packs::Shelf;
use crate::groups::state::{Group, Profile, Progress};
use crate::groups::views::shown_host;

pub fn state_name(group: &Group) -> &'static str {
    if group.members.is_empty() {
        "Empty"
    } else if group.epoch != group.assigned_epoch {
        "Assigning"
    } else if group.members.values().all(|member| has_reached_target(group, member)) {
        "Stable"
    } else {
        "Reconciling"
    }
}

pub fn describe(group: &Group, shelf: &Shelf) -> Result<DescribedGroup> {
    let names = topic_names(group, shelf)?;
    let show = |partitions: Partitions| {
        let named = |(topic_id, partitions)| {
            Some(TopicPartitions { topic_id, topic_name: names.get(&topic_id)?.clone(), partitions })
        };
        Assignment { topic_partitions: by_topic(&partitions).into_iter().filter_map(named).collect() }
    };
    let mut members = Vec::new();
    for member in group.members.values() {
        let profile: Profile = shelf.read(&member.profile)?;
        members.push(Member {
            member_epoch: if member.progress() == Progress::Away { AWAY_EPOCH } else { member.epoch() },
            member_type: (!member.speaks_classic()).into(),
            assignment: show(assigned_to(member, shelf)?),
            target_assignment: show(target_of(member, shelf)?.all()),
            subscribed_topic_names: named_topics(&profile)?,
            client_host: shown_host(&profile),
            rack_id: classic_subscription(&profile).map_or(profile.rack_id, |subscription| subscription.rack_id),
            subscribed_topic_regex: Some(profile.regex).filter(|regex| !regex.is_empty()),
            member_id: profile.member_id,
            instance_id: profile.instance_id,
            client_id: profile.client_id,
        });
    }
    Ok(DescribedGroup {
        error_message: None,
        group_id: group.id.clone(),
        group_state: state_name(group).to_owned(),
        group_epoch: group.epoch,
        assignment_epoch: group.assigned_epoch,
        assignor_name: group.protocol.clone(),
        members,
        ..DescribedGroup::default()
    })
}
