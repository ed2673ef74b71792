//! What callers and the three formats say to each other.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};
use wadi_files::FilesError;

use crate::bounds::Bounds;

/// Of what Wadi adds to a table: its marker, properties and file names.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// Each is one sentence that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// Somebody must change the table or the settings.
    #[error("{0}")]
    Refused(String),
    /// The table can't hold the wanted columns, and is unchanged.
    #[error("{0}")]
    Incompatible(String),
}

impl From<FilesError> for Error {
    fn from(error: FilesError) -> Self {
        Self::Unavailable(error.0)
    }
}

/// The clock and randomness, which a simulation replaces.
pub trait Sources: Send + Sync {
    fn now_ms(&self) -> i64;
    fn next_u64(&self) -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Iceberg,
    Delta,
    Parquet,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub namespace: String,
    /// The topic's name.
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.namespace.escape_debug(), self.name.escape_debug())
    }
}

/// One partition of one topic. A topic that is deleted and created again has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub topic_id: [u8; 16],
    pub partition: i32,
}

/// The offsets that a file stands for. Some may have no row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub source: Source,
    pub offsets: Range<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    /// Zero for a file of another Delta writer that recorded no count.
    pub rows: u64,
    /// None for a file that another engine wrote, and for its replacement.
    pub span: Option<Span>,
    /// The least and greatest `kafka_timestamp`. None if it is null in every row, or unknown.
    pub timestamps_ms: Option<RangeInclusive<i64>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFile {
    /// For [`read_data`](crate::read_data). It is a whole URL if another engine added a file from outside the lake.
    pub path: String,
    pub bytes: u64,
    pub contents: Contents,
    /// Equal for files in one partition of the table. Only these can be merged.
    pub period: String,
    /// Another engine's delete files may apply to it, so it can't be merged. See [`Table::deleted_rows`](crate::Table::deleted_rows).
    pub has_deletes: bool,
}

/// A file that is stored and not yet in the table. Only the table's very next commit can add it.
#[derive(Clone, Debug)]
pub struct Upload {
    pub file: DataFile,
    pub(crate) version: i64,
    /// The file whose partition it shares. Without one, its timestamps decide.
    pub(crate) beside: Option<String>,
    pub(crate) bounds: Vec<Bounds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advance {
    pub source: Source,
    /// What [`Table::offset`](crate::Table::offset) said before the records were read.
    pub from: Option<i64>,
    /// The first offset that the table will still lack.
    pub to: i64,
}

/// After anything but `Committed`, call [`Table::refresh`](crate::Table::refresh), and decide and upload again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Commit {
    Committed,
    /// It did not happen and never will.
    Conflict,
    /// It may have happened, or may happen until another commit does. This is the cause.
    Unknown(String),
}

/// How much of a table's past stays readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// The versions that were current in the last hour, up to about a hundred, so that running queries can finish.
    Recent,
    /// Only the present. It takes a new version first, so no file that was uploaded earlier can still be committed.
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expired {
    /// Tags and branches that other engines made. They are kept, with the files that they name.
    pub pinned_by: Vec<String>,
    /// When to expire and collect again, because a version that is kept until then names a removed file.
    pub again_at_ms: Option<i64>,
}
