//! A record as cells: those of its value, of its key, and Kafka's own.

use std::sync::{Arc, LazyLock};

use wadi_protocol::records::Record;
use wadi_schema::Schema;

use crate::calendar::column_timestamp;
use crate::cell::Cell;
use crate::codec::{Codec, Codecs, Decoding, json};
use crate::framing::open;
use crate::projection::project;
use crate::shape::{Member, Presence, Shape};
use crate::{Part, Schemas, Unconvertible, names};

/// Takes the place of a codec's id for [`ENVELOPE`].
pub const ENVELOPE_ID: u64 = 0;

pub static ENVELOPE: LazyLock<[Member; 8]> = LazyLock::new(|| {
    let header = Shape::Struct(vec![Member::new("key", Shape::Text), Member::new("value", Shape::Bytes)]);
    [
        Member::new(names::JSON_VALUE, Shape::Text).with(Presence::OnDemand),
        Member::new(names::BYTES_VALUE, Shape::Bytes).with(Presence::OnDemand),
        Member::new(names::PARTITION, Shape::Int).with(Presence::Required),
        Member::new(names::OFFSET, Shape::Long).with(Presence::Required),
        Member::new(names::TIMESTAMP, Shape::Timestamp).with(Presence::Required),
        Member::new(names::KEY, Shape::Bytes),
        Member::new(names::HEADERS, Shape::List(Box::new(header))),
        Member::new(names::TOMBSTONE, Shape::Bool),
    ]
});

/// A key or a value with the codec of the schema that wrote it.
pub struct Typed<'a> {
    pub codec: Arc<Codec>,
    /// What comes before the data, such as a frame.
    pub prefix: &'a [u8],
    data: &'a [u8],
    /// That of the topic's schema, if the data brought its own.
    declared: Option<Arc<Codec>>,
}

pub struct Reading<'a> {
    record: &'a Record,
    key: Option<Typed<'a>>,
    value: Option<Typed<'a>>,
}

/// Cells for some of a row's top-level columns.
pub struct Piece<'a> {
    pub id: u64,
    pub part: Part,
    pub members: &'a [Member],
    pub cells: Vec<Cell<'a>>,
}

pub struct Pieces<'a> {
    pub pieces: Vec<Piece<'a>>,
    /// With its hints. `None` if the value is null, or lies whole in one of Kafka's columns.
    pub typed_value: Option<(&'a Typed<'a>, Vec<u8>)>,
}

impl<'a> Reading<'a> {
    pub fn new(record: &'a Record, schemas: &'a Schemas, codecs: &mut Codecs) -> Result<Self, Unconvertible> {
        let mut typed = |part, whole: Option<&'a [u8]>, schemas| {
            let (Some(whole), Some(opened)) = (whole, open(record, part, schemas)) else { return Ok(None) };
            let mut codec_of = |schema: &Schema| {
                codecs.of(schema, opened.variant, part).map_err(|invalid| Unconvertible { part, invalid })
            };
            let (codec, declared) = (codec_of(&opened.schema)?, opened.declared.map(codec_of).transpose()?);
            let prefix = whole.strip_suffix(opened.data).unwrap_or_default();
            Ok::<_, Unconvertible>(Some(Typed { codec, prefix, data: opened.data, declared }))
        };
        let key = typed(Part::Key, record.key.as_deref(), &schemas.key)?;
        Ok(Self { record, key, value: typed(Part::Value, record.value.as_deref(), &schemas.value)? })
    }

    pub fn pieces(&self, partition: i32, wants_hints: bool) -> Result<Pieces<'_>, Unconvertible> {
        let mut decoding = Decoding { wants_hints, ..Decoding::default() };
        let value = piece(self.value.as_ref(), Part::Value, &mut decoding)?;
        let key = piece(self.key.as_ref(), Part::Key, &mut Decoding::default())?;
        let typed_value = self.value.as_ref().filter(|_| value.is_some() && !decoding.is_lossy);
        let (json, bytes) = match self.record.value.as_deref().filter(|_| typed_value.is_none()) {
            None => (Cell::Null, Cell::Null),
            Some(_) if decoding.is_lossy && value.is_some() && self.is_json() => (self.json_in_frame(), Cell::Null),
            Some(whole) => match json::scan::checked(whole).and(std::str::from_utf8(whole).ok()) {
                Some(text) if value.is_none() => (Cell::text(text), Cell::Null),
                _ => (self.json_in_frame(), Cell::bytes(whole)),
            },
        };
        let cells = envelope(self.record, partition, json, bytes);
        let envelope = Piece { id: ENVELOPE_ID, part: Part::Value, members: &*ENVELOPE, cells };
        let pieces = value.into_iter().chain([envelope]).chain(key).collect();
        Ok(Pieces { pieces, typed_value: typed_value.map(|typed| (typed, decoding.hints)) })
    }

    fn is_json(&self) -> bool {
        self.value.as_ref().is_some_and(|typed| typed.codec.is_json())
    }

    /// A registered JSON schema may give its data no columns, and SQL should still see it.
    fn json_in_frame(&self) -> Cell<'_> {
        let typed = self.value.as_ref().filter(|_| self.is_json());
        typed.and_then(|typed| std::str::from_utf8(typed.data).ok()).map(Cell::text).unwrap_or_default()
    }
}

fn piece<'a>(
    typed: Option<&'a Typed<'a>>,
    part: Part,
    decoding: &mut Decoding,
) -> Result<Option<Piece<'a>>, Unconvertible> {
    let Some(Typed { codec, data, declared, .. }) = typed else { return Ok(None) };
    let refusal = |invalid| Unconvertible { part, invalid };
    let Some(mut cells) = codec.decode(data, decoding).map_err(refusal)? else { return Ok(None) };
    if let Some(declared) = declared.as_ref().filter(|declared| declared.members != codec.members) {
        cells = project(cells, &codec.members, &declared.members, &mut decoding.budget).map_err(refusal)?;
        decoding.is_lossy = true;
    }
    let codec = declared.as_ref().unwrap_or(codec);
    Ok(Some(Piece { id: codec.id, part, members: &codec.members, cells }))
}

fn envelope<'a>(record: &'a Record, partition: i32, json: Cell<'a>, bytes: Cell<'a>) -> Vec<Cell<'a>> {
    let nullable = |bytes: Option<&'a [u8]>| bytes.map(Cell::bytes).unwrap_or_default();
    let headers = record.headers.iter();
    let headers = headers
        .map(|(key, value)| Cell::Struct(vec![Cell::Text(String::from_utf8_lossy(key)), nullable(value.as_deref())]));
    vec![
        json,
        bytes,
        Cell::Int(partition.into()),
        Cell::Int(record.offset),
        Cell::Int(column_timestamp(record.timestamp) * 1000),
        nullable(record.key.as_deref()),
        Cell::List(headers.collect()),
        Cell::Bool(record.value.is_none()),
    ]
}
