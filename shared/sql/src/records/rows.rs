//! The tables behind `wadi_records`. Every change is on condition of the state that it was worked out from.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::{Value, json};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};
use wadi_broker::{Extent, SqlTopic};
use wadi_engines::postgres::Database;
use wadi_protocol::records::Record;

use crate::Failure;

/// The start of a partition whose topic has gone or opted out.
pub const DROPPED: i64 = i64::MAX;
const PURGE_ROWS_MAX: i64 = 5000;
/// For the time-outs of statements that handle many rows.
const STEP_BYTES: usize = 64 * 1024 * 1024;
/// The end of the year 9999.
const TIMESTAMP_MS_MAX: u64 = 253_402_300_799_999;
const JSONB_VERSION: u8 = 1;
const COLUMNS: &str = "id, topic_id, partition, start_offset, purged_offset, next_offset, compaction, compared_offset";

/// A row of `wadi_record_partitions`.
pub struct Mirror {
    id: i64,
    pub topic_id: String,
    pub partition: i32,
    pub start: i64,
    pub purged: i64,
    pub next: i64,
    pub compaction: i64,
    pub compared: Option<i64>,
}

async fn mirrors(database: &Database, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Mirror>, Failure> {
    let read = database.run_repeatable(0, |connection| async move {
        let mirror = |row: &tokio_postgres::Row| {
            Ok(Mirror {
                id: row.try_get(0)?,
                topic_id: row.try_get(1)?,
                partition: row.try_get(2)?,
                start: row.try_get(3)?,
                purged: row.try_get(4)?,
                next: row.try_get(5)?,
                compaction: row.try_get(6)?,
                compared: row.try_get(7)?,
            })
        };
        connection.query(&connection.prepare_cached(sql).await?, values).await?.iter().map(mirror).collect()
    });
    Ok(read.await?)
}

async fn execute(database: &Database, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<u64, Failure> {
    Ok(database.run_repeatable(STEP_BYTES, |connection| async move { connection.execute(sql, values).await }).await?)
}

pub async fn all(database: &Database) -> Result<Vec<Mirror>, Failure> {
    mirrors(database, &format!("SELECT {COLUMNS} FROM wadi_record_partitions"), &[]).await
}

/// `None` if another broker was first.
pub async fn create(database: &Database, topic: &SqlTopic, extent: &Extent) -> Result<Option<Mirror>, Failure> {
    let sql = format!(
        "INSERT INTO wadi_record_partitions (tenant, topic, topic_id, partition, compaction)
         VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING {COLUMNS}"
    );
    let (tenant, name, id) = (topic.tenant(), topic.name(), topic.id());
    Ok(mirrors(database, &sql, &[&tenant, &name, &id, &extent.partition, &extent.compaction]).await?.pop())
}

impl Mirror {
    pub async fn raise_start(&self, database: &Database, start: i64) -> Result<(), Failure> {
        let sql = "UPDATE wadi_record_partitions SET start_offset = $2 WHERE id = $1 AND start_offset < $2";
        execute(database, sql, &[&self.id, &start]).await.map(drop)
    }

    /// Deletes some of the hidden rows, and after the last of a dropped partition, the partition.
    pub async fn purge(&self, database: &Database) -> Result<(), Failure> {
        let sql = r#"DELETE FROM wadi_record_rows WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM wadi_record_rows WHERE partition_id = $1 AND "offset" >= $2 AND "offset" < $3
            ORDER BY "offset" LIMIT $4))"#;
        execute(database, sql, &[&self.id, &self.purged, &self.start, &PURGE_ROWS_MAX]).await?;
        let sql = r#"UPDATE wadi_record_partitions SET purged_offset = least($3, (
            SELECT min("offset") FROM wadi_record_rows WHERE partition_id = $1 AND "offset" >= $2)) WHERE id = $1"#;
        execute(database, sql, &[&self.id, &self.purged, &self.start]).await?;
        let sql = "DELETE FROM wadi_record_partitions WHERE id = $1 AND purged_offset = $2";
        execute(database, sql, &[&self.id, &DROPPED]).await.map(drop)
    }

    /// Adds the records from `self.next` up to `next`, in the commit that moves it there. An erasure changes
    /// `compaction`, which stops what was read before it.
    pub async fn append(&self, database: &Database, records: &[Record], next: i64) -> Result<(), Failure> {
        let appended = database.run_repeatable(STEP_BYTES, |connection| async move {
            connection.batch_execute("BEGIN").await?;
            let sql = "UPDATE wadi_record_partitions SET next_offset = $2
                       WHERE id = $1 AND next_offset = $3 AND start_offset = $4 AND compaction = $5";
            if connection.execute(sql, &[&self.id, &next, &self.next, &self.start, &self.compaction]).await? == 1 {
                let sink = connection.copy_in("COPY wadi_record_rows FROM STDIN (FORMAT binary)").await?;
                // The last is jsonb, in its own binary form.
                let types = [Type::INT8, Type::INT8, Type::TIMESTAMPTZ, Type::BYTEA, Type::BYTEA, Type::BYTEA];
                let mut rows = pin!(BinaryCopyInWriter::new(sink, &types));
                for Record { offset, timestamp, key, value, headers } in records {
                    let (time, headers) = (time(*timestamp), jsonb(headers));
                    rows.as_mut()
                        .write(&[&self.id, offset, &time, &key.as_deref(), &value.as_deref(), &headers])
                        .await?;
                }
                rows.finish().await?;
            }
            connection.batch_execute("COMMIT").await
        });
        Ok(appended.await?)
    }

    pub async fn start_comparing(&self, database: &Database, compaction: i64) -> Result<(), Failure> {
        let sql = "UPDATE wadi_record_partitions SET compaction = $2, compared_offset = start_offset WHERE id = $1";
        execute(database, sql, &[&self.id, &compaction]).await.map(drop)
    }

    /// Deletes the rows among `offsets` that are not `kept`, and notes where to go on, if anywhere.
    pub async fn keep_only(
        &self,
        database: &Database,
        offsets: std::ops::Range<i64>,
        kept: Vec<i64>,
        next: Option<i64>,
    ) -> Result<(), Failure> {
        let sql = r#"DELETE FROM wadi_record_rows WHERE partition_id = $1 AND "offset" >= $2 AND "offset" < $3
                     AND NOT EXISTS (SELECT FROM unnest($4::bigint[]) AS kept WHERE kept = "offset")"#;
        execute(database, sql, &[&self.id, &offsets.start, &offsets.end, &kept]).await?;
        let sql = "UPDATE wadi_record_partitions SET compared_offset = $2
                   WHERE id = $1 AND compaction = $3 AND compared_offset = $4";
        execute(database, sql, &[&self.id, &next, &self.compaction, &self.compared]).await.map(drop)
    }
}

fn time(timestamp_ms: i64) -> Option<SystemTime> {
    let ms = u64::try_from(timestamp_ms).ok().filter(|ms| *ms <= TIMESTAMP_MS_MAX)?;
    Some(SystemTime::UNIX_EPOCH + Duration::from_millis(ms))
}

/// In the form that `wadi_produce` takes. PostgreSQL's text holds neither a NUL nor invalid UTF-8.
fn jsonb(headers: &[(Bytes, Option<Bytes>)]) -> Vec<u8> {
    let header = |(name, value): &(Bytes, Option<Bytes>)| {
        let key = String::from_utf8_lossy(name).replace('\0', "\u{fffd}");
        let text = value.as_ref().and_then(|bytes| str::from_utf8(bytes).ok()).filter(|text| !text.contains('\0'));
        match (value, text) {
            (Some(bytes), None) => json!({"key": key, "base64": STANDARD.encode(bytes)}),
            _ => json!({"key": key, "value": text}),
        }
    };
    [&[JSONB_VERSION], headers.iter().map(header).collect::<Value>().to_string().as_bytes()].concat()
}
