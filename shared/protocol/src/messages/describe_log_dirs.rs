//! The request and response of DescribeLogDirs.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        topics: Option<Vec<DescribableLogDirTopic>> = Some(Vec::new()),
    }
    DescribableLogDirTopic {
        topic: String,
        partitions: Vec<i32>,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode [3..],
        results: Vec<DescribeLogDirsResult>,
    }
    DescribeLogDirsResult {
        error_code: ErrorCode,
        log_dir: String,
        topics: Vec<DescribeLogDirsTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
    }
    DescribeLogDirsTopic {
        name: String,
        partitions: Vec<DescribeLogDirsPartition>,
    }
    DescribeLogDirsPartition {
        partition_index: i32,
        partition_size: i64,
        offset_lag: i64,
        is_future_key: bool,
    }
}
