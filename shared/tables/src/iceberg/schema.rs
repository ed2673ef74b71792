//! Iceberg's schemas and partition specs.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields};
use iceberg::arrow::{arrow_type_to_type, schema_to_arrow_schema, type_to_arrow_type};
use iceberg::spec::{
    ListType, Literal, MapType, NestedField, NestedFieldRef, PartitionSpecRef, Schema, Struct, StructType,
    TableMetadata, Transform, Type, UnboundPartitionField, UnboundPartitionSpec,
};
use iceberg::{Error, ErrorKind, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::Partitioning;
use crate::bounds::TIMESTAMP;
use crate::columns::{children, usual};

/// Iceberg counts partition fields from here.
const PARTITION_FIELD_ID_MIN: i32 = 1000;

pub fn to_arrow(schema: &Schema) -> Result<Fields> {
    Ok(schema_to_arrow_schema(schema)?.fields().iter().map(|field| usual(field)).collect())
}

/// Fields without an id get the next ones. The others keep what Arrow can't say, such as that they are UUIDs.
pub fn from_arrow(columns: &Fields, old: Option<&TableMetadata>) -> Result<Schema> {
    let mut last_id = old.map_or(0, TableMetadata::last_column_id);
    let old = old.map(|metadata| &**metadata.current_schema());
    let fields = nested_fields(columns, old, &mut last_id)?;
    let identifiers = old.into_iter().flat_map(|schema| schema.identifier_field_ids());
    Schema::builder().with_fields(fields).with_identifier_field_ids(identifiers).build()
}

fn nested_fields(fields: &Fields, old: Option<&Schema>, last_id: &mut i32) -> Result<Vec<NestedFieldRef>> {
    fields.iter().map(|field| nested_field(field, old, last_id).map(Arc::new)).collect()
}

fn nested_field(field: &Field, old: Option<&Schema>, last_id: &mut i32) -> Result<NestedField> {
    let known = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| old?.field_by_id(id.parse().ok()?));
    let id = known.map_or_else(
        || {
            *last_id += 1;
            *last_id
        },
        |known| known.id,
    );
    let is_unchanged = |known: &NestedField| {
        let as_arrow = type_to_arrow_type(&known.field_type).map(|it| usual(&Field::new("", it, true)));
        as_arrow.is_ok_and(|it| it.data_type() == field.data_type())
    };
    let inner = nested_fields(&children(field.data_type()).unwrap_or_default(), old, last_id)?;
    let field_type = match (field.data_type(), &inner[..], known) {
        (DataType::Struct(_), ..) => Type::Struct(StructType::new(inner.clone())),
        (_, [element], _) => Type::List(ListType { element_field: element.clone() }),
        (_, [key, value], _) => Type::Map(MapType { key_field: key.clone(), value_field: value.clone() }),
        (_, _, Some(known)) if is_unchanged(known) => Type::clone(&known.field_type),
        (leaf, ..) => arrow_type_to_type(leaf)?,
    };
    let mut nested = NestedField::new(id, field.name(), field_type, !field.is_nullable());
    nested.doc = known.and_then(|known| known.doc.clone());
    Ok(nested)
}

/// The source column's id and the transform, if there is a partition field at all.
fn partition_field(schema: &Schema, by: Partitioning) -> Result<Option<(i32, Transform)>> {
    let transform = match by {
        Partitioning::Hour => Transform::Hour,
        Partitioning::Day => Transform::Day,
        Partitioning::Month => Transform::Month,
        Partitioning::None => return Ok(None),
    };
    let missing = || Error::new(ErrorKind::DataInvalid, format!("there is no column {TIMESTAMP} to partition by"));
    Ok(Some((schema.field_id_by_name(TIMESTAMP).ok_or_else(missing)?, transform)))
}

pub fn new_spec(schema: &Schema, by: Partitioning, old: Option<&TableMetadata>) -> Result<UnboundPartitionSpec> {
    let field = partition_field(schema, by)?.map(|(source_id, transform)| {
        // Some catalogs need the id in the request.
        let mut earlier = old.into_iter().flat_map(|old| old.partition_specs_iter()).flat_map(|spec| spec.fields());
        let same = earlier.find(|field| (field.source_id, field.transform) == (source_id, transform));
        let next_id = old.map_or(0, |old| old.last_partition_id() + 1).max(PARTITION_FIELD_ID_MIN);
        let field_id = Some(same.map_or(next_id, |field| field.field_id));
        let name = same.map_or_else(|| format!("{TIMESTAMP}_{by}"), |field| field.name.clone());
        UnboundPartitionField { source_id, field_id, name, transform }
    });
    Ok(UnboundPartitionSpec::builder().add_partition_fields(field)?.build())
}

/// The spec that Wadi writes with. It need not be the default, which another engine may have changed for its own files.
pub fn find_spec(metadata: &TableMetadata, by: Partitioning) -> Result<&PartitionSpecRef> {
    let wanted = partition_field(metadata.current_schema(), by)?;
    let is_it = |spec: &&PartitionSpecRef| spec.fields().iter().map(|it| (it.source_id, it.transform)).eq(wanted);
    let missing = || Error::new(ErrorKind::DataInvalid, format!("its partition spec by {by} has been removed"));
    metadata.partition_specs_iter().filter(is_it).max_by_key(|spec| spec.spec_id()).ok_or_else(missing)
}

pub fn partition(by: Partitioning, timestamp_ms: Option<i64>) -> Struct {
    // Hours run past 32 bits in the year 246,953, and wrap as they do in Iceberg's own code.
    let value = timestamp_ms.map(|time_ms| Literal::int(by.period(time_ms) as i32));
    (by != Partitioning::None).then_some(value).into_iter().collect()
}

pub fn period(spec_id: i32, partition: &Struct) -> String {
    format!("{spec_id}:{:?}", partition.fields())
}
