//! An Iceberg table as Glue describes it to Athena.

use std::collections::HashSet;

use iceberg::spec::{PrimitiveType, Type};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::iceberg::metadata_files::Loaded;

/// With the suffix, within Glue's 255.
const NAME_CHARS_MAX: usize = 240;
const COLUMN_TEXT_BYTES_MAX: usize = 255;
const COLUMN_TYPE_BYTES_MAX: usize = 131_072;
/// What UpdateTable would drop if it were not sent back.
const KEPT: [&str; 6] = ["Description", "Owner", "Retention", "Parameters", "StorageDescriptor", "PartitionKeys"];

/// Glue folds case and Athena stumbles over dots, so such a name gets a suffix that tells it from its look-alikes.
pub fn name(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '_' | '-');
    if text.chars().all(is_plain) {
        return text.to_owned();
    }
    let folded = text.chars().map(|c| c.to_ascii_lowercase()).map(|c| if is_plain(c) { c } else { '_' });
    let hash: String = Sha256::digest(text)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}_{hash}", folded.take(NAME_CHARS_MAX).collect::<String>())
}

fn hive_type(of: &Type) -> String {
    use PrimitiveType::*;
    match of {
        Type::Struct(record) => {
            let fields: Vec<_> =
                record.fields().iter().map(|it| format!("{}:{}", it.name, hive_type(&it.field_type))).collect();
            format!("struct<{}>", fields.join(","))
        }
        Type::List(list) => format!("array<{}>", hive_type(&list.element_field.field_type)),
        Type::Map(map) => {
            format!("map<{},{}>", hive_type(&map.key_field.field_type), hive_type(&map.value_field.field_type))
        }
        Type::Primitive(Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Primitive(same @ (Boolean | Int | Float | Double | Date)) => same.to_string(),
        Type::Primitive(Long) => "bigint".to_owned(),
        Type::Primitive(Timestamp | Timestamptz) => "timestamp".to_owned(),
        Type::Primitive(Binary | Fixed(_)) => "binary".to_owned(),
        _ => "string".to_owned(),
    }
}

/// Only for display: engines take the columns from the metadata file, so one that Glue would refuse is left out.
fn columns(table: &Loaded) -> Vec<Value> {
    let fits = |text: &str, bytes_max: usize| text.len() <= bytes_max && !text.contains(char::is_control);
    let (mut seen, mut columns) = (HashSet::new(), Vec::new());
    for field in table.metadata.current_schema().as_struct().fields() {
        let (name, of) = (&field.name, hive_type(&field.field_type));
        if fits(name, COLUMN_TEXT_BYTES_MAX) && fits(&of, COLUMN_TYPE_BYTES_MAX) && seen.insert(name.to_lowercase()) {
            let parameters = json!({
                "iceberg.field.id": field.id.to_string(),
                "iceberg.field.optional": (!field.required).to_string(),
                "iceberg.field.current": "true",
            });
            let mut column = json!({"Name": name, "Type": of, "Parameters": parameters});
            if let Some(doc) = field.doc.as_ref().filter(|doc| fits(doc, COLUMN_TEXT_BYTES_MAX)) {
                column["Comment"] = json!(doc);
            }
            columns.push(column);
        }
    }
    columns
}

/// A TableInput. `old` is null for a new table.
pub fn input(topic: &str, old: &Value, table: &Loaded) -> Value {
    let mut input = json!({"Name": name(topic), "TableType": "EXTERNAL_TABLE"});
    for key in KEPT.into_iter().filter(|key| !old[key].is_null()) {
        input[key] = old[key].clone();
    }
    for key in ["Parameters", "StorageDescriptor"] {
        if !input[key].is_object() {
            input[key] = json!({});
        }
    }
    if let Some(previous) = old["Parameters"]["metadata_location"].as_str() {
        input["Parameters"]["previous_metadata_location"] = json!(previous);
    }
    input["Parameters"]["table_type"] = json!("ICEBERG");
    input["Parameters"]["metadata_location"] = json!(table.location);
    input["StorageDescriptor"]["Location"] = json!(table.metadata.location());
    input["StorageDescriptor"]["Columns"] = columns(table).into();
    input
}
