//! Reading the lake by way of a process that can: both ends of the call to the lake function.

use async_trait::async_trait;
use bytes::Bytes;
use wadi_protocol::records::Record;

use super::side::StoredRecord;
use super::{LakeRange, LakeRows, read_rows};
use crate::Broker;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::format;

/// With the reply's other fields, within the 4 MiB that an invocation carries.
const CHUNK_BYTES_MAX: usize = 4 * 1024 * 1024 - 1024;

#[async_trait]
pub trait LakeCaller: Send + Sync {
    /// Has another process answer `request` with [`Broker::serve_lake_read`]. It changes nothing, so it may be repeated.
    async fn call(&self, request: Bytes) -> Result<Bytes, String>;
}

#[derive(Clone, PartialEq, prost::Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    ranges: Vec<LakeRange>,
    /// How much of the encoded [`Found`] the caller has.
    #[prost(uint64, tag = "2")]
    received: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Reply {
    #[prost(bytes = "bytes", tag = "1")]
    chunk: Bytes,
    #[prost(uint64, tag = "2")]
    total: u64,
    #[prost(string, optional, tag = "3")]
    failure: Option<String>,
    #[prost(bool, tag = "4")]
    is_files_fault: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Found {
    #[prost(message, repeated, tag = "1")]
    files: Vec<Rows>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Rows {
    #[prost(bool, tag = "1")]
    exists: bool,
    #[prost(message, repeated, tag = "2")]
    records: Vec<StoredRecord>,
}

pub struct RemoteLake<C>(C);

impl<C: LakeCaller> RemoteLake<C> {
    pub fn new(caller: C) -> Self {
        Self(caller)
    }
}

#[async_trait]
impl<C: LakeCaller> LakeRows for RemoteLake<C> {
    async fn records(&self, ranges: &[LakeRange]) -> Result<Vec<Option<Vec<Record>>>> {
        let (mut bytes, mut total) = (Vec::new(), None);
        while total != Some(bytes.len() as u64) {
            let request = format::encode(&Request { ranges: ranges.to_vec(), received: bytes.len() as u64 });
            let reply = self.0.call(request).await.map_err(Error::Unavailable)?;
            let reply: Reply = format::decode(&"the lake function's reply", reply)?;
            if let Some(cause) = reply.failure {
                return Err(if reply.is_files_fault { Error::LakeFile(cause) } else { Error::Unavailable(cause) });
            }
            if *total.get_or_insert(reply.total) != reply.total || reply.chunk.is_empty() {
                return Err(Error::Vanished("a file that the lake function was sending".to_owned()));
            }
            bytes.extend_from_slice(&reply.chunk);
        }
        let found: Found = format::decode(&"the lake function's rows", bytes.into())?;
        let records = |rows: Rows| rows.exists.then(|| rows.records.into_iter().map(Record::from).collect());
        Ok(found.files.into_iter().map(records).collect())
    }
}

impl Broker {
    /// The other end of a [`RemoteLake`].
    pub async fn serve_lake_read(&self, request: Bytes) -> Bytes {
        let reply = answer(&Context::without_tenant(&self.process, i64::MAX), request).await;
        format::encode(&reply.unwrap_or_else(|failure| Reply {
            is_files_fault: matches!(failure, Error::LakeFile(_)),
            failure: Some(failure.to_string()),
            ..Reply::default()
        }))
    }
}

async fn answer(cx: &Context<'_>, request: Bytes) -> Result<Reply> {
    let request: Request = format::decode(&"a read of the lake", request)?;
    let rows = |records: Option<Vec<Record>>| Rows {
        exists: records.is_some(),
        records: records.into_iter().flatten().map(StoredRecord::from).collect(),
    };
    let all = format::encode(&Found { files: read_rows(cx, &request.ranges).await?.into_iter().map(rows).collect() });
    let from = usize::try_from(request.received).unwrap_or(usize::MAX).min(all.len());
    let chunk = all.slice(from..all.len().min(from + CHUNK_BYTES_MAX));
    Ok(Reply { chunk, total: all.len() as u64, ..Reply::default() })
}
