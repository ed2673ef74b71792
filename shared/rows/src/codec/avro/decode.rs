//! Avro bytes as cells.

use uuid::Uuid;
use wadi_schema::inside::avro::{Avro, Clock, Kind, Logical, Moment, TypeId, blocks, bytes, choice, print_decimal};
use wadi_schema::inside::{Reader, utf8};
use wadi_schema::{DEPTH_MAX, Invalid};

use super::{NANOS_PER_MICRO, fields_of_union, is_null, sole_branch};
use crate::cell::Cell;
use crate::codec::{Decoding, time_out_of_range};
use crate::shape::Shape;

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub fn decode<'a>(avro: &'a Avro, shape: &Shape, data: &'a [u8], decoding: &mut Decoding) -> Result<Cell<'a>, Invalid> {
    Decoder { avro, decoding }.cell(avro.root, shape, &mut Reader(data))
}

struct Decoder<'a, 'b> {
    avro: &'a Avro,
    decoding: &'b mut Decoding,
}

impl<'a> Decoder<'a, '_> {
    fn cell(&mut self, type_id: TypeId, shape: &Shape, reader: &mut Reader<'a>) -> Result<Cell<'a>, Invalid> {
        let avro = self.avro;
        let logical = avro.types[type_id].logical;
        Ok(match (&avro.types[type_id].kind, shape) {
            (Kind::Null, _) => Cell::Null,
            (Kind::Boolean, _) => Cell::Bool(reader.array()? == [1]),
            (Kind::Int | Kind::Long, _) => Cell::Int(match logical {
                Some(Logical::Moment(moment)) => self.moment(reader.signed()?, moment)?,
                _ => reader.signed()?,
            }),
            (Kind::Float, _) => Cell::Float(f32::from_le_bytes(reader.array()?).into()),
            (Kind::Double, _) => Cell::Float(f64::from_le_bytes(reader.array()?)),
            (Kind::String, _) => Cell::text(utf8(bytes(reader)?)?),
            (Kind::Bytes, _) => self.binary(bytes(reader)?, logical, shape)?,
            (Kind::Fixed(_, size), _) => self.binary(reader.take(*size)?, logical, shape)?,
            (Kind::Enum(listed), _) => {
                let symbol = choice(reader, &listed.symbols, "symbol")?;
                self.decoding.budget.spend_on_text(symbol)?;
                Cell::text(symbol.as_str())
            }
            (Kind::Union(branches), _) if sole_branch(avro, branches).is_some() => {
                self.cell(*choice(reader, branches, "union branch")?, shape, reader)?
            }
            (Kind::Union(branches), Shape::Struct(members)) => {
                let chosen = *choice(reader, branches, "union branch")?;
                self.decoding.budget.spend(members.len())?;
                let cells = fields_of_union(avro, branches).zip(members).map(|((_, branch), member)| {
                    if branch == chosen { self.cell(branch, &member.shape, reader) } else { Ok(Cell::Null) }
                });
                if is_null(avro, chosen) { Cell::Null } else { Cell::Struct(cells.collect::<Result<_, _>>()?) }
            }
            (Kind::Record(record), Shape::Struct(members)) => {
                self.decoding.budget.spend(members.len())?;
                let mut cells = Vec::with_capacity(members.len());
                for (field, member) in record.fields.iter().zip(members) {
                    let cell = self.cell(field.type_id, &member.shape, reader);
                    cells.push(cell.map_err(|fault| fault.in_field(&field.name))?);
                }
                Cell::Struct(cells)
            }
            (Kind::Array(item), Shape::List(shape)) => {
                let mut items = Vec::new();
                self.each_item(reader, 1, |this, reader| this.cell(*item, shape, reader).map(|cell| items.push(cell)))?;
                Cell::List(items)
            }
            (Kind::Map(value), Shape::Map(_, shape)) => {
                let mut entries = Vec::new();
                self.each_item(reader, 2, |this, reader| {
                    let key = Cell::text(utf8(bytes(reader)?)?);
                    this.cell(*value, shape, reader).map(|cell| entries.push(Cell::Struct(vec![key, cell])))
                })?;
                Cell::map(entries)
            }
            _ => self.json(type_id, reader)?,
        })
    }

    /// A block is paid for before it is read, so that a huge count costs no time.
    fn each_item(
        &mut self,
        reader: &mut Reader<'a>,
        values_each: usize,
        mut read: impl FnMut(&mut Self, &mut Reader<'a>) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        blocks(reader, |reader, count| {
            self.decoding.budget.spend(usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(values_each))?;
            (0..count).try_for_each(|_| read(self, reader))
        })
    }

    fn moment(&mut self, count: i64, moment: Moment) -> Result<i64, Invalid> {
        match (moment.clock, moment.unit_nanos / NANOS_PER_MICRO) {
            (Clock::Date, _) => Ok(count),
            (_, 0) => {
                self.decoding.hint_nanos(count.rem_euclid(NANOS_PER_MICRO));
                Ok(count.div_euclid(NANOS_PER_MICRO))
            }
            (clock, unit_micros) => {
                let micros = count.checked_mul(unit_micros).ok_or_else(time_out_of_range)?;
                // Such a time is printed as its count, whose unit the column does not tell.
                self.decoding.shown_in_part(clock == Clock::TimeOfDay && !(0..MICROS_PER_DAY).contains(&micros));
                Ok(micros)
            }
        }
    }

    fn binary(&mut self, bytes: &'a [u8], logical: Option<Logical>, shape: &Shape) -> Result<Cell<'a>, Invalid> {
        Ok(match (logical, shape) {
            (_, Shape::Decimal { .. }) => {
                let fill = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
                Cell::Decimal(bytes.iter().fold(fill, |value: i128, byte| value << 8 | i128::from(*byte)))
            }
            (Some(Logical::Decimal { scale, .. }), _) => {
                let text = print_decimal(bytes, scale);
                self.decoding.budget.spend_on_text(&text)?;
                Cell::text(text)
            }
            (Some(Logical::Uuid), _) => Cell::text(Uuid::from_slice(bytes).map_err(Invalid::new)?.to_string()),
            _ => Cell::bytes(bytes),
        })
    }

    /// JSON does not tell a union's branches apart, so the bytes are a hint.
    fn json(&mut self, type_id: TypeId, reader: &mut Reader<'a>) -> Result<Cell<'a>, Invalid> {
        let start = reader.0;
        self.skip(type_id, reader, 0)?;
        let data = &start[..start.len() - reader.0.len()];
        self.decoding.hint_bytes(data);
        self.avro.of_type(type_id).decode(data).map(Cell::text)
    }

    /// Pays for what the value will be as JSON.
    fn skip(&mut self, type_id: TypeId, reader: &mut Reader<'a>, depth: usize) -> Result<(), Invalid> {
        let avro = self.avro;
        match &avro.types[type_id].kind {
            _ if depth > DEPTH_MAX => Err(Invalid::too_deep()),
            Kind::Union(branches) => {
                let chosen = *choice(reader, branches, "union branch")?;
                self.decoding.shown_in_part(sole_branch(avro, branches).is_none() && !is_null(avro, chosen));
                self.skip(chosen, reader, depth)
            }
            Kind::Record(record) => record.fields.iter().try_for_each(|field| {
                self.decoding.budget.spend(1)?;
                self.decoding.budget.spend_on_text(&field.name)?;
                self.skip(field.type_id, reader, depth + 1)
            }),
            Kind::Array(item) => self.each_item(reader, 1, |this, reader| this.skip(*item, reader, depth + 1)),
            Kind::Map(value) => self.each_item(reader, 2, |this, reader| {
                bytes(reader)?;
                this.skip(*value, reader, depth + 1)
            }),
            Kind::Int | Kind::Long => reader.signed().map(drop),
            _ => self.cell(type_id, &Shape::Text, reader).map(drop),
        }
    }
}
