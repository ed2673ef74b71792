//! The request and response of CreateTopics.

use uuid::Uuid;

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        topics: Vec<CreatableTopic>,
        timeout_ms: i32 = 60000,
        validate_only: bool [1..],
    }
    CreatableTopic {
        name: String,
        num_partitions: i32,
        replication_factor: i16,
        assignments: Vec<CreatableReplicaAssignment>,
        configs: Vec<CreatableTopicConfig>,
    }
    CreatableReplicaAssignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }
    CreatableTopicConfig {
        name: String,
        value: Option<String> = Some(String::new()),
    }
    Response {
        throttle_time_ms: i32 [2..],
        topics: Vec<CreatableTopicResult>,
    }
    CreatableTopicResult {
        name: String,
        topic_id: Uuid [7..],
        error_code: ErrorCode,
        error_message: Option<String> [1..] = Some(String::new()),
        topic_config_error_code: ErrorCode [5.., tag 0],
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatableTopicConfigs>> [5..] = Some(Vec::new()),
    }
    CreatableTopicConfigs {
        name: String,
        value: Option<String> = Some(String::new()),
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }
}
