//! Snappy: one raw block as librdkafka sends it, or blocks in xerial's framing as Java does.

use std::{io, mem};

use bytes::{Buf, BufMut, Bytes};

use super::{Codec, split_off_front};

/// A magic, a version and the oldest compatible version.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;
/// Snappy's densest element gives 64 bytes for 3.
const EXPANSION_MAX: usize = 22;

pub fn compress(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = snap::raw::Encoder::new();
    let mut out = XERIAL_HEADER.to_vec();
    for block in plain.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(block)?;
        out.put_u32(block.len() as u32);
        out.put_slice(&block);
    }
    Ok(out)
}

pub struct Blocks {
    input: Bytes,
    xerial_headers: usize,
    /// The block that `next_chunk_size` found, and its plain size.
    next: Option<(Bytes, usize)>,
}

impl Blocks {
    pub fn new(input: Bytes) -> Self {
        Self { input, xerial_headers: 0, next: None }
    }

    fn next_block(&mut self) -> io::Result<Option<Bytes>> {
        while self.input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
            split_off_front(&mut self.input, XERIAL_HEADER.len())?;
            self.xerial_headers += 1;
        }
        if self.input.is_empty() {
            return Ok(None);
        }
        if self.xerial_headers == 0 {
            return Ok(Some(mem::take(&mut self.input)));
        }
        let length = self.input.try_get_u32()?;
        split_off_front(&mut self.input, length as usize).map(Some)
    }
}

impl Codec for Blocks {
    fn next_chunk_size(&mut self) -> io::Result<usize> {
        let Some(block) = self.next_block()? else { return Ok(0) };
        let size = snap::raw::decompress_len(&block)?;
        if size > block.len().saturating_mul(EXPANSION_MAX) {
            return Err(io::Error::other("a block declares more bytes than it can hold"));
        }
        self.next = Some((block, size));
        Ok(size)
    }

    fn read_chunk(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let Some((block, size)) = self.next.take() else { return Ok(false) };
        let start = out.len();
        out.resize(start + size, 0);
        snap::raw::Decoder::new().decompress(&block, &mut out[start..])?;
        Ok(true)
    }

    fn is_portable(&self) -> bool {
        self.xerial_headers <= 1
    }
}
