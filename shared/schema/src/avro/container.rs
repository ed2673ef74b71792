//! Nisshi writes each key and value as an Avro container file that holds one datum.

use super::Avro;
use super::walk::{blocks, bytes};
use crate::varint::{Reader, utf8};
use crate::{Invalid, SCHEMA_BYTES_MAX};

const MAGIC: &[u8] = b"Obj\x01";

impl Avro {
    /// The file's own schema and its valid datum, which this schema can read. `fault` if it is no such file.
    pub fn unwrap_container<'a>(&self, data: &'a [u8], fault: Invalid) -> Result<(Self, &'a [u8]), Invalid> {
        let mut reader = Reader(data.strip_prefix(MAGIC).ok_or(fault)?);
        let (mut text, mut codec) = (&b""[..], &b"null"[..]);
        blocks(&mut reader, |reader, count| {
            for _ in 0..count {
                match (bytes(reader)?, bytes(reader)?) {
                    (b"avro.schema", value) => text = value,
                    (b"avro.codec", value) => codec = value,
                    _ => {}
                }
            }
            Ok(())
        })?;
        let (sync, count, datum) = (reader.take(16)?, reader.signed()?, bytes(&mut reader)?);
        if codec != b"null" || count != 1 || reader.0 != sync || text.len() > SCHEMA_BYTES_MAX {
            return Err(Invalid::new("an Avro container file must hold exactly one datum, uncompressed"));
        }
        let writer = Self::parse_contained(utf8(text)?)
            .map_err(|error| Invalid::new(format_args!("the container file's schema is broken: {error}")))?;
        self.obstacles_to_reading(&writer).into_iter().next().map_or(Ok(()), Err)?;
        writer.validate(datum).map(|()| (writer, datum))
    }
}
