//! Between Wadi's changes and files, and Delta's actions.

use arrow_schema::Fields;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::actions::{Action, Add, Metadata, Remove, Texts, Txn};
use super::replay::Replay;
use super::schema;
use crate::bounds::TIMESTAMP;
use crate::home::Home;
use crate::log::Change;
use crate::names::{self, FileName};
use crate::{Contents, DataFile, Error, Partitioning, Upload};

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'=');

pub fn partition_values(by: Partitioning, timestamp_ms: Option<i64>) -> Texts {
    by.values(timestamp_ms).into_iter().map(|(column, value)| (column.to_owned(), value)).collect()
}

pub fn period(values: &Texts) -> String {
    json!(values).to_string()
}

pub fn commit_info(home: &Home, operation: &str, is_blind_append: bool) -> Action {
    let info = json!({
        "timestamp": home.sources.now_ms(),
        "operation": operation,
        "operationParameters": {},
        "isBlindAppend": is_blind_append,
        "engineInfo": "Wadi",
        "txnId": home.new_uuid().to_string(),
    });
    Action { commit_info: Some(info), ..Action::default() }
}

pub fn with_columns(home: &Home, metadata: &Metadata, columns: &Fields, by: Partitioning) -> Result<Action, Error> {
    let schema_string = schema::write(columns, by).map_err(|cause| home.incompatible(cause))?;
    Ok(Action { meta_data: Some(Metadata { schema_string, ..metadata.clone() }), ..Action::default() })
}

/// None if a file that it removes is no longer in the table.
pub fn of_change(
    home: &Home,
    replay: &Replay,
    by: Partitioning,
    change: Change<'_>,
) -> Result<Option<Vec<Action>>, Error> {
    if let Some(wanted) = change.partitioning {
        return Err(
            home.refused(format!("stays partitioned by {by}: only an Iceberg table can change that to {wanted}"))
        );
    }
    let operation = match change {
        Change { columns: Some(_), .. } => "ADD COLUMNS",
        Change { remove: [], .. } => "STREAMING UPDATE",
        Change { same_rows: true, .. } => "OPTIMIZE",
        _ if replay.metadata.property("delta.appendOnly") == Some("true") => {
            return Err(home.refused("has delta.appendOnly set, so no row can be removed: unset it"));
        }
        _ => "DELETE",
    };
    let mut actions = vec![commit_info(home, operation, change.remove.is_empty() && change.columns.is_none())];
    if let Some(columns) = change.columns {
        let protocol = Some(schema::protocol_for(columns, &replay.protocol)).filter(|new| *new != replay.protocol);
        actions.extend(protocol.map(|protocol| Action { protocol: Some(protocol), ..Action::default() }));
        actions.push(with_columns(home, &replay.metadata, columns, by)?);
    }
    for advance in change.advances {
        let txn = Txn { app_id: names::offset_key(advance.source), version: advance.to, last_updated: None };
        actions.push(Action { txn: Some(txn), ..Action::default() });
    }
    let (now_ms, data_change) = (home.sources.now_ms(), !change.same_rows);
    for file in change.remove {
        let Some(old) = replay.adds.get(&file.path) else { return Ok(None) };
        let remove = Remove {
            path: old.path.clone(),
            deletion_timestamp: Some(now_ms),
            data_change,
            extended_file_metadata: Some(true),
            partition_values: Some(old.partition_values.clone()),
            size: Some(old.size),
        };
        actions.push(Action { remove: Some(remove), ..Action::default() });
    }
    for upload in change.add {
        let (file, foreign) = (&upload.file, || home.refused("can't take a file that was uploaded for another table"));
        let inside = file.path.strip_prefix(&home.folder).ok_or_else(foreign)?;
        let add = Add {
            path: utf8_percent_encode(inside, ESCAPED_IN_PATHS).to_string(),
            partition_values: serde_json::from_str(&file.period).map_err(|_| foreign())?,
            size: file.bytes.cast_signed(),
            modification_time: now_ms,
            data_change,
            stats: Some(stats(upload).to_string()),
            tags: None,
        };
        actions.push(Action { add: Some(add), ..Action::default() });
    }
    Ok(Some(actions))
}

fn stats(upload: &Upload) -> Value {
    let mut stats = json!({"numRecords": upload.file.contents.rows, "minValues": {}, "maxValues": {}, "nullCount": {}});
    for bounds in &upload.bounds {
        let value = |value: i64| match bounds.column {
            TIMESTAMP => {
                let text = format!("{:.3}", Timestamp::from_microsecond(value).ok()?);
                (text.as_str() >= "0001").then(|| json!(text))
            }
            _ => Some(json!(value)),
        };
        if let Some((least, greatest)) = value(bounds.least).zip(value(bounds.greatest)) {
            stats["minValues"][bounds.column] = least;
            stats["maxValues"][bounds.column] = greatest;
        }
        if let Some(nulls) = bounds.nulls {
            stats["nullCount"][bounds.column] = json!(nulls);
        }
    }
    stats
}

pub fn data_file(path: &str, add: &Add) -> DataFile {
    let stats: Value = add.stats.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default();
    let time_ms = |end: &str| Some(stats[end][TIMESTAMP].as_str()?.parse::<Timestamp>().ok()?.as_millisecond());
    let contents = Contents {
        rows: stats["numRecords"].as_u64().unwrap_or(0),
        span: FileName::of(path).and_then(|name| name.span),
        timestamps_ms: time_ms("minValues").zip(time_ms("maxValues")).map(|(least, greatest)| least..=greatest),
    };
    let (bytes, period) = (add.size.unsigned_abs(), period(&add.partition_values));
    DataFile { path: path.to_owned(), bytes, contents, period, has_deletes: false }
}
