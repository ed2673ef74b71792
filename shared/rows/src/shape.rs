//! The columns that one schema asks for, whatever its format.

use crate::names::{column_name, top_level_name};

/// Iceberg's and Delta's limit.
pub const DECIMAL_DIGITS_MAX: u8 = 38;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Bool,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Timestamp,
    Text,
    Bytes,
    List(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
    Struct(Vec<Member>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Fit for a column.
    pub name: String,
    /// It gives way to a field that really has this name.
    pub is_renamed: bool,
    /// As the schema has it.
    pub field: String,
    pub shape: Shape,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Required,
    Nullable,
    /// It gets its column when a record first has a value for it.
    OnDemand,
}

impl Member {
    pub fn new(field: &str, shape: Shape) -> Self {
        let name = column_name(field);
        Self { is_renamed: name != field, field: field.to_owned(), name, shape, presence: Presence::Nullable }
    }

    pub fn with(self, presence: Presence) -> Self {
        Self { presence, ..self }
    }

    pub fn at_top_level(&self) -> Self {
        let name = top_level_name(&self.name);
        Self { is_renamed: self.is_renamed || name != self.name, name, ..self.clone() }
    }
}

impl Shape {
    /// `None` if no table can hold it.
    pub fn decimal(precision: u32, scale: u32) -> Option<Self> {
        // The Parquet library gives a single digit the wrong physical type.
        let precision = u8::try_from(precision.max(2)).ok().filter(|digits| *digits <= DECIMAL_DIGITS_MAX)?;
        Some(Self::Decimal { precision, scale: u8::try_from(scale).ok().filter(|scale| *scale <= precision)? })
    }

    /// Whether the column of some field could be taken for another's.
    pub fn has_ambiguous_names(&self) -> bool {
        match self {
            Self::List(inner) | Self::Map(_, inner) => inner.has_ambiguous_names(),
            Self::Struct(members) => members.iter().any(|member| {
                let is_shared = || members.iter().filter(|other| other.name == member.name).count() > 1;
                // A path reads a name with a dot as two names.
                member.field.contains('.') || (member.is_renamed && is_shared()) || member.shape.has_ambiguous_names()
            }),
            _ => false,
        }
    }

    /// The end of a sibling column's name.
    pub fn label(&self) -> String {
        match self {
            Self::Bool => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Text => "string",
            Self::Bytes => "binary",
            Self::Struct(_) => "struct",
            Self::Decimal { precision, scale } => return format!("decimal_{precision}_{scale}"),
            Self::List(item) => return format!("list_{}", item.label()),
            Self::Map(_, value) => return format!("map_{}", value.label()),
        }
        .to_owned()
    }
}
