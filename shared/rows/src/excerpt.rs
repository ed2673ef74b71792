//! A part of a file, which Parquet's reader addresses as it would the whole.

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

pub struct Excerpt {
    pub start: u64,
    pub bytes: Bytes,
}

impl Excerpt {
    fn slice(&self, position: u64, length: Option<usize>) -> Result<Bytes, ParquetError> {
        let start = position.checked_sub(self.start).and_then(|start| usize::try_from(start).ok());
        let part =
            start.and_then(|start| self.bytes.get(start..)).and_then(|rest| rest.get(..length.unwrap_or(rest.len())));
        part.map(|part| self.bytes.slice_ref(part))
            .ok_or_else(|| ParquetError::EOF("a page leaves its row group".into()))
    }
}

impl Length for Excerpt {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Excerpt {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.slice(start, None).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.slice(start, Some(length))
    }
}
