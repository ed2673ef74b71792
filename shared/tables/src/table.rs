//! One table, in any format, as it was when it was last read or committed to.

use std::collections::BTreeMap;

use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;

use crate::home::Home;
use crate::log::{Change, Log};
use crate::names::{self, FileName};
use crate::{
    Advance, Collected, Commit, Contents, DataFile, Error, Expired, Format, History, Index, Partitioning, Source,
    Upload, bounds, columns, garbage, plain,
};

/// Of a change that needs no new decision from the caller when another writer comes first.
pub(crate) const ATTEMPTS_MAX: usize = 5;

pub(crate) fn not_settled(home: &Home, outcome: Commit) -> Error {
    match outcome {
        Commit::Unknown(cause) => Error::Unavailable(cause),
        _ => home.unavailable(format!("was changed by another writer {ATTEMPTS_MAX} times in a row")),
    }
}

pub struct Table {
    home: Home,
    log: Box<dyn Log>,
}

impl Table {
    pub(crate) fn new(home: Home, log: Box<dyn Log>) -> Self {
        Self { home, log }
    }

    /// Every commit raises it.
    pub fn version(&self) -> i64 {
        self.log.state().version
    }

    /// The first offset that the table lacks, if it has had any from this source.
    pub fn offset(&self, source: Source) -> Option<i64> {
        self.log.state().offsets.get(&source).copied()
    }

    pub fn offsets(&self) -> BTreeMap<Source, i64> {
        self.log.state().offsets.clone()
    }

    /// The columns of data files, so without the partition columns. Only Iceberg's have field ids.
    pub fn schema(&self) -> SchemaRef {
        self.log.state().schema.clone()
    }

    pub fn partitioning(&self) -> Partitioning {
        self.log.state().partitioning
    }

    pub async fn refresh(&mut self) -> Result<(), Error> {
        self.log.refresh().await
    }

    /// Adds and widens columns, and makes nullable those that `wanted` lacks. Files must have the returned types.
    ///
    /// Only Iceberg widens. It may read the table again, and so change the offsets.
    pub async fn evolve(&mut self, wanted: &Schema) -> Result<SchemaRef, Error> {
        let mut outcome = Commit::Conflict;
        for _ in 0..ATTEMPTS_MAX {
            let schema = self.schema();
            let columns = columns::evolved(self.home.format, schema.fields(), wanted.fields());
            let columns = columns.map_err(|cause| self.home.incompatible(cause))?;
            if columns == *schema.fields() {
                return Ok(schema);
            }
            outcome = self.log.commit(Change { columns: Some(&columns), ..Change::default() }).await?;
            if outcome == Commit::Committed {
                return Ok(self.schema());
            }
            self.refresh().await?;
        }
        Err(not_settled(&self.home, outcome))
    }

    /// For new files. Only Iceberg can; the other formats refuse, and go on as they were.
    pub async fn repartition(&mut self, by: Partitioning) -> Result<(), Error> {
        let mut outcome = Commit::Conflict;
        for _ in 0..ATTEMPTS_MAX {
            if self.partitioning() == by {
                return Ok(());
            }
            outcome = self.log.commit(Change { partitioning: Some(by), ..Change::default() }).await?;
            if outcome != Commit::Committed {
                self.refresh().await?;
            }
        }
        if self.partitioning() == by { Ok(()) } else { Err(not_settled(&self.home, outcome)) }
    }

