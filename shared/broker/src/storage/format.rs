//! Everything stored starts with a format byte, and a newer one is refused rather than misread.

use bytes::Bytes;
use prost::Message;

use crate::error::{Error, Result};

pub const FORMAT: u8 = 1;

pub fn encode(value: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + value.encoded_len());
    bytes.push(FORMAT);
    // A Vec grows, and lack of room is the only way for this to fail.
    let _ = value.encode(&mut bytes);
    bytes.into()
}

/// `name` says in an error what was being read.
pub fn decode<T: Message + Default>(name: &dyn std::fmt::Debug, bytes: Bytes) -> Result<T> {
    match bytes.first() {
        Some(&FORMAT) => T::decode(bytes.slice(1..)).map_err(|cause| format!("{name:?} is damaged: {cause}")),
        Some(newer) if *newer > FORMAT => Err(format!(
            "{name:?} is stored in format {newer}, and this release reads up to format {FORMAT}: upgrade Wadi"
        )),
        _ => Err(format!("{name:?} is damaged: it has no format version")),
    }
    .map_err(Error::Unreadable)
}
