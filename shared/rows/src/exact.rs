//! What a row needs besides its columns to give its record back, byte for byte.
//!
//! A row's note is a number, in Avro's encoding. If it is odd, the timestamp and each header's name follow, because the
//! columns can't hold them. Half of it says where the value is: 0 in Kafka's own columns, 1 in the rest of the note,
//! and from 2 in the columns of a form of the footer, with a prefix and hints in the rest of the note.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wadi_protocol::records::Record;
use wadi_schema::Source;
use wadi_schema::inside::avro::bytes;
use wadi_schema::inside::{Reader, write_signed};

use crate::Error;
use crate::binding::Binding;
use crate::calendar::column_timestamp;
use crate::cell::Cell;
use crate::codec::{Codec, write_bytes};

pub const FOOTER_KEY: &str = "wadi.rows";
pub const FORMAT_VERSION: u64 = 1;
/// Above any that a table gives, and below those that Iceberg reserves.
pub const NOTE_FIELD_ID: &str = "2000000000";

/// The footer's entry, as JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct Description {
    pub version: u64,
    pub forms: Vec<StoredForm>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredForm {
    pub schema: Source,
    pub variant: String,
}

impl Description {
    pub fn parse(json: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        match serde_json::from_str(json).map_err(Error::damaged)? {
            Versioned { version: FORMAT_VERSION } => serde_json::from_str(json).map_err(Error::damaged),
            Versioned { version } => Err(Error::Newer(version)),
        }
    }
}

/// A schema, and its columns in one file.
#[derive(Clone)]
pub struct Form {
    pub codec: Arc<Codec>,
    pub binding: Arc<Binding>,
}

impl Form {
    /// Takes the cells out of the row.
    pub fn value(&self, row: &mut [Cell<'_>], prefix: &[u8], hints: &[u8]) -> Option<Vec<u8>> {
        let mut value = prefix.to_vec();
        self.codec.encode(self.binding.lift(row), hints, &mut value).map(|()| value)
    }
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// Null, or whole in `kafka_value_bytes` or else `kafka_value`.
    InEnvelope,
    Raw(&'a [u8]),
    Formed {
        form: usize,
        prefix: &'a [u8],
        hints: &'a [u8],
    },
}

pub struct Note<'a> {
    /// The timestamp and the headers' names.
    odd: Option<(i64, Vec<&'a [u8]>)>,
    pub value: Value<'a>,
}

impl<'a> Note<'a> {
    pub fn new(record: &'a Record, value: Value<'a>) -> Self {
        let names = || record.headers.iter().map(|(name, _)| &name[..]);
        let is_odd = column_timestamp(record.timestamp) != record.timestamp
            || names().any(|name| std::str::from_utf8(name).is_err());
        Self { odd: is_odd.then(|| (record.timestamp, names().collect())), value }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let place = match self.value {
            Value::InEnvelope => 0,
            Value::Raw(_) => 1,
            Value::Formed { form, .. } => 2 + form as i64,
        };
        let mut out = Vec::new();
        write_signed(place * 2 + i64::from(self.odd.is_some()), &mut out);
        if let Some((timestamp, names)) = &self.odd {
            write_signed(*timestamp, &mut out);
            write_signed(names.len() as i64, &mut out);
            names.iter().for_each(|name| write_bytes(name, &mut out));
        }
        match self.value {
            Value::InEnvelope => {}
            Value::Raw(value) => out.extend_from_slice(value),
            Value::Formed { prefix, hints, .. } => {
                write_bytes(prefix, &mut out);
                out.extend_from_slice(hints);
            }
        }
        out
    }

    pub fn parse(note: &'a [u8]) -> Result<Self, Error> {
        Self::read(&mut Reader(note)).ok_or_else(|| Error::damaged("a row's note is malformed"))
    }

    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let first = usize::try_from(reader.signed().ok()?).ok()?;
        let mut odd = None;
        if first % 2 == 1 {
            let (timestamp, count) = (reader.signed().ok()?, reader.signed().ok()?);
            odd = Some((timestamp, (0..count).map(|_| bytes(reader).ok()).collect::<Option<_>>()?));
        }
        let value = match first / 2 {
            0 => Value::InEnvelope,
            1 => Value::Raw(reader.0),
            place => Value::Formed { form: place - 2, prefix: bytes(reader).ok()?, hints: reader.0 },
        };
        Some(Self { odd, value })
    }

    /// `form` is the one that the note names, if it names one.
    pub fn rebuild(&self, mut row: Vec<Cell<'_>>, envelope: &Binding, form: Option<&Form>) -> Option<Record> {
        let owned = |cell: &Cell<'_>| cell.as_bytes().map(Bytes::copy_from_slice);
        let cells = envelope.lift(&mut row);
        let [json, whole, _partition, offset, timestamp, key, headers, _tombstone] = cells.as_slice() else {
            return None;
        };
        let value = match self.value {
            Value::InEnvelope => owned(whole).or_else(|| owned(json)),
            Value::Raw(value) => Some(Bytes::copy_from_slice(value)),
            Value::Formed { prefix, hints, .. } => Some(form?.value(&mut row, prefix, hints)?.into()),
        };
        let header = |(at, header): (usize, &Cell<'_>)| {
            let [name, value] = header.children() else { return None };
            let name = self.odd.as_ref().map_or(name.as_bytes(), |(_, names)| names.get(at).copied())?;
            Some((Bytes::copy_from_slice(name), owned(value)))
        };
        Some(Record {
            offset: offset.as_int()?,
            timestamp: self.odd.as_ref().map_or(timestamp.as_int()? / 1000, |(timestamp, _)| *timestamp),
            key: owned(key),
            value,
            headers: headers.children().iter().enumerate().map(header).collect::<Option<_>>()?,
        })
    }
}
