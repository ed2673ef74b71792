//! The well-known messages that are one column each.

use jiff::civil::Date;
use num_bigint::BigInt;
use prost_reflect::{FieldDescriptor, MapKey, MessageDescriptor};
use wadi_schema::Invalid;
use wadi_schema::inside::Reader;
use wadi_schema::inside::avro::print_decimal;

use crate::calendar::{date_of, days_of};
use crate::cell::Cell;
use crate::codec::{Decoding, time_out_of_range};
use crate::shape::{Member, Shape};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const MICROS_PER_SECOND: i64 = 1_000_000;
/// Printing a number takes time in the square of its length.
const DECIMAL_BYTES_MAX: usize = 416;
const SCALE_MAX: i64 = 1000;
const WRAPPED: [&str; 9] = ["Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"];

#[derive(Clone, Copy)]
pub enum Known {
    Timestamp,
    Duration,
    Wrapper,
    Date,
    /// Confluent's. Each value has a scale of its own, so it is text unless the field declares a precision and a scale.
    Decimal(Option<(u32, u32)>),
}

fn declared_decimal(field: &FieldDescriptor) -> Option<(u32, u32)> {
    let options = field.options();
    let (_, meta) = options.extensions().find(|(extension, _)| extension.full_name() == "confluent.field_meta")?;
    let params = meta.as_message()?.get_field_by_name("params")?;
    let param = |name: &str| params.as_map()?.get(&MapKey::String(name.to_owned()))?.as_str()?.parse::<u32>().ok();
    let (precision, scale) = (param("precision")?, param("scale")?);
    Shape::decimal(precision, scale).map(|_| (precision, scale))
}

/// `None` if digits would be lost.
fn rescaled(value: BigInt, from: i64, to: i64) -> Option<BigInt> {
    let factor = BigInt::from(10).pow(u32::try_from(from.abs_diff(to)).ok().filter(|_| from.abs_diff(to) <= 2000)?);
    if to >= from { Some(value * factor) } else { (&value % &factor == BigInt::ZERO).then(|| value / factor) }
}

impl Known {
    pub fn of(message: &MessageDescriptor, holder: Option<&FieldDescriptor>) -> Option<Self> {
        let (known, fields) = match (message.package_name(), message.name()) {
            ("google.protobuf", "Timestamp") => (Self::Timestamp, 2),
            ("google.protobuf", "Duration") => (Self::Duration, 2),
            ("google.protobuf", name) if WRAPPED.contains(&name.strip_suffix("Value")?) => (Self::Wrapper, 1),
            ("google.type", "Date") => (Self::Date, 3),
            ("confluent.type", "Decimal") => (Self::Decimal(holder.and_then(declared_decimal)), 3),
            _ => return None,
        };
        // A schema may bring its own messages under these names.
        let is_plain = |field: FieldDescriptor| field.kind().as_message().is_none() && !field.is_list();
        (message.fields().len() == fields && message.fields().all(is_plain)).then_some(known)
    }

    pub fn shape(self, mut members: Vec<Member>) -> Option<Shape> {
        match self {
            Self::Timestamp => Some(Shape::Timestamp),
            Self::Duration => Shape::decimal(28, 9),
            Self::Wrapper => members.pop().map(|member| member.shape),
            Self::Date => Some(Shape::Date),
            Self::Decimal(Some((precision, scale))) => Shape::decimal(precision, scale),
            Self::Decimal(None) => Some(Shape::Text),
        }
    }

