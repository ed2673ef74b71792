//! Finds the records and the rows that an erasure is about. A record is judged by the row that it would become.

use arrow_schema::{DataType, Fields};
use wadi_protocol::records::Record;
use wadi_schema::DEPTH_MAX;
use wadi_schema::inside::avro::to_base64;
use wadi_schema::inside::scaled;

use crate::calendar::{parse_days, parse_instant};
use crate::cell::Cell;
use crate::codec::json::scan;
use crate::evolve::entry_fields;
use crate::layout::Layout;
use crate::names::{self, column_name, is_column_of, top_level_name};
use crate::pieces::Reading;
use crate::shape::DECIMAL_DIGITS_MAX;
use crate::{Columns, Row, Schemas, Unconvertible, Widening};

/// JSON's numbers are equal if they agree in this many digits on each side of the point.
const JSON_DIGITS_MAX: u32 = 64;

pub struct Matcher {
    wanted: Wanted,
    /// For the rows that records would become.
    columns: Columns,
}

struct Wanted {
    /// `None` for the key.
    path: Option<Path>,
    bytes: Vec<u8>,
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

impl Path {
    fn new(path: &str) -> Self {
        let parts: Vec<&str> = path.splitn(DEPTH_MAX, '.').collect();
        let step = |start: usize, end: usize| {
            let field = parts[start..end].join(".");
            let column = column_name(&field);
            let top_level_column = if field == names::TYPED_KEY { field.clone() } else { top_level_name(&column) };
            Step { field, column, top_level_column, rest: Some(end).filter(|end| *end < parts.len()) }
        };
        let from = |start: usize| (start + 1..=parts.len()).map(|end| step(start, end)).collect();
        Self { steps: (0..parts.len()).map(from).collect() }
    }
}

impl Matcher {
    /// Records whose key has these bytes, or is by its schema a single value that reads so.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self::new(None, key.as_ref())
    }

    /// Records whose value has `value` at a dotted path, which leads through unions, lists, maps and JSON text.
    pub fn field(path: &str, value: &str) -> Self {
        Self::new(Some(Path::new(path)), value.as_bytes())
    }

    fn new(path: Option<Path>, bytes: &[u8]) -> Self {
        Self { wanted: Wanted { path, bytes: bytes.to_vec() }, columns: Columns::new(None, Widening::Never) }
    }

    pub fn matches_row(&self, row: &Row<'_>) -> bool {
        self.wanted.is_in_row(row.columns, &mut |column| row.cell(column))
    }

    /// An error if the record can't become a row, and so can't be judged.
    pub fn matches_record(&mut self, record: &Record, schemas: &Schemas) -> Result<bool, Unconvertible> {
        let key_only;
        let schemas = match &self.wanted.path {
            Some(_) => schemas,
            None if record.key.as_deref() == Some(self.wanted.bytes.as_slice()) => return Ok(true),
            None if schemas.key.plain.is_none() && schemas.key.named.is_none() => return Ok(false),
            None => {
                key_only = Schemas { key: schemas.key.clone(), ..Schemas::default() };
                &key_only
            }
        };
        let reading = Reading::new(record, schemas, &mut self.columns.codecs)?;
        let pieces = reading.pieces(0, false)?.pieces;
        if self.columns.admit_pieces(&pieces).is_err() {
            // The columns of earlier records may be to blame.
            self.columns.layout = Layout::default();
            self.columns.admit_pieces(&pieces)?;
        }
        let mut row = self.columns.layout.row(pieces);
        Ok(self.wanted.is_in_row(&self.columns.layout.columns, &mut |column| std::mem::take(&mut row[column])))
    }
}

impl Wanted {
    fn steps(&self, at: Option<usize>) -> &[Step] {
        self.path.as_ref().zip(at).map_or(&[], |(path, at)| &path.steps[at])
    }

