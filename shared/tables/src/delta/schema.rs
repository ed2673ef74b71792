//! Delta's schemas, and the parts of its protocol that Wadi can honour.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde_json::{Value, json};

use super::actions::{Metadata, Protocol};
use crate::Partitioning;
use crate::columns::{children, list_of, map_of};

/// Carries a field's comment and the like through a change of columns.
const FIELD_METADATA: &str = "delta.metadata";
const LOCAL_TIMESTAMPS: &str = "timestampNtz";

/// What each writer version below 7 implies.
const LEGACY_FEATURES: [(i32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
    (6, "identityColumns"),
];
const OTHER_FEATURES: [&str; 2] = [LOCAL_TIMESTAMPS, "vacuumProtocolCheck"];
/// A feature that asks nothing of a writer until a field has this in its metadata.
const FIELD_RULES: [(&str, &str); 3] = [
    ("invariants", "delta.invariants"),
    ("generatedColumns", "delta.generationExpression"),
    ("identityColumns", "delta.identity."),
];

fn leaves() -> [(&'static str, DataType); 12] {
    [
        ("boolean", DataType::Boolean),
        ("byte", DataType::Int8),
        ("short", DataType::Int16),
        ("integer", DataType::Int32),
        ("long", DataType::Int64),
        ("float", DataType::Float32),
        ("double", DataType::Float64),
        ("string", DataType::Utf8),
        ("binary", DataType::Binary),
        ("date", DataType::Date32),
        ("timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))),
        ("timestamp_ntz", DataType::Timestamp(TimeUnit::Microsecond, None)),
    ]
}

fn field_to_json(field: &Field) -> Value {
    let metadata: Option<Value> = field.metadata().get(FIELD_METADATA).and_then(|text| text.parse().ok());
    let (name, data_type, metadata) = (field.name(), to_json(field.data_type()), metadata.unwrap_or_else(|| json!({})));
    json!({"name": name, "type": data_type, "nullable": field.is_nullable(), "metadata": metadata})
}

fn to_json(data_type: &DataType) -> Value {
    let children = children(data_type).unwrap_or_default();
    match (data_type, &children[..]) {
        (DataType::Struct(_), fields) => {
            json!({"type": "struct", "fields": fields.iter().map(|field| field_to_json(field)).collect::<Vec<_>>()})
        }
        (_, [element]) => {
            json!({"type": "array", "elementType": to_json(element.data_type()), "containsNull": element.is_nullable()})
        }
        (_, [key, value]) => json!({
            "type": "map",
            "keyType": to_json(key.data_type()),
            "valueType": to_json(value.data_type()),
            "valueContainsNull": value.is_nullable(),
        }),
        (DataType::Decimal128(precision, scale), _) => json!(format!("decimal({precision},{scale})")),
        (leaf, _) => json!(leaves().into_iter().find(|(_, known)| known == leaf).map(|(name, _)| name)),
    }
}

fn from_json(json: &Value) -> Option<DataType> {
    let part = |name: &str, of: &Value, nullable: &Value| Some(Field::new(name, from_json(of)?, *nullable != false));
    Some(match (json.as_str(), json["type"].as_str()) {
        (Some(name), _) => match name.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')?.split_once(','))
        {
            Some((precision, scale)) => {
                DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
            }
            None => leaves().into_iter().find(|(known, _)| *known == name)?.1,
        },
        (_, Some("array")) => list_of(part("", &json["elementType"], &json["containsNull"])?),
        (_, Some("map")) => {
            map_of(part("", &json["keyType"], &Value::Null)?, part("", &json["valueType"], &json["valueContainsNull"])?)
        }
        (_, Some("struct")) => {
            let field = |json: &Value| {
                let kept = json["metadata"].as_object().filter(|metadata| !metadata.is_empty());
                let kept = kept.map(|_| (FIELD_METADATA.to_owned(), json["metadata"].to_string()));
                let field = part(json["name"].as_str()?, &json["type"], &json["nullable"])?;
                Some(field.with_metadata(kept.into_iter().collect::<HashMap<_, _>>()))
            };
            DataType::Struct(json["fields"].as_array()?.iter().map(field).collect::<Option<Vec<_>>>()?.into())
        }
        _ => return None,
    })
}

/// The columns of data files, and the partitioning. Errors here complete "the table … ".
pub fn read(metadata: &Metadata) -> Result<(Fields, Partitioning), String> {
    let all = metadata.schema_string.parse().ok().and_then(|json| children(&from_json(&json)?));
    let all = all.ok_or("has a Delta schema that Wadi can't read")?;
    let named = &metadata.partition_columns;
    let is_it = |by: &Partitioning| by.columns().iter().map(|(name, _)| *name).eq(named.iter().map(String::as_str));
    let by = Partitioning::ALL.into_iter().find(is_it);
    let by = by.ok_or_else(|| format!("is now partitioned by {named:?}, which Wadi can't fill"))?;
    Ok((all.iter().filter(|field| !named.contains(field.name())).cloned().collect(), by))
}

pub fn write(columns: &Fields, by: Partitioning) -> Result<String, String> {
    let mut fields: Vec<_> = columns.iter().map(|field| field_to_json(field)).collect();
    for (name, data_type) in by.columns() {
        if columns.iter().any(|field| field.name().eq_ignore_ascii_case(name)) {
            return Err(format!("can't hold a column {name:?}, which is the name of its partition column"));
        }
        fields.push(json!({"name": name, "type": data_type, "nullable": true, "metadata": {}}));
    }
    Ok(json!({"type": "struct", "fields": fields}).to_string())
}

fn any_field(fields: &Fields, test: &dyn Fn(&Field) -> bool) -> bool {
    fields.iter().any(|field| test(field) || children(field.data_type()).is_some_and(|inner| any_field(&inner, test)))
}

/// The oldest protocol, from this one on, that has these columns' types.
pub fn protocol_for(columns: &Fields, protocol: &Protocol) -> Protocol {
    if !any_field(columns, &|field| matches!(field.data_type(), DataType::Timestamp(_, None))) {
        return protocol.clone();
    }
    let with_it = |listed: &Option<Vec<String>>, implied: Vec<&str>| {
        let mut features = listed.clone().unwrap_or_else(|| implied.into_iter().map(str::to_owned).collect());
        if !features.iter().any(|feature| feature == LOCAL_TIMESTAMPS) {
            features.push(LOCAL_TIMESTAMPS.to_owned());
        }
        Some(features)
    };
    let for_writers = LEGACY_FEATURES.iter().filter(|(since, _)| *since <= protocol.min_writer_version);
    let for_readers = if protocol.min_reader_version == 2 { vec!["columnMapping"] } else { Vec::new() };
    Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: with_it(&protocol.reader_features, for_readers),
        writer_features: with_it(&protocol.writer_features, for_writers.map(|(_, name)| *name).collect()),
    }
}

pub fn check(protocol: &Protocol, metadata: &Metadata) -> Result<(), String> {
    let (reader, writer) = (protocol.min_reader_version, protocol.min_writer_version);
    if reader > 3 || writer > 7 {
        return Err(format!("needs Delta reader version {reader} and writer version {writer}, and Wadi has 3 and 7"));
    }
    let is_known = |name: &&str| OTHER_FEATURES.contains(name) || LEGACY_FEATURES.iter().any(|(_, it)| it == name);
    let listed = protocol.reader_features.iter().chain(&protocol.writer_features).flatten().map(String::as_str);
    let mut unmet: Vec<_> = listed.filter(|name| !is_known(name)).collect();
    if metadata.property("delta.columnMapping.mode").is_some_and(|mode| mode != "none") {
        unmet.push("columnMapping");
    }
    if metadata.configuration.iter().flatten().any(|(name, _)| name.starts_with("delta.constraints.")) {
        unmet.push("checkConstraints");
    }
    let columns = read(metadata).map(|(columns, _)| columns).unwrap_or_default();
    let has = |key: &str| {
        any_field(&columns, &|field| field.metadata().get(FIELD_METADATA).is_some_and(|it| it.contains(key)))
    };
    unmet.extend(FIELD_RULES.iter().filter(|(_, key)| has(key)).map(|(feature, _)| *feature));
    match unmet.first() {
        Some(feature) => {
            Err(format!("uses the Delta feature {feature:?}, which Wadi can't honour: drop it from the table"))
        }
        None => Ok(()),
    }
}
