//! One set of columns, and where each schema's cells go in it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::Fields;

use crate::Unconvertible;
use crate::binding::Binding;
use crate::cell::Cell;
use crate::limits::{Budget, REMEMBERED_MAX};
use crate::pieces::Piece;
use crate::shape::Member;

pub struct Layout {
    pub columns: Fields,
    /// By the id of a codec.
    bindings: HashMap<u64, Option<Arc<Binding>>>,
}

impl Layout {
    pub fn new(columns: Fields) -> Self {
        Self { columns, bindings: HashMap::new() }
    }

    /// `None` if a column is missing.
    pub fn binding(&mut self, id: u64, members: &[Member]) -> Option<Arc<Binding>> {
        if self.bindings.len() > REMEMBERED_MAX {
            self.bindings.clear();
        }
        self.bindings.entry(id).or_insert_with(|| Binding::new(&self.columns, members).map(Arc::new)).clone()
    }

    /// Whether every cell has a column.
    pub fn covers(&mut self, pieces: &[Piece<'_>]) -> Result<bool, Unconvertible> {
        for Piece { id, part, members, cells } in pieces {
            let Some(binding) = self.binding(*id, members) else { return Ok(false) };
            let is_covered = binding.covers(cells, &mut Budget::default());
            if !is_covered.map_err(|invalid| Unconvertible { part: *part, invalid })? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A cell for each column, from pieces that are covered.
    pub fn row<'a>(&mut self, pieces: Vec<Piece<'a>>) -> Vec<Cell<'a>> {
        let mut row = vec![Cell::Null; self.columns.len()];
        for piece in pieces {
            if let Some(binding) = self.binding(piece.id, piece.members) {
                binding.place(piece.cells, &mut row);
            }
        }
        row
    }
}
