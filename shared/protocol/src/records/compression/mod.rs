//! Kafka's four codecs, in the framing that its clients use.

mod gzip;
mod lz4;
mod snappy;
mod zstandard;

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read};

use bytes::Bytes;

use super::BatchError;
use super::limits::Allowance;

/// How much a streaming codec decompresses at a time.
const CHUNK_BYTES: u64 = 32 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub(super) fn from_attributes(attributes: u8) -> Result<Self, BatchError> {
        match attributes & 0x07 {
            0 => Ok(Self::None),
            1 => Ok(Self::Gzip),
            2 => Ok(Self::Snappy),
            3 => Ok(Self::Lz4),
            4 => Ok(Self::Zstd),
            unknown => Err(BatchError::UnknownCompression(unknown)),
        }
    }

    pub(super) fn attributes(self) -> u8 {
        self as u8
    }

    /// Only gzip and zstd have levels here.
    pub(super) fn compress(self, plain: &[u8], level: Option<i32>, magic: u8) -> Result<Cow<'_, [u8]>, BatchError> {
        let compressed = match self {
            Self::None => return Ok(Cow::Borrowed(plain)),
            Self::Gzip => gzip::compress(plain, level),
            Self::Snappy => snappy::compress(plain),
            Self::Lz4 => lz4::compress(plain, magic),
            Self::Zstd => zstandard::compress(plain, level),
        };
        compressed
            .map(Cow::Owned)
            .map_err(|cause| BatchError::Compression { compression: self, cause: cause.to_string() })
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

trait Codec: Send {
    /// Appends some plain bytes, perhaps none, and returns false once the stream has ended. It appends a few MiB
    /// at most, or else a small multiple of the input that it has used.
    fn read_chunk(&mut self, out: &mut Vec<u8>) -> io::Result<bool>;

    /// Called before each `read_chunk`: the size of that chunk, where it has no fixed bound.
    fn next_chunk_size(&mut self) -> io::Result<usize> {
        Ok(0)
    }

    fn is_portable(&self) -> bool;
}

pub(super) struct Decoder {
    compression: Compression,
    codec: Box<dyn Codec>,
    ended: bool,
}

impl Decoder {
    /// `None` if there is nothing to decompress.
    pub fn new(input: Bytes, compression: Compression, magic: u8) -> Option<Self> {
        let codec: Box<dyn Codec> = match compression {
            Compression::None => return None,
            // An emptied batch may name a codec and have no payload.
            _ if input.is_empty() => return None,
            Compression::Gzip => Box::new(gzip::Members::new(input)),
            Compression::Snappy => Box::new(snappy::Blocks::new(input)),
            Compression::Lz4 => Box::new(lz4::Frames::new(input, magic)),
            Compression::Zstd => Box::new(zstandard::Frames::new(input)),
        };
        Some(Self { compression, codec, ended: false })
    }

    /// Appends some plain bytes, and returns false once the stream has ended.
    pub fn read_chunk(&mut self, out: &mut Vec<u8>, allowance: &mut Allowance) -> Result<bool, BatchError> {
        if self.ended {
            return Ok(false);
        }
        let compression = self.compression;
        let malformed = |cause: io::Error| BatchError::Decompression { compression, cause: cause.to_string() };
        allowance.check(self.codec.next_chunk_size().map_err(malformed)?)?;
        let before = out.len();
        let more = self.codec.read_chunk(out);
        allowance.spend(out.len() - before)?;
        self.ended = !more.map_err(malformed)?;
        Ok(!self.ended)
    }

    pub fn is_portable(&self) -> bool {
        self.codec.is_portable()
    }
}

/// Returns false at the end of `reader`.
fn read_some(reader: impl Read, out: &mut Vec<u8>) -> io::Result<bool> {
    Ok(reader.take(CHUNK_BYTES).read_to_end(out)? > 0)
}

fn split_off_front(input: &mut Bytes, length: usize) -> io::Result<Bytes> {
    if length > input.len() { Err(io::Error::other("it is cut short")) } else { Ok(input.split_to(length)) }
}
