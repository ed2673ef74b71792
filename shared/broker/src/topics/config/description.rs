//! Settings as clients are shown them: each value with where it came from.

use super::{Definition, Kind, TOPIC_SETTINGS, TopicConfig};

/// With its number in the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    ThisBroker = 2,
    AllBrokers = 3,
    StartUp = 4,
    Default = 5,
}

#[derive(Clone)]
pub struct Layer {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

pub struct Entry {
    pub kind: Kind,
    pub read_only: bool,
    pub applies: bool,
    pub effective: Layer,
    /// Every value that the setting has been given, the one in effect first.
    pub synonyms: Vec<Layer>,
}

impl Entry {
    /// `overrides` are in order of precedence.
    pub(super) fn new(definition: &Definition, overrides: &[(Source, Option<&String>)]) -> Self {
        let layer = |name, value: &str, source| Layer { name, value: value.to_owned(), source };
        let mut synonyms: Vec<Layer> =
            overrides.iter().filter_map(|&(source, value)| Some(layer(definition.name, value?, source))).collect();
        let default = layer(definition.name, definition.default, Source::Default);
        let effective = synonyms.first().cloned().unwrap_or(default);
        synonyms.extend(definition.synonym.map(|name| layer(name, definition.default, Source::Default)));
        Self { kind: definition.kind, read_only: false, applies: definition.applies, effective, synonyms }
    }
}

impl TopicConfig {
    /// In order of name.
    pub fn describe(&self) -> impl Iterator<Item = Entry> {
        TOPIC_SETTINGS.iter().map(|setting| Entry::new(setting, &[(Source::Topic, self.overrides.get(setting.name))]))
    }
}
