//! LZ4 frames.
//!
//! The frames are read here and only their blocks by `lz4_flex`. Its frame decoder takes a frame that is cut short for
//! a whole one, refuses magic 0's header checksum, and clears up to 8 MiB for every frame, however small.

use std::hash::Hasher;
use std::io::{self, Write};

use bytes::{Buf, Bytes};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{Codec, split_off_front};

const FRAME_MAGIC: u32 = 0x184d_2204;
const FRAME_MAGIC_BYTES: usize = 4;
/// Where the header checksum lies in a frame with no optional fields.
const HEADER_CHECKSUM_AT: usize = 6;

const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const KNOWN_OPTIONS: u8 = INDEPENDENT_BLOCKS | BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;

const STORED_BLOCK: u32 = 1 << 31;
const WINDOW_BYTES: usize = 64 * 1024;
/// Each further byte of a match length adds at most this much output.
const EXPANSION_MAX: usize = 255;

pub fn compress(plain: &[u8], magic: u8) -> io::Result<Vec<u8>> {
    let info = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain)?;
    let mut frame = encoder.finish()?;
    if magic == 0 {
        // Clients of magic 0 hash the frame's magic number as well, by mistake, and expect the same (KIP-57).
        frame[HEADER_CHECKSUM_AT] = header_checksum(&frame[..HEADER_CHECKSUM_AT]);
    }
    Ok(frame)
}

fn header_checksum(bytes: &[u8]) -> u8 {
    (XxHash32::oneshot(0, bytes) >> 8) as u8
}

fn require(holds: bool, fault: &'static str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(fault)) }
}

pub struct Frames {
    input: Bytes,
    checks_header: bool,
    open: Option<Frame>,
    is_portable: bool,
}

impl Frames {
    pub fn new(input: Bytes, magic: u8) -> Self {
        Self { input, checks_header: magic > 0, open: None, is_portable: true }
    }
}

impl Codec for Frames {
    fn read_chunk(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let frame = match &mut self.open {
            Some(frame) => frame,
            closed => closed.insert(Frame::open(&mut self.input, self.checks_header)?),
        };
        self.is_portable &= frame.has(INDEPENDENT_BLOCKS);
        if frame.read_block(&mut self.input, out)? {
            return Ok(true);
        }
        self.open = None;
        self.is_portable &= self.input.is_empty();
        Ok(!self.input.is_empty())
    }

    fn is_portable(&self) -> bool {
        self.is_portable
    }
}

struct Frame {
    flags: u8,
    block_bytes_max: usize,
    declared_size: Option<u64>,
    size: u64,
    content_hash: XxHash32,
    /// The latest output, if blocks may refer to it.
    window: Vec<u8>,
}

impl Frame {
    fn open(input: &mut Bytes, checks_header: bool) -> io::Result<Self> {
        let start = input.clone();
        require(input.try_get_u32_le()? == FRAME_MAGIC, "a frame has the wrong magic number")?;
        let flags = input.try_get_u8()?;
        require(flags & !KNOWN_OPTIONS == VERSION_1, "a frame needs a dictionary or an unknown version")?;
        let block_bytes_max = match input.try_get_u8()? {
            size @ (0x40 | 0x50 | 0x60 | 0x70) => 256 << (2 * (size >> 4)),
            _ => return Err(io::Error::other("a frame has an unknown block size")),
        };
        let declared_size = if flags & CONTENT_SIZE == 0 { None } else { Some(input.try_get_u64_le()?) };
        let expected = header_checksum(&start[FRAME_MAGIC_BYTES..start.len() - input.len()]);
        require(input.try_get_u8()? == expected || !checks_header, "a frame's header checksum is wrong")?;
        let content_hash = XxHash32::with_seed(0);
        Ok(Self { flags, block_bytes_max, declared_size, size: 0, content_hash, window: Vec::new() })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Returns false at the frame's end.
    fn read_block(&mut self, input: &mut Bytes, out: &mut Vec<u8>) -> io::Result<bool> {
        let word = input.try_get_u32_le()?;
        if word == 0 {
            return self.close(input).map(|()| false);
        }
        let length = (word & !STORED_BLOCK) as usize;
        require(length <= self.block_bytes_max, "a block is larger than its frame allows")?;
        let block = split_off_front(input, length)?;
        if self.has(BLOCK_CHECKSUMS) {
            require(input.try_get_u32_le()? == XxHash32::oneshot(0, &block), "a block's checksum is wrong")?;
        }

        let plain = if word & STORED_BLOCK == 0 { self.decompress(&block)?.into() } else { block };
        self.remember(&plain);
        out.extend_from_slice(&plain);
        Ok(true)
    }

    fn decompress(&self, block: &[u8]) -> io::Result<Vec<u8>> {
        let mut plain = vec![0; self.block_bytes_max.min(block.len() * EXPANSION_MAX)];
        let size = lz4_flex::block::decompress_into_with_dict(block, &mut plain, &self.window);
        plain.truncate(size.map_err(io::Error::other)?);
        Ok(plain)
    }

    fn remember(&mut self, plain: &[u8]) {
        self.size += plain.len() as u64;
        if self.has(CONTENT_CHECKSUM) {
            self.content_hash.write(plain);
        }
        if !self.has(INDEPENDENT_BLOCKS) {
            self.window.extend_from_slice(plain);
            // Trimming after every block would move the whole window for each tiny one.
            if self.window.len() > 2 * WINDOW_BYTES {
                self.window.drain(..self.window.len() - WINDOW_BYTES);
            }
        }
    }

    fn close(&self, input: &mut Bytes) -> io::Result<()> {
        if self.has(CONTENT_CHECKSUM) {
            require(input.try_get_u32_le()? == self.content_hash.finish_32(), "a frame's content checksum is wrong")?;
        }
        require(self.declared_size.is_none_or(|declared| declared == self.size), "a frame's content size is wrong")
    }
}
