//! ListPartitionReassignments 0. With one broker there are never any, but `kafka-topics.sh --describe` asks.

use wadi_protocol::messages::list_partition_reassignments::{Request, Response};

use super::Caller;
use crate::context::Context;
use crate::error::Result;

pub async fn handle(_: &Context<'_>, _: Caller<'_>, _: &Request) -> Result<Response> {
    Ok(Response { error_message: None, ..Response::default() })
}
