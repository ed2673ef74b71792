//! DescribeGroups 0-6, for classic groups. Any other is "Dead", and from version 6 not found as well.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::describe_groups::{DescribedGroup, Request, Response};

use super::Caller;
use super::admin::{GROUP_OPERATIONS, each_group, operations_if};
use crate::context::Context;
use crate::error::Result;
use crate::groups;

const NOT_FOUND_VERSION: i16 = 6;

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let authorized_operations = operations_if(request.include_authorized_operations, GROUP_OPERATIONS);
    let found = each_group(&request.groups, |group_id| groups::describe_classic(cx, group_id)).await?;
    let entry = |(group_id, found)| match found {
        Ok(group) => DescribedGroup { authorized_operations, ..group },
        Err((ErrorCode::GROUP_ID_NOT_FOUND, _)) if caller.version < NOT_FOUND_VERSION => {
            DescribedGroup { group_id, group_state: "Dead".to_owned(), authorized_operations, ..Default::default() }
        }
        Err((error_code, error_message)) => {
            DescribedGroup { group_id, group_state: "Dead".to_owned(), error_code, error_message, ..Default::default() }
        }
    };
    Ok(Response { groups: found.into_iter().map(entry).collect(), ..Response::default() })
}
