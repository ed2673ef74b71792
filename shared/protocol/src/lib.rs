//! Kafka's wire format and record batches, without I/O.

mod api;
pub mod api_versions;
mod decode_error;
mod error_code;
mod error_response;
mod header;
pub mod messages;
pub mod records;
#[cfg(test)]
mod tests;
mod throttle;
mod wire;

pub use api::{ApiKey, Request, Response};
pub use decode_error::{Cause, DecodeError};
pub use error_code::ErrorCode;
pub use header::RequestHeader;
pub use throttle::with_throttle_time;
pub use uuid::Uuid;
pub use wire::{REQUEST_ELEMENTS_MAX, RESPONSE_ELEMENTS_MAX, STRING_BYTES_MAX};

/// Wadi's own: a client id that ends so gets all of a listing from each front, rather than that front's share.
pub const UNSHARED_MARK: &str = ",share=all";
