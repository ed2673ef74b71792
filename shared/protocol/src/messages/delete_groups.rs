//! The request and response of DeleteGroups.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        groups_names: Vec<String>,
    }
    Response {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }
    DeletableGroupResult {
        group_id: String,
        error_code: ErrorCode,
    }
}
