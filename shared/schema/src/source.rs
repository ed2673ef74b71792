//! What a schema was parsed from, so that it can be stored beside the data that it wrote.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::avro::Avro;
use crate::schema::{Parsed, check_sizes};
use crate::{Format, Invalid, References, Schema, SchemaError, TopicSchema};

/// Its serialized form is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    format: Format,
    role: Role,
    text: String,
    #[serde(default, skip_serializing_if = "References::is_empty")]
    references: References,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Whole,
    /// Of a topic's schema file.
    Key,
    Value,
    /// From the header of an Avro container file.
    Contained,
}

impl Source {
    pub(crate) fn new(format: Format, text: &str, references: &References, role: Role) -> Arc<Self> {
        Arc::new(Self { format, role, text: text.to_owned(), references: references.clone() })
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + self.references.iter().map(|(name, text)| name.len() + text.len()).sum::<usize>()
    }

    /// The schema whose [`Schema::source`] this is.
    pub fn parse(&self) -> Result<Schema, SchemaError> {
        let Self { format, role, text, references } = self;
        let part = match role {
            Role::Whole => return Schema::parse(*format, text, references),
            Role::Key => TopicSchema::parse(*format, text, references)?.key,
            Role::Value => TopicSchema::parse(*format, text, references)?.value,
            Role::Contained => {
                check_sizes(text, references)?;
                Some(Schema(Parsed::Avro(Avro::parse_contained(text)?), Arc::new(self.clone())))
            }
        };
        part.ok_or_else(|| SchemaError::new("it does not describe this part of a record"))
    }
}

impl Schema {
    pub fn source(&self) -> &Arc<Source> {
        &self.1
    }

    pub fn parsed(&self) -> &Parsed {
        &self.0
    }

    /// The schema and the datum of an Avro container file, if `data` is one that this schema accepts.
    pub fn contained<'a>(&self, data: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let Parsed::Avro(avro) = &self.0 else { return None };
        let (writer, datum) = avro.unwrap_container(data, Invalid::new("it is no container file")).ok()?;
        let source = Source::new(Format::Avro, &writer.text(), &References::new(), Role::Contained);
        Some((Self(Parsed::Avro(writer), source), datum))
    }
}
