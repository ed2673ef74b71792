//! The request and response of CreateAcls.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        creations: Vec<AclCreation>,
    }
    AclCreation {
        resource_type: i8,
        resource_name: String,
        resource_pattern_type: i8 [1..] = 3,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
    Response {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult>,
    }
    AclCreationResult {
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
