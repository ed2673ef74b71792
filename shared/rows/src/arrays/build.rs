//! Collects one column's cells into an array.

use std::mem::{replace, take};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, StructArray, TimestampMicrosecondArray, new_null_array,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use crate::cell::Cell;

/// About what a value takes besides its text, and also a null.
pub const SLOT_BYTES: usize = 8;

pub struct Builder {
    data_type: DataType,
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    /// With the length of each value.
    Bytes(Vec<usize>, Vec<u8>),
    List(Vec<usize>, Box<Builder>),
    Struct(Vec<Builder>),
    /// A type that no schema gives, in a column that an outside engine added.
    Nulls,
}

impl Builder {
    pub fn new(data_type: &DataType) -> Self {
        let values = match data_type {
            DataType::Boolean => Values::Bool(Vec::new()),
            DataType::Int32 | DataType::Int64 | DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Values::Int(Vec::new())
            }
            DataType::Float32 | DataType::Float64 => Values::Float(Vec::new()),
            DataType::Decimal128(..) => Values::Decimal(Vec::new()),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => {
                Values::Bytes(Vec::new(), Vec::new())
            }
            DataType::List(inner) | DataType::Map(inner, _) => {
                Values::List(Vec::new(), Box::new(Self::new(inner.data_type())))
            }
            DataType::Struct(fields) => {
                Values::Struct(fields.iter().map(|field| Self::new(field.data_type())).collect())
            }
            _ => Values::Nulls,
        };
        Self { data_type: data_type.clone(), nulls: NullBufferBuilder::new(0), values }
    }

    /// Gives about the bytes that it took.
    pub fn append(&mut self, cell: &Cell<'_>) -> usize {
        self.nulls.append(!cell.is_null());
        match &mut self.values {
            Values::Bool(values) => values.push(matches!(cell, Cell::Bool(true))),
            Values::Int(values) => values.push(cell.as_int().unwrap_or(0)),
            Values::Float(values) => values.push(if let Cell::Float(value) = cell { *value } else { 0.0 }),
            Values::Decimal(values) => values.push(if let Cell::Decimal(value) = cell { *value } else { 0 }),
            Values::Bytes(lengths, data) => {
                let bytes = cell.as_bytes().unwrap_or_default();
                lengths.push(bytes.len());
                data.extend_from_slice(bytes);
                return SLOT_BYTES + bytes.len();
            }
            Values::List(lengths, items) => {
                lengths.push(cell.children().len());
                return SLOT_BYTES + cell.children().iter().map(|item| items.append(item)).sum::<usize>();
            }
            Values::Struct(fields) => {
                let cells = cell.children().iter().chain(std::iter::repeat(&Cell::Null));
                return fields.iter_mut().zip(cells).map(|(field, cell)| field.append(cell)).sum();
            }
            Values::Nulls => {}
        }
        SLOT_BYTES
    }

    /// Leaves the builder empty.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let length = self.nulls.len();
        let nulls = replace(&mut self.nulls, NullBufferBuilder::new(0)).finish();
        let narrow = |values: &mut Vec<i64>| take(values).into_iter().map(|value| value as i32).collect();
        let offsets = |lengths: &mut Vec<usize>| OffsetBuffer::<i32>::from_lengths(take(lengths));
        Ok(match (&mut self.values, &self.data_type) {
            (Values::Bool(values), _) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            (Values::Int(values), DataType::Int32) => Arc::new(Int32Array::new(narrow(values), nulls)),
            (Values::Int(values), DataType::Date32) => Arc::new(Date32Array::new(narrow(values), nulls)),
            (Values::Int(values), DataType::Int64) => Arc::new(Int64Array::new(take(values).into(), nulls)),
            (Values::Int(values), timestamp) => {
                Arc::new(TimestampMicrosecondArray::new(take(values).into(), nulls).with_data_type(timestamp.clone()))
            }
            (Values::Float(values), DataType::Float32) => {
                Arc::new(Float32Array::new(take(values).into_iter().map(|value| value as f32).collect(), nulls))
            }
            (Values::Float(values), _) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            (Values::Decimal(values), decimal) => {
                Arc::new(Decimal128Array::new(take(values).into(), nulls).with_data_type(decimal.clone()))
            }
            (Values::Bytes(lengths, data), data_type) => {
                arrow_cast::cast(&BinaryArray::try_new(offsets(lengths), take(data).into(), nulls)?, data_type)?
            }
            (Values::List(lengths, items), DataType::List(element)) => {
                Arc::new(ListArray::try_new(element.clone(), offsets(lengths), items.finish()?, nulls)?)
            }
            (Values::List(lengths, items), DataType::Map(entry, is_sorted)) => {
                let entries = items.finish()?.as_struct().clone();
                Arc::new(MapArray::try_new(entry.clone(), offsets(lengths), entries, nulls, *is_sorted)?)
            }
            (Values::Struct(builders), DataType::Struct(fields)) => {
                let arrays = builders.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields.clone(), arrays, nulls)?)
            }
            (_, other) => new_null_array(other, length),
        })
    }
}
