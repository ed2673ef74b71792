//! The request and response of ListPartitionReassignments.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        timeout_ms: i32 = 60000,
        topics: Option<Vec<ListPartitionReassignmentsTopics>>,
    }
    ListPartitionReassignmentsTopics {
        name: String,
        partition_indexes: Vec<i32>,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        topics: Vec<OngoingTopicReassignment>,
    }
    OngoingTopicReassignment {
        name: String,
        partitions: Vec<OngoingPartitionReassignment>,
    }
    OngoingPartitionReassignment {
        partition_index: i32,
        replicas: Vec<i32>,
        adding_replicas: Vec<i32>,
        removing_replicas: Vec<i32>,
    }
}
