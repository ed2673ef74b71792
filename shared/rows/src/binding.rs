//! Moves cells between a schema's order and a table's.

use arrow_schema::{DataType, Fields};
use wadi_schema::Invalid;

use crate::cell::Cell;
use crate::evolve::{Seat, Seating, Widening, entry_fields, leaves};
use crate::limits::Budget;
use crate::shape::{Member, Presence, Shape};

/// For each member of a struct, its column.
pub struct Binding(Vec<Option<(usize, Nested)>>);

enum Nested {
    Leaf,
    /// With the count of the item's Parquet columns.
    List(Box<Nested>, usize),
    /// With the count of the column's fields.
    Struct(Binding, usize),
}

impl Binding {
    /// `None` if a column is missing.
    pub fn new(columns: &Fields, members: &[Member]) -> Option<Self> {
        let mut seating = Seating::new(columns, members, Widening::Never);
        let slot = |member: &Member| match seating.seat(columns, member) {
            Seat::Column(at) => Some(Some((at, Nested::new(columns[at].data_type(), &member.shape)?))),
            Seat::Free(_) => (member.presence == Presence::OnDemand).then_some(None),
        };
        members.iter().map(slot).collect::<Option<_>>().map(Self)
    }

    /// Whether every cell has a column. A list's items count with all of their columns, null or not.
    pub fn covers(&self, cells: &[Cell<'_>], budget: &mut Budget) -> Result<bool, Invalid> {
        for (cell, slot) in cells.iter().zip(&self.0) {
            let is_covered = match slot {
                Some((_, nested)) => nested.covers(cell, budget)?,
                None => cell.is_null(),
            };
            if !is_covered {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn place<'a>(&self, cells: Vec<Cell<'a>>, row: &mut [Cell<'a>]) {
        for (cell, slot) in cells.into_iter().zip(&self.0) {
            if let Some((at, nested)) = slot {
                row[*at] = nested.place(cell);
            }
        }
    }

    /// Takes the members' cells out of a row.
    pub fn lift<'a>(&self, row: &mut [Cell<'a>]) -> Vec<Cell<'a>> {
        let mut take = |(at, nested): &(usize, Nested)| Some(nested.lift(std::mem::take(row.get_mut(*at)?)));
        self.0.iter().map(|slot| slot.as_ref().and_then(&mut take).unwrap_or_default()).collect()
    }
}

impl Nested {
    fn new(column: &DataType, shape: &Shape) -> Option<Self> {
        Some(match (shape, column) {
            (Shape::Struct(members), DataType::Struct(fields)) => {
                Self::Struct(Binding::new(fields, members)?, fields.len())
            }
            (Shape::List(item), DataType::List(element)) => {
                Self::List(Box::new(Self::new(element.data_type(), item)?), leaves(column))
            }
            (Shape::Map(_, value), DataType::Map(entries, _)) => {
                let value = Self::new(entry_fields(entries)?.1.data_type(), value)?;
                let entry = Binding(vec![Some((0, Self::Leaf)), Some((1, value))]);
                Self::List(Box::new(Self::Struct(entry, 2)), leaves(column))
            }
            _ => Self::Leaf,
        })
    }

    fn covers(&self, cell: &Cell<'_>, budget: &mut Budget) -> Result<bool, Invalid> {
        match self {
            Self::Leaf => Ok(true),
            Self::Struct(binding, _) => binding.covers(cell.children(), budget),
            Self::List(item, leaves) => {
                budget.spend(cell.children().len().saturating_mul(*leaves))?;
                cell.children().iter().try_fold(true, |so_far, cell| Ok(so_far && item.covers(cell, budget)?))
            }
        }
    }

    fn place<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        match (self, cell) {
            (Self::List(item, _), Cell::List(items)) => {
                Cell::List(items.into_iter().map(|cell| item.place(cell)).collect())
            }
            (Self::Struct(binding, width), Cell::Struct(cells)) => {
                let mut row = vec![Cell::Null; *width];
                binding.place(cells, &mut row);
                Cell::Struct(row)
            }
            (_, cell) => cell,
        }
    }

    fn lift<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        match (self, cell) {
            (Self::List(item, _), Cell::List(items)) => {
                Cell::List(items.into_iter().map(|cell| item.lift(cell)).collect())
            }
            (Self::Struct(binding, _), Cell::Struct(mut row)) => Cell::Struct(binding.lift(&mut row)),
            (_, cell) => cell,
        }
    }
}
