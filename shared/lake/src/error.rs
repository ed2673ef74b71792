/// One sentence that names the cause, for the operator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Broker(#[from] wadi_broker::Error),
    #[error(transparent)]
    Table(#[from] wadi_tables::Error),
    #[error(transparent)]
    Files(#[from] wadi_tables::FilesError),
    #[error(transparent)]
    Rows(#[from] wadi_rows::Error),
    #[error("{0}")]
    Other(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// After anything else the round ends, and the next starts from the table as it then is.
pub fn committed(commit: wadi_tables::Commit) -> Result<()> {
    match commit {
        wadi_tables::Commit::Committed => Ok(()),
        wadi_tables::Commit::Conflict => Err(Error::Other("another writer changed the table first".to_owned())),
        wadi_tables::Commit::Unknown(cause) => Err(Error::Other(format!("a commit got no answer: {cause}"))),
    }
}
