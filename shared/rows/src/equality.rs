//! Whether a cell is a value that a person typed, in the spelling that `wadi cat consume` prints.

use arrow_schema::{DataType, Field, Fields};
use num_bigint::BigInt;
use wadi_schema::inside::avro::{Clock, Moment, to_base64};
use wadi_schema::inside::scaled;
use wadi_schema::{Presence, Sought};

use crate::calendar::{date_of, parse_instant};
use crate::cell::{Cell, has_digits_of};
use crate::codec::json::scan;
use crate::evolve::entry_fields;
use crate::names::{BRANCH_PREFIX, EXTRA, column_name, is_column_of};
use crate::shape::DECIMAL_DIGITS_MAX;

/// The column of Protobuf's `Duration`, which is written as `1.5s`.
const SECONDS: DataType = DataType::Decimal128(28, 9);
/// More than the text of any `confluent.type.Decimal`. Parsing a number takes time in the square of its length.
const DECIMAL_TEXT_BYTES_MAX: usize = 2048;

pub fn json_equals(json: &str, text: &str) -> bool {
    Sought::new(text).look_in(json, &[String::new()]) == Ok(Presence::Equal)
}

/// The `google.type.Date` or `confluent.type.Decimal` that a cell may stand for.
pub fn message_as_json(cell: &Cell<'_>, data_type: &DataType) -> Option<String> {
    let (value, scale): (BigInt, usize) = match (cell, data_type) {
        (Cell::Int(days), DataType::Date32) => {
            let date = date_of(*days)?;
            return Some(format!(r#"{{"year":{},"month":{},"day":{}}}"#, date.year(), date.month(), date.day()));
        }
        (Cell::Decimal(own), DataType::Decimal128(_, scale)) => (BigInt::from(*own), usize::try_from(*scale).ok()?),
        (Cell::Text(own), _) if own.len() <= DECIMAL_TEXT_BYTES_MAX && is_number(own) => {
            let scale = own.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            (own.replace('.', "").parse::<BigInt>().ok()?, scale)
        }
        _ => return None,
    };
    let (bytes, precision) = (to_base64(&value.to_signed_bytes_be()), value.magnitude().to_string().len());
    Some(format!(r#"{{"value":"{bytes}","precision":{precision},"scale":{scale}}}"#))
}

pub fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && scan::checked(text.as_bytes()) == Some(text)
}

fn unscaled(text: &str, scale: u32) -> Option<i128> {
    is_number(text).then(|| scaled(text, scale, DECIMAL_DIGITS_MAX.into()))??.parse().ok()
}

fn micros(clock: Clock, text: &str) -> Option<i64> {
    text.contains(':').then(|| Moment { clock, unit_nanos: 1000 }.read(text).ok())?
}

/// A timestamp beyond the calendar is printed as its count of milliseconds or microseconds.
fn is_count_of(own_micros: i64, text: &str) -> bool {
    let moment = Moment { clock: Clock::Utc, unit_nanos: 1000 };
    [0, 3].into_iter().any(|scale| unscaled(text, scale) == Some(i128::from(own_micros)))
        && moment.print(own_micros).is_none()
}

/// For a cell that is a single value.
pub fn reads_as(cell: &Cell<'_>, data_type: &DataType, text: &str) -> bool {
    match (cell, data_type) {
        (Cell::Text(own), _) => own == text,
        (Cell::Bytes(bytes), _) => to_base64(bytes) == text,
        (Cell::Bool(value), _) => text.parse() == Ok(*value),
        (Cell::Int(days), DataType::Date32) if let Some(date) = date_of(*days) => date.to_string() == text,
        (Cell::Int(own), DataType::Timestamp(..)) => {
            parse_instant(text).is_some_and(|instant| instant.micros == *own && !instant.is_rounded)
                || [Clock::Utc, Clock::Local].into_iter().any(|clock| micros(clock, text) == Some(*own))
                || is_count_of(*own, text)
        }
        (Cell::Int(own), _) => {
            unscaled(text, 0) == Some((*own).into())
                || (*data_type == DataType::Int64 && micros(Clock::TimeOfDay, text) == Some(*own))
        }
        (Cell::Decimal(own), DataType::Decimal128(_, scale)) => {
            let number = text.strip_suffix('s').filter(|_| *data_type == SECONDS).unwrap_or(text);
            u32::try_from(*scale).ok().and_then(|scale| unscaled(number, scale)) == Some(*own)
        }
        (Cell::Float(own), _) if own.is_nan() => text == "NaN",
        (Cell::Float(own), _) if own.is_infinite() => text == if *own > 0.0 { "Infinity" } else { "-Infinity" },
        // A number that only rounds to this one is somebody else's. A float's column may have been widened since.
        (Cell::Float(own), _) => {
            let is_double = text.parse() == Ok(*own) && has_digits_of(*own, text);
            let is_float =
                text.parse::<f32>().is_ok_and(|float| f64::from(float) == *own && has_digits_of(float, text));
            (is_double || is_float) && is_number(text)
        }
        _ => false,
    }
}

/// Whether a cell of any type is this valid JSON.
pub fn equals(cell: &Cell<'_>, data_type: &DataType, token: &str) -> bool {
    let string = scan::string(token);
    let text = string.as_deref().unwrap_or(token);
    match (cell, data_type) {
        (Cell::Null, _) => token == "null",
        (Cell::Struct(cells), DataType::Struct(fields)) => struct_equals(cells, fields, token),
        (Cell::List(items), DataType::List(element)) => {
            token.starts_with('[')
                && scan::items(token).count() == items.len()
                && items.iter().zip(scan::items(token)).all(|(item, token)| equals(item, element.data_type(), token))
        }
        (Cell::List(entries), DataType::Map(entry, _)) => {
            token.starts_with('{')
                && scan::members(token).count() == entries.len()
                && scan::members(token).all(|member| has_entry(entries, entry, member))
        }
        _ if let Some(json) = token.strip_prefix('{').and_then(|_| message_as_json(cell, data_type)) => {
            json_equals(&json, token)
        }
        (Cell::Text(own), _) => own == text || (own.starts_with(['{', '[', '"']) && json_equals(own, text)),
        _ => reads_as(cell, data_type, text),
    }
}

fn has_entry(entries: &[Cell<'_>], entry: &Field, (name, token): (&str, &str)) -> bool {
    let (Some(name), Some((keys, values))) = (scan::string(name), entry_fields(entry)) else { return false };
    entries.iter().any(|pair| match pair.children() {
        [key, value] => reads_as(key, keys.data_type(), &name) && equals(value, values.data_type(), token),
        _ => false,
    })
}

/// A column does not tell a null member from an absent one, so nulls count on neither side.
fn struct_equals(cells: &[Cell<'_>], fields: &Fields, token: &str) -> bool {
    let set: Vec<_> = cells.iter().zip(fields).filter(|(cell, _)| !cell.is_null()).collect();
    if let [(cell, field)] = set.as_slice()
        && field.name().starts_with(BRANCH_PREFIX)
        && equals(cell, field.data_type(), token)
    {
        return true;
    }
    let is_given = |entry: &&Cell<'_>| entry.children().get(1).and_then(Cell::as_bytes) != Some(b"null".as_slice());
    let count = set.iter().map(|(cell, field)| {
        if is_column_of(field.name(), EXTRA) { cell.children().iter().filter(is_given).count() } else { 1 }
    });
    let has = |(name, token): (&str, &str)| {
        let column = column_name(&scan::string(name).unwrap_or_default());
        set.iter().any(|(cell, field)| match field.data_type() {
            DataType::Map(entry, _) if is_column_of(field.name(), EXTRA) => {
                has_entry(cell.children(), entry, (name, token))
            }
            data_type => is_column_of(field.name(), &column) && equals(cell, data_type, token),
        })
    };
    let members = || scan::members(token).filter(|(_, token)| *token != "null");
    token.starts_with('{') && members().count() == count.sum::<usize>() && members().all(has)
}
