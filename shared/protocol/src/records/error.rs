//! Why a batch can't be read or isn't accepted.

use super::{Compression, RECORD_HEADERS_MAX};
use crate::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    #[error("the record batch is cut short: it needs {needed} bytes and has {present}")]
    Truncated { needed: usize, present: usize },
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the record batch is corrupt: its checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the record batch is not valid {compression} data: {cause}")]
    Decompression { compression: Compression, cause: String },
    #[error("the record batch could not be compressed with {compression}: {cause}")]
    Compression { compression: Compression, cause: String },
    #[error("the record batch names compression type {0}, which does not exist")]
    UnknownCompression(u8),
    #[error("zstd needs message format 2, with Produce version 7 or Fetch version 10 or later")]
    ZstdUnsupported,
    #[error("the record batch takes at least {bytes} bytes, more than the limit of {bytes_max} (max.message.bytes)")]
    TooLarge { bytes: usize, bytes_max: usize },
    #[error("the record batch, decompressed, exceeds the limit of {bytes_max} bytes for one batch")]
    DecompressedTooLarge { bytes_max: usize },
    #[error("the request's record batches, decompressed, exceed the limit of {bytes_max} bytes for one request")]
    BudgetSpent { bytes_max: usize },
    #[error("a record has more than the limit of {RECORD_HEADERS_MAX} headers")]
    TooManyHeaders,
}

impl BatchError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Corrupt(_) | Self::Checksum { .. } => ErrorCode::CORRUPT_MESSAGE,
            // Clients retry CORRUPT_MESSAGE, which can't help bytes that arrived as they were sent.
            Self::Truncated { .. } | Self::Invalid(_) | Self::Decompression { .. } => ErrorCode::INVALID_RECORD,
            Self::Compression { .. } => ErrorCode::UNKNOWN_SERVER_ERROR,
            Self::UnknownCompression(_) | Self::ZstdUnsupported => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            Self::TooLarge { .. }
            | Self::DecompressedTooLarge { .. }
            | Self::BudgetSpent { .. }
            | Self::TooManyHeaders => ErrorCode::MESSAGE_TOO_LARGE,
        }
    }
}

/// What a Produce response says about a partition whose records were refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: String,
    /// The index and fault of the first records to blame, at most [`RECORD_ERRORS_MAX`](super::RECORD_ERRORS_MAX).
    pub record_errors: Vec<(i32, String)>,
}

impl From<BatchError> for Rejection {
    fn from(error: BatchError) -> Self {
        Self { code: error.code(), message: error.to_string(), record_errors: Vec::new() }
    }
}
