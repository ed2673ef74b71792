//! The columns that a table needs for the records that it is given.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use wadi_protocol::records::Record;
use wadi_schema::Invalid;

use crate::codec::Codecs;
use crate::evolve::{Widening, extend, leaves};
use crate::layout::Layout;
use crate::limits::TABLE_COLUMNS_MAX;
use crate::pieces::{ENVELOPE, Piece, Reading};
use crate::{Part, Schemas, Unconvertible};

/// A table's columns, which only grow. Those that it had keep their places and their metadata.
pub struct Columns {
    pub(crate) layout: Layout,
    pub(crate) codecs: Codecs,
    metadata: HashMap<String, String>,
    widening: Widening,
}

impl Columns {
    /// `table` is `None` if there is none yet.
    pub fn new(table: Option<&Schema>, widening: Widening) -> Self {
        let (columns, metadata) = table.map(|table| (table.fields.clone(), table.metadata.clone())).unwrap_or_default();
        Self { layout: Layout::new(columns), codecs: Codecs::default(), metadata, widening }
    }

    /// Makes room for a record. True if that changed the columns. An error changes nothing.
    pub fn admit(&mut self, record: &Record, schemas: &Schemas) -> Result<bool, Unconvertible> {
        let reading = Reading::new(record, schemas, &mut self.codecs)?;
        self.admit_pieces(&reading.pieces(0, false)?.pieces)
    }

    /// It has Kafka's columns even if no record was admitted.
    pub fn schema(&self) -> SchemaRef {
        let columns = extend(&self.layout.columns, &*ENVELOPE, &[], self.widening);
        Arc::new(Schema::new_with_metadata(columns, self.metadata.clone()))
    }

    pub(crate) fn admit_pieces(&mut self, pieces: &[Piece<'_>]) -> Result<bool, Unconvertible> {
        if self.layout.covers(pieces)? {
            return Ok(false);
        }
        let columns = pieces.iter().fold(self.layout.columns.clone(), |columns, piece| {
            extend(&columns, piece.members, &[piece.cells.as_slice()], self.widening)
        });
        let refusal = |problem: String| Err(Unconvertible { part: Part::Value, invalid: Invalid::new(problem) });
        // Kafka's own always find room, so that a full table still takes a record as bytes.
        let is_typed = pieces.len() > 1;
        if is_typed && columns.iter().map(|column| leaves(column.data_type())).sum::<usize>() > TABLE_COLUMNS_MAX {
            return refusal(format!("the table would have more than {TABLE_COLUMNS_MAX} columns"));
        }
        let mut layout = Layout::new(columns);
        if !layout.covers(pieces)? {
            return refusal("its fields can't be told from the table's other columns".to_owned());
        }
        self.layout = layout;
        Ok(true)
    }
}
