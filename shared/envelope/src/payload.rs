//! The JSON that Lambda insists on, around an encoded call or reply.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{Call, Reply};

/// Rises only with a change that an older reader would misread. New fields and kinds need none.
const FORMAT: u32 = 1;

/// Lambda refuses a larger synchronous request or response.
pub const INVOKE_BYTES_MAX: usize = 6 * 1024 * 1024;
/// The most that one invocation should carry of an encoded call or reply. Anything larger travels in parts.
pub const RAW_BYTES_MAX: usize = 4 * 1024 * 1024;
/// Room for the JSON, and for the fields around a part of `RAW_BYTES_MAX`.
const WRAPPING_BYTES_MAX: usize = 64 * 1024;

// Base64 takes four bytes for every three.
const _: () = assert!(RAW_BYTES_MAX.div_ceil(3) * 4 + WRAPPING_BYTES_MAX <= INVOKE_BYTES_MAX);

#[derive(Debug, thiserror::Error)]
pub enum EnvelopeError {
    #[error("the payload is in format {0}, and this release reads up to format {FORMAT}: upgrade it")]
    Newer(u32),
    #[error("the payload's data is not base64: {0}")]
    Base64(#[from] base64::DecodeError),
    #[error("the payload's data is damaged: {0}")]
    Damaged(#[from] prost::DecodeError),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    format: u32,
    /// For whoever reads a trace; the handlers go by the data.
    #[serde(default)]
    kind: String,
    data: String,
}

impl Payload {
    pub fn of_call(call: &Call) -> Self {
        Self::wrap(call.kind(), call)
    }

    pub fn of_reply(reply: &Reply) -> Self {
        Self::wrap("reply", reply)
    }

    pub fn into_call(self) -> Result<Call, EnvelopeError> {
        self.open()
    }

    pub fn into_reply(self) -> Result<Reply, EnvelopeError> {
        self.open()
    }

    fn wrap(kind: &str, message: &impl Message) -> Self {
        Self { format: FORMAT, kind: kind.to_owned(), data: STANDARD.encode(message.encode_to_vec()) }
    }

    fn open<M: Message + Default>(self) -> Result<M, EnvelopeError> {
        if self.format > FORMAT {
            return Err(EnvelopeError::Newer(self.format));
        }
        Ok(M::decode(Bytes::from(STANDARD.decode(self.data)?))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CallBody, Part, TimedId};

    #[test]
    fn the_largest_part_fits_an_invocation_and_comes_back_whole() {
        let part =
            Part { id: TimedId { time_ms: i64::MAX, nonce: 7 }, index: 3, bytes: vec![255; RAW_BYTES_MAX].into() };
        let call = Call { body: Some(CallBody::Part(part)), ..Call::default() };

        let json = serde_json::to_vec(&Payload::of_call(&call)).unwrap();

        assert!(json.len() <= INVOKE_BYTES_MAX);
        assert!(serde_json::from_slice::<Payload>(&json).unwrap().into_call().unwrap() == call);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let payload: Payload = serde_json::from_str(r#"{"format": 2, "data": ""}"#).unwrap();

        assert!(payload.into_call().unwrap_err().to_string().contains("format 2"));
    }
}
