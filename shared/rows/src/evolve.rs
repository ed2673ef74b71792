//! Finds each field its column, and adds or widens columns where there is none.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};

use crate::cell::Cell;
use crate::names::{PLACEHOLDER, SIBLING_MARK};
use crate::shape::{Member, Presence, Shape};

/// Whether a table can turn an int column into a long one, a float into a double, and give a decimal more digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Widening {
    InPlace,
    /// The wider type gets a sibling column.
    Never,
}

/// A struct suits any struct, since its fields get siblings of their own.
fn suits(column: &DataType, shape: &Shape, widening: Widening) -> bool {
    let widens = widening == Widening::InPlace;
    match (shape, column) {
        (Shape::Bool, DataType::Boolean)
        | (Shape::Int, DataType::Int32 | DataType::Int64)
        | (Shape::Long, DataType::Int64)
        | (Shape::Float, DataType::Float32 | DataType::Float64)
        | (Shape::Double, DataType::Float64)
        | (Shape::Date, DataType::Date32)
        | (Shape::Timestamp, DataType::Timestamp(TimeUnit::Microsecond, _))
        | (Shape::Text, DataType::Utf8 | DataType::LargeUtf8)
        | (Shape::Bytes, DataType::Binary | DataType::LargeBinary)
        | (Shape::Struct(_), DataType::Struct(_)) => true,
        (Shape::Long, DataType::Int32) | (Shape::Double, DataType::Float32) => widens,
        (Shape::Decimal { precision, scale }, DataType::Decimal128(digits, places)) => {
            i16::from(*scale) == i16::from(*places) && (widens || precision <= digits)
        }
        (Shape::List(item), DataType::List(element)) => suits(element.data_type(), item, widening),
        (Shape::Map(key, value), DataType::Map(entries, _)) => entry_fields(entries).is_some_and(|(keys, values)| {
            suits(keys.data_type(), key, Widening::Never) && suits(values.data_type(), value, widening)
        }),
        _ => false,
    }
}

pub fn entry_fields(entries: &Field) -> Option<(&FieldRef, &FieldRef)> {
    match entries.data_type() {
        DataType::Struct(fields) if fields.len() == 2 => Some((&fields[0], &fields[1])),
        _ => None,
    }
}

pub enum Seat {
    Column(usize),
    /// The name that its column would have.
    Free(String),
}

/// Seats the members of one struct, in order.
pub struct Seating {
    /// By name in lower case, since engines ignore case.
    positions: HashMap<String, usize>,
    taken: HashSet<usize>,
    own_names: HashSet<String>,
    widening: Widening,
}

impl Seating {
    pub fn new(columns: &[FieldRef], members: &[Member], widening: Widening) -> Self {
        let positions = columns.iter().map(|column| column.name().to_lowercase()).zip(0..).collect();
        let own = members.iter().filter(|member| !member.is_renamed);
        let own_names = own.map(|member| member.name.to_lowercase()).collect();
        Self { positions, taken: HashSet::new(), own_names, widening }
    }

    /// The first of `NAME`, `NAME__TYPE`, `NAME__TYPE_2` and so on that suits the member or is free.
    pub fn seat(&mut self, columns: &[FieldRef], member: &Member) -> Seat {
        let mut attempt = 0;
        loop {
            let name = match attempt {
                0 => member.name.clone(),
                1 => format!("{}{SIBLING_MARK}{}", member.name, member.shape.label()),
                _ => format!("{}{SIBLING_MARK}{}_{attempt}", member.name, member.shape.label()),
            };
            let lower = name.to_lowercase();
            let is_anothers = (attempt > 0 || member.is_renamed) && self.own_names.contains(&lower);
            attempt += 1;
            match self.positions.get(&lower) {
                _ if is_anothers => {}
                None => return Seat::Free(name),
                Some(&at) => {
                    let column = &columns[at];
                    if *column.name() == name
                        && suits(column.data_type(), &member.shape, self.widening)
                        && self.taken.insert(at)
                    {
                        return Seat::Column(at);
                    }
                }
            }
        }
    }
}

