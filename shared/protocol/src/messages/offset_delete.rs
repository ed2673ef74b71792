//! The request and response of OffsetDelete.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        group_id: String,
        topics: Vec<OffsetDeleteRequestTopic>,
    }
    OffsetDeleteRequestTopic {
        name: String,
        partitions: Vec<OffsetDeleteRequestPartition>,
    }
    OffsetDeleteRequestPartition {
        partition_index: i32,
    }
    Response {
        error_code: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<OffsetDeleteResponseTopic>,
    }
    OffsetDeleteResponseTopic {
        name: String,
        partitions: Vec<OffsetDeleteResponsePartition>,
    }
    OffsetDeleteResponsePartition {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
