//! One schema, of any format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::avro::Avro;
use crate::json::Json;
use crate::protobuf::Protobuf;
use crate::source::{Role, Source};
use crate::{Invalid, REFERENCES_BYTES_MAX, REFERENCES_MAX, SCHEMA_BYTES_MAX, SchemaError, Strings, frame};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Avro,
    Json,
    Protobuf,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Avro, Self::Json, Self::Protobuf];

    /// As Confluent's API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Json => "JSON",
            Self::Protobuf => "PROTOBUF",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Avro => "avsc",
            Self::Json => "json",
            Self::Protobuf => "proto",
        }
    }
}

/// The texts that a schema refers to, directly or not, by an Avro type's full name, a `$ref` or an import's path.
pub type References = BTreeMap<String, String>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Schema(pub(crate) Parsed, pub(crate) Arc<Source>);

#[derive(Clone)]
pub enum Parsed {
    Avro(Avro),
    Json(Json),
    Protobuf(Protobuf),
}

pub(crate) fn check_sizes(text: &str, references: &References) -> Result<(), SchemaError> {
    let problem = if text.trim().is_empty() {
        "it is empty".to_owned()
    } else if text.len() > SCHEMA_BYTES_MAX {
        format!("it is larger than the limit of {SCHEMA_BYTES_MAX} bytes")
    } else if references.len() > REFERENCES_MAX {
        format!("it refers to more than {REFERENCES_MAX} other schemas")
    } else if references.values().map(String::len).sum::<usize>() > REFERENCES_BYTES_MAX {
        format!("the schemas that it refers to have more than {REFERENCES_BYTES_MAX} bytes")
    } else {
        return Ok(());
    };
    Err(SchemaError::new(problem))
}

impl Schema {
    /// A Protobuf schema may also be a `FileDescriptorProto` in base64. It stands for its first message.
    pub fn parse(format: Format, text: &str, references: &References) -> Result<Self, SchemaError> {
        check_sizes(text, references)?;
        let parsed = match format {
            Format::Avro => Parsed::Avro(Avro::parse(text, references)?),
            Format::Json => Parsed::Json(Json::parse(text, references)?),
            Format::Protobuf => Parsed::Protobuf(Protobuf::parse(text, references)?),
        };
        Ok(Self(parsed, Source::new(format, text, references, Role::Whole)))
    }

    pub fn format(&self) -> Format {
        match self.0 {
            Parsed::Avro(_) => Format::Avro,
            Parsed::Json(_) => Format::Json,
            Parsed::Protobuf(_) => Format::Protobuf,
        }
    }

    pub fn validate(&self, bytes: &[u8]) -> Result<(), Invalid> {
        match &self.0 {
            Parsed::Avro(avro) => avro.validate(bytes).or_else(|fault| avro.unwrap_container(bytes, fault).map(drop)),
            Parsed::Json(json) => json.validate(bytes),
            Parsed::Protobuf(protobuf) => protobuf.validate(bytes),
        }
    }

    /// Turns plain JSON into bytes that are valid.
    pub fn encode(&self, json: &str, strings: Strings) -> Result<Vec<u8>, Invalid> {
        let bytes = match &self.0 {
            Parsed::Avro(avro) => avro.encode(json, strings),
            Parsed::Json(schema) => schema.encode(json, strings),
            Parsed::Protobuf(protobuf) => protobuf.encode(json, strings),
        }?;
        self.validate(&bytes).map(|()| bytes)
    }

    /// Turns valid bytes into one line of plain JSON.
    pub fn decode(&self, bytes: &[u8]) -> Result<String, Invalid> {
        match &self.0 {
            Parsed::Avro(avro) => avro.decode(bytes).or_else(|fault| {
                let (writer, datum) = avro.unwrap_container(bytes, fault)?;
                writer.decode(datum)
            }),
            Parsed::Json(json) => json.decode(bytes),
            Parsed::Protobuf(protobuf) => protobuf.decode(bytes),
        }
    }

    /// Checks the body of a [`crate::Framed`], and gives the data in it.
    pub fn validate_framed<'a>(&self, body: &'a [u8]) -> Result<&'a [u8], Invalid> {
        match &self.0 {
            Parsed::Avro(avro) => avro.validate_framed(body).map(|()| body),
            Parsed::Json(json) => json.validate(body).map(|()| body),
            Parsed::Protobuf(protobuf) => protobuf.validate_framed(body),
        }
    }

    pub fn encode_framed(&self, id: u32, json: &str, strings: Strings) -> Result<Vec<u8>, Invalid> {
        let mut bytes = frame::header(id);
        match &self.0 {
            Parsed::Avro(avro) => return avro.encode_framed(bytes, json, strings),
            Parsed::Json(_) => {}
            Parsed::Protobuf(protobuf) => protobuf.write_indexes(&mut bytes),
        }
        bytes.extend(self.encode(json, strings)?);
        Ok(bytes)
    }

    pub fn decode_framed(&self, body: &[u8]) -> Result<String, Invalid> {
        match &self.0 {
            Parsed::Avro(avro) => avro.decode_framed(body),
            Parsed::Json(json) => json.decode(body),
            Parsed::Protobuf(protobuf) => protobuf.decode_framed(body),
        }
    }

    /// What keeps this schema from reading data that was written with `writer`, by Confluent's rules. Empty if nothing.
    pub fn obstacles_to_reading(&self, writer: &Self) -> Vec<String> {
        let found = match (&self.0, &writer.0) {
            (Parsed::Avro(reader), Parsed::Avro(writer)) => reader.obstacles_to_reading(writer),
            (Parsed::Json(reader), Parsed::Json(writer)) => reader.obstacles_to_reading(writer),
            (Parsed::Protobuf(reader), Parsed::Protobuf(writer)) => reader.obstacles_to_reading(writer),
            _ => return vec![format!("{} can't read {}", self.format().name(), writer.format().name())],
        };
        found.iter().map(Invalid::to_string).collect()
    }

    /// Why this may not follow `latest` in a topic that has a table. Empty if either schema can read the other.
    pub fn obstacles_to_sharing_a_table(&self, latest: &Self) -> Vec<String> {
        if latest.obstacles_to_reading(self).is_empty() { Vec::new() } else { self.obstacles_to_reading(latest) }
    }

    /// The same for two schemas that differ only in layout, comments, or the order of a JSON object's members.
    pub fn canonical_text(&self) -> String {
        match &self.0 {
            Parsed::Avro(avro) => avro.canonical_text(),
            Parsed::Json(json) => json.canonical_text(),
            Parsed::Protobuf(protobuf) => protobuf.canonical_text(),
        }
    }

    /// A Protobuf schema's `FileDescriptorProto`, in base64.
    pub fn serialized(&self) -> Option<String> {
        match &self.0 {
            Parsed::Protobuf(protobuf) => Some(protobuf.serialized()),
            _ => None,
        }
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Schema({})", self.format().name())
    }
}
