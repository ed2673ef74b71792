//! ListTransactions 0-2. Version 1 filters by duration, and 2 by a pattern that must match the whole id.

use std::collections::BTreeSet;

use regex::{Regex, RegexBuilder};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::list_transactions::{Request, Response, TransactionState};

use super::Caller;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::transactions::{self, Phase};

const COMPILED_PATTERN_BYTES_MAX: usize = 1024 * 1024;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let pattern = pattern.map(whole_match).transpose()?;
    let phases: BTreeSet<&str> = request.state_filters.iter().map(String::as_str).collect();
    let producer_ids: BTreeSet<i64> = request.producer_id_filters.iter().copied().collect();
    let now_ms = cx.now_ms();

    let mut transaction_states = Vec::new();
    let listed = transactions::visit_all(cx, |state| {
        let Some(producer) = state.producer else { return };
        let phase = state.phase().name();
        if (phases.is_empty() || phases.contains(phase))
            && (producer_ids.is_empty() || producer_ids.contains(&producer.id))
            && (request.duration_filter < 0 || now_ms - state.started_ms.unwrap_or(-1) > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&state.transactional_id))
        {
            transaction_states.push(TransactionState {
                transactional_id: state.transactional_id,
                producer_id: producer.id,
                transaction_state: phase.to_owned(),
            });
        }
    });
    listed.await?;
    let unknown_state_filters = phases.into_iter().filter(|name| !Phase::is_name(name)).map(str::to_owned).collect();
    Ok(Response { unknown_state_filters, transaction_states, ..Response::default() })
}

fn whole_match(pattern: &str) -> Result<Regex> {
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(COMPILED_PATTERN_BYTES_MAX).build();
    // Alone first, or `a)|(b` would pass.
    (compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$"))))
        .map_err(|cause| Error::kafka(ErrorCode::INVALID_REGULAR_EXPRESSION, cause.to_string()))
}
