//! Everything stored starts with a format byte, and a newer one is refused rather than misread.

use bytes::Bytes;
use prost::Message;

use crate::error::{Error, Result};

pub const FORMAT: u8 = 1;
/// Of a head whose index has single-copy ranges. A release that does not know them would lose them in a rewrite.
pub const SINGLE_COPY_FORMAT: u8 = 2;
const FORMAT_MAX: u8 = SINGLE_COPY_FORMAT;

pub fn encode(value: &impl Message) -> Bytes {
    encode_in(FORMAT, value)
}

pub fn encode_in(format: u8, value: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + value.encoded_len());
    bytes.push(format);
    // A Vec grows, and lack of room is the only way for this to fail.
    let _ = value.encode(&mut bytes);
    bytes.into()
}

/// `name` says in an error what was being read.
pub fn decode<T: Message + Default>(name: &dyn std::fmt::Debug, bytes: Bytes) -> Result<T> {
    match bytes.first() {
        Some(&(FORMAT..=FORMAT_MAX)) => {
            T::decode(bytes.slice(1..)).map_err(|cause| format!("{name:?} is damaged: {cause}"))
        }
        Some(newer) if *newer > FORMAT_MAX => Err(format!(
            "{name:?} is stored in format {newer}, and this release reads up to format {FORMAT_MAX}: upgrade Wadi"
        )),
        _ => Err(format!("{name:?} is damaged: it has no format version")),
    }
    .map_err(Error::Unreadable)
}
