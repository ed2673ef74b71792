//! EndTxn 0-5. Version 2 adds PRODUCER_FENCED, and 5 raises the epoch with every transaction (KIP-890).
//!
//! Kafka answers once it has decided. A function does no work after its reply, so here the markers are written first.

use wadi_protocol::messages::end_txn::{Request, Response};

use super::Caller;
use crate::context::Context;
use crate::error::Result;
use crate::transactions::{self, Producer};

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let producer = Producer {
        transactional_id: &request.transactional_id,
        id: request.producer_id,
        epoch: request.producer_epoch,
    };
    let ended = transactions::end(cx, producer, request.committed, caller.version >= 5).await;
    let next = ended.map_err(|error| transactions::refusal(error, caller.version >= 2))?;
    Ok(Response { producer_id: next.id, producer_epoch: next.epoch(), ..Response::default() })
}
