//! Gzip: one member, or several end to end.

use std::io::{self, Write};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::{Codec, read_some};

pub fn compress(plain: &[u8], level: Option<i32>) -> io::Result<Vec<u8>> {
    // Kafka spells the default level -1.
    let level = level.and_then(|level| u32::try_from(level).ok());
    let level = level.map_or_else(flate2::Compression::default, |level| flate2::Compression::new(level.min(9)));
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(plain)?;
    encoder.finish()
}

pub struct Members {
    member: GzDecoder<Reader<Bytes>>,
    is_first: bool,
}

impl Members {
    pub fn new(input: Bytes) -> Self {
        Self { member: GzDecoder::new(input.reader()), is_first: true }
    }
}

impl Codec for Members {
    fn read_chunk(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        if read_some(&mut self.member, out)? {
            return Ok(true);
        }
        let rest = self.member.get_ref().get_ref().clone();
        if rest.is_empty() {
            return Ok(false);
        }
        *self = Self { is_first: false, ..Self::new(rest) };
        Ok(true)
    }

    fn is_portable(&self) -> bool {
        self.is_first
    }
}
