//! The answers to ApiVersions.

use crate::messages::api_versions::{self, ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use crate::{ApiKey, ErrorCode, Response};

/// Each feature with its level. Clients use KIP-848 and KIP-890 only if they find these.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

/// Every served API and feature, fit for any version of the response.
pub fn served() -> Response {
    // The levels can't be changed, so each is also its feature's minimum. That keeps clear of a minimum of 0, which
    // clients before version 4 can't read and Kafka has to hide from them.
    let supported =
        |(name, level): (&str, i16)| SupportedFeatureKey { name: name.into(), min_version: level, max_version: level };
    let finalized = |(name, level): (&str, i16)| FinalizedFeatureKey {
        name: name.into(),
        min_version_level: level,
        max_version_level: level,
    };
    api_versions::Response {
        api_keys: ApiKey::ALL.iter().copied().map(versions_of).collect(),
        supported_features: FEATURES.map(supported).into(),
        // Clients ignore finalized features whose epoch is negative.
        finalized_features_epoch: 0,
        finalized_features: FEATURES.map(finalized).into(),
        ..Default::default()
    }
    .into()
}

/// The answer to an ApiVersions request that is too new. Encode it as version 0; the client then asks again in a
/// version that this lists.
pub fn unsupported() -> Response {
    let api_keys = vec![versions_of(ApiKey::ApiVersions)];
    api_versions::Response { error_code: ErrorCode::UNSUPPORTED_VERSION, api_keys, ..Default::default() }.into()
}

fn versions_of(api: ApiKey) -> ApiVersion {
    let (min_version, max_version) = api.versions().into_inner();
    ApiVersion { api_key: api.code(), min_version, max_version }
}