    /// One cell from those of the message's fields. `None` if the column can't hold it, as with a date without a year.
    pub fn fold<'a>(self, mut cells: Vec<Cell<'a>>, decoding: &mut Decoding) -> Result<Option<Cell<'a>>, Invalid> {
        Ok(match (self, cells.as_slice()) {
            (Self::Wrapper, _) => cells.pop(),
            (Self::Timestamp, &[Cell::Int(seconds), Cell::Int(nanos)]) => {
                decoding.hint_nanos(nanos.rem_euclid(1000));
                let micros = seconds.checked_mul(MICROS_PER_SECOND).and_then(|s| s.checked_add(nanos.div_euclid(1000)));
                Some(Cell::Int(micros.ok_or_else(time_out_of_range)?))
            }
            (Self::Duration, &[Cell::Int(seconds), Cell::Int(nanos)]) => {
                Some(Cell::Decimal(i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(nanos)))
            }
            (Self::Date, &[Cell::Int(year @ 1..=9999), Cell::Int(month @ 1..=12), Cell::Int(day @ 1..=31)]) => {
                Date::new(year as i16, month as i8, day as i8).ok().map(|date| Cell::Int(days_of(date)))
            }
            (Self::Decimal(declared), [Cell::Bytes(bytes), Cell::Int(precision), Cell::Int(scale)])
                if bytes.len() <= DECIMAL_BYTES_MAX && scale.unsigned_abs() <= SCALE_MAX.unsigned_abs() =>
            {
                decoding.hint(*precision);
                decoding.hint(*scale);
                decoding.budget.spend(scale.unsigned_abs() as usize / 16)?;
                decoding.shown_in_part(!is_usual_decimal(bytes, *precision, *scale, declared));
                decimal(bytes, *scale, declared)
            }
            _ => None,
        })
    }

    pub fn unfold<'a>(self, cell: &Cell<'a>, hints: &mut Reader<'_>) -> Option<Vec<Cell<'a>>> {
        let numbers = |numbers: &[i64]| Some(numbers.iter().copied().map(Cell::Int).collect());
        match (self, cell) {
            (Self::Wrapper, _) => Some(vec![cell.clone()]),
            (Self::Timestamp, Cell::Int(micros)) => {
                let nanos = (micros.rem_euclid(MICROS_PER_SECOND) * 1000).checked_add(hints.signed().ok()?)?;
                numbers(&[micros.div_euclid(MICROS_PER_SECOND), nanos])
            }
            (Self::Duration, Cell::Decimal(nanos)) => {
                let second = i128::from(NANOS_PER_SECOND);
                numbers(&[i64::try_from(nanos / second).ok()?, (nanos % second) as i64])
            }
            (Self::Date, Cell::Int(days)) => {
                date_of(*days).and_then(|date| numbers(&[date.year().into(), date.month().into(), date.day().into()]))
            }
            (Self::Decimal(declared), _) => {
                let (precision, scale) = (hints.signed().ok()?, hints.signed().ok()?);
                let value = match (cell, declared) {
                    (Cell::Decimal(value), Some((_, places))) => rescaled((*value).into(), places.into(), scale)?,
                    (Cell::Text(text), None) => rescaled(text.replace('.', "").parse().ok()?, scale.max(0), scale)?,
                    _ => return None,
                };
                Some(vec![Cell::Bytes(value.to_signed_bytes_be().into()), Cell::Int(precision), Cell::Int(scale)])
            }
            _ => None,
        }
    }
}

/// How many digits the column has after the point.
fn places_of(scale: i64, declared: Option<(u32, u32)>) -> i64 {
    declared.map_or(scale.max(0), |(_, places)| places.into())
}

/// Whether these are the fields that an erasure infers from the column, in [`crate::equality::message_as_json`].
fn is_usual_decimal(bytes: &[u8], precision: i64, scale: i64, declared: Option<(u32, u32)>) -> bool {
    let value = BigInt::from_signed_bytes_be(bytes);
    scale == places_of(scale, declared)
        && value.to_signed_bytes_be() == bytes
        && precision == value.magnitude().to_string().len() as i64
}

fn decimal(bytes: &[u8], scale: i64, declared: Option<(u32, u32)>) -> Option<Cell<'static>> {
    let places = places_of(scale, declared);
    let value = rescaled(BigInt::from_signed_bytes_be(bytes), scale, places)?;
    match declared {
        None => Some(Cell::text(print_decimal(&value.to_signed_bytes_be(), places as u32))),
        Some((precision, _)) => {
            i128::try_from(value).ok().filter(|value| value.unsigned_abs() < 10_u128.pow(precision)).map(Cell::Decimal)
        }
    }
}
