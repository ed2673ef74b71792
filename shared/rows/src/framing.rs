//! Decides which schema wrote a key or a value, and where its data starts.

use std::borrow::Cow;

use wadi_protocol::records::Record;
use wadi_schema::inside::Parsed;
use wadi_schema::inside::avro::Kind;
use wadi_schema::{Framed, Schema};

use crate::codec::{BARE_BYTES, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Key,
    Value,
}

/// What one record may have been written with. The default is no schema.
#[derive(Clone, Debug, Default)]
pub struct Schemas {
    pub key: PartSchemas,
    pub value: PartSchemas,
}

/// Data that fits neither schema is taken as having none.
#[derive(Clone, Debug, Default)]
pub struct PartSchemas {
    /// From the topic's schema file.
    pub plain: Option<Schema>,
    /// The registry's answer for [`schema_name`].
    pub named: Option<Schema>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SchemaName {
    Id(u32),
    Guid([u8; 16]),
}

impl Part {
    pub fn name(self) -> &'static str {
        if self == Self::Key { "key" } else { "value" }
    }

    fn of(self, record: &Record) -> Option<&[u8]> {
        if self == Self::Key { record.key.as_deref() } else { record.value.as_deref() }
    }
}

/// The registered schema that a record seems to name. Any bytes can look like a frame, so it may not exist.
pub fn schema_name(record: &Record, part: Part) -> Option<SchemaName> {
    frame(record, part).map(|(name, ..)| name)
}

/// With what follows the name in the header, and in the data.
fn frame(record: &Record, part: Part) -> Option<(SchemaName, &[u8], &[u8])> {
    let data = part.of(record)?;
    let header = if part == Part::Key { "__key_schema_id" } else { "__value_schema_id" };
    match record.headers.iter().rfind(|(key, _)| key == header).and_then(|(_, value)| value.as_deref()) {
        Some([1, rest @ ..]) => rest.split_first_chunk().map(|(guid, rest)| (SchemaName::Guid(*guid), rest, data)),
        Some(header) => Framed::split(header).map(|Framed { id, body }| (SchemaName::Id(id), body, data)),
        None => Framed::split(data).map(|Framed { id, body }| (SchemaName::Id(id), &[][..], body)),
    }
}

/// Data that is well formed for a schema.
pub struct Opened<'a> {
    pub schema: Cow<'a, Schema>,
    /// See [`crate::codec::Codec::variant`].
    pub variant: &'a str,
    pub data: &'a [u8],
    /// The topic's schema, if the data brought its own.
    pub declared: Option<&'a Schema>,
}

pub fn open<'a>(record: &'a Record, part: Part, schemas: &'a PartSchemas) -> Option<Opened<'a>> {
    let framed = schemas.named.as_ref().and_then(|schema| {
        let (_, in_header, body) = frame(record, part)?;
        open_framed(schema, in_header, body)
    });
    framed.or_else(|| open_plain(schemas.plain.as_ref()?, part.of(record)?))
}

fn open_framed<'a>(schema: &'a Schema, in_header: &[u8], body: &'a [u8]) -> Option<Opened<'a>> {
    let opened = |variant, data| Some(Opened { schema: Cow::Borrowed(schema), variant, data, declared: None });
    match schema.parsed() {
        Parsed::Protobuf(protobuf) => {
            let joined: Cow<'_, [u8]> =
                if in_header.is_empty() { body.into() } else { [in_header, body].concat().into() };
            let (message, data) = protobuf.framed_message(&joined).ok()?;
            opened(message.full_name(), &body[body.len().checked_sub(data.len())?..])
        }
        _ if !in_header.is_empty() => None,
        Parsed::Avro(avro) if matches!(avro.types[avro.root].kind, Kind::Bytes) => {
            let decimal = avro.types[avro.root].logical.and_then(|_| open_plain(schema, body));
            decimal.or_else(|| opened(BARE_BYTES, body))
        }
        _ => open_plain(schema, body),
    }
}

fn open_plain<'a>(schema: &'a Schema, data: &'a [u8]) -> Option<Opened<'a>> {
    let variant = match schema.parsed() {
        Parsed::Avro(avro) if avro.validate(data).is_err() => {
            let (writer, data) = schema.contained(data)?;
            return Some(Opened { schema: Cow::Owned(writer), variant: "", data, declared: Some(schema) });
        }
        Parsed::Avro(_) => "",
        Parsed::Protobuf(protobuf) => protobuf.validate(data).and(protobuf.descriptor()).ok()?.full_name(),
        // Constraints don't matter here: what fits no column is kept as JSON text.
        Parsed::Json(_) => json::scan::checked(data).map(|_| "")?,
    };
    Some(Opened { schema: Cow::Borrowed(schema), variant, data, declared: None })
}
