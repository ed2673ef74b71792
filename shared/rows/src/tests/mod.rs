mod evolution;
mod files;
mod limits;
mod matching;
mod partial;
mod random;
mod stored;
mod types;

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema as Table, SchemaRef};
use bytes::Bytes;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::{Value, json};
use wadi_protocol::records::Record;
use wadi_schema::{Format, References, Schema, Strings};

use crate::cell::Cell;
use crate::*;

type Input = (Record, Schemas);

const DECIMALS: &str = "syntax = 'proto3'; import 'confluent/type/decimal.proto'; import 'confluent/meta.proto';
    message M { confluent.type.Decimal loose = 1; confluent.type.Decimal price = 2 [(confluent.field_meta) = {
      params: [{key: 'precision', value: '8'}, {key: 'scale', value: '2'}]}]; }";

#[track_caller]
fn schema(format: Format, text: &str) -> Schema {
    Schema::parse(format, text, &References::new()).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// An Avro record with these fields.
fn avro(fields: Value) -> Schema {
    let fields = fields.as_object().unwrap().iter().map(|(name, declared)| json!({"name": name, "type": declared}));
    schema(Format::Avro, &json!({"type": "record", "name": "Top", "fields": fields.collect::<Vec<_>>()}).to_string())
}

fn record(value: impl Into<Vec<u8>>) -> Record {
    Record { timestamp: 1_700_000_000_000, value: Some(value.into().into()), ..Record::default() }
}

fn untyped(value: impl Into<Vec<u8>>) -> Input {
    (record(value), Schemas::default())
}

fn plain(schema: &Schema, value: impl Into<Vec<u8>>) -> Input {
    let value_schemas = PartSchemas { plain: Some(schema.clone()), named: None };
    (record(value), Schemas { value: value_schemas, ..Schemas::default() })
}

fn named(schema: &Schema, value: impl Into<Vec<u8>>) -> Input {
    let value_schemas = PartSchemas { plain: None, named: Some(schema.clone()) };
    (record(value), Schemas { value: value_schemas, ..Schemas::default() })
}

#[track_caller]
fn encoded(schema: &Schema, value: Value) -> Input {
    plain(schema, schema.encode(&value.to_string(), Strings::Exact).unwrap())
}

fn numbered(first: i64, inputs: impl IntoIterator<Item = Input>) -> Vec<Input> {
    (first..).zip(inputs).map(|(offset, (record, schemas))| (Record { offset, ..record }, schemas)).collect()
}

fn records_of(inputs: &[Input]) -> Vec<Record> {
    inputs.iter().map(|(record, _)| record.clone()).collect()
}

/// As a table would: each new field gets the next id.
fn with_ids(table: &Table) -> SchemaRef {
    fn number(field: &Field, is_entry: bool, next: &mut i32) -> Field {
        let data_type = match field.data_type() {
            DataType::Struct(fields) => {
                DataType::Struct(fields.iter().map(|inner| number(inner, false, next)).collect())
            }
            DataType::List(inner) => DataType::List(Arc::new(number(inner, false, next))),
            DataType::Map(inner, is_sorted) => DataType::Map(Arc::new(number(inner, true, next)), *is_sorted),
            DataType::Binary => DataType::LargeBinary,
            other => other.clone(),
        };
        let mut field = field.clone().with_data_type(data_type);
        if !is_entry && !field.metadata().contains_key(PARQUET_FIELD_ID_META_KEY) {
            *next += 1;
            field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), next.to_string());
        }
        field
    }
    let ids = table.flattened_fields().into_iter().filter_map(|field| arrays::field_id(field)?.parse().ok());
    let mut next = ids.max().unwrap_or(0);
    Arc::new(Table::new(table.fields.iter().map(|field| number(field, false, &mut next)).collect::<Fields>()))
}

#[track_caller]
fn evolved(table: Option<&Table>, widening: Widening, inputs: &[Input]) -> SchemaRef {
    let mut columns = Columns::new(table, widening);
    for (record, schemas) in inputs {
        columns.admit(record, schemas).unwrap();
        assert!(!columns.admit(record, schemas).unwrap(), "a record changed the columns twice");
    }
    with_ids(&columns.schema())
}

fn exact() -> Options {
    Options { exact: true, ..Options::default() }
}

#[track_caller]
fn write(table: &SchemaRef, options: Options, inputs: &[Input]) -> Finished {
    let mut writer = FileWriter::new(table.clone(), options).unwrap();
    for (record, schemas) in inputs {
        assert_eq!(writer.write(3, record, schemas).unwrap(), Outcome::Written);
    }
    writer.finish().unwrap()
}

/// An exact file of a new table, which is seen to give its records back.
#[track_caller]
fn round_trip(inputs: &[Input]) -> Finished {
    let file = write(&evolved(None, Widening::InPlace, inputs), exact(), inputs);
    assert_eq!(read(&file.bytes), records_of(inputs));
    file
}

