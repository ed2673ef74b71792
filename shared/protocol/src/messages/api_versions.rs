//! The request and response of ApiVersions.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        client_software_name: String [3..],
        client_software_version: String [3..],
    }
    Response {
        error_code: ErrorCode,
        api_keys: Vec<ApiVersion>,
        throttle_time_ms: i32 [1..],
        supported_features: Vec<SupportedFeatureKey> [3.., tag 0],
        finalized_features_epoch: i64 [3.., tag 1] = -1,
        finalized_features: Vec<FinalizedFeatureKey> [3.., tag 2],
        zk_migration_ready: bool [3.., tag 3],
    }
    ApiVersion {
        api_key: i16,
        min_version: i16,
        max_version: i16,
    }
    SupportedFeatureKey {
        name: String,
        min_version: i16,
        max_version: i16,
    }
    FinalizedFeatureKey {
        name: String,
        max_version_level: i16,
        min_version_level: i16,
    }
}
