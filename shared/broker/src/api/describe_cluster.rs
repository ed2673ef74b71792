//! DescribeCluster 0-2.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::describe_cluster::{DescribeClusterBroker, Request, Response};

use super::{Caller, admin};
use crate::cluster::{self, BROKER_ID};
use crate::context::Context;
use crate::error::{Error, Result};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    if request.endpoint_type != BROKERS {
        let code = match request.endpoint_type {
            CONTROLLERS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
        };
        return Err(Error::kafka(code, format!("Wadi has only broker endpoints, not type {}.", request.endpoint_type)));
    }
    let (host, port) = (caller.envelope.advertised_host.clone(), caller.envelope.advertised_port);
    Ok(Response {
        cluster_id: cluster::id(cx).await?,
        controller_id: BROKER_ID,
        brokers: vec![DescribeClusterBroker { broker_id: BROKER_ID, host, port, ..Default::default() }],
        cluster_authorized_operations: admin::operations_if(
            request.include_cluster_authorized_operations,
            admin::CLUSTER_OPERATIONS,
        ),
        ..Response::default()
    })
}
