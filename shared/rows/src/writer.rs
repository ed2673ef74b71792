//! Writes one Parquet file, a record at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;
use wadi_protocol::records::Record;

use crate::arrays::{Builder, SLOT_BYTES};
use crate::cell::Cell;
use crate::codec::{Codec, Codecs};
use crate::evolve::leaves;
use crate::exact::{Description, FORMAT_VERSION, Form, Note, StoredForm, Value};
use crate::footer::bounds_of;
use crate::layout::Layout;
use crate::limits::FOOTER_SCHEMA_BYTES_MAX;
use crate::pieces::{Pieces, Reading, Typed};
use crate::sink::Sink;
use crate::{Bounds, Error, Schemas, Unconvertible};

/// A row group is made of at least this many batches, so that it ends near its limit.
const BATCHES_PER_GROUP: usize = 8;
/// A batch has a cost for each column, so in a wide table this many rows' nulls do not count towards ending it.
const SPARSE_ROWS: usize = 128;

#[derive(Clone, Debug)]
pub struct Options {
    /// Keep what it takes to rebuild each record, byte for byte.
    pub exact: bool,
    /// About the size of a row group's records. It bounds the memory of writing and of reading.
    pub row_group_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { exact: false, row_group_bytes: 4 * 1024 * 1024 }
    }
}

/// Only `Written` changes the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Written,
    /// The record needs a file with the columns that [`crate::Columns::admit`] adds.
    NeedsColumns,
    /// Never for a record that is given without schemas.
    Refused(Unconvertible),
}

#[derive(Clone, Debug)]
pub struct Finished {
    pub bytes: Bytes,
    pub rows: u64,
    /// `None` without rows.
    pub bounds: Option<Bounds>,
    /// How many values are stored raw besides their columns.
    pub raw_rows: u64,
}

/// After an [`Error`] the file is no use.
pub struct FileWriter {
    pub(crate) layout: Layout,
    pub(crate) codecs: Codecs,
    pub(crate) sink: Sink,
    pub(crate) options: Options,
    pub(crate) forms: Vec<Form>,
    /// By the id of a codec.
    form_numbers: HashMap<u64, usize>,
    form_bytes: usize,
    /// One for each column, and in an exact file one for the notes.
    builders: Vec<Builder>,
    pending_bytes: usize,
    pending_rows: usize,
    /// What a row of nulls adds to the pending bytes.
    empty_row_bytes: usize,
    pub(crate) rows: u64,
    pub(crate) raw_rows: u64,
}

impl FileWriter {
    /// `table` has the file's columns, with the field ids that they are to have.
    pub fn new(table: SchemaRef, options: Options) -> Result<Self, Error> {
        let types = table.fields.iter().map(|column| column.data_type());
        Ok(Self {
            builders: types.chain(options.exact.then_some(&DataType::Binary)).map(Builder::new).collect(),
            sink: Sink::new(&table.fields, &options)?,
            layout: Layout::new(table.fields.clone()),
            codecs: Codecs::default(),
            options,
            forms: Vec::new(),
            form_numbers: HashMap::new(),
            form_bytes: 0,
            pending_bytes: 0,
            pending_rows: 0,
            empty_row_bytes: SLOT_BYTES * table.fields.iter().map(|column| leaves(column.data_type())).sum::<usize>(),
            rows: 0,
            raw_rows: 0,
        })
    }

    pub fn write(&mut self, partition: i32, record: &Record, schemas: &Schemas) -> Result<Outcome, Error> {
        let outcome = self.append(partition, record, schemas).unwrap_or_else(Outcome::Refused);
        let allowance = self.empty_row_bytes * self.pending_rows.min(SPARSE_ROWS);
        if self.pending_bytes >= self.options.row_group_bytes / BATCHES_PER_GROUP + allowance {
            self.flush()?;
        }
        Ok(outcome)
    }

    pub fn finish(mut self) -> Result<Finished, Error> {
        self.flush()?;
        let stored = |Form { codec, .. }: &Form| StoredForm {
            schema: codec.source.as_ref().clone(),
            variant: codec.variant.clone(),
        };
        let description = Description { version: FORMAT_VERSION, forms: self.forms.iter().map(stored).collect() };
        let (bytes, metadata) = self.sink.finish(&description)?;
        let bounds = metadata.row_groups().iter().filter_map(bounds_of).reduce(Bounds::join);
        Ok(Finished { bytes, rows: self.rows, bounds, raw_rows: self.raw_rows })
    }

    fn append(&mut self, partition: i32, record: &Record, schemas: &Schemas) -> Result<Outcome, Unconvertible> {
        let reading = Reading::new(record, schemas, &mut self.codecs)?;
        let Pieces { pieces, typed_value } = reading.pieces(partition, self.options.exact)?;
        if !self.layout.covers(&pieces)? {
            return Ok(Outcome::NeedsColumns);
        }
        let mut row = self.layout.row(pieces);
        self.pending_bytes +=
            self.builders.iter_mut().zip(&row).map(|(column, cell)| column.append(cell)).sum::<usize>();
        self.rows += 1;
        self.pending_rows += 1;
        if self.options.exact {
            let value = match (&typed_value, record.value.as_deref()) {
                (Some((typed, hints)), Some(whole)) => self.checked(typed, hints, &mut row, whole),
                _ => Value::InEnvelope,
            };
            let note = Note::new(record, value).to_bytes();
            self.pending_bytes += self.builders.last_mut().map_or(0, |notes| notes.append(&Cell::bytes(&note)));
        }
        Ok(Outcome::Written)
    }

    /// Rebuilds the value as a reader will, and keeps it raw if that gives other bytes.
    fn checked<'a>(&mut self, typed: &Typed<'a>, hints: &'a [u8], row: &mut [Cell<'_>], whole: &'a [u8]) -> Value<'a> {
        let prefix = typed.prefix;
        match self.form_number(&typed.codec) {
            Some(form) if self.forms[form].value(row, prefix, hints).as_deref() == Some(whole) => {
                Value::Formed { form, prefix, hints }
            }
            _ => {
                self.raw_rows += 1;
                Value::Raw(whole)
            }
        }
    }

    /// `None` if the footer is full, or the file lacks the schema's columns.
    pub(crate) fn form_number(&mut self, codec: &Arc<Codec>) -> Option<usize> {
        if let Some(number) = self.form_numbers.get(&codec.id) {
            return Some(*number);
        }
        let form_bytes = Some(self.form_bytes + codec.source.bytes()).filter(|sum| *sum <= FOOTER_SCHEMA_BYTES_MAX)?;
        let binding = self.layout.binding(codec.id, &codec.members)?;
        self.form_bytes = form_bytes;
        self.form_numbers.insert(codec.id, self.forms.len());
        self.forms.push(Form { codec: codec.clone(), binding });
        Some(self.forms.len() - 1)
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        self.pending_rows = 0;
        if std::mem::take(&mut self.pending_bytes) == 0 {
            return Ok(());
        }
        let arrays = self.builders.iter_mut().map(Builder::finish).collect::<Result<_, _>>();
        self.sink.write(arrays.map_err(|cause| Error::Columns(cause.to_string()))?)
    }
}
