//! The request and response of CreatePartitions.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        topics: Vec<CreatePartitionsTopic>,
        timeout_ms: i32,
        validate_only: bool,
    }
    CreatePartitionsTopic {
        name: String,
        count: i32,
        assignments: Option<Vec<CreatePartitionsAssignment>> = Some(Vec::new()),
    }
    CreatePartitionsAssignment {
        broker_ids: Vec<i32>,
    }
    Response {
        throttle_time_ms: i32,
        results: Vec<CreatePartitionsTopicResult>,
    }
    CreatePartitionsTopicResult {
        name: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
