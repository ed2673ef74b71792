//! How a table's columns may change, which is the same in every format.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};

use crate::Format;

/// Schemas are stored as JSON, whose parsers have limits of their own.
const DEPTH_MAX: usize = 32;

pub fn list_of(element: Field) -> DataType {
    DataType::List(Arc::new(element.with_name("element")))
}

pub fn map_of(key: Field, value: Field) -> DataType {
    let pair = vec![key.with_name("key").with_nullable(false), value.with_name("value")];
    DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
}

/// A struct's fields, a list's element, or a map's key and value.
pub fn children(data_type: &DataType) -> Option<Fields> {
    match data_type {
        DataType::Struct(fields) => Some(fields.clone()),
        DataType::List(element) | DataType::LargeList(element) => Some(vec![element.clone()].into()),
        DataType::Map(pair, _) => children(pair.data_type()).filter(|pair| pair.len() == 2),
        _ => None,
    }
}

fn with_children(data_type: &DataType, children: Vec<Field>) -> DataType {
    match (data_type, &children[..]) {
        (DataType::List(_) | DataType::LargeList(_), [element]) => list_of(element.clone()),
        (DataType::Map(..), [key, value]) => map_of(key.clone(), value.clone()),
        _ => DataType::Struct(children.into()),
    }
}

/// One of Arrow's several spellings of each type.
pub fn usual(field: &Field) -> Field {
    let data_type = match (field.data_type(), children(field.data_type())) {
        (nested, Some(children)) => with_children(nested, children.iter().map(|child| usual(child)).collect()),
        (DataType::LargeUtf8 | DataType::Utf8View, _) => DataType::Utf8,
        (DataType::LargeBinary | DataType::BinaryView, _) => DataType::Binary,
        (DataType::Timestamp(unit, Some(_)), _) => DataType::Timestamp(*unit, Some("+00:00".into())),
        (other, _) => other.clone(),
    };
    field.clone().with_data_type(data_type)
}

/// The columns of a table that has `existing` and can hold `wanted`. The error completes "the table … ".
pub fn evolved(format: Format, existing: &Fields, wanted: &Fields) -> Result<Fields, String> {
    let wanted: Result<Vec<_>, _> =
        wanted.iter().map(|field| storable(format, &usual(field), field.name(), 1)).collect();
    merged_fields(format, existing, &wanted?.into(), "").map(Fields::from)
}

fn storable(format: Format, field: &Field, path: &str, depth: usize) -> Result<Field, String> {
    use DataType::*;
    let data_type = match (field.data_type(), children(field.data_type())) {
        _ if depth > DEPTH_MAX => return Err(format!("can't hold {path:?}, which is over {DEPTH_MAX} levels deep")),
        (nested, Some(children)) if !children.is_empty() => {
            let child = |child: &Arc<Field>| storable(format, child, &format!("{path}.{}", child.name()), depth + 1);
            let children = children.iter().map(child).collect::<Result<Vec<_>, _>>()?;
            check_names(format, &children, &format!("{path}."))?;
            with_children(nested, children)
        }
        (Time64(TimeUnit::Microsecond), _) if format != Format::Iceberg => Int64,
        (FixedSizeBinary(_), _) if format != Format::Iceberg => Binary,
        (Decimal128(precision @ 1..=38, scale @ 0..), _) if scale.unsigned_abs() <= *precision => {
            Decimal128(*precision, *scale)
        }
        (
            leaf @ (Boolean
            | Int32
            | Int64
            | Float32
            | Float64
            | Date32
            | Utf8
            | Binary
            | FixedSizeBinary(1..)
            | Time64(TimeUnit::Microsecond)
            | Timestamp(TimeUnit::Microsecond, _)),
            _,
        ) => leaf.clone(),
        (other, _) => return Err(format!("can't hold the column {path:?} of type {other}")),
    };
    Ok(Field::new(field.name(), data_type, field.is_nullable()))
}

fn check_names(format: Format, fields: &[Field], path: &str) -> Result<(), String> {
    let mut seen = HashSet::new();
    let folded = |name: &String| if format == Format::Iceberg { name.clone() } else { name.to_lowercase() };
    match fields.iter().find(|field| field.name().is_empty() || !seen.insert(folded(field.name()))) {
        Some(field) => {
            let name = format!("{path}{}", field.name());
            Err(format!("can't hold the column {name:?}: its name is empty, or differs from another's by case at most"))
        }
        None => Ok(()),
    }
}

fn merged_fields(format: Format, existing: &Fields, wanted: &Fields, path: &str) -> Result<Vec<Field>, String> {
    let mut unmatched: HashMap<_, _> = wanted.iter().map(|field| (field.name(), field)).collect();
    let mut fields = Vec::new();
    for old in existing {
        fields.push(match unmatched.remove(old.name()) {
            Some(new) => merged(format, old, new, &format!("{path}{}", old.name()))?,
            None => Field::clone(old).with_nullable(true),
        });
    }
    // Older files lack a new column, so it is nullable unless the table is new too.
    let added = wanted.iter().filter(|field| unmatched.contains_key(field.name()));
    fields.extend(added.map(|field| Field::clone(field).with_nullable(field.is_nullable() || !existing.is_empty())));
    check_names(format, &fields, path).map(|()| fields)
}

fn merged(format: Format, old: &Field, new: &Field, path: &str) -> Result<Field, String> {
    use DataType::*;
    // Delta's readers may not follow a column that widens.
    let widens = format == Format::Iceberg;
    let data_type = match (old.data_type(), new.data_type()) {
        (nested @ Struct(_), Struct(_)) | (nested @ List(_), List(_)) | (nested @ Map(..), Map(..)) => {
            let [existing, wanted] = [old, new].map(|field| children(field.data_type()).unwrap_or_default());
            with_children(nested, merged_fields(format, &existing, &wanted, &format!("{path}."))?)
        }
        (Int64, Int32) => Int64,
        (Float64, Float32) => Float64,
        (Int32, Int64) if widens => Int64,
        (Float32, Float64) if widens => Float64,
        (Decimal128(one, scale), Decimal128(other, new_scale)) if scale == new_scale && (widens || other <= one) => {
            Decimal128(*one.max(other), *scale)
        }
        (same, wanted) if same == wanted => same.clone(),
        (found, wanted) => return Err(format!("has the column {path:?} as {found}, which can't become {wanted}")),
    };
    Ok(old.clone().with_data_type(data_type).with_nullable(old.is_nullable() || new.is_nullable()))
}
