//! One cell of an array that Parquet's reader gave.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use arrow_schema::{DataType, TimeUnit};

use crate::cell::Cell;

/// It knows more types than we write, for the files of outside engines. Any other reads as null.
pub fn cell_at(array: &dyn Array, row: usize) -> Cell<'_> {
    match array.data_type() {
        _ if array.is_null(row) => Cell::Null,
        DataType::Boolean => Cell::Bool(array.as_boolean().value(row)),
        DataType::Int8 => Cell::Int(array.as_primitive::<Int8Type>().value(row).into()),
        DataType::Int16 => Cell::Int(array.as_primitive::<Int16Type>().value(row).into()),
        DataType::Int32 => Cell::Int(array.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => Cell::Int(array.as_primitive::<Int64Type>().value(row)),
        DataType::Date32 => Cell::Int(array.as_primitive::<Date32Type>().value(row).into()),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            Cell::Int(array.as_primitive::<TimestampMillisecondType>().value(row).saturating_mul(1000))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            Cell::Int(array.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            Cell::Int(array.as_primitive::<TimestampNanosecondType>().value(row).div_euclid(1000))
        }
        DataType::Float32 => Cell::Float(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => Cell::Float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(..) => Cell::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
        DataType::Utf8 => Cell::text(array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => Cell::text(array.as_string::<i64>().value(row)),
        DataType::Binary => Cell::bytes(array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => Cell::bytes(array.as_binary::<i64>().value(row)),
        DataType::FixedSizeBinary(_) => Cell::bytes(array.as_fixed_size_binary().value(row)),
        DataType::List(_) => {
            items(array.as_list::<i32>().values().as_ref(), array.as_list::<i32>().value_offsets(), row)
        }
        DataType::Map(..) => items(array.as_map().entries(), array.as_map().value_offsets(), row),
        DataType::Struct(_) => {
            Cell::Struct(array.as_struct().columns().iter().map(|field| cell_at(field.as_ref(), row)).collect())
        }
        _ => Cell::Null,
    }
}

fn items<'a>(values: &'a dyn Array, offsets: &[i32], row: usize) -> Cell<'a> {
    Cell::List((offsets[row]..offsets[row + 1]).map(|at| cell_at(values, at as usize)).collect())
}
