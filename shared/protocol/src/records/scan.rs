//! Checked reads from a slice, and the zigzag varints of magic 2.

use super::BatchError;

pub(super) const VARINT_BYTES_MAX: usize = 5;
const VARLONG_BYTES_MAX: usize = 10;
pub(super) const OVERRUN: BatchError = BatchError::Invalid("a length or count reaches past the end of the data");

/// The bytes that have not been read yet.
pub(super) struct Scan<'a>(pub &'a [u8]);

impl<'a> Scan<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], BatchError> {
        let Some((taken, rest)) = self.0.split_at_checked(length) else { return Err(OVERRUN) };
        self.0 = rest;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], BatchError> {
        let Some((taken, rest)) = self.0.split_first_chunk() else { return Err(OVERRUN) };
        self.0 = rest;
        Ok(*taken)
    }

    pub fn byte(&mut self) -> Result<u8, BatchError> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, BatchError> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, BatchError> {
        self.array().map(i64::from_be_bytes)
    }

    /// Takes `length` bytes, where -1 stands for null.
    pub fn nullable(&mut self, length: i32) -> Result<Option<&'a [u8]>, BatchError> {
        match usize::try_from(length) {
            Ok(length) => self.take(length).map(Some),
            Err(_) if length == -1 => Ok(None),
            Err(_) => Err(BatchError::Invalid("a key or value has a length below -1")),
        }
    }

    pub fn varint(&mut self) -> Result<i32, BatchError> {
        i32::try_from(self.zigzag(VARINT_BYTES_MAX)?).map_err(|_| BatchError::Invalid("a varint exceeds 32 bits"))
    }

    pub fn varlong(&mut self) -> Result<i64, BatchError> {
        self.zigzag(VARLONG_BYTES_MAX)
    }

    fn zigzag(&mut self, bytes_max: usize) -> Result<i64, BatchError> {
        let mut bits = 0_u64;
        for index in 0..bytes_max {
            let byte = self.byte()?;
            bits |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
        }
        Err(BatchError::Invalid("a varint does not end"))
    }
}

fn zigzag_bits(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

pub(super) fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut bits = zigzag_bits(value);
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

pub(super) fn varint_size(value: i64) -> usize {
    (zigzag_bits(value) | 1).ilog2() as usize / 7 + 1
}

/// The length that stands before a key or value.
pub(super) fn nullable_length(bytes: Option<&[u8]>) -> i64 {
    bytes.map_or(-1, |bytes| bytes.len() as i64)
}
