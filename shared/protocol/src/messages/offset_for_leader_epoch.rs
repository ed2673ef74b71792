//! The request and response of OffsetForLeaderEpoch.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        replica_id: i32 [3..] = -2,
        topics: Vec<OffsetForLeaderTopic>,
    }
    OffsetForLeaderTopic {
        topic: String,
        partitions: Vec<OffsetForLeaderPartition>,
    }
    OffsetForLeaderPartition {
        partition: i32,
        current_leader_epoch: i32 [2..] = -1,
        leader_epoch: i32,
    }
    Response {
        throttle_time_ms: i32 [2..],
        topics: Vec<OffsetForLeaderTopicResult>,
    }
    OffsetForLeaderTopicResult {
        topic: String,
        partitions: Vec<EpochEndOffset>,
    }
    EpochEndOffset {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: i32 [1..] = -1,
        end_offset: i64 = -1,
    }
}
