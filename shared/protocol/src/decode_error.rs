//! Why bytes could not be read as a message.

use crate::{ApiKey, STRING_BYTES_MAX};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("API key {key} is not served")]
    UnknownApi { key: i16 },
    #[error("{api_key} version {version} is not served, only {:?}", api_key.versions())]
    UnsupportedVersion { api_key: ApiKey, version: i16, correlation_id: i32 },
    #[error("the response has correlation id {found}, but the request had {expected}")]
    WrongCorrelationId { expected: i32, found: i32 },
    /// `field` is a path such as `topics[2].name`, and is empty where no one field is at fault.
    #[error("malformed {message}{}{field}: {cause}", if field.is_empty() { "" } else { " at " })]
    Malformed { message: &'static str, field: String, cause: Cause },
}

/// What is wrong with a malformed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("at least {needed} bytes are needed, but {left} are left")]
    Truncated { needed: usize, left: usize },
    #[error("null is not allowed in this version")]
    Null,
    #[error("the string is not valid UTF-8")]
    InvalidUtf8,
    #[error("a string of {bytes} bytes is over the limit of {STRING_BYTES_MAX}")]
    StringTooLong { bytes: usize },
    #[error("a varint does not fit in 32 bits")]
    VarintTooLong,
    #[error("the message has more than {limit} array elements in all")]
    TooManyElements { limit: usize },
    #[error("there is no version {version}")]
    UnknownVersion { version: i16 },
}
