//! The request and response of DescribeConfigs.

use crate::ErrorCode;
use crate::wire::structs;

/// The `config_source` of a topic's own setting.
pub const SET_ON_TOPIC: i8 = 1;

structs! {
    Request {
        resources: Vec<DescribeConfigsResource>,
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }
    DescribeConfigsResource {
        resource_type: i8,
        resource_name: String,
        configuration_keys: Option<Vec<String>> = Some(Vec::new()),
    }
    Response {
        throttle_time_ms: i32,
        results: Vec<DescribeConfigsResult>,
    }
    DescribeConfigsResult {
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        resource_type: i8,
        resource_name: String,
        configs: Vec<DescribeConfigsResourceResult>,
    }
    DescribeConfigsResourceResult {
        name: String,
        value: Option<String> = Some(String::new()),
        read_only: bool,
        is_default: bool [0..=0],
        config_source: i8 [1..] = -1,
        is_sensitive: bool,
        synonyms: Vec<DescribeConfigsSynonym> [1..],
        config_type: i8 [3..],
        documentation: Option<String> [3..] = Some(String::new()),
    }
    DescribeConfigsSynonym {
        name: String,
        value: Option<String> = Some(String::new()),
        source: i8,
    }
}
