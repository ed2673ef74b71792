//! Finds a value in decoded data by a dotted path. A path goes through lists and unions as if they were not there.

use crate::input::{Input, scaled};
use crate::schema::Parsed;
use crate::{Invalid, Schema};

/// Numbers are compared exactly, up to this many digits on either side of the point.
const DIGITS_MAX: u32 = 400;

/// What some data has at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Absent,
    Different,
    Equal,
}

/// A value as a person types it: `42` stands for the number and for the text.
#[derive(Clone)]
pub struct Sought {
    text: String,
    as_json: Option<Input<'static>>,
}

impl Sought {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), as_json: Input::parse(text).ok().map(|input| input.to_static()) }
    }

    /// The best that any of `paths` leads to in `json`. The empty path is the whole.
    pub fn look_in(&self, json: &str, paths: &[String]) -> Result<Presence, Invalid> {
        let input = Input::parse(json)?;
        Ok(best(paths.iter().map(|path| self.at(&input, path))))
    }

    fn at(&self, input: &Input<'_>, path: &str) -> Presence {
        match input {
            _ if path.is_empty() && self.is(input) => Presence::Equal,
            Input::Array(items) => {
                let empty = path.is_empty().then_some(Presence::Different);
                best(items.iter().map(|item| self.at(item, path)).chain(empty))
            }
            _ if path.is_empty() => Presence::Different,
            Input::Object(members) => {
                best(members.iter().filter_map(|(name, member)| Some(self.at(member, after(path, name)?))))
            }
            _ => Presence::Absent,
        }
    }

    fn is(&self, input: &Input<'_>) -> bool {
        match input {
            Input::Null => false,
            Input::String(text) => *text == self.text,
            _ => self.as_json.as_ref().is_some_and(|sought| are_equal(sought, input)),
        }
    }
}

fn best(found: impl Iterator<Item = Presence>) -> Presence {
    found.max().unwrap_or(Presence::Absent)
}

fn are_equal(one: &Input<'_>, other: &Input<'_>) -> bool {
    match (one, other) {
        (Input::Number(one), Input::Number(other)) => {
            let exact = |number| scaled(number, DIGITS_MAX, 2 * DIGITS_MAX);
            one == other || exact(one).is_some_and(|one| Some(one) == exact(other))
        }
        (Input::Array(one), Input::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| are_equal(one, other))
        }
        (Input::Object(one), Input::Object(other)) => {
            let is_in_other = |(name, value): &(String, Input<'_>)| {
                other.iter().any(|(its_name, its_value)| name == its_name && are_equal(value, its_value))
            };
            one.len() == other.len() && one.iter().all(is_in_other)
        }
        (Input::String(one), Input::String(other)) => one == other,
        (Input::Bool(one), Input::Bool(other)) => one == other,
        (Input::Null, Input::Null) => true,
        _ => false,
    }
}

/// What is left of `path` within the field `name`, which may itself hold dots.
pub(crate) fn after<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(name)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// What is left of `path` within some key of a map.
pub(crate) fn after_any_key(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('.').map(move |(dot, _)| &path[dot + 1..]).chain([""])
}

impl Schema {
    /// The paths that data may have this field under: its own, and those that Avro's aliases give it. Empty if the
    /// schema has no such field.
    pub fn spellings_of(&self, path: &str) -> Vec<String> {
        let is_declared = match &self.0 {
            Parsed::Avro(avro) => return avro.spellings_of(path),
            Parsed::Json(json) => json.has_field(path),
            Parsed::Protobuf(protobuf) => protobuf.has_field(path),
        };
        is_declared.then(|| path.to_owned()).into_iter().collect()
    }
}
