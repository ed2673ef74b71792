use wadi_schema::Invalid;

use crate::Part;

/// Why a file can't be written or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("Parquet: {0}")]
    Parquet(String),
    #[error("the file has format version {0} of Wadi's rows, which is newer than this program")]
    Newer(u64),
    #[error("the row was not written for single-copy, so its record can't be rebuilt")]
    NotExact,
    #[error("the file is damaged: {0}")]
    Damaged(String),
    #[error("the table's columns don't fit: {0}")]
    Columns(String),
}

impl Error {
    pub(crate) fn damaged(what: impl ToString) -> Self {
        Self::Damaged(what.to_string())
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::Parquet(error.to_string())
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Parquet(error.to_string())
    }
}

/// Why one record can't become a row.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {} can't be converted: {invalid}", part.name())]
pub struct Unconvertible {
    pub part: Part,
    pub invalid: Invalid,
}
