//! The request and response of DescribeAcls.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        resource_type_filter: i8,
        resource_name_filter: Option<String>,
        pattern_type_filter: i8 [1..] = 3,
        principal_filter: Option<String>,
        host_filter: Option<String>,
        operation: i8,
        permission_type: i8,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        resources: Vec<DescribeAclsResource>,
    }
    DescribeAclsResource {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 [1..] = 3,
        acls: Vec<AclDescription>,
    }
    AclDescription {
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
}
