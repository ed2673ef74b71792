//! AddOffsetsToTxn 0-4. Version 2 adds PRODUCER_FENCED.

use wadi_protocol::messages::add_offsets_to_txn::{Request, Response};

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
    let added = transactions::add_group(cx, producer, &request.group_id).await;
    added.map(|()| Response::default()).map_err(|error| transactions::refusal(error, caller.version >= 2))
}
