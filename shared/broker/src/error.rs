use wadi_protocol::ErrorCode;

/// Why a handler stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request breaks one of Kafka's rules.
    #[error("{1}")]
    Kafka(ErrorCode, String),
    /// Storage failed or time ran out. The step that failed wrote nothing.
    #[error("{0}")]
    Unavailable(String),
    /// A write may have been applied, and may yet be.
    #[error("{0}")]
    Unknown(String),
    /// Upkeep removed something that the reader's copy of a head still named. Read the head again.
    #[error("{0} is gone")]
    Vanished(String),
    /// Stored data is damaged, or from a newer release.
    #[error("{0}")]
    Unreadable(String),
    /// A table's file that holds a single-copy range can't be read. The text names it, and a reader may be shown it.
    #[error("{0}")]
    LakeFile(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn kafka(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Kafka(code, message.into())
    }

    /// For the failure of a step that comes before the commit. Whatever became of its own write, nothing is committed.
    pub(crate) fn before_commit(self) -> Self {
        match self {
            Self::Unknown(cause) => Self::Unavailable(cause),
            failure => failure,
        }
    }

    /// The code and message for one entry of a response, given the API's code for failed storage.
    pub(crate) fn for_client(self, storage_failed: ErrorCode) -> (ErrorCode, Option<String>) {
        match self {
            Self::Kafka(code, message) => (code, Some(message)),
            Self::LakeFile(fault) => {
                tracing::error!(%fault, "records in the lake can't be read");
                (storage_failed, Some(fault))
            }
            failure => {
                // The cause may name tables and buckets, which are the operator's business.
                tracing::warn!(%failure, "storage failed");
                (storage_failed, Some("The broker's storage failed; its log has the cause.".to_owned()))
            }
        }
    }
}

impl From<wadi_store::Unavailable> for Error {
    fn from(failure: wadi_store::Unavailable) -> Self {
        Self::Unavailable(failure.0)
    }
}
