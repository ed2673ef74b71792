//! ConsumerGroupDescribe 0-1. A classic group is not found, which sends a client on to DescribeGroups.

use wadi_protocol::messages::consumer_group_describe::{DescribedGroup, Request, Response};

use super::Caller;
use super::admin::{GROUP_OPERATIONS, each_group, operations_if};
use crate::context::Context;
use crate::error::Result;
use crate::groups;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let authorized_operations = operations_if(request.include_authorized_operations, GROUP_OPERATIONS);
    let found = each_group(&request.group_ids, |group_id| groups::describe_consumer(cx, group_id)).await?;
    let entry = |(group_id, found)| match found {
        Ok(group) => DescribedGroup { authorized_operations, ..group },
        Err((error_code, error_message)) => {
            DescribedGroup { group_id, error_code, error_message, ..Default::default() }
        }
    };
    Ok(Response { groups: found.into_iter().map(entry).collect(), ..Response::default() })
}
