//! The request and response of DeleteTopics.

use uuid::Uuid;

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<String> [0..=5],
        timeout_ms: i32,
    }
    DeleteTopicState {
        name: Option<String>,
        topic_id: Uuid,
    }
    Response {
        throttle_time_ms: i32 [1..],
        responses: Vec<DeletableTopicResult>,
    }
    DeletableTopicResult {
        name: Option<String> [0.., null 6..] = Some(String::new()),
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: Option<String> [5..],
    }
}