    /// Names and stores a Parquet file for the next commit. A replacement goes `beside` one of the files it replaces.
    pub async fn upload(&self, bytes: Bytes, contents: Contents, beside: Option<&DataFile>) -> Result<Upload, Error> {
        let bounds = bounds::of_file(&bytes, &contents)?;
        let data = self.home.path(if self.home.format == Format::Iceberg { "data/" } else { "" });
        let (folder, period) = match beside {
            Some(old) if old.path.starts_with(&data) => (names::split(&old.path).0.to_owned(), old.period.clone()),
            Some(old) => (data, old.period.clone()),
            None => {
                let (by, times) = (self.partitioning(), contents.timestamps_ms.as_ref());
                if times.is_some_and(|times| by.period(*times.start()) != by.period(*times.end())) {
                    return Err(self.home.refused(format!("can't take a file with rows of more than one {by}")));
                }
                let time_ms = times.map(|times| *times.start());
                (data + &by.folder(time_ms), self.log.period(time_ms)?)
            }
        };
        let name = FileName { version: self.version(), span: contents.span.clone() };
        let path = format!("{folder}{}.parquet", name.stem(self.home.sources.next_u64()));
        if FileName::of(&path).is_none() {
            return Err(self.home.refused("can't take a file with a negative partition or offset"));
        }
        let stored_as = if self.home.format == Format::Parquet { plain::staged(&path) } else { path.clone() };
        let file = DataFile { path, bytes: bytes.len() as u64, contents, period, has_deletes: false };
        self.home.files.put(&stored_as, bytes).await?;
        Ok(Upload { file, version: name.version, beside: beside.map(|old| old.path.clone()), bounds })
    }

    /// Adds files and moves offsets in one commit. With neither, it still takes a version, which fences other writers.
    pub async fn append(&mut self, add: &[Upload], advances: &[Advance]) -> Result<Commit, Error> {
        if advances.iter().any(|advance| advance.from != self.offset(advance.source)) {
            return Ok(Commit::Conflict);
        }
        if advances.iter().any(|advance| advance.from.is_some_and(|from| advance.to < from)) {
            return Err(self.home.refused("can't move an offset back"));
        }
        self.commit(Change { add, advances, ..Change::default() }).await
    }

    /// A merge has the `same_rows`. Erasure and retention don't, and may have nothing `new`.
    pub async fn replace(&mut self, old: &[DataFile], new: &[Upload], same_rows: bool) -> Result<Commit, Error> {
        let rows_before: u64 = old.iter().map(|file| file.contents.rows).sum();
        let rows_after: u64 = new.iter().map(|upload| upload.file.contents.rows).sum();
        if same_rows && rows_before != rows_after {
            return Err(self.home.refused(format!("can't merge {rows_before} rows into {rows_after}")));
        }
        self.commit(Change { add: new, remove: old, same_rows, ..Change::default() }).await
    }

    async fn commit(&mut self, change: Change<'_>) -> Result<Commit, Error> {
        // A collector may already have deleted a file that was uploaded for an earlier version.
        if change.add.iter().any(|upload| upload.version != self.version()) {
            return Ok(Commit::Conflict);
        }
        self.log.commit(change).await
    }

    /// The live data files, other engines' too, in the order of their paths.
    pub async fn files(&mut self) -> Result<Vec<DataFile>, Error> {
        let mut files = self.log.files().await?;
        // Whatever its name says, a file in another folder is not Wadi's to merge or to serve. It may be another tenant's.
        for file in files.iter_mut().filter(|file| !file.path.starts_with(&self.home.folder)) {
            file.contents.span = None;
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(files)
    }

    /// The positions, ascending, of the rows that another engine has deleted. A replacement must leave them out.
    pub async fn deleted_rows(&mut self, file: &DataFile) -> Result<Vec<u64>, Error> {
        self.log.deleted_rows(file).await
    }

    /// Forgets old versions. [`Self::collect`] then deletes their files. Commits do this too, as history grows.
    pub async fn expire(&mut self, history: History) -> Result<Expired, Error> {
        let mut outcome = Commit::Conflict;
        for _ in 0..ATTEMPTS_MAX {
            self.refresh().await?;
            match self.log.expire(history).await? {
                Ok(expired) => return Ok(expired),
                Err(failed) => outcome = failed,
            }
        }
        Err(not_settled(&self.home, outcome))
    }

    /// Deletes what no readable version names, no commit can still add, and the log's index does not name.
    pub async fn collect(&mut self, index: &dyn Index) -> Result<Collected, Error> {
        self.refresh().await?;
        garbage::collect(&self.home, &mut *self.log, index).await
    }
}
