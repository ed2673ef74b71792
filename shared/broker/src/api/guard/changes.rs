//! The audit events of administrative changes: one for each thing that a request changed.

use wadi_protocol::{Request, Response};

use crate::access::Principal;
use crate::access::audit::{audit, shortened};
use crate::context::Context;

pub fn record(cx: &Context<'_>, principal: &Principal, host: &str, request: &Request, response: &Response) {
    let (tenant, user, api) = (cx.tenant().name(), &principal.name, request.api_key().name());
    let changed = |subject: &str| audit!("changed", ?tenant, ?user, ?host, api, subject = ?shortened(subject));
    macro_rules! each {
        ($results:expr, |$result:ident| $subject:expr) => {
            $results.iter().filter(|it| it.error_code.is_none()).for_each(|$result| changed(&$subject))
        };
    }
    match (request, response) {
        (Request::CreateTopics(asked), Response::CreateTopics(done)) if !asked.validate_only => {
            each!(done.topics, |it| it.name);
        }
        (Request::CreatePartitions(asked), Response::CreatePartitions(done)) if !asked.validate_only => {
            each!(done.results, |it| it.name);
        }
        (Request::AlterConfigs(asked), Response::AlterConfigs(done)) if !asked.validate_only => {
            each!(done.responses, |it| it.resource_name);
        }
        (Request::IncrementalAlterConfigs(asked), Response::IncrementalAlterConfigs(done)) if !asked.validate_only => {
            each!(done.responses, |it| it.resource_name);
        }
        (Request::AlterClientQuotas(asked), Response::AlterClientQuotas(done)) if !asked.validate_only => {
            each!(done.entries, |it| format!("{:?}", it.entity));
        }
        (_, Response::DeleteTopics(done)) => each!(done.responses, |it| it.name.clone().unwrap_or_default()),
        (_, Response::DeleteGroups(done)) => each!(done.results, |it| it.group_id),
        (_, Response::AlterUserScramCredentials(done)) => each!(done.results, |it| it.user),
        (_, Response::DeleteRecords(done)) => {
            for topic in &done.topics {
                each!(topic.partitions, |it| format!("{}/{} to {}", topic.name, it.partition_index, it.low_watermark));
            }
        }
        (Request::OffsetDelete(asked), Response::OffsetDelete(done)) => {
            for topic in &done.topics {
                each!(topic.partitions, |it| format!("{} of {}/{}", asked.group_id, topic.name, it.partition_index));
            }
        }
        (Request::CreateAcls(asked), Response::CreateAcls(done)) => {
            for (acl, _) in asked.creations.iter().zip(&done.results).filter(|(_, it)| it.error_code.is_none()) {
                audit!("acl_created", ?tenant, ?user, ?host, ?acl);
            }
        }
        (_, Response::DeleteAcls(done)) => {
            for acl in done.filter_results.iter().flat_map(|result| &result.matching_acls) {
                audit!("acl_deleted", ?tenant, ?user, ?host, ?acl);
            }
        }
        _ => {}
    }
}
