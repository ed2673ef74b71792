//! Brings an older file's arrays to a table's present columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::evolve::entry_fields;

pub fn field_id(field: &Field) -> Option<&str> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY).map(String::as_str)
}

/// An array for each of `to`. Columns are found by id if both sides have ids, and otherwise by name.
pub fn conform_columns(
    from: &Fields,
    arrays: &[ArrayRef],
    rows: usize,
    to: &Fields,
) -> Result<Vec<ArrayRef>, ArrowError> {
    let have_ids = |fields: &Fields| fields.iter().all(|field| field_id(field).is_some());
    let is_by_id = have_ids(from) && have_ids(to);
    let identity = |field: &Field| field_id(field).filter(|_| is_by_id).unwrap_or(field.name()).to_lowercase();
    let present: HashMap<_, _> = from.iter().map(|field| identity(field)).zip(arrays).collect();
    let column = |field: &Arc<Field>| match present.get(&identity(field)) {
        Some(array) => conform(array, field.data_type())
            .map_err(|cause| ArrowError::SchemaError(format!("column {}: {cause}", field.name()))),
        None => Ok(new_null_array(field.data_type(), rows)),
    };
    to.iter().map(column).collect()
}

fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (DataType::Struct(from), DataType::Struct(fields)) => {
            let arrays = conform_columns(from, array.as_struct().columns(), array.len(), fields)?;
            Arc::new(StructArray::try_new(fields.clone(), arrays, nulls)?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            let items = conform(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) if let Some((key, value)) = entry_fields(entry) => {
            let map = array.as_map();
            let pair = vec![conform(map.keys(), key.data_type())?, conform(map.values(), value.data_type())?];
            let entries = StructArray::try_new(vec![key.clone(), value.clone()].into(), pair, None)?;
            Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, *is_sorted)?)
        }
        // A value that does not fit must be an error, and not a null.
        _ => cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}

/// About the bytes of the records that an array came from. Nulls count only in lists, where they have no other bound.
pub fn weight(array: &dyn Array) -> usize {
    fn measure(array: &dyn Array, is_listed: bool) -> usize {
        let slots = if is_listed { array.len() } else { array.len() - array.null_count() };
        match array.data_type() {
            DataType::Struct(_) => {
                array.as_struct().columns().iter().map(|field| measure(field.as_ref(), is_listed)).sum()
            }
            DataType::List(_) => slots + measure(array.as_list::<i32>().values().as_ref(), true),
            DataType::Map(..) => slots + measure(array.as_map().entries(), true),
            DataType::Utf8 => slots + array.as_string::<i32>().value_data().len(),
            DataType::LargeUtf8 => slots + array.as_string::<i64>().value_data().len(),
            DataType::Binary => slots + array.as_binary::<i32>().value_data().len(),
            DataType::LargeBinary => slots + array.as_binary::<i64>().value_data().len(),
            DataType::Boolean => slots,
            _ => slots * 4,
        }
    }
    measure(array, false)
}

/// Whether cells lie in the same places in both, and mean the same.
fn is_alike(a: &DataType, b: &DataType) -> bool {
    match (a, b) {
        (DataType::Struct(a), DataType::Struct(b)) => a.len() == b.len() && are_alike(a, b),
        (DataType::List(a), DataType::List(b)) => is_alike(a.data_type(), b.data_type()),
        (DataType::Map(a, _), DataType::Map(b, _)) => entry_fields(a).zip(entry_fields(b)).is_some_and(|(a, b)| {
            is_alike(a.0.data_type(), b.0.data_type()) && is_alike(a.1.data_type(), b.1.data_type())
        }),
        (DataType::Timestamp(a, _), DataType::Timestamp(b, _)) => a == b,
        (DataType::Binary, DataType::LargeBinary) | (DataType::Utf8, DataType::LargeUtf8) => true,
        _ => a == b,
    }
}

/// As far as the shorter goes.
pub fn are_alike(a: &Fields, b: &Fields) -> bool {
    a.iter()
        .zip(b)
        .all(|(a, b)| a.name() == b.name() && field_id(a) == field_id(b) && is_alike(a.data_type(), b.data_type()))
}
