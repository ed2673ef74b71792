//! Cells as Avro bytes: the shortest numbers, and one block for each array and map.

use num_bigint::BigInt;
use uuid::Uuid;
use wadi_schema::inside::avro::{Avro, Clock, Kind, Logical, Moment, TypeId, bytes, read_decimal};
use wadi_schema::inside::{Reader, write_signed};

use super::{NANOS_PER_MICRO, fields_of_union, is_null, sole_branch};
use crate::cell::{Cell, double_bits, float_bits};
use crate::codec::write_bytes;
use crate::shape::Shape;

/// A decimal in a larger `fixed` is kept raw.
const PADDING_BYTES_MAX: usize = 1024;

pub fn encode(avro: &Avro, shape: &Shape, cell: &Cell<'_>, hints: &mut Reader<'_>, out: &mut Vec<u8>) -> Option<()> {
    Encoder { avro, hints, out }.write(avro.root, shape, cell)
}

struct Encoder<'a, 'b> {
    avro: &'a Avro,
    hints: &'a mut Reader<'b>,
    out: &'a mut Vec<u8>,
}

impl Encoder<'_, '_> {
    fn number(&mut self, number: usize) {
        write_signed(number as i64, self.out);
    }

    fn write(&mut self, type_id: TypeId, shape: &Shape, cell: &Cell<'_>) -> Option<()> {
        let avro = self.avro;
        let logical = avro.types[type_id].logical;
        match (&avro.types[type_id].kind, shape, cell) {
            (Kind::Null, ..) => {}
            (Kind::Union(branches), _, Cell::Null) => {
                self.number(branches.iter().position(|branch| is_null(avro, *branch))?);
            }
            (Kind::Union(branches), ..) if let Some(only) = sole_branch(avro, branches) => {
                self.number(usize::from(branches[0] != only));
                self.write(only, shape, cell)?;
            }
            (Kind::Union(branches), Shape::Struct(members), Cell::Struct(cells)) => {
                let at = cells.iter().position(|cell| !cell.is_null())?;
                let (number, branch) = fields_of_union(avro, branches).nth(at)?;
                self.number(number);
                self.write(branch, &members.get(at)?.shape, &cells[at])?;
            }
            (Kind::Boolean, _, Cell::Bool(value)) => self.out.push((*value).into()),
            (Kind::Int | Kind::Long, _, Cell::Int(value)) => {
                let count =
                    if let Some(Logical::Moment(moment)) = logical { self.count(*value, moment)? } else { *value };
                write_signed(count, self.out);
            }
            (Kind::Float, _, Cell::Float(value)) => self.out.extend(float_bits(*value).to_le_bytes()),
            (Kind::Double, _, Cell::Float(value)) => self.out.extend(double_bits(*value).to_le_bytes()),
            (Kind::String, _, Cell::Text(text)) => write_bytes(text.as_bytes(), self.out),
            (Kind::Bytes, _, Cell::Bytes(bytes)) => write_bytes(bytes, self.out),
            (Kind::Bytes, ..) => write_bytes(&logical_bytes(logical?, None, cell)?, self.out),
            (Kind::Fixed(..), _, Cell::Bytes(bytes)) => self.out.extend_from_slice(bytes),
            (Kind::Fixed(_, size), ..) => self.out.extend(logical_bytes(logical?, Some(*size), cell)?),
            (Kind::Enum(listed), _, Cell::Text(symbol)) => self.number(*listed.positions.get(&**symbol)?),
            (Kind::Record(record), Shape::Struct(members), Cell::Struct(cells)) => {
                for ((field, member), cell) in record.fields.iter().zip(members).zip(cells) {
                    self.write(field.type_id, &member.shape, cell)?;
                }
            }
            (Kind::Array(item), Shape::List(shape), Cell::List(items)) => {
                self.block(items, |this, cell| this.write(*item, shape, cell))?;
            }
            (Kind::Map(value), Shape::Map(_, shape), Cell::List(entries)) => self.block(entries, |this, entry| {
                let [key, cell] = entry.children() else { return None };
                write_bytes(key.as_bytes()?, this.out);
                this.write(*value, shape, cell)
            })?,
            (Kind::Record(_) | Kind::Array(_) | Kind::Map(_) | Kind::Union(_), Shape::Text, Cell::Text(_)) => {
                self.out.extend_from_slice(bytes(self.hints).ok()?);
            }
            _ => return None,
        }
        Some(())
    }

    fn block(&mut self, items: &[Cell<'_>], write: impl Fn(&mut Self, &Cell<'_>) -> Option<()>) -> Option<()> {
        if !items.is_empty() {
            self.number(items.len());
            items.iter().try_for_each(|item| write(self, item))?;
        }
        self.number(0);
        Some(())
    }

    fn count(&mut self, value: i64, moment: Moment) -> Option<i64> {
        match (moment.clock, moment.unit_nanos / NANOS_PER_MICRO) {
            (Clock::Date, _) => Some(value),
            (_, 0) => Some(value.wrapping_mul(NANOS_PER_MICRO).wrapping_add(self.hints.signed().ok()?)),
            (_, unit_micros) => Some(value / unit_micros),
        }
    }
}

/// `size` is that of a `fixed`.
fn logical_bytes(logical: Logical, size: Option<u64>, cell: &Cell<'_>) -> Option<Vec<u8>> {
    match (logical, cell) {
        (Logical::Uuid, Cell::Text(text)) => Some(Uuid::try_parse(text).ok()?.as_bytes().to_vec()),
        (Logical::Decimal { precision, scale }, Cell::Text(text)) => read_decimal(text, precision, scale, size).ok(),
        (_, Cell::Decimal(value)) => {
            let shortest = BigInt::from(*value).to_signed_bytes_be();
            let Some(size) = size else { return Some(shortest) };
            let padding = usize::try_from(size).ok()?.checked_sub(shortest.len())?;
            (padding <= PADDING_BYTES_MAX)
                .then(|| [vec![if *value < 0 { 0xff } else { 0 }; padding], shortest].concat())
        }
        _ => None,
    }
}
