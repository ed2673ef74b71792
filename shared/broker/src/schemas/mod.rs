//! Schemas: the registry that stores them, and the check that produced records pass. `docs/schemas.md` has the rules.

mod dead_letters;
mod decoder;
mod files;
mod gate;
mod memory;
pub mod registry;
mod screening;
mod tables;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use memory::Schemas;
pub use screening::Screening;
pub use tables::FileSchemas;

/// Whether a part of a record must be in Confluent's wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Never,
    /// While the topic's subject has a version.
    IfRegistered,
    Always,
}

impl Framing {
    pub fn of_setting(value: &str) -> Self {
        match value {
            "true" => Self::Always,
            "false" => Self::Never,
            _ => Self::IfRegistered,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    const BOTH: [Self; 2] = [Self::Key, Self::Value];

    fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    fn subject(self, topic: &str) -> String {
        format!("{topic}-{}", self.name())
    }

    fn header_name(self) -> &'static str {
        if self == Self::Key { "__key_schema_id" } else { "__value_schema_id" }
    }

    /// Confluent's serializers may put the frame in a header.
    fn schema_header(self, headers: &[(bytes::Bytes, Option<bytes::Bytes>)]) -> Option<&[u8]> {
        headers.iter().rfind(|(name, _)| name == self.header_name()).and_then(|(_, value)| value.as_deref())
    }
}

/// The topic that a subject is named after, if it is.
fn topic_of(subject: &str) -> Option<&str> {
    subject.strip_suffix("-value").or_else(|| subject.strip_suffix("-key"))
}
