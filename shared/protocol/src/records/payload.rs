//! A batch's records as a stream of plain bytes, decompressed no further than they are read.

use std::mem;

use bytes::{Buf, Bytes};

use super::compression::Decoder;
use super::limits::Allowance;
use super::scan::OVERRUN;
use super::{BatchError, Compression};

pub(super) struct Payload {
    /// Plain bytes that have not been taken yet.
    ready: Bytes,
    decoder: Option<Decoder>,
}

impl Payload {
    pub fn new(bytes: Bytes, compression: Compression, magic: u8) -> Self {
        match Decoder::new(bytes.clone(), compression, magic) {
            None => Self { ready: bytes, decoder: None },
            decoder => Self { ready: Bytes::new(), decoder },
        }
    }

    /// At least the next `length` bytes, unless the stream ends sooner.
    pub fn peek(&mut self, length: usize, allowance: &mut Allowance) -> Result<&[u8], BatchError> {
        if self.ready.len() < length
            && let Some(decoder) = &mut self.decoder
        {
            let mut plain = mem::take(&mut self.ready).to_vec();
            while plain.len() < length && decoder.read_chunk(&mut plain, allowance)? {}
            self.ready = plain.into();
        }
        Ok(&self.ready)
    }

    /// Passes over bytes that `peek` has shown.
    pub fn skip(&mut self, length: usize) {
        self.ready.advance(length);
    }

    /// Memory grows with the bytes that really come, whatever `length` claims.
    pub fn take(&mut self, length: usize, allowance: &mut Allowance) -> Result<Bytes, BatchError> {
        if self.decoder.is_some() {
            allowance.check(length.saturating_sub(self.ready.len()))?;
        }
        if self.peek(length, allowance)?.len() < length {
            return Err(OVERRUN);
        }
        Ok(self.ready.split_to(length))
    }

    /// Decompresses to the end and keeps nothing, which finds a bomb of tiny records far sooner than parsing them.
    /// Only a failure is charged, since the walk that follows a success pays for the same bytes.
    pub fn check_size(self, allowance: &mut Allowance) -> Result<(), BatchError> {
        let Some(mut decoder) = self.decoder else { return Ok(()) };
        let before = allowance.clone();
        let mut chunk = Vec::new();
        while decoder.read_chunk(&mut chunk, allowance)? {
            chunk.clear();
        }
        *allowance = before;
        Ok(())
    }

    /// Whether every client can decompress what has been read. Some stop after the first gzip member or frame, and
    /// Java's refuses LZ4 blocks that refer to earlier ones.
    pub fn is_portable(&self) -> bool {
        self.decoder.as_ref().is_none_or(Decoder::is_portable)
    }
}
