//! What each format provides. [`Table`](crate::Table) adds the rules that they share.

use std::collections::{BTreeMap, HashSet};

use arrow_schema::{Fields, SchemaRef};
use async_trait::async_trait;

use crate::{Advance, Commit, DataFile, Error, Expired, History, Partitioning, Source, Upload};

/// How long a version stays readable after the next has replaced it.
pub const HISTORY_MS: i64 = 3_600_000;
/// Iceberg writes them all again in every commit.
pub const HISTORY_VERSIONS_MAX: usize = 100;

pub struct State {
    /// A table that is deleted and created again has another.
    pub id: String,
    /// Every commit raises it.
    pub version: i64,
    pub schema: SchemaRef,
    pub partitioning: Partitioning,
    pub offsets: BTreeMap<Source, i64>,
}

#[derive(Clone, Copy, Default)]
pub struct Change<'a> {
    pub add: &'a [Upload],
    pub remove: &'a [DataFile],
    pub advances: &'a [Advance],
    /// The added files hold just the rows of those removed.
    pub same_rows: bool,
    /// All of the table's columns. New ones have no field id.
    pub columns: Option<&'a Fields>,
    pub partitioning: Option<Partitioning>,
}

#[async_trait]
pub trait Log: Send + Sync {
    fn state(&self) -> &State;

    /// The [`DataFile::period`] of a new file that holds this timestamp.
    fn period(&self, timestamp_ms: Option<i64>) -> Result<String, Error>;

    async fn refresh(&mut self) -> Result<(), Error>;

    /// On top of the state that was last read, or not at all.
    async fn commit(&mut self, change: Change<'_>) -> Result<Commit, Error>;

    async fn files(&mut self) -> Result<Vec<DataFile>, Error>;

    async fn deleted_rows(&mut self, _file: &DataFile) -> Result<Vec<u64>, Error> {
        Ok(Vec::new())
    }

    /// The inner error is a commit that did not succeed.
    async fn expire(&mut self, history: History) -> Result<Result<Expired, Commit>, Error>;

    /// The [identity](crate::names::identity) of each file that a version which is still readable names.
    async fn reachable(&mut self) -> Result<HashSet<String>, Error>;

    /// Whether this is a file of the format's own that nobody can need any more.
    fn is_outdated(&self, _path: &str) -> bool {
        false
    }
}
