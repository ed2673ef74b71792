//! The request and response of AlterConfigs.

use crate::ErrorCode;
use crate::wire::structs;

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
