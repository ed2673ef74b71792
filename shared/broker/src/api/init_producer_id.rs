//! InitProducerId 0-5. Version 3 adds the caller's current identity (KIP-360), and 4 PRODUCER_FENCED.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::init_producer_id::{Request, Response};

use super::Caller;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::transactions::{self, Identity};

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let current = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => {
            return Err(Error::kafka(ErrorCode::INVALID_REQUEST, "Give both a producer id and an epoch, or neither."));
        }
        (id, epoch) => Some(Identity::new(id, epoch)),
    };
    let producer = match &request.transactional_id {
        None => Identity::new(transactions::new_producer_id(cx), 0),
        Some(id) => (transactions::initialise(cx, id, current, request.transaction_timeout_ms).await)
            .map_err(|error| transactions::refusal(error, caller.version >= 4))?,
    };
    Ok(Response { producer_id: producer.id, producer_epoch: producer.epoch(), ..Response::default() })
}
