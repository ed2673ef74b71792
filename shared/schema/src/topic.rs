//! What one schema file says about a topic's records.

use crate::avro::Avro;
use crate::json::Json;
use crate::protobuf::Protobuf;
use crate::schema::{Parsed, check_sizes};
use crate::source::{Role, Source};
use crate::{Format, References, Schema, SchemaError};

/// Set to false in a JSON or Avro schema whose only fields happen to be called `key` or `value`.
const PARTS_SWITCH: &str = "x-wadi-parts";

/// A part without a schema may hold anything.
#[derive(Clone, Debug)]
pub struct TopicSchema {
    pub key: Option<Schema>,
    pub value: Option<Schema>,
}

pub(crate) struct Parts<T> {
    pub key: Option<T>,
    pub value: Option<T>,
}

impl<T> Parts<T> {
    pub fn value_only(value: T) -> Self {
        Self { key: None, value: Some(value) }
    }

    fn wrap(self, wrap: fn(T) -> Parsed) -> Parts<Parsed> {
        Parts { key: self.key.map(wrap), value: self.value.map(wrap) }
    }
}

/// Whether a schema with these fields follows Nisshi's convention.
pub(crate) fn has_parts<'a>(schema: &serde_json::Value, mut fields: impl ExactSizeIterator<Item = &'a str>) -> bool {
    schema[PARTS_SWITCH] != false && fields.len() > 0 && fields.all(|name| matches!(name, "key" | "value"))
}

impl TopicSchema {
    /// The schema describes the value, unless it is made of `key` and `value` parts.
    pub fn parse(format: Format, text: &str, references: &References) -> Result<Self, SchemaError> {
        check_sizes(text, references)?;
        let parts = match format {
            Format::Avro => Avro::parse_parts(text, references)?.wrap(Parsed::Avro),
            Format::Json => Json::parse_parts(text, references)?.wrap(Parsed::Json),
            Format::Protobuf => Protobuf::parse(text, references)?.parts()?.wrap(Parsed::Protobuf),
        };
        let schema = |part: Option<Parsed>, role| Some(Schema(part?, Source::new(format, text, references, role)));
        Ok(Self { key: schema(parts.key, Role::Key), value: schema(parts.value, Role::Value) })
    }
}
