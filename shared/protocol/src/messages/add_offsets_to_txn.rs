//! The request and response of AddOffsetsToTxn.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
