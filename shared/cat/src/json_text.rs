//! JSON as text. Parsing it into values would reorder fields and round long numbers.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The content of a JSON string.
pub fn unquoted(json: &str) -> Option<String> {
    json.starts_with('"').then(|| serde_json::from_str(json).ok()).flatten()
}

/// Valid JSON without the space between its tokens.
pub fn minified(json: &str) -> String {
    let mut quotes = Quotes::default();
    json.chars().filter(|it| quotes.step(u8::try_from(*it).unwrap_or(0)) || !it.is_ascii_whitespace()).collect()
}

/// Follows where strings start and end, a byte at a time.
#[derive(Default)]
pub struct Quotes {
    pub is_inside: bool,
    is_escaped: bool,
}

impl Quotes {
    /// Whether this byte is part of a string.
    pub fn step(&mut self, byte: u8) -> bool {
        let was_inside = self.is_inside;
        self.is_inside ^= byte == b'"' && !self.is_escaped;
        self.is_escaped = was_inside && byte == b'\\' && !self.is_escaped;
        was_inside || self.is_inside
    }
}

/// An object's fields in order, repeats included.
pub struct Fields<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> Fields<'a> {
    pub fn of(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rev().find(|(found, _)| found == name).map(|(_, value)| value.get())
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
