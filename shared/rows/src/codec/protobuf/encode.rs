//! Cells as Protobuf bytes, as Google's libraries write them.

use prost::encoding::encode_varint;
use prost_reflect::Kind;
use wadi_schema::inside::Reader;
use wadi_schema::inside::avro::bytes;
use wadi_schema::inside::wire::{DELIMITED, FIXED_32, FIXED_64, GROUP_END, GROUP_START};

use super::{Count, Field, ONEOFS_LAST, Plan};
use crate::cell::{Cell, double_bits, float_bits};

pub fn encode(plan: &Plan, cell: &Cell<'_>, hints: &mut Reader<'_>, out: &mut Vec<u8>) -> Option<()> {
    let has_oneofs_last = hints.array().ok()? == [ONEOFS_LAST];
    Encoder { hints, has_oneofs_last }.body(plan, cell, out)
}

struct Encoder<'a, 'b> {
    hints: &'a mut Reader<'b>,
    has_oneofs_last: bool,
}

fn write_tag(field: &Field, wire_type: u64, out: &mut Vec<u8>) {
    encode_varint(field.number << 3 | wire_type, out);
}

fn write_delimited(field: &Field, bytes: &[u8], out: &mut Vec<u8>) {
    write_tag(field, DELIMITED, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

fn write_number(field: &Field, number: u64, out: &mut Vec<u8>) {
    match field.wire_type {
        FIXED_64 => out.extend(number.to_le_bytes()),
        FIXED_32 => out.extend((number as u32).to_le_bytes()),
        _ => encode_varint(number, out),
    }
}

fn number(plan: &Plan, cell: &Cell<'_>) -> Option<u64> {
    let Plan::Scalar(kind) = plan else { return None };
    Some(match (kind, cell) {
        (Kind::Double, Cell::Float(value)) => double_bits(*value),
        (Kind::Float, Cell::Float(value)) => float_bits(*value).into(),
        (Kind::Sint32 | Kind::Sint64, Cell::Int(value)) => ((value << 1) ^ (value >> 63)) as u64,
        (Kind::Enum(listed), Cell::Text(name)) => {
            i64::from(listed.get_value_by_name(name).map(|value| value.number()).or_else(|| name.parse().ok())?) as u64
        }
        (_, Cell::Int(value)) => *value as u64,
        (_, Cell::Decimal(value)) => u64::try_from(*value).ok()?,
        (_, Cell::Bool(value)) => (*value).into(),
        _ => return None,
    })
}

impl Encoder<'_, '_> {
    /// A message, without a tag or a length.
    fn body(&mut self, plan: &Plan, cell: &Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
        match (plan, cell) {
            (Plan::Message(fields), Cell::Struct(cells)) => self.fields(fields, cells, out),
            (Plan::Known(known, fields), _) => {
                let cells = known.unfold(cell, self.hints)?;
                self.fields(fields, &cells, out)
            }
            (Plan::Json(_), _) => bytes(self.hints).ok().map(|bytes| out.extend_from_slice(bytes)),
            _ => None,
        }
    }

    fn fields(&mut self, fields: &[Field], cells: &[Cell<'_>], out: &mut Vec<u8>) -> Option<()> {
        let mut last = Vec::new();
        for (field, cell) in fields.iter().zip(cells) {
            let out = if self.has_oneofs_last && field.oneof.is_some() { &mut last } else { &mut *out };
            match (field.count, cell) {
                (_, Cell::Null) => {}
                (Count::Packed, Cell::List(items)) if !items.is_empty() => {
                    let mut packed = Vec::new();
                    for item in items {
                        write_number(field, number(&field.plan, item)?, &mut packed);
                    }
                    write_delimited(field, &packed, out);
                }
                (_, Cell::List(items)) => items.iter().try_for_each(|item| self.occurrence(field, item, out))?,
                _ => self.occurrence(field, cell, out)?,
            }
        }
        out.extend(last);
        Some(())
    }

    fn occurrence(&mut self, field: &Field, cell: &Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
        let is_written = |is_default: bool| !is_default || field.count != Count::Implicit;
        match (&field.plan, field.wire_type) {
            (Plan::Scalar(_), DELIMITED) => {
                let bytes = cell.as_bytes()?;
                if is_written(bytes.is_empty()) {
                    write_delimited(field, bytes, out);
                }
            }
            (Plan::Scalar(_), wire_type) => {
                let number = number(&field.plan, cell)?;
                if is_written(number == 0) {
                    write_tag(field, wire_type, out);
                    write_number(field, number, out);
                }
            }
            (plan, GROUP_START) => {
                write_tag(field, GROUP_START, out);
                self.body(plan, cell, out)?;
                write_tag(field, GROUP_END, out);
            }
            (plan, _) => {
                let mut body = Vec::new();
                self.body(plan, cell, &mut body)?;
                write_delimited(field, &body, out);
            }
        }
        Some(())
    }
}
