//! The request and response of Heartbeat.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }
    Response {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
    }
}
