//! Confluent's wire format: a zero byte, a schema's id, and for Protobuf the place of the message in its file.

use crate::varint::{Reader, write_signed};
use crate::{DEPTH_MAX, Invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framed<'a> {
    pub id: u32,
    /// What follows the id.
    pub body: &'a [u8],
}

impl<'a> Framed<'a> {
    /// Plain Avro can start with a zero too, so a frame is only certain once its id is known.
    pub fn split(bytes: &'a [u8]) -> Option<Self> {
        let (&[0, id @ ..], body) = bytes.split_first_chunk::<5>()? else { return None };
        Some(Self { id: u32::from_be_bytes(id), body })
    }
}

pub fn header(id: u32) -> Vec<u8> {
    [0].into_iter().chain(id.to_be_bytes()).collect()
}

/// How many indexes follow. A count of 0 stands for the file's first message.
pub fn index_count(reader: &mut Reader<'_>) -> Result<usize, Invalid> {
    let count = usize::try_from(reader.signed()?).ok().filter(|count| *count <= DEPTH_MAX);
    count.ok_or_else(|| Invalid::new("the frame's message indexes are malformed"))
}

pub fn write_indexes(indexes: &[usize], out: &mut Vec<u8>) {
    let indexes = if indexes == [0] { &[] } else { indexes };
    write_signed(indexes.len() as i64, out);
    indexes.iter().for_each(|index| write_signed(*index as i64, out));
}
