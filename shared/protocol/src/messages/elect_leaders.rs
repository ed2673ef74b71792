//! The request and response of ElectLeaders.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<TopicPartitions>> = Some(Vec::new()),
        timeout_ms: i32 = 60000,
    }
    TopicPartitions {
        topic: String,
        partitions: Vec<i32>,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }
    ReplicaElectionResult {
        topic: String,
        partition_result: Vec<PartitionResult>,
    }
    PartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
    }
}
