//! The request and response of InitProducerId.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        transactional_id: Option<String> = Some(String::new()),
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }
}
