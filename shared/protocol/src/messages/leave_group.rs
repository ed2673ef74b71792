//! The request and response of LeaveGroup.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        group_id: String,
        member_id: String [0..=2],
        members: Vec<MemberIdentity> [3..],
    }
    MemberIdentity {
        member_id: String,
        group_instance_id: Option<String>,
        reason: Option<String> [5..],
    }
    Response {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        members: Vec<MemberResponse> [3..],
    }
    MemberResponse {
        member_id: String,
        group_instance_id: Option<String> = Some(String::new()),
        error_code: ErrorCode,
    }
}