    /// Asks for each column's cell at most once, and only if it can matter.
    fn is_in_row<'a>(&self, columns: &Fields, cell: &mut dyn FnMut(usize) -> Cell<'a>) -> bool {
        columns.iter().enumerate().any(|(position, column)| {
            let (name, data_type) = (column.name().as_str(), column.data_type());
            match &self.path {
                None if name == names::KEY => cell(position).as_bytes() == Some(self.bytes.as_slice()),
                None => is_column_of(name, names::TYPED_KEY) && self.is_in(&cell(position), data_type, None),
                Some(_) if is_column_of(name, names::JSON_VALUE) => self.is_in(&cell(position), data_type, Some(0)),
                Some(_) => {
                    let mut rests = self.rests(name, Some(0), true).peekable();
                    let cell = if rests.peek().is_some() { cell(position) } else { Cell::Null };
                    rests.any(|rest| self.is_in(&cell, data_type, rest))
                }
            }
        })
    }

    /// What is left of the path inside a column, for each way in which the column can be on it.
    fn rests<'a>(
        &'a self,
        column: &'a str,
        at: Option<usize>,
        is_top: bool,
    ) -> impl Iterator<Item = Option<usize>> + 'a {
        let is_named =
            move |step: &&Step| is_column_of(column, if is_top { &step.top_level_column } else { &step.column });
        let is_passed =
            column.starts_with(names::BRANCH_PREFIX) || (at.is_some() && is_column_of(column, names::EXTRA));
        self.steps(at).iter().filter(is_named).map(|step| step.rest).chain(is_passed.then_some(at))
    }

    fn is_in(&self, cell: &Cell<'_>, data_type: &DataType, at: Option<usize>) -> bool {
        match (cell, data_type) {
            (Cell::Struct(cells), DataType::Struct(fields)) => cells.iter().zip(fields).any(|(cell, field)| {
                self.rests(field.name(), at, false).any(|rest| self.is_in(cell, field.data_type(), rest))
            }),
            (Cell::List(items), DataType::List(element)) => {
                items.iter().any(|item| self.is_in(item, element.data_type(), at))
            }
            (Cell::List(entries), DataType::Map(entry, _)) => entries.iter().any(|pair| {
                let ([key, value], Some((keys, values))) = (pair.children(), entry_fields(entry)) else { return false };
                let mut steps = self.steps(at).iter().filter(|step| reads_as(key, keys.data_type(), &step.field));
                steps.any(|step| self.is_in(value, values.data_type(), step.rest))
            }),
            (Cell::Text(text), _) if at.is_none() && text.as_bytes() == self.bytes => true,
            // A column of JSON text can't be told from one of strings. A string of digits must be equal as it stands.
            (Cell::Text(text), _) => scan::checked(text.as_bytes())
                .is_some_and(|json| json.starts_with(['{', '[', '"']) && self.is_in_json(json, at, 0)),
            (Cell::Bytes(bytes), _) if at.is_none() && **bytes == *self.bytes => true,
            _ => at.is_none() && self.text().is_some_and(|text| reads_as(cell, data_type, text)),
        }
    }

    fn text(&self) -> Option<&str> {
        std::str::from_utf8(&self.bytes).ok()
    }

    fn is_in_json(&self, token: &str, at: Option<usize>, depth: usize) -> bool {
        match token.as_bytes().first() {
            _ if depth > DEPTH_MAX => false,
            Some(b'[') => scan::items(token).any(|item| self.is_in_json(item, at, depth + 1)),
            Some(b'{') => scan::members(token).any(|(name, value)| {
                let name = scan::string(name);
                let mut steps = self.steps(at).iter().filter(|step| name.as_deref() == Some(step.field.as_str()));
                steps.any(|step| self.is_in_json(value, step.rest, depth + 1))
            }),
            _ if at.is_some() => false,
            Some(b'"') => scan::string(token).is_some_and(|text| text.as_bytes() == self.bytes),
            Some(b'n') => false,
            _ => {
                let digits = |text: &str| number(text, JSON_DIGITS_MAX, 2 * JSON_DIGITS_MAX);
                token.as_bytes() == self.bytes
                    || digits(token).is_some_and(|own| self.text().and_then(digits) == Some(own))
            }
        }
    }
}

/// The digits of a number in JSON's spelling, times ten to the `scale`.
fn number(text: &str, scale: u32, digits_max: u32) -> Option<String> {
    let is_number =
        text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && scan::checked(text.as_bytes()) == Some(text);
    is_number.then(|| scaled(text, scale, digits_max))?
}

fn reads_as(cell: &Cell<'_>, data_type: &DataType, text: &str) -> bool {
    let unscaled = |scale: u32| number(text, scale, DECIMAL_DIGITS_MAX.into())?.parse::<i128>().ok();
    match (cell, data_type) {
        (Cell::Text(own), _) => own == text,
        (Cell::Bytes(bytes), _) => to_base64(bytes) == text,
        (Cell::Bool(value), _) => text.parse() == Ok(*value),
        (Cell::Int(days), DataType::Date32) => parse_days(text) == Some(*days),
        (Cell::Int(micros), DataType::Timestamp(..)) => parse_instant(text).is_some_and(|at| at.micros == *micros),
        (Cell::Int(value), _) => unscaled(0) == Some((*value).into()),
        (Cell::Decimal(value), DataType::Decimal128(_, scale)) => {
            u32::try_from(*scale).ok().and_then(unscaled) == Some(*value)
        }
        // A float's column may have been widened since.
        (Cell::Float(value), _) => {
            text.parse() == Ok(*value)
                || text.parse::<f32>().is_ok_and(|narrow| is_short(text) && f64::from(narrow) == *value)
        }
        _ => false,
    }
}

/// Whether a float keeps every digit of this number, so that it can't be taken for its neighbour.
fn is_short(text: &str) -> bool {
    text.parse::<f32>().is_ok_and(|narrow| narrow.to_string().parse::<f64>() == text.parse::<f64>())
}
