/// The engine could not serve a request. A failed read says nothing about what is stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// Why a conditional write did not report success.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The condition did not hold, and nothing was written.
    #[error("the item has changed")]
    Conflict,
    /// Surely not applied, now or later.
    #[error("{0}")]
    Unavailable(String),
    /// It may have been applied, and may yet be.
    #[error("the outcome of a write is unknown: {0}")]
    Unknown(String),
}
