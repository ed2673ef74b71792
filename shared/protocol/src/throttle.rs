//! Sets `throttle_time_ms` in a response that is already encoded.

use bytes::Bytes;

use crate::{ApiKey, Response};

/// A response that has no such field in this version, or that is malformed, comes back as it was.
pub fn with_throttle_time(api: ApiKey, version: i16, body: Bytes, time_ms: i32) -> Bytes {
    let fields = api.response_fields().iter().filter(|field| field.versions.contains(version));
    let time = time_ms.to_be_bytes();
    match fields.map(|field| field.name).position(|name| name == "throttle_time_ms") {
        None => body,
        Some(0) if body.len() >= time.len() => [&time, &body[time.len()..]].concat().into(),
        Some(_) => {
            let Ok(mut response) = Response::decode(api, version, body.clone()) else { return body };
            match &mut response {
                Response::Produce(response) => response.throttle_time_ms = time_ms,
                Response::ApiVersions(response) => response.throttle_time_ms = time_ms,
                Response::OffsetDelete(response) => response.throttle_time_ms = time_ms,
                _ => {}
            }
            response.encode(version)
        }
    }
}
