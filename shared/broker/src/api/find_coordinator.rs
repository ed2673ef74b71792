//! FindCoordinator 0-6. Any front can serve any group or transaction, so the answer is the one that was asked.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::find_coordinator::{Coordinator, Request, Response};

use super::Caller;
use crate::cluster::BROKER_ID;
use crate::context::Context;
use crate::error::{Error, Result};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn handle(_: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    if ![GROUP, TRANSACTION].contains(&request.key_type) {
        let message = format!("Wadi has no coordinator for key type {}.", request.key_type);
        return Err(Error::kafka(ErrorCode::INVALID_REQUEST, message));
    }
    let (host, port) = (&caller.envelope.advertised_host, caller.envelope.advertised_port);
    let coordinator = |key: &String| Coordinator {
        key: key.clone(),
        node_id: BROKER_ID,
        host: host.clone(),
        port,
        error_code: ErrorCode::NONE,
        error_message: None,
    };
    let coordinators = request.coordinator_keys.iter().map(coordinator).collect();
    Ok(Response {
        node_id: BROKER_ID,
        host: host.clone(),
        port,
        coordinators,
        error_message: None,
        ..Response::default()
    })
}
