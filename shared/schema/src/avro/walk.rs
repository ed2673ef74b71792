//! Checks Avro bytes in one pass, without building their values.

use super::logical::{Logical, check_decimal, read_uuid};
use super::{Avro, Kind, TypeId};
use crate::varint::{Reader, check_utf8};
use crate::{DEPTH_MAX, Invalid};

#[inline]
pub fn bytes<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Invalid> {
    let length = u64::try_from(reader.signed()?).map_err(|_| Invalid::new("a length is negative"))?;
    reader.take(length)
}

#[inline]
pub fn choice<'a, T>(reader: &mut Reader<'_>, options: &'a [T], what: &str) -> Result<&'a T, Invalid> {
    let index = reader.signed()?;
    let chosen = usize::try_from(index).ok().and_then(|index| options.get(index));
    chosen.ok_or_else(|| Invalid::new(format_args!("there is no {what} number {index}")))
}

/// Calls `read` with the item count of each block of an array or a map.
pub fn blocks<'a>(
    reader: &mut Reader<'a>,
    mut read: impl FnMut(&mut Reader<'a>, u64) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    loop {
        match reader.signed()? {
            0 => return Ok(()),
            count @ 1.. => read(reader, count.unsigned_abs())?,
            count => {
                let mut block = Reader(bytes(reader)?);
                read(&mut block, count.unsigned_abs())?;
                if !block.0.is_empty() {
                    return Err(Invalid::new("a block is longer than its items"));
                }
            }
        }
    }
}

impl Avro {
    pub fn validate(&self, data: &[u8]) -> Result<(), Invalid> {
        let mut reader = Reader(data);
        self.walk(self.root, &mut reader, 0)?;
        match reader.0.len() {
            0 => Ok(()),
            left => Err(Invalid::new(format_args!("{left} bytes are left after the Avro value"))),
        }
    }

    /// Scalars are checked in the caller's own loop.
    #[inline(always)]
    fn walk(&self, type_id: TypeId, reader: &mut Reader<'_>, depth: usize) -> Result<(), Invalid> {
        let mut declared = &self.types[type_id];
        if let Kind::Union(branches) = &declared.kind {
            declared = &self.types[*choice(reader, branches, "union branch")?];
        }
        match (&declared.kind, declared.logical) {
            (Kind::Null, _) => Ok(()),
            (Kind::Boolean, _) => match reader.array()? {
                [0 | 1] => Ok(()),
                [other] => Err(Invalid::new(format_args!("{other} is not a boolean"))),
            },
            (Kind::Int, _) => {
                i32::try_from(reader.signed()?).map(drop).map_err(|_| Invalid::new("an int has more than 32 bits"))
            }
            (Kind::Long, _) => reader.unsigned().map(drop),
            (Kind::Float, _) => reader.take(4).map(drop),
            (Kind::Double, _) => reader.take(8).map(drop),
            (Kind::Bytes, Some(Logical::Decimal { precision, .. })) => check_decimal(bytes(reader)?, precision),
            (Kind::Bytes, _) => bytes(reader).map(drop),
            (Kind::String, Some(Logical::Uuid)) => read_uuid(bytes(reader)?).map(drop),
            (Kind::String, _) => check_utf8(bytes(reader)?),
            (Kind::Fixed(_, size), Some(Logical::Decimal { precision, .. })) => {
                check_decimal(reader.take(*size)?, precision)
            }
            (Kind::Fixed(_, size), _) => reader.take(*size).map(drop),
            (Kind::Enum(listed), _) => choice(reader, &listed.symbols, "symbol").map(drop),
            (nested, _) => self.walk_nested(nested, reader, depth + 1),
        }
    }

    fn walk_nested(&self, kind: &Kind, reader: &mut Reader<'_>, depth: usize) -> Result<(), Invalid> {
        match kind {
            _ if depth > DEPTH_MAX => Err(Invalid::too_deep()),
            Kind::Record(record) => {
                for &(position, type_id) in &record.stored {
                    self.walk(type_id, reader, depth).map_err(|fault| fault.in_field(&record.fields[position].name))?;
                }
                Ok(())
            }
            Kind::Array(item) if self.types[*item].is_empty => blocks(reader, |_, _| Ok(())),
            Kind::Array(item) => {
                let mut index = 0_u64;
                blocks(reader, |reader, count| {
                    for _ in 0..count {
                        self.walk(*item, reader, depth).map_err(|fault| fault.in_item(index))?;
                        index += 1;
                    }
                    Ok(())
                })
            }
            Kind::Map(value) => blocks(reader, |reader, count| {
                for _ in 0..count {
                    let key = bytes(reader)?;
                    check_utf8(key)?;
                    self.walk(*value, reader, depth).map_err(|fault| fault.in_field(&String::from_utf8_lossy(key)))?;
                }
                Ok(())
            }),
            _ => Ok(()),
        }
    }
}
