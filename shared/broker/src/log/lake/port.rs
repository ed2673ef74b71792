//! How the broker, which knows nothing of Parquet, gets a file's rows as records.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use wadi_protocol::records::Record;

use crate::Broker;
use crate::context::Context;
use crate::error::{Error, Result};

/// Some offsets in one of a table's files.
#[derive(Clone, PartialEq, prost::Message)]
pub struct LakeRange {
    /// Within the lake.
    #[prost(string, tag = "1")]
    pub path: String,
    /// Says where the footer is.
    #[prost(uint64, tag = "2")]
    pub file_bytes: u64,
    #[prost(int64, tag = "3")]
    pub base: i64,
    #[prost(int64, tag = "4")]
    pub end: i64,
}

impl LakeRange {
    pub fn offsets(&self) -> Range<i64> {
        self.base..self.end
    }
}

#[async_trait]
pub trait LakeRows: Send + Sync {
    /// For each range its rows in order, or `None` if there is no such file. One that is damaged is an
    /// [`Error::LakeFile`].
    async fn records(&self, ranges: &[LakeRange]) -> Result<Vec<Option<Vec<Record>>>>;
}

impl Broker {
    /// Serves single-copy ranges through `reader`. The first that is given stays.
    pub fn read_lake_with(&self, reader: Arc<dyn LakeRows>) {
        drop(self.process.lake_rows.set(reader));
    }
}

pub async fn read_rows(cx: &Context<'_>, ranges: &[LakeRange]) -> Result<Vec<Option<Vec<Record>>>> {
    let Some(LakeRange { path, base, .. }) = ranges.first() else { return Ok(Vec::new()) };
    let Some(reader) = cx.process().lake_rows.get() else {
        return Err(Error::LakeFile(format!(
            "offset {base} is in the lake's file {path}, and this process has no lake: give it --data-lake"
        )));
    };
    cx.check_deadline()?;
    match reader.records(ranges).await? {
        found if found.len() == ranges.len() => Ok(found),
        _ => Err(Error::Unreadable(format!("the answer to a read of the lake's file {path} does not fit it"))),
    }
}
