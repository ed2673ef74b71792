//! Finds the rows that an erasure is about. It must find those whose records [`wadi_schema::Sought`] finds in the log.
//!
//! A row does not say which schema wrote it. So the writer keeps a value whole where its columns would hide something
//! from this search, and what the columns still leave open is told apart from a match.

use std::borrow::Borrow;

use arrow_array::Array;
use arrow_schema::{DataType, FieldRef};
use wadi_schema::inside::Parsed;
use wadi_schema::{DEPTH_MAX, Schema};

use crate::cell::Cell;
use crate::codec::Codec;
use crate::codec::json::scan;
use crate::equality::{equals, is_number, json_equals, message_as_json, reads_as};
use crate::evolve::entry_fields;
use crate::names::{self, column_name, is_column_of, top_level_name};
use crate::shape::{Member, Shape};
use crate::{Part, Row};

pub struct Matcher {
    strict: Search,
    lenient: Search,
    /// Some schema of the topic gives the field's column to another field.
    has_namesake: bool,
}

struct Search {
    /// `None` for the key.
    path: Option<Path>,
    text: String,
    /// Whether the text is a JSON object or array, which is compared as a whole.
    is_composite: bool,
    /// Takes text that may be JSON's `42.0` for `42`, although it may also be a string.
    is_lenient: bool,
}

/// A field's name may hold dots, so a path is tried with each dot as the end of the first name.
struct Path {
    /// For each place where a name may start: the names, and where the rest then starts.
    steps: Vec<Vec<Step>>,
}

struct Step {
    field: String,
    column: String,
    top_level_column: String,
    /// `None` at the path's end.
    rest: Option<usize>,
}

impl Step {
    /// `user.id` is not the column `user_id`. A row whose schema has a dot in a name keeps its whole value.
    fn column(&self, is_top: bool) -> Option<&str> {
        let column = if is_top { &self.top_level_column } else { &self.column };
        (!self.field.contains('.')).then_some(column.as_str())
    }
}

