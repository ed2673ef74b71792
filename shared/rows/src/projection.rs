//! An Avro container file brings a schema that nobody registered. It fills the topic's columns and adds none.

use std::collections::HashMap;

use wadi_schema::Invalid;

use crate::cell::Cell;
use crate::limits::Budget;
use crate::shape::{Member, Shape};

/// A cell for each of `to`, which is null if `from` has none of that name that it can hold.
pub fn project<'a>(
    cells: Vec<Cell<'a>>,
    from: &[Member],
    to: &[Member],
    budget: &mut Budget,
) -> Result<Vec<Cell<'a>>, Invalid> {
    budget.spend(to.len())?;
    let mut named: HashMap<_, _> = from.iter().zip(cells).map(|(own, cell)| (&own.name, (cell, &own.shape))).collect();
    let cell = |member: &Member| match named.remove(&member.name) {
        Some((cell, shape)) => reshape(cell, shape, &member.shape, budget),
        None => Ok(Cell::Null),
    };
    to.iter().map(cell).collect()
}

fn reshape<'a>(cell: Cell<'a>, from: &Shape, to: &Shape, budget: &mut Budget) -> Result<Cell<'a>, Invalid> {
    Ok(match (cell, from, to) {
        (Cell::Null, ..) => Cell::Null,
        (Cell::Struct(cells), Shape::Struct(from), Shape::Struct(to)) => {
            Cell::Struct(project(cells, from, to, budget)?)
        }
        (Cell::List(items), Shape::List(from), Shape::List(to)) => {
            Cell::List(items.into_iter().map(|item| reshape(item, from, to, budget)).collect::<Result<_, _>>()?)
        }
        (Cell::List(mut entries), Shape::Map(_, from), Shape::Map(_, to)) => {
            for entry in &mut entries {
                if let Cell::Struct(pair) = entry
                    && let [_, value] = pair.as_mut_slice()
                {
                    *value = reshape(std::mem::take(value), from, to, budget)?;
                }
            }
            Cell::List(entries)
        }
        (cell, Shape::Int, Shape::Long) | (cell, Shape::Float, Shape::Double) => cell,
        (cell, ..) if from == to => cell,
        _ => Cell::Null,
    })
}
