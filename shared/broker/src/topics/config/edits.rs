//! What AlterConfigs and IncrementalAlterConfigs do to a resource's overrides.

use std::collections::BTreeSet;

use super::Overrides;
use super::definition::{Definition, elements, invalid};
use crate::error::Result;

#[derive(Clone, Copy)]
pub enum Edit<'a> {
    Set(&'a str),
    Delete,
    Append(&'a str),
    Subtract(&'a str),
}

pub struct Edits<'a> {
    /// Whether the settings that are not named go back to their defaults.
    pub replace_all: bool,
    pub by_name: Vec<(&'a str, Edit<'a>)>,
}

impl Edits<'_> {
    /// `define` refuses the names that this kind of resource can't set.
    pub fn apply(&self, current: &Overrides, define: fn(&str) -> Result<&'static Definition>) -> Result<Overrides> {
        let mut overrides = if self.replace_all { Overrides::new() } else { current.clone() };
        for &(name, edit) in &self.by_name {
            let definition = define(name)?;
            let old = overrides.remove(name);
            let old = elements(old.as_deref().unwrap_or(definition.default));
            let new = match edit {
                Edit::Delete => continue,
                Edit::Set(value) => value.to_owned(),
                Edit::Append(_) | Edit::Subtract(_) if !definition.kind.is_list() => {
                    return Err(invalid(format!("Can't append to or subtract from {name}, which is not a list.")));
                }
                Edit::Append(more) => without(old.chain(elements(more)), BTreeSet::new()),
                Edit::Subtract(unwanted) => without(old, elements(unwanted).collect()),
            };
            overrides.insert(name.to_owned(), definition.check(&new)?);
        }
        Ok(overrides)
    }
}

/// Also drops repeats.
fn without<'a>(list: impl Iterator<Item = &'a str>, mut unwanted: BTreeSet<&'a str>) -> String {
    list.filter(|element| unwanted.insert(element)).collect::<Vec<_>>().join(",")
}
