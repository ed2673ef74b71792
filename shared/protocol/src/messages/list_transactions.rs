//! The request and response of ListTransactions.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        state_filters: Vec<String>,
        producer_id_filters: Vec<i64>,
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<String> [2..],
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<TransactionState>,
    }
    TransactionState {
        transactional_id: String,
        producer_id: i64,
        transaction_state: String,
    }
}
