//! What a setting may hold.

use wadi_protocol::{ErrorCode, STRING_BYTES_MAX};

use crate::error::{Error, Result};

/// How much of a client's text an error message repeats.
const QUOTED_CHARS_MAX: usize = 100;

pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    /// The broker setting that holds a topic setting's default.
    pub synonym: Option<&'static str>,
    /// False for a setting that is stored and shown, but concerns something that Wadi does not have.
    pub applies: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Boolean,
    /// The least and the greatest value.
    Int(i32, i32),
    /// The least value.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    Text,
    ListOf(&'static [&'static str]),
    /// A list of `PARTITION:BROKER`, or `*`.
    Replicas,
}

impl Kind {
    pub fn is_list(self) -> bool {
        matches!(self, Self::ListOf(_) | Self::Replicas)
    }

    /// The type's number in DescribeConfigs.
    pub fn code(self) -> i8 {
        match self {
            Self::Boolean => 1,
            Self::OneOf(_) | Self::Text => 2,
            Self::Int(..) => 3,
            Self::Long(_) => 5,
            Self::Ratio => 6,
            Self::ListOf(_) | Self::Replicas => 7,
        }
    }

    fn canonical(self, text: &str) -> Option<String> {
        match self {
            Self::Boolean => text.to_ascii_lowercase().parse::<bool>().ok().map(|flag| flag.to_string()),
            Self::Int(min, max) => text.parse().ok().filter(|n: &i32| (min..=max).contains(n)).map(|n| n.to_string()),
            Self::Long(min) => text.parse().ok().filter(|n: &i64| *n >= min).map(|n| n.to_string()),
            Self::Ratio => text.parse().ok().filter(|n: &f64| (0.0..=1.0).contains(n)).map(|n| format!("{n:?}")),
            Self::OneOf(words) => words.contains(&text).then(|| text.to_owned()),
            Self::Text => Some(text.to_owned()),
            Self::ListOf(words) => list_if(text, |element| words.contains(&element)),
            Self::Replicas => list_if(text, |element| text == "*" || is_replica(element)),
        }
    }

    fn expectation(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Int(min, max) => format!("a whole number from {min} to {max}"),
            Self::Long(min) => format!("a whole number from {min} to {}", i64::MAX),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::OneOf(words) => format!("one of: {}", words.join(", ")),
            Self::Text => "text".to_owned(),
            Self::ListOf(words) => format!("a list of: {}", words.join(", ")),
            Self::Replicas => "a list of PARTITION:BROKER, or *".to_owned(),
        }
    }
}

impl Definition {
    /// The value as Kafka would show it.
    pub fn check(&self, value: &str) -> Result<String> {
        let expectation = match self.kind.canonical(value.trim()) {
            Some(canonical) if canonical.len() <= STRING_BYTES_MAX => return Ok(canonical),
            Some(_) => format!("at most {STRING_BYTES_MAX} bytes long"),
            None => self.kind.expectation(),
        };
        Err(invalid(format!(
            "Invalid value {} for configuration {}: it must be {expectation}.",
            quoted(value),
            self.name
        )))
    }
}

pub fn invalid(message: String) -> Error {
    Error::kafka(ErrorCode::INVALID_CONFIG, message)
}

pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS_MAX) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub fn elements(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|element| !element.is_empty())
}

fn list_if(list: &str, is_valid: impl Fn(&str) -> bool) -> Option<String> {
    elements(list).all(is_valid).then(|| elements(list).collect::<Vec<_>>().join(","))
}

fn is_replica(text: &str) -> bool {
    text.split_once(':').is_some_and(|(partition, broker)| partition.parse::<u32>().and(broker.parse::<u32>()).is_ok())
}
