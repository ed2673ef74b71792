//! The columns that a table needs for the records that it is given.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use wadi_protocol::records::Record;
use wadi_schema::Invalid;

use crate::codec::Codecs;
use crate::evolve::{Widening, extend, leaves};
use crate::layout::Layout;
use crate::limits::{REMEMBERED_MAX, TABLE_COLUMNS_MAX};
use crate::pieces::{ENVELOPE, Piece, Reading};
use crate::{Part, Schemas, Unconvertible};

/// A table's columns, which only grow. Those that it had keep their places and their metadata.
pub struct Columns {
    layout: Layout,
    codecs: Codecs,
    /// By the ids of a record's pieces. Finding that a table is full takes far longer than reading a record.
    refused: HashMap<Vec<u64>, Unconvertible>,
    metadata: HashMap<String, String>,
    widening: Widening,
}

impl Columns {
    /// `table` is `None` if there is none yet.
    pub fn new(table: Option<&Schema>, widening: Widening) -> Self {
        let (columns, metadata) = table.map(|table| (table.fields.clone(), table.metadata.clone())).unwrap_or_default();
        Self { layout: Layout::new(columns), codecs: Codecs::default(), refused: HashMap::new(), metadata, widening }
    }

    /// Makes room for a record. True if that changed the columns. An error changes nothing.
    pub fn admit(&mut self, record: &Record, schemas: &Schemas) -> Result<bool, Unconvertible> {
        let reading = Reading::new(record, schemas, &mut self.codecs)?;
        let pieces = reading.pieces(0, false)?.pieces;
        if self.layout.covers(&pieces)? {
            return Ok(false);
        }
        let ids: Vec<u64> = pieces.iter().map(|piece| piece.id).collect();
        if let Some(reason) = self.refused.get(&ids) {
            return Err(reason.clone());
        }
        if self.refused.len() >= REMEMBERED_MAX {
            self.refused.clear();
        }
        let mut layout = self.grown(&pieces).inspect_err(|reason| drop(self.refused.insert(ids, reason.clone())))?;
        if !layout.covers(&pieces)? {
            return Err(refusal("its fields can't be told from the table's other columns"));
        }
        self.layout = layout;
        Ok(true)
    }

    /// It has Kafka's columns even if no record was admitted.
    pub fn schema(&self) -> SchemaRef {
        let columns = extend(&self.layout.columns, &*ENVELOPE, &[], self.widening);
        Arc::new(Schema::new_with_metadata(columns, self.metadata.clone()))
    }

    fn grown(&self, pieces: &[Piece<'_>]) -> Result<Layout, Unconvertible> {
        let columns = pieces.iter().fold(self.layout.columns.clone(), |columns, piece| {
            extend(&columns, piece.members, &[piece.cells.as_slice()], self.widening)
        });
        // Kafka's own always find room, so that a full table still takes a record as bytes.
        let is_typed = pieces.len() > 1;
        if is_typed && columns.iter().map(|column| leaves(column.data_type())).sum::<usize>() > TABLE_COLUMNS_MAX {
            return Err(refusal(format_args!("the table would have more than {TABLE_COLUMNS_MAX} columns")));
        }
        Ok(Layout::new(columns))
    }
}

fn refusal(problem: impl Display) -> Unconvertible {
    Unconvertible { part: Part::Value, invalid: Invalid::new(problem) }
}