/// `columns` with what `members` need. `rows` hold the members' cells, and decide on the columns that come on demand.
pub fn extend(columns: &Fields, members: &[Member], rows: &[&[Cell<'_>]], widening: Widening) -> Fields {
    let mut columns: Vec<FieldRef> = columns.iter().cloned().collect();
    let mut seating = Seating::new(&columns, members, widening);
    for (position, member) in members.iter().enumerate() {
        let cells: Vec<_> = rows.iter().filter_map(|row| row.get(position)).filter(|cell| !cell.is_null()).collect();
        match seating.seat(&columns, member) {
            Seat::Column(at) => columns[at] = extended(&columns[at], &member.shape, &cells, widening),
            Seat::Free(_) if member.presence == Presence::OnDemand && cells.is_empty() => {}
            Seat::Free(name) => {
                seating.positions.insert(name.to_lowercase(), columns.len());
                seating.taken.insert(columns.len());
                let bare = Field::new(name, bare_type(&member.shape), member.presence != Presence::Required);
                columns.push(extended(&bare, &member.shape, &cells, widening));
            }
        }
    }
    columns.into()
}

/// Its structs have no fields yet.
fn bare_type(shape: &Shape) -> DataType {
    match shape {
        Shape::Bool => DataType::Boolean,
        Shape::Int => DataType::Int32,
        Shape::Long => DataType::Int64,
        Shape::Float => DataType::Float32,
        Shape::Double => DataType::Float64,
        Shape::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        Shape::Date => DataType::Date32,
        Shape::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        Shape::Text => DataType::Utf8,
        Shape::Bytes => DataType::Binary,
        Shape::List(item) => DataType::List(Arc::new(Field::new("element", bare_type(item), true))),
        Shape::Map(key, value) => {
            let pair = vec![Field::new("key", bare_type(key), false), Field::new("value", bare_type(value), true)];
            DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(pair.into()), false)), false)
        }
        Shape::Struct(_) => DataType::Struct(Fields::empty()),
    }
}

fn retyped(column: &Field, data_type: DataType) -> FieldRef {
    Arc::new(column.clone().with_data_type(data_type))
}

/// `column` suits `shape`.
fn extended(column: &Field, shape: &Shape, cells: &[&Cell<'_>], widening: Widening) -> FieldRef {
    let items = || cells.iter().flat_map(|cell| cell.children());
    let data_type = match (shape, column.data_type()) {
        (Shape::Long, _) => DataType::Int64,
        (Shape::Double, _) => DataType::Float64,
        (Shape::Decimal { precision, .. }, DataType::Decimal128(digits, places)) => {
            DataType::Decimal128(*precision.max(digits), *places)
        }
        (Shape::List(item), DataType::List(element)) => {
            DataType::List(extended(element, item, &items().collect::<Vec<_>>(), widening))
        }
        (Shape::Map(_, value), DataType::Map(entries, is_sorted))
            if let Some((keys, values)) = entry_fields(entries) =>
        {
            let cells: Vec<_> = items().filter_map(|entry| entry.children().get(1)).collect();
            let pair = vec![keys.clone(), extended(values, value, &cells, widening)];
            DataType::Map(retyped(entries, DataType::Struct(pair.into())), *is_sorted)
        }
        (Shape::Struct(members), DataType::Struct(fields)) => {
            let rows: Vec<_> = cells.iter().map(|cell| cell.children()).collect();
            let fields = extend(fields, members, &rows, widening);
            let placeholder = || vec![Field::new(PLACEHOLDER, DataType::Boolean, true)].into();
            DataType::Struct(if fields.is_empty() { placeholder() } else { fields })
        }
        (_, unchanged) => unchanged.clone(),
    };
    retyped(column, data_type)
}

/// How many of Parquet's columns a type has.
pub fn leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        DataType::List(inner) | DataType::Map(inner, _) => leaves(inner.data_type()),
        _ => 1,
    }
}
