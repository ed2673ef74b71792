//! ListGroups 0-5. A group that only has offsets is listed too, as an empty classic group.

use wadi_protocol::messages::list_groups::{Request, Response};

use super::Caller;
use crate::context::Context;
use crate::error::Result;
use crate::groups;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let (wants_state, wants_type) = (filter(&request.states_filter), filter(&request.types_filter));
    let mut groups = groups::list(cx).await?;
    groups.retain(|group| wants_state(&group.group_state) && wants_type(&group.group_type));
    Ok(Response { groups, ..Response::default() })
}

fn filter(wanted: &[String]) -> impl Fn(&str) -> bool {
    let wanted: std::collections::BTreeSet<String> = wanted.iter().map(|name| name.trim().to_lowercase()).collect();
    move |name| wanted.is_empty() || wanted.contains(&name.to_lowercase())
}
