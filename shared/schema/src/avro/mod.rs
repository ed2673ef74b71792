//! Avro. The parser is our own because `apache-avro` checks data only by building its values, and because Nisshi's
//! schemas are in a dialect of their own. The tests hold this code to that library.

mod compare;
mod container;
mod decode;
mod encode;
pub mod logical;
mod parse;
mod select;
pub mod walk;

use std::collections::HashMap;
use std::sync::Arc;

use self::logical::Logical;
use crate::input::{Input, quoted};
use crate::topic::{Parts, has_parts};
use crate::{Invalid, References, SchemaError, Strings};

/// A place in [`Avro::types`].
pub type TypeId = usize;

#[derive(Clone)]
pub struct Avro {
    pub types: Arc<[Type]>,
    pub root: TypeId,
    json: Arc<serde_json::Value>,
}

pub struct Type {
    pub kind: Kind,
    pub logical: Option<Logical>,
    /// Its values take no bytes, so any number of them fit in any data.
    is_empty: bool,
}

pub enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Box<Record>),
    Enum(Box<Enum>),
    Fixed(Box<Name>, u64),
}

#[derive(Clone)]
pub struct Name {
    pub full: String,
    aliases: Vec<String>,
}

pub struct Record {
    pub name: Name,
    pub fields: Vec<Field>,
    pub positions: HashMap<String, usize>,
    /// The positions and types of the fields that take bytes.
    stored: Vec<(usize, TypeId)>,
}

pub struct Field {
    pub name: String,
    aliases: Vec<String>,
    pub type_id: TypeId,
    /// As JSON.
    default: Option<String>,
}

pub struct Enum {
    pub name: Name,
    pub symbols: Vec<String>,
    pub positions: HashMap<String, usize>,
    has_default: bool,
}

impl Kind {
    fn name(&self) -> Option<&Name> {
        match self {
            Self::Record(record) => Some(&record.name),
            Self::Enum(choice) => Some(&choice.name),
            Self::Fixed(name, _) => Some(name),
            _ => None,
        }
    }

    /// What a union knows it by.
    pub fn label(&self) -> &str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Record(record) => &record.name.full,
            Self::Enum(choice) => &choice.name.full,
            Self::Fixed(name, _) => &name.full,
        }
    }
}

impl Avro {
    pub fn parse(text: &str, references: &References) -> Result<Self, SchemaError> {
        parse::parse(text, references, parse::Dialect::Standard)
    }

    /// The schema in a container file's header.
    pub(crate) fn parse_contained(text: &str) -> Result<Self, SchemaError> {
        parse::parse(text, &References::new(), parse::Dialect::Nisshi)
    }

    pub(crate) fn text(&self) -> String {
        self.json.to_string()
    }

    /// The schema of one of this schema's types.
    pub fn of_type(&self, root: TypeId) -> Self {
        Self { root, ..self.clone() }
    }

    pub(crate) fn parse_parts(text: &str, references: &References) -> Result<Parts<Self>, SchemaError> {
        let whole = parse::parse(text, references, parse::Dialect::Nisshi)?;
        if let Kind::Record(record) = &whole.types[whole.root].kind
            && has_parts(&whole.json, record.fields.iter().map(|field| field.name.as_str()))
        {
            let part =
                |name| record.positions.get(name).map(|at| Self { root: record.fields[*at].type_id, ..whole.clone() });
            return Ok(Parts { key: part("key"), value: part("value") });
        }
        Ok(Parts::value_only(whole))
    }

    pub fn canonical_text(&self) -> String {
        parse::canonical(&self.json, "").to_string()
    }

    /// Confluent's serializers write a value of the schema `"bytes"` without its length.
    fn is_bare_bytes(&self) -> bool {
        let root = &self.types[self.root];
        matches!(root.kind, Kind::Bytes) && root.logical.is_none()
    }

    pub fn validate_framed(&self, body: &[u8]) -> Result<(), Invalid> {
        let root = &self.types[self.root];
        match (&root.kind, root.logical) {
            (Kind::Bytes, Some(Logical::Decimal { precision, .. })) => {
                self.validate(body).or_else(|_| logical::check_decimal(body, precision))
            }
            (Kind::Bytes, _) => Ok(()),
            _ => self.validate(body),
        }
    }

    pub fn decode_framed(&self, body: &[u8]) -> Result<String, Invalid> {
        if self.is_bare_bytes() { Ok(quoted(&logical::to_base64(body))) } else { self.decode(body) }
    }

    pub fn encode_framed(&self, mut frame: Vec<u8>, json: &str, strings: Strings) -> Result<Vec<u8>, Invalid> {
        frame.extend(match Input::parse(json)? {
            Input::String(text) if self.is_bare_bytes() => logical::from_base64(&text)?,
            _ => self.encode(json, strings)?,
        });
        Ok(frame)
    }
}
