//! The request and response of DescribeProducers.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        topics: Vec<TopicRequest>,
    }
    TopicRequest {
        name: String,
        partition_indexes: Vec<i32>,
    }
    Response {
        throttle_time_ms: i32,
        topics: Vec<TopicResponse>,
    }
    TopicResponse {
        name: String,
        partitions: Vec<PartitionResponse>,
    }
    PartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        active_producers: Vec<ProducerState>,
    }
    ProducerState {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        current_txn_start_offset: i64 = -1,
    }
}
