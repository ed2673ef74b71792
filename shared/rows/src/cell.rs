//! One value on its way between a record and a column.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::LowerExp;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell<'a> {
    #[default]
    Null,
    Bool(bool),
    /// Also a date in days, and a timestamp in microseconds.
    Int(i64),
    Float(f64),
    /// Unscaled.
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Also a map, as structs of a key and a value.
    List(Vec<Cell<'a>>),
    Struct(Vec<Cell<'a>>),
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Number(i128),
    Text(&'a str),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }

    /// The last of equal keys wins, as in the formats' own readers. SQL engines refuse a map that repeats a key.
    pub fn map(mut entries: Vec<Self>) -> Self {
        if entries.len() > 1 {
            let mut seen = HashSet::with_capacity(entries.len());
            let mut is_last: Vec<bool> = entries.iter().rev().map(|entry| seen.insert(entry.key())).collect();
            drop(seen);
            entries.retain(|_| is_last.pop().unwrap_or(true));
        }
        Self::List(entries)
    }

    fn key(&self) -> Option<Key<'_>> {
        match self.children().first()? {
            Self::Bool(value) => Some(Key::Number((*value).into())),
            Self::Int(value) => Some(Key::Number((*value).into())),
            Self::Decimal(value) => Some(Key::Number(*value)),
            Self::Text(text) => Some(Key::Text(text)),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn children(&self) -> &[Self] {
        match self {
            Self::List(children) | Self::Struct(children) => children,
            _ => &[],
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// A NaN's payload may not survive a change of width, so only the usual NaN counts as rebuilt.
pub fn float_bits(value: f64) -> u32 {
    if value.is_nan() { 0x7fc0_0000 } else { (value as f32).to_bits() }
}

pub fn double_bits(value: f64) -> u64 {
    if value.is_nan() { 0x7ff8_0000_0000_0000 } else { value.to_bits() }
}

/// Whether `text`, which parses to `number`, lost no digit on the way. Printers differ where two spellings are as short.
pub fn has_digits_of(number: impl LowerExp + Serialize, text: &str) -> bool {
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.trim_matches(['-', '0', '.']).replace('.', "")
    };
    let given = digits(text);
    digits(&format!("{number:e}")) == given || serde_json::to_string(&number).is_ok_and(|own| digits(&own) == given)
}
