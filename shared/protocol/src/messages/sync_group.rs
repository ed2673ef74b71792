//! The request and response of SyncGroup.

use bytes::Bytes;

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignments: Vec<SyncGroupRequestAssignment>,
    }
    SyncGroupRequestAssignment {
        member_id: String,
        assignment: Bytes,
    }
    Response {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Bytes,
    }
}
