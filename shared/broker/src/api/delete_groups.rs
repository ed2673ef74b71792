//! DeleteGroups 0-2. A group's offsets go with it.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::delete_groups::{DeletableGroupResult, Request, Response};

use super::Caller;
use super::admin::each_group;
use crate::context::Context;
use crate::error::Result;
use crate::groups;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let outcomes = each_group(&request.groups_names, |group_id| groups::delete(cx, group_id)).await?;
    let results = outcomes.into_iter().map(|(group_id, outcome)| DeletableGroupResult {
        group_id,
        error_code: outcome.map_or_else(|(code, _)| code, |()| ErrorCode::NONE),
    });
    Ok(Response { results: results.collect(), ..Response::default() })
}
