//! A table's folder, and the proof that it is this table's.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::iceberg::metadata_files;
use crate::names::FileName;
use crate::types::FORMAT_VERSION;
use crate::{Error, Files, Format, Sources, TableName};

/// Requests that one table has in flight.
pub const CONCURRENCY: usize = 8;

const CLAIM_FILES_MAX: usize = 1000;
const MARKER: &str = "_wadi/table.json";
const OWNER_PROPERTY: &str = "wadi.table";
const VERSION_PROPERTY: &str = "wadi.format-version";

#[derive(Clone)]
pub struct Home {
    pub files: Arc<dyn Files>,
    pub sources: Arc<dyn Sources>,
    pub format: Format,
    pub name: TableName,
    /// Ends in `/`.
    pub folder: String,
}

/// Written once, before anything else, so that two formats or two names never share a folder.
#[derive(Serialize, Deserialize)]
struct Marker {
    format: Format,
    table: TableName,
    #[serde(flatten)]
    stamp: Stamp,
}

#[derive(Serialize, Deserialize)]
struct Stamp {
    version: u32,
}

impl Home {
    pub fn path(&self, inside: &str) -> String {
        format!("{}{inside}", self.folder)
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.files.url())
    }

    /// The table's own URL, without a `/` at the end.
    pub fn location(&self) -> String {
        self.url(self.folder.trim_end_matches('/'))
    }

    /// A URL outside the lake stays a URL.
    pub fn path_or_url(&self, url: &str) -> String {
        self.files.path_of(url).unwrap_or(url).to_owned()
    }

    /// Whether the URL is of a file in this table's folder.
    pub fn holds(&self, url: &str) -> bool {
        self.files.path_of(url).is_some_and(|path| path.starts_with(&self.folder))
    }

    /// For a file of metadata that the commit after `version` will add.
    pub fn new_stem(&self, version: i64) -> String {
        FileName { version, span: None }.stem(self.sources.next_u64())
    }

    pub fn new_uuid(&self) -> Uuid {
        let random = u128::from(self.sources.next_u64()) << 64 | u128::from(self.sources.next_u64());
        uuid::Builder::from_random_bytes(random.to_be_bytes()).into_uuid()
    }

    pub fn refused(&self, cause: impl Display) -> Error {
        Error::Refused(format!("the table {} {cause}", self.name))
    }

    pub fn unavailable(&self, cause: impl Display) -> Error {
        Error::Unavailable(format!("the table {} {cause}", self.name))
    }

    pub fn incompatible(&self, cause: impl Display) -> Error {
        Error::Incompatible(format!("the table {} {cause}", self.name))
    }

    pub fn damaged(&self, path: &str, cause: impl Display) -> Error {
        self.refused(format!("has a file that can't be read, {path:?} ({cause})"))
    }

    /// A missing file is worth another try: a collector that knows a newer version may have taken it.
    pub async fn read(&self, path: &str) -> Result<Bytes, Error> {
        if path.contains(":/") {
            return Err(self.refused(format!("names {path:?}, which is outside the lake {:?}", self.files.url())));
        }
        let found = self.files.get(path, None).await?;
        found.ok_or_else(|| self.unavailable(format!("names {:?}, which is missing", self.url(path))))
    }

    pub fn properties(&self) -> [(String, String); 2] {
        let owner = self.folder.trim_end_matches('/').to_owned();
        [(OWNER_PROPERTY.to_owned(), owner), (VERSION_PROPERTY.to_owned(), FORMAT_VERSION.to_string())]
    }

    pub fn check_properties<'a>(&self, property: impl Fn(&str) -> Option<&'a str>) -> Result<(), Error> {
        let Some((owner, version)) = property(OWNER_PROPERTY).zip(property(VERSION_PROPERTY)) else {
            return Err(self.refused("exists and was not made by Wadi: move it, or use another namespace"));
        };
        self.check_version(version.parse().unwrap_or(u32::MAX))?;
        if owner == self.folder.trim_end_matches('/') { Ok(()) } else { Err(self.taken_by(format!("{owner:?}"))) }
    }

    pub fn check_version(&self, version: u32) -> Result<(), Error> {
        if version <= FORMAT_VERSION {
            return Ok(());
        }
        Err(self
            .refused(format!("has format version {version}, and this Wadi reads up to {FORMAT_VERSION}: upgrade it")))
    }

    fn taken_by(&self, other: impl Display) -> Error {
        self.refused(format!(
            "would share its place with {other}, whose name the file system or catalog takes for the same"
        ))
    }

    /// False if nobody has claimed the folder.
    pub async fn is_claimed(&self) -> Result<bool, Error> {
        let path = self.path(MARKER);
        let Some(bytes) = self.files.get(&path, None).await? else { return Ok(false) };
        let stamp: Stamp = serde_json::from_slice(&bytes).map_err(|error| self.damaged(&path, error))?;
        self.check_version(stamp.version)?;
        let marker: Marker = serde_json::from_slice(&bytes).map_err(|error| self.damaged(&path, error))?;
        if marker.table != self.name {
            return Err(self.taken_by(marker.table));
        }
        if marker.format != self.format {
            let [found, wanted] = [marker.format, self.format].map(|format| format!("{format:?}").to_lowercase());
            return Err(self.refused(format!(
                "exists in the format {found}, not {wanted}: set --lake-format {found}, or use another lake or namespace"
            )));
        }
        Ok(true)
    }

    /// For a new table, which would in time collect the files of an earlier one. They may be the only copy.
    pub async fn claim(&self) -> Result<(), Error> {
        let mut found = self.files.list(&self.folder, None, CLAIM_FILES_MAX).await?;
        found.retain(|file| !file.path.starts_with(&self.path("_wadi/")) && !file.path.ends_with("/.DS_Store"));
        let is_left = |path: &str| FileName::of(path).is_some() || metadata_files::number(path) > Some(0);
        if let Some(left) = found.iter().find(|file| is_left(&file.path)) {
            // The marker's complaints say more.
            self.is_claimed().await?;
            return Err(self.refused(format!(
                "has lost its metadata, and left files such as {:?}: restore it, or delete {:?} to start afresh",
                left.path,
                self.location()
            )));
        }
        if found.is_empty() {
            let marker =
                Marker { format: self.format, table: self.name.clone(), stamp: Stamp { version: FORMAT_VERSION } };
            let bytes = serde_json::to_vec(&marker).map_err(|error| self.refused(error))?;
            self.files.put_if_absent(&self.path(MARKER), bytes.into()).await?;
        }
        if self.is_claimed().await? {
            return Ok(());
        }
        Err(self.refused(format!(
            "can't be created in {:?}, which holds files that were not made by Wadi: move them, or use another namespace",
            self.location()
        )))
    }
}