fn groups(file: &Bytes, footer: &Footer) -> Vec<(usize, Bytes)> {
    let cut = |group: &Group| file.slice(group.bytes.start as usize..group.bytes.end as usize);
    footer.groups().iter().map(cut).enumerate().collect()
}

#[track_caller]
fn read(file: &Bytes) -> Vec<Record> {
    let footer = Footer::parse(file).unwrap();
    let records =
        groups(file, &footer).into_iter().flat_map(|(at, bytes)| footer.records(at, bytes, i64::MIN).unwrap());
    records.collect::<Result<_, _>>().unwrap()
}

#[track_caller]
fn rewrite(table: &SchemaRef, options: Options, files: &[&Bytes], mut keep: impl FnMut(&Row<'_>) -> bool) -> Finished {
    let mut writer = FileWriter::new(table.clone(), options).unwrap();
    for file in files {
        let footer = Footer::parse(file).unwrap();
        for (at, bytes) in groups(file, &footer) {
            writer.copy(&footer, at, bytes, &mut keep).unwrap();
        }
    }
    writer.finish().unwrap()
}

fn each_row<T>(file: &Bytes, mut look: impl FnMut(&Row<'_>) -> T) -> Vec<T> {
    let (footer, mut seen) = (Footer::parse(file).unwrap(), Vec::new());
    for (at, bytes) in groups(file, &footer) {
        footer.scan(at, bytes, &mut |row| seen.push(look(row))).unwrap();
    }
    seen
}

fn shown_float(value: f64) -> Value {
    if value.is_finite() { json!(value) } else { json!(value.to_string()) }
}

/// An object without its nulls.
fn object(members: impl IntoIterator<Item = (String, Value)>) -> Value {
    Value::Object(members.into_iter().filter(|(_, value)| !value.is_null()).collect())
}

/// Decimals show unscaled and as text, and bytes as lists of numbers.
fn show(cell: &Cell<'_>, data_type: &DataType) -> Value {
    match (cell, data_type) {
        (Cell::Null, _) => Value::Null,
        (Cell::Bool(value), _) => json!(value),
        (Cell::Int(value), _) => json!(value),
        (Cell::Float(value), _) => shown_float(*value),
        (Cell::Decimal(value), _) => json!(value.to_string()),
        (Cell::Text(text), _) => json!(text),
        (Cell::Bytes(bytes), _) => json!(bytes),
        (Cell::List(items), DataType::List(inner)) => items.iter().map(|item| show(item, inner.data_type())).collect(),
        (Cell::List(entries), DataType::Map(inner, _)) => {
            let pairs = entries.iter().map(|entry| show(entry, inner.data_type()));
            let name = |key: &Value| key.as_str().map_or(key.to_string(), str::to_owned);
            let map: serde_json::Map<_, _> = pairs.map(|pair| (name(&pair["key"]), pair["value"].clone())).collect();
            assert_eq!(map.len(), entries.len(), "a map repeats a key");
            map.into()
        }
        (Cell::Struct(cells), DataType::Struct(fields)) => {
            object(fields.iter().zip(cells).map(|(field, cell)| (field.name().clone(), show(cell, field.data_type()))))
        }
        other => panic!("{other:?}"),
    }
}

const ALWAYS: [&str; 7] =
    [names::PARTITION, names::OFFSET, names::TIMESTAMP, names::KEY, names::HEADERS, names::TOMBSTONE, names::EXACT];

fn rows_without(file: &Bytes, hidden: &[&str]) -> Vec<Value> {
    each_row(file, |row| {
        let columns = row.columns.iter().enumerate().filter(|(_, column)| !hidden.contains(&column.name().as_str()));
        object(columns.map(|(at, column)| (column.name().clone(), show(&row.cell(at), column.data_type()))))
    })
}

/// Without the columns that every file has.
fn rows(file: &Bytes) -> Vec<Value> {
    rows_without(file, &ALWAYS)
}

/// Such as `a: list<int>, b: {c: string}`, without the columns that every table has.
fn outline(fields: &Fields) -> String {
    fn name(data_type: &DataType) -> String {
        match data_type {
            DataType::Struct(fields) => format!("{{{}}}", outline(fields)),
            DataType::List(inner) => format!("list<{}>", name(inner.data_type())),
            DataType::Map(inner, _) => format!("map{}", name(inner.data_type())),
            DataType::Timestamp(..) => "timestamp".to_owned(),
            DataType::LargeBinary => "binary".to_owned(),
            other => other.to_string().to_lowercase(),
        }
    }
    let own = fields.iter().filter(|field| !ALWAYS.contains(&field.name().as_str()));
    own.map(|field| format!("{}: {}", field.name(), name(field.data_type()))).collect::<Vec<_>>().join(", ")
}

fn columns_of(file: &Finished) -> String {
    outline(&Footer::parse(&file.bytes).unwrap().columns)
}
