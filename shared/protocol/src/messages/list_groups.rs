//! The request and response of ListGroups.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        states_filter: Vec<String> [4..],
        types_filter: Vec<String> [5..],
    }
    Response {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        groups: Vec<ListedGroup>,
    }
    ListedGroup {
        group_id: String,
        protocol_type: String,
        group_state: String [4..],
        group_type: String [5..],
    }
}
