//! The request and response of IncrementalAlterConfigs.

use crate::ErrorCode;
use crate::wire::structs;

/// The `config_operation` that gives a setting a value.
pub const SET: i8 = 0;
/// The one that puts it back to its default.
pub const DELETE: i8 = 1;

structs! {
    Request {
        resources: Vec<AlterConfigsResource>,
        validate_only: bool,
    }
    AlterConfigsResource {
        resource_type: i8,
        resource_name: String,
        configs: Vec<AlterableConfig>,
    }
    AlterableConfig {
        name: String,
        config_operation: i8,
        value: Option<String> = Some(String::new()),
    }
    Response {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }
    AlterConfigsResourceResponse {
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        resource_type: i8,
        resource_name: String,
    }
}
