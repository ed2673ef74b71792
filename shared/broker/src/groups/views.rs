//! Groups as administrators see them.

use bytes::Bytes;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::list_groups::ListedGroup;
use wadi_protocol::messages::{consumer_group_describe, describe_groups};

use super::consumer;
use super::draft::{self, Draft};
use super::homes::Homes;
use super::state::{GROUPS_PARTITION, Group, Kind, Phase, Profile};
use crate::context::Context;
use crate::error::{Error, Result};

const GROUPS_PER_SCAN: usize = 200;

fn state_name(group: &Group) -> &'static str {
    match (group.kind(), group.phase()) {
        (Kind::Consumer, _) => consumer::state_name(group),
        (_, Phase::Empty) => "Empty",
        (_, Phase::Gathering | Phase::Joining) => "PreparingRebalance",
        (_, Phase::Syncing) => "CompletingRebalance",
        (_, Phase::Stable) => "Stable",
    }
}

fn not_found(kind: &str) -> Error {
    Error::kafka(ErrorCode::GROUP_ID_NOT_FOUND, format!("There is no {kind} group of this name."))
}

/// Kafka shows an address as Java prints it.
pub fn shown_host(profile: &Profile) -> String {
    format!("/{}", profile.client_host)
}

/// Every group, with its time-outs applied but not stored.
pub async fn list(cx: &Context<'_>) -> Result<Vec<ListedGroup>> {
    let (mut listed, mut after) = (Vec::new(), None::<String>);
    loop {
        cx.check_deadline()?;
        let page = cx.storage().scan::<Group>(GROUPS_PARTITION, after.as_deref(), None, GROUPS_PER_SCAN).await?;
        after = page.get(GROUPS_PER_SCAN - 1).map(|(sort, _)| sort.clone());
        let groups: Vec<Group> = page.into_iter().map(|(_, loaded)| loaded.value).collect();
        let now_ms = cx.now_ms();
        let homes = Homes::read(cx, &groups, now_ms).await?;
        for mut group in groups.into_iter().filter(|group| group.kind() != Kind::Absent) {
            draft::catch_up(&mut group, &homes, now_ms);
            listed.push(ListedGroup {
                group_state: state_name(&group).to_owned(),
                group_type: if group.kind() == Kind::Consumer { "consumer" } else { "classic" }.to_owned(),
                group_id: group.id,
                protocol_type: group.protocol_type,
            });
        }
        if after.is_none() {
            return Ok(listed);
        }
    }
}

pub async fn describe_classic(cx: &Context<'_>, group_id: &str) -> Result<describe_groups::DescribedGroup> {
    Ok(draft::edit(cx, group_id, |draft| Box::pin(classic_view(draft))).await?.0)
}

async fn classic_view(draft: &mut Draft<'_>) -> Result<describe_groups::DescribedGroup> {
    if draft.group.kind() != Kind::Classic {
        return Err(not_found("classic"));
    }
    draft.fetch_everything().await?;
    let (group, shelf) = (&draft.group, &draft.shelf);
    let is_stable = group.phase() == Phase::Stable;
    let mut members = Vec::new();
    for member in group.members.values() {
        let profile: Profile = shelf.read(&member.profile)?;
        members.push(describe_groups::DescribedGroupMember {
            member_metadata: if is_stable { profile.metadata(&group.protocol) } else { Bytes::new() },
            member_assignment: if is_stable { shelf.bytes(&member.assignment)? } else { Bytes::new() },
            client_host: shown_host(&profile),
            member_id: profile.member_id,
            group_instance_id: profile.instance_id,
            client_id: profile.client_id,
        });
    }
    Ok(describe_groups::DescribedGroup {
        error_message: None,
        group_id: group.id.clone(),
        group_state: state_name(group).to_owned(),
        protocol_type: group.protocol_type.clone(),
        protocol_data: if is_stable { group.protocol.clone() } else { String::new() },
        members,
        ..describe_groups::DescribedGroup::default()
    })
}

pub async fn describe_consumer(cx: &Context<'_>, group_id: &str) -> Result<consumer_group_describe::DescribedGroup> {
    let described = draft::edit(cx, group_id, |draft| {
        Box::pin(async move {
            if draft.group.kind() != Kind::Consumer {
                return Err(not_found("consumer"));
            }
            draft.fetch_everything().await?;
            consumer::describe(&draft.group, &draft.shelf)
        })
    });
    Ok(described.await?.0)
}
