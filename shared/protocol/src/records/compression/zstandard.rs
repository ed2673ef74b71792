//! Zstandard: one frame, or several end to end.

use std::io;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use zstd::stream::read::Decoder;

use super::{Codec, read_some};

/// 128 MiB: what a streaming encoder declares at Kafka's highest level, and the most that consumers take by default.
/// The window is only touched as far as output fills it.
const WINDOW_LOG_MAX: u32 = 27;

pub fn compress(plain: &[u8], level: Option<i32>) -> io::Result<Vec<u8>> {
    // In one call, so that the encoder sizes its tables to the input and the frame states its content size.
    zstd::bulk::compress(plain, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))
}

pub struct Frames {
    input: Bytes,
    decoder: Option<Decoder<'static, Reader<Bytes>>>,
}

impl Frames {
    pub fn new(input: Bytes) -> Self {
        Self { input, decoder: None }
    }
}

impl Codec for Frames {
    fn read_chunk(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            unopened => {
                let decoder = unopened.insert(Decoder::with_buffer(self.input.clone().reader())?);
                decoder.window_log_max(WINDOW_LOG_MAX)?;
                decoder
            }
        };
        read_some(decoder, out)
    }

    fn is_portable(&self) -> bool {
        zstd::zstd_safe::find_frame_compressed_size(&self.input) == Ok(self.input.len())
    }
}
