//! One schema's bytes as cells, and back.
//!
//! Decoding notes in hints what the cells don't show, such as a timestamp's nanoseconds, and encoding reads them in the
//! same order. Encoding gives the usual bytes for some cells; the writer checks whether they are the record's.
//! Stored files depend on plans, hints and encodings, so a change to any of them needs a new format version.

mod avro;
pub mod json;
mod protobuf;

use std::collections::HashMap;
use std::sync::Arc;

use wadi_schema::inside::avro::Avro;
use wadi_schema::inside::{Parsed, Reader, write_signed};
use wadi_schema::{Invalid, Schema, Source};

use crate::Part;
use crate::cell::Cell;
use crate::limits::{Budget, REMEMBERED_MAX};
use crate::names::{LONE_VALUE, TYPED_KEY};
use crate::shape::{Member, Shape};

/// Confluent's serializers write Avro's `bytes` without a length.
pub const BARE_BYTES: &str = "bare";
/// How many schemas are found by address, without comparing their texts.
const RECENT_MAX: usize = 32;

#[derive(Default)]
pub struct Decoding {
    pub budget: Budget,
    pub hints: Vec<u8>,
    pub wants_hints: bool,
    /// The row must keep the whole value, as some of it is in no cell and no hint.
    pub is_lossy: bool,
}

impl Decoding {
    /// The cells leave something out, or hide it from an erasure's search. Only with hints can the record be rebuilt.
    fn shown_in_part(&mut self, is_so: bool) {
        self.is_lossy |= is_so && !self.wants_hints;
    }

    /// The nanoseconds that a timestamp's column drops.
    fn hint_nanos(&mut self, nanos: i64) {
        self.shown_in_part(nanos != 0);
        self.hint(nanos);
    }

    fn hint(&mut self, number: i64) {
        write_signed(number, &mut self.hints);
    }

    fn hint_bytes(&mut self, bytes: &[u8]) {
        if self.wants_hints {
            write_bytes(bytes, &mut self.hints);
        }
    }
}

/// As Avro does, with the length first.
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_signed(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn time_out_of_range() -> Invalid {
    Invalid::new("the time does not fit 64 bits as microseconds")
}

enum Plan {
    BareBytes,
    Avro(Avro),
    Protobuf(protobuf::Plan),
    Json(json::Plan),
}

pub struct Codec {
    /// Unique among those of one [`Codecs`], and never 0.
    pub id: u64,
    pub source: Arc<Source>,
    /// A Protobuf message's full name, [`BARE_BYTES`], or nothing.
    pub variant: String,
    /// The top-level columns.
    pub members: Vec<Member>,
    shape: Shape,
    /// The members are the fields of `shape`, and not one column that holds it.
    is_spread: bool,
    /// So its rows also keep their whole values.
    pub has_ambiguous_names: bool,
    plan: Plan,
}

impl Codec {
    pub fn new(id: u64, schema: &Schema, variant: &str, part: Part) -> Result<Self, Invalid> {
        let (plan, shape) = match schema.parsed() {
            Parsed::Avro(_) if variant == BARE_BYTES => (Plan::BareBytes, Shape::Bytes),
            Parsed::Avro(avro) => (Plan::Avro(avro.clone()), avro::shape(avro)?),
            Parsed::Json(json) => json::plan(json).map(|(plan, shape)| (Plan::Json(plan), shape))?,
            Parsed::Protobuf(file) => {
                let message = file.message_named(variant).ok_or_else(|| Invalid::new("its message is not defined"))?;
                protobuf::plan(&message).map(|(plan, shape)| (Plan::Protobuf(plan), shape))?
            }
        };
        let (members, is_spread) = match (&shape, part) {
            (Shape::Struct(members), Part::Value) => (members.iter().map(Member::at_top_level).collect(), true),
            (_, Part::Value) => (vec![Member::new(LONE_VALUE, shape.clone())], false),
            (_, Part::Key) => (vec![Member::new(TYPED_KEY, shape.clone())], false),
        };
        let (source, has_ambiguous_names) = (schema.source().clone(), shape.has_ambiguous_names());
        Ok(Self { id, source, variant: variant.to_owned(), members, shape, is_spread, has_ambiguous_names, plan })
    }

    pub fn is_json(&self) -> bool {
        matches!(self.plan, Plan::Json(_))
    }

    /// The members' cells, or `None` if the schema gives this data no columns. The data is well formed.
    pub fn decode<'a>(&'a self, data: &'a [u8], decoding: &mut Decoding) -> Result<Option<Vec<Cell<'a>>>, Invalid> {
        decoding.shown_in_part(self.has_ambiguous_names);
        let cell = match &self.plan {
            Plan::BareBytes => Some(Cell::bytes(data)),
            Plan::Avro(avro) => Some(avro::decode(avro, &self.shape, data, decoding)?),
            Plan::Protobuf(plan) => Some(protobuf::decode(plan, data, decoding)?),
            Plan::Json(plan) => json::decode(plan, data, decoding)?,
        };
        Ok(cell.map(|cell| match cell {
            Cell::Struct(cells) if self.is_spread => cells,
            whole => vec![whole],
        }))
    }

    /// `None` if the cells and hints are not those of some data.
    pub fn encode(&self, mut cells: Vec<Cell<'_>>, hints: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let cell = if self.is_spread { Cell::Struct(cells) } else { cells.pop()? };
        let hints = &mut Reader(hints);
        match &self.plan {
            Plan::BareBytes => cell.as_bytes().map(|bytes| out.extend_from_slice(bytes)),
            Plan::Avro(avro) => avro::encode(avro, &self.shape, &cell, hints, out),
            Plan::Protobuf(plan) => protobuf::encode(plan, &cell, hints, out),
            Plan::Json(_) => json::encode(&cell, hints, out),
        }
    }
}

type Made = Result<Arc<Codec>, Invalid>;

/// The codecs of the schemas that were used lately.
#[derive(Default)]
pub struct Codecs {
    recent: Vec<(Arc<Source>, Part, Arc<Codec>)>,
    by_text: HashMap<(Arc<Source>, String, Part), Made>,
    last_id: u64,
}

impl Codecs {
    pub fn of(&mut self, schema: &Schema, variant: &str, part: Part) -> Made {
        let is_same = |(source, its_part, codec): &&(Arc<Source>, Part, Arc<Codec>)| {
            Arc::ptr_eq(source, schema.source()) && *its_part == part && codec.variant == variant
        };
        if let Some((.., codec)) = self.recent.iter().find(is_same) {
            return Ok(codec.clone());
        }
        let codec = self.remember(schema.source(), variant, part, || Ok(schema.clone()))?;
        self.recent.truncate(RECENT_MAX - 1);
        self.recent.insert(0, (schema.source().clone(), part, codec.clone()));
        Ok(codec)
    }

    /// Parses the schema only if it is new.
    pub fn of_stored_value(&mut self, source: &Source, variant: &str) -> Made {
        self.remember(&Arc::new(source.clone()), variant, Part::Value, || source.parse().map_err(Invalid::new))
    }

    fn remember(
        &mut self,
        source: &Arc<Source>,
        variant: &str,
        part: Part,
        schema: impl FnOnce() -> Result<Schema, Invalid>,
    ) -> Made {
        if self.by_text.len() >= REMEMBERED_MAX {
            self.by_text.clear();
        }
        self.last_id += 1;
        let id = self.last_id;
        let make = || Codec::new(id, &schema()?, variant, part).map(Arc::new);
        self.by_text.entry((source.clone(), variant.to_owned(), part)).or_insert_with(make).clone()
    }
}
