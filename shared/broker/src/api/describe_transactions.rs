//! DescribeTransactions 0. Wadi has no `__consumer_offsets`, so a transaction's groups are not among its topics.

use std::collections::BTreeSet;

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::describe_transactions::{Request, Response, TopicData, TransactionState};

use super::Caller;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::concurrently;
use crate::topics::{self, TopicRef};
use crate::transactions;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    // Each is answered once, or a small request could have a huge response.
    let mut seen = BTreeSet::new();
    let answers: Vec<_> =
        request.transactional_ids.iter().filter(|id| seen.insert(*id)).map(|id| answer(cx, id)).collect();
    let transaction_states = concurrently(answers).await;
    Ok(Response { transaction_states, ..Response::default() })
}

async fn answer(cx: &Context<'_>, transactional_id: &str) -> TransactionState {
    describe(cx, transactional_id).await.unwrap_or_else(|failure| TransactionState {
        error_code: failure.for_client(ErrorCode::COORDINATOR_NOT_AVAILABLE).0,
        transactional_id: transactional_id.to_owned(),
        ..TransactionState::default()
    })
}

async fn describe(cx: &Context<'_>, transactional_id: &str) -> Result<TransactionState> {
    let state = transactions::describe(cx, transactional_id).await?;
    let Some(producer) = state.producer else {
        return Err(Error::kafka(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND, "There is no such transactional id."));
    };
    let ids: Vec<TopicRef> = state.partitions.by_topic().map(|(topic_id, _)| TopicRef::Id(topic_id)).collect();
    let found = topics::find(cx, &ids).await?;
    let topics =
        state.partitions.by_topic().zip(found).filter_map(|((_, partitions), topic)| {
            Some(TopicData { topic: topic?.name, partitions: partitions.to_vec() })
        });
    Ok(TransactionState {
        error_code: ErrorCode::NONE,
        transactional_id: transactional_id.to_owned(),
        transaction_state: state.phase().name().to_owned(),
        transaction_timeout_ms: state.timeout_ms,
        transaction_start_time_ms: state.started_ms.unwrap_or(-1),
        producer_id: producer.id,
        producer_epoch: producer.epoch(),
        topics: topics.collect(),
    })
}
