//! The headers of requests and responses. A frame that is passed in has lost its length prefix; one returned has it.

use bytes::{BufMut, Bytes};

use crate::wire::{Fault, Layout, Reader, Width, Wire, Writer};
use crate::{ApiKey, DecodeError};

/// Headers keep their fixed-size lengths in every version. Flexible versions only add tagged fields at the end.
const LAYOUT: Layout = Layout { version: 0, flexible: false };
const NO_TAGGED_FIELDS: &[u8] = &[0];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<String>,
}

impl RequestHeader {
    /// Splits a request into its header and its body.
    pub fn decode(frame: Bytes) -> Result<(Self, Bytes), DecodeError> {
        let malformed = |field| move |fault: Fault| fault.in_field(field).in_message("request header");
        let mut reader = Reader::new(&frame, LAYOUT, 0);
        let key = reader.value().map_err(malformed("api_key"))?;
        let api_key = ApiKey::from_code(key).ok_or(DecodeError::UnknownApi { key })?;
        let version = reader.value().map_err(malformed("version"))?;
        let correlation_id = reader.value().map_err(malformed("correlation_id"))?;
        if !api_key.versions().contains(&version) {
            return Err(DecodeError::UnsupportedVersion { api_key, version, correlation_id });
        }
        let client_id = read_client_id(&mut reader).map_err(malformed("client_id"))?;
        let header = Self { api_key, version, correlation_id, client_id };
        if header.request_has_tags() {
            reader.tagged_fields(&[], &mut []).map_err(|fault| fault.in_message("request header"))?;
        }
        Ok((header, reader.rest()))
    }

    /// A whole request as a client sends it: length, header and body.
    pub fn frame(&self, body: &[u8]) -> Bytes {
        let mut writer = Writer::new(LAYOUT);
        self.api_key.code().write(&mut writer);
        self.version.write(&mut writer);
        self.correlation_id.write(&mut writer);
        self.client_id.write_nullable(&mut writer);
        if self.request_has_tags() {
            writer.put(NO_TAGGED_FIELDS);
        }
        let header = writer.finish();
        let length = (header.len() + body.len()) as u32;
        [&length.to_be_bytes(), &header[..], body].concat().into()
    }

    /// The length and header to send ahead of a response body of `body_len` bytes.
    pub fn response_prefix(&self, body_len: usize) -> Bytes {
        let tags = if self.response_has_tags() { NO_TAGGED_FIELDS } else { &[] };
        let mut prefix = Vec::new();
        prefix.put_u32((size_of::<i32>() + tags.len() + body_len) as u32);
        prefix.put_i32(self.correlation_id);
        prefix.put_slice(tags);
        prefix.into()
    }

    /// Checks that `frame` answers this request, and gives its body.
    pub fn response_body(&self, frame: Bytes) -> Result<Bytes, DecodeError> {
        let malformed = |fault: Fault| fault.in_message("response header");
        let mut reader = Reader::new(&frame, LAYOUT, 0);
        let found = reader.value().map_err(|fault| malformed(fault.in_field("correlation_id")))?;
        if found != self.correlation_id {
            return Err(DecodeError::WrongCorrelationId { expected: self.correlation_id, found });
        }
        if self.response_has_tags() {
            reader.tagged_fields(&[], &mut []).map_err(malformed)?;
        }
        Ok(reader.rest())
    }

    fn request_has_tags(&self) -> bool {
        self.api_key.layout(self.version).flexible
    }

    /// A client reads the answer to ApiVersions before it knows which versions the broker has.
    fn response_has_tags(&self) -> bool {
        self.request_has_tags() && self.api_key != ApiKey::ApiVersions
    }
}

/// The id is only a label, often made from a host name, so bad UTF-8 in it is no reason to refuse a client.
fn read_client_id(reader: &mut Reader<'_>) -> Result<Option<String>, Fault> {
    let Some(length) = reader.nullable_length(Width::Int16)? else {
        return Ok(None);
    };
    Ok(Some(String::from_utf8_lossy(reader.take(length)?).into_owned()))
}