impl Path {
    fn new(path: &str) -> Self {
        let parts: Vec<&str> = path.splitn(DEPTH_MAX, '.').collect();
        let step = |start: usize, end: usize| {
            let field = parts[start..end].join(".");
            let column = column_name(&field);
            let top_level_column = top_level_name(&column);
            Step { field, column, top_level_column, rest: Some(end).filter(|end| *end < parts.len()) }
        };
        let from = |start: usize| (start + 1..=parts.len()).map(|end| step(start, end)).collect();
        Self { steps: (0..parts.len()).map(from).collect() }
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// A union's branch, or a value that is no record, has a name that paths leave out.
fn is_unnamed(column: &FieldRef, is_top: bool) -> bool {
    let is_lone = is_column_of(column.name(), names::LONE_VALUE) && !matches!(column.data_type(), DataType::Struct(_));
    column.name().starts_with(names::BRANCH_PREFIX) || (is_top && is_lone)
}

impl Matcher {
    /// Rows whose key is this text, or reads so by its schema.
    pub fn key(key: &str) -> Self {
        Self::new(None, key)
    }

    /// Rows whose value has `value` at a dotted path, which leads through unions, lists, maps and JSON text.
    pub fn field(path: &str, value: &str) -> Self {
        Self::new(Some(path), value)
    }

    fn new(path: Option<&str>, text: &str) -> Self {
        Self { strict: Search::new(path, text, false), lenient: Search::new(path, text, true), has_namesake: false }
    }

    /// For a table whose values these schemas wrote. One may have `user-id` and another `user_id`, in the same column.
    pub fn among(self, schemas: &[Schema]) -> Self {
        let has_namesake = schemas
            .iter()
            .filter_map(codec_of)
            .any(|codec| !codec.has_ambiguous_names && self.strict.meets_namesake_among(&codec.members, Some(0), true));
        Self { has_namesake, ..self }
    }

    /// It does not decode [`Row::untyped_value`] by a schema, which the caller must do too.
    pub fn matches_row(&self, row: &Row<'_>) -> bool {
        !self.has_namesake && self.strict.finds(row)
    }

    /// Also true for a row whose columns leave it open.
    pub fn may_match_row(&self, row: &Row<'_>) -> bool {
        self.lenient.finds(row)
    }
}

fn codec_of(schema: &Schema) -> Option<Codec> {
    let variant = match schema.parsed() {
        Parsed::Protobuf(protobuf) => protobuf.descriptor().ok()?.full_name(),
        Parsed::Avro(_) | Parsed::Json(_) => "",
    };
    Codec::new(1, schema, variant, Part::Value).ok()
}

impl Search {
    fn new(path: Option<&str>, text: &str, is_lenient: bool) -> Self {
        let is_composite = scan::checked(text.as_bytes()).is_some_and(|json| json.starts_with(['{', '[']));
        Self { path: path.map(Path::new), text: text.to_owned(), is_composite, is_lenient }
    }

    /// Whether the path leads through the column of a field that it does not name.
    fn meets_namesake_among(&self, members: &[Member], at: Option<usize>, is_top: bool) -> bool {
        members.iter().any(|member| {
            let is_passed =
                member.name.starts_with(names::BRANCH_PREFIX) || (is_top && member.name == names::LONE_VALUE);
            let mut steps = self.steps(at).iter().filter(|step| step.column(is_top) == Some(member.name.as_str()));
            (is_passed && self.meets_namesake(&member.shape, at))
                || steps.any(|step| step.field != member.field || self.meets_namesake(&member.shape, step.rest))
        })
    }

    fn meets_namesake(&self, shape: &Shape, at: Option<usize>) -> bool {
        match shape {
            Shape::Struct(members) => self.meets_namesake_among(members, at, false),
            Shape::List(item) => self.meets_namesake(item, at),
            Shape::Map(_, value) => self.steps(at).iter().any(|step| self.meets_namesake(value, step.rest)),
            _ => false,
        }
    }

    fn finds(&self, row: &Row<'_>) -> bool {
        let set = || row.columns.iter().enumerate().filter(|(at, _)| row.batch.column(*at).is_valid(row.index));
        let named = |name| set().find(|(_, column)| is_column_of(column.name(), name));
        let is_in = |(at, column): (usize, &FieldRef), path| self.is_in(&row.cell(at), column.data_type(), path);
        if self.path.is_none() {
            return row.key() == Some(self.text.as_bytes())
                || named(names::TYPED_KEY).is_some_and(|key| is_in(key, None));
        }
        // It is the whole value, while the other columns may have rounded this person's number to another's.
        if let Some(json) = named(names::JSON_VALUE) {
            return is_in(json, Some(0));
        }
        let sole = only(set().filter(|(_, column)| !names::is_kafkas(column.name())));
        sole.is_some_and(|sole| is_unnamed(sole.1, true) && is_in(sole, Some(0)))
            || set().any(|(at, column)| self.is_in_field(column, || row.cell(at), Some(0), true))
    }

    fn steps(&self, at: Option<usize>) -> &[Step] {
        self.path.as_ref().zip(at).map_or(&[], |(path, at)| &path.steps[at])
    }

    /// Asks for the cell only if the column is on the path.
    fn is_in_field<'a, C>(&self, column: &FieldRef, cell: impl Fn() -> C, at: Option<usize>, is_top: bool) -> bool
    where
        C: Borrow<Cell<'a>>,
    {
        let is_extra = is_column_of(column.name(), names::EXTRA);
        self.steps(at).iter().any(|step| {
            let is_in_extra = |entry: &Cell<'_>| match entry.children() {
                [Cell::Text(name), Cell::Text(json)] if *name == step.field => {
                    scan::checked(json.as_bytes()).is_some_and(|json| self.is_in_json(json, step.rest, 0))
                }
                _ => false,
            };
            let is_named = step.column(is_top).is_some_and(|name| is_column_of(column.name(), name));
            (is_named && self.is_in(cell().borrow(), column.data_type(), step.rest))
                || (is_extra && cell().borrow().children().iter().any(is_in_extra))
        })
    }

    fn is_in(&self, cell: &Cell<'_>, data_type: &DataType, at: Option<usize>) -> bool {
        match (cell, data_type) {
            _ if at.is_none() && self.is_composite && equals(cell, data_type, self.text.trim_ascii()) => true,
            (Cell::Struct(cells), DataType::Struct(fields)) => {
                let set = || cells.iter().zip(fields).filter(|(cell, _)| !cell.is_null());
                let branch = only(set()).filter(|(_, field)| is_unnamed(field, false));
                branch.is_some_and(|(cell, field)| self.is_in(cell, field.data_type(), at))
                    || set().any(|(cell, field)| self.is_in_field(field, || cell, at, false))
            }
            (Cell::List(items), DataType::List(element)) => {
                items.iter().any(|item| self.is_in(item, element.data_type(), at))
            }
            (Cell::List(entries), DataType::Map(entry, _)) => entries.iter().any(|pair| {
                let ([key, value], Some((keys, values))) = (pair.children(), entry_fields(entry)) else { return false };
                let mut steps = self.steps(at).iter().filter(|step| reads_as(key, keys.data_type(), &step.field));
                steps.any(|step| self.is_in(value, values.data_type(), step.rest))
            }),
            (Cell::Text(text), _) if at.is_none() && *text == self.text => true,
            (Cell::Text(text), _) if at.is_none() && is_number(text) => {
                self.is_lenient && json_equals(text, &self.text)
            }
            // Only a field's column can stand for a message.
            _ if let Some(json) = at.filter(|at| *at > 0).and_then(|_| message_as_json(cell, data_type)) => {
                self.is_in_json(&json, at, 0)
            }
            // A column of JSON text can't be told from one of strings.
            (Cell::Text(text), _) => scan::checked(text.as_bytes())
                .is_some_and(|json| json.starts_with(['{', '[', '"']) && self.is_in_json(json, at, 0)),
            _ => at.is_none() && reads_as(cell, data_type, &self.text),
        }
    }

    /// Unlike the log's search it goes on in a document that repeats a member, since nobody would report this row.
    fn is_in_json(&self, token: &str, at: Option<usize>, depth: usize) -> bool {
        match token.as_bytes().first() {
            _ if depth > DEPTH_MAX => false,
            Some(b'[' | b'{') if at.is_none() && self.is_composite && json_equals(token, &self.text) => true,
            Some(b'[') => scan::items(token).any(|item| self.is_in_json(item, at, depth + 1)),
            Some(b'{') => scan::members(token).any(|(name, value)| {
                let name = scan::string(name);
                let mut steps = self.steps(at).iter().filter(|step| name.as_deref() == Some(step.field.as_str()));
                steps.any(|step| self.is_in_json(value, step.rest, depth + 1))
            }),
            _ => at.is_none() && json_equals(token, &self.text),
        }
    }
}
