//! The spellings of a dotted path that a schema's names and aliases allow.

use std::collections::{BTreeSet, HashSet};

use super::{Avro, Kind};
use crate::select::{after, after_any_key};

/// Aliases multiply along a path.
const STEPS_MAX: usize = 100_000;

impl Avro {
    pub fn spellings_of(&self, path: &str) -> Vec<String> {
        let (mut found, mut seen) = (BTreeSet::new(), HashSet::new());
        // A type, the path to it with a dot in front, and what is left.
        let mut pending = vec![(self.root, String::new(), path)];
        while let Some((type_id, spelt, rest)) = pending.pop().filter(|_| seen.len() < STEPS_MAX) {
            if !seen.insert((type_id, spelt.clone(), rest)) {
                continue;
            }
            match &self.types[type_id].kind {
                _ if rest.is_empty() => drop(found.insert(spelt.get(1..).unwrap_or_default().to_owned())),
                Kind::Array(item) => pending.push((*item, spelt, rest)),
                Kind::Union(branches) => pending.extend(branches.iter().map(|branch| (*branch, spelt.clone(), rest))),
                Kind::Map(value) => pending.extend(after_any_key(rest).map(|inner| {
                    let key = rest[..rest.len() - inner.len()].trim_end_matches('.');
                    (*value, format!("{spelt}.{key}"), inner)
                })),
                Kind::Record(record) => {
                    for field in &record.fields {
                        let names = || std::iter::once(&field.name).chain(&field.aliases);
                        if let Some(inner) = names().find_map(|name| after(rest, name)) {
                            pending.extend(names().map(|name| (field.type_id, format!("{spelt}.{name}"), inner)));
                        }
                    }
                }
                _ => {}
            }
        }
        found.into_iter().collect()
    }
}
