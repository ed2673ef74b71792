//! The request and response of AddPartitionsToTxn.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        v3_and_below_transactional_id: String,
        v3_and_below_producer_id: i64,
        v3_and_below_producer_epoch: i16,
        v3_and_below_topics: Vec<AddPartitionsToTxnTopic>,
    }
    AddPartitionsToTxnTopic {
        name: String,
        partitions: Vec<i32>,
    }
    Response {
        throttle_time_ms: i32,
        results_by_topic_v3_and_below: Vec<AddPartitionsToTxnTopicResult>,
    }
    AddPartitionsToTxnTopicResult {
        name: String,
        results_by_partition: Vec<AddPartitionsToTxnPartitionResult>,
    }
    AddPartitionsToTxnPartitionResult {
        partition_index: i32,
        partition_error_code: ErrorCode,
    }
}
