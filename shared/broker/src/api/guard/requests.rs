//! The permission that each API needs, as in Kafka. The match has no catch-all, so a new API can't compile without one.

use wadi_protocol::messages::{delete_topics, fetch, offset_fetch};
use wadi_protocol::{ErrorCode, Request, Response};

use super::Names;
use crate::access::acls::Operation::{
    self, Alter, AlterConfigs, Create, Delete, Describe, DescribeConfigs, IdempotentWrite, Read, Write,
};
use crate::access::acls::Resource::{self, Cluster, Group, Topic, TransactionalId};
use crate::access::acls::{CLUSTER_NAME, Permits};
use crate::error::Result;

const MESSAGE: &str = "No ACL allows this user to do this.";

/// An error refuses the whole request. Otherwise the entries that are denied leave it, and come back as responses.
pub fn screen(permits: &Permits<'_>, names: &Names, version: i16, request: &mut Request) -> Result<Vec<Response>> {
    let allows =
        |operation: Operation, resource: Resource, name: &str| permits.require(operation, resource, name).is_ok();
    let mut refusals = Vec::new();
    let on_cluster = |operation| permits.require(operation, Cluster, CLUSTER_NAME);

    // Keeps in `$request.$field` the entries that pass the test.
    macro_rules! keep {
        ($request:ident . $field:ident, $resource:expr, |$entry:ident| $is_allowed:expr) => {{
            let denied: Vec<_> = $request.$field.extract_if(.., |$entry| !$is_allowed).collect();
            if !denied.is_empty() {
                let mut refused = default_like($request);
                refused.$field = denied;
                refusals.push(Request::from(refused).error_response(version, $resource.refusal(), Some(MESSAGE)));
            }
        }};
        ($request:ident . $field:ident, $operation:expr, $resource:expr, |$entry:ident| $name:expr) => {
            keep!($request.$field, $resource, |$entry| allows($operation, $resource, $name))
        };
    }
    macro_rules! keep_configs {
        ($request:ident, $operation:expr) => {{
            let is_topic = |resource_type| resource_type == Topic as i8;
            keep!($request.resources, Topic, |it| (!is_topic(it.resource_type)
                || allows($operation, Topic, &it.resource_name)));
            keep!($request.resources, Cluster, |it| (is_topic(it.resource_type)
                || allows($operation, Cluster, CLUSTER_NAME)));
        }};
    }

    match request {
        Request::Fetch(request) => {
            // An id that was unknown a moment ago can't have been told to this client yet.
            let is_unknown = |it: &fetch::FetchTopic| !it.topic_id.is_nil() && !names.contains_key(&it.topic_id);
            let unknown: Vec<_> = request.topics.extract_if(.., |it| is_unknown(it)).collect();
            if !unknown.is_empty() {
                let refused = fetch::Request { topics: unknown, ..Default::default() };
                refusals.push(Request::from(refused).error_response(version, ErrorCode::UNKNOWN_TOPIC_ID, None));
            }
            keep!(request.topics, Read, Topic, |it| names.get(&it.topic_id).unwrap_or(&it.topic));
            if !refusals.is_empty() {
                request.max_wait_ms = 0;
            }
        }
        Request::ListOffsets(request) => keep!(request.topics, Describe, Topic, |it| &it.name),
        Request::OffsetForLeaderEpoch(request) => keep!(request.topics, Describe, Topic, |it| &it.topic),
        Request::DescribeProducers(request) => keep!(request.topics, Read, Topic, |it| &it.name),
        Request::DeleteRecords(request) => keep!(request.topics, Delete, Topic, |it| &it.name),
        Request::CreatePartitions(request) => keep!(request.topics, Alter, Topic, |it| &it.name),
        Request::CreateTopics(request) => {
            keep!(request.topics, Topic, |it| (permits.allow_creating(&it.name) || allows(Create, Topic, &it.name)));
        }
        Request::DeleteTopics(_) if permits.allow_on_cluster(Delete) => {}
        Request::DeleteTopics(request) => {
            let name_of = |it: &delete_topics::DeleteTopicState| it.name.clone().or(names.get(&it.topic_id).cloned());
            keep!(request.topic_names, Delete, Topic, |it| it);
            keep!(request.topics, Topic, |it| name_of(it).is_none_or(|name| allows(Delete, Topic, &name)));
        }
        Request::DescribeConfigs(request) => keep_configs!(request, DescribeConfigs),
        Request::AlterConfigs(request) => keep_configs!(request, AlterConfigs),
        Request::IncrementalAlterConfigs(request) => keep_configs!(request, AlterConfigs),

        Request::FindCoordinator(request) => {
            let resource = if request.key_type == 0 { Group } else { TransactionalId };
            if version < 4 {
                permits.require(Describe, resource, &request.key)?;
            }
            keep!(request.coordinator_keys, Describe, resource, |it| it);
        }
        Request::DescribeGroups(request) => keep!(request.groups, Describe, Group, |it| it),
        Request::ConsumerGroupDescribe(request) => keep!(request.group_ids, Describe, Group, |it| it),
        Request::DeleteGroups(request) => keep!(request.groups_names, Delete, Group, |it| it),
        Request::OffsetCommit(request) => {
            permits.require(Read, Group, &request.group_id)?;
            keep!(request.topics, Read, Topic, |it| &it.name);
        }
        Request::OffsetDelete(request) => {
            permits.require(Delete, Group, &request.group_id)?;
            let denied = request.topics.extract_if(.., |it| !allows(Read, Topic, &it.name));
            refusals.push(super::responses::refuse_offset_deletion(denied));
        }
        Request::OffsetFetch(request) if version < 8 => {
            permits.require(Describe, Group, &request.group_id)?;
            let topics = request.topics.iter_mut().flat_map(std::mem::take).collect::<Vec<_>>();
            let (allowed, denied) = topics.into_iter().partition(|it| allows(Describe, Topic, &it.name));
            request.topics = request.topics.is_some().then_some(allowed);
            // Version 1 is the last whose refusal is for each partition.
            let refused = offset_fetch::Request { topics: Some(denied), ..Default::default() };
            refusals.push(Request::from(refused).error_response(1, Topic.refusal(), None));
        }
        Request::OffsetFetch(request) => {
            keep!(request.groups, Describe, Group, |it| &it.group_id);
            for group in &mut request.groups {
                let Some(topics) = &mut group.topics else { continue };
                let denied: Vec<_> = topics.extract_if(.., |it| !allows(Describe, Topic, &it.name)).collect();
                refusals
                    .extend((!denied.is_empty()).then(|| super::responses::refuse_offsets(&group.group_id, denied)));
            }
        }

        Request::InitProducerId(request) => match &request.transactional_id {
            Some(id) => permits.require(Write, TransactionalId, id)?,
            None if permits.allow_writing_to_some_topic() => {}
            None => on_cluster(IdempotentWrite)?,
        },
        Request::AddPartitionsToTxn(request) => {
            permits.require(Write, TransactionalId, &request.v3_and_below_transactional_id)?;
            keep!(request.v3_and_below_topics, Write, Topic, |it| &it.name);
        }
        Request::AddOffsetsToTxn(request) => {
            permits.require(Write, TransactionalId, &request.transactional_id)?;
            permits.require(Read, Group, &request.group_id)?;
        }
        Request::TxnOffsetCommit(request) => {
            permits.require(Write, TransactionalId, &request.transactional_id)?;
            permits.require(Read, Group, &request.group_id)?;
            keep!(request.topics, Read, Topic, |it| &it.name);
        }
        Request::EndTxn(request) => permits.require(Write, TransactionalId, &request.transactional_id)?,
        Request::DescribeTransactions(request) => keep!(request.transactional_ids, Describe, TransactionalId, |it| it),

        Request::DescribeAcls(_)
        | Request::DescribeLogDirs(_)
        | Request::DescribeUserScramCredentials(_)
        | Request::ListPartitionReassignments(_) => on_cluster(Describe)?,
        Request::CreateAcls(_)
        | Request::DeleteAcls(_)
        | Request::AlterUserScramCredentials(_)
        | Request::ElectLeaders(_) => on_cluster(Alter)?,
        Request::DescribeClientQuotas(_) => on_cluster(DescribeConfigs)?,
        Request::AlterClientQuotas(_) => on_cluster(AlterConfigs)?,

        // Anyone may ask, and is shown only what it may describe.
        Request::ListGroups(_) | Request::ListTransactions(_) | Request::DescribeCluster(_) => {}
        // These apply the permits themselves, as they choose which topics to create or to page through.
        Request::Metadata(_) | Request::DescribeTopicPartitions(_) => {}
        // See `writes` and `membership`; the front answers the rest.
        Request::Produce(_)
        | Request::JoinGroup(_)
        | Request::SyncGroup(_)
        | Request::Heartbeat(_)
        | Request::LeaveGroup(_)
        | Request::ConsumerGroupHeartbeat(_)
        | Request::SaslHandshake(_)
        | Request::SaslAuthenticate(_)
        | Request::ApiVersions(_) => return Err(super::super::misplaced()),
    }
    Ok(refusals)
}

fn default_like<T: Default>(_: &T) -> T {
    T::default()
}
