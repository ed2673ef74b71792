//! An erasure's work on the tables that have records outside the log.

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::Value;
use tokio_postgres::types::ToSql;
use wadi_broker::erasure::{Failure, Keeper, Sieve};
use wadi_engines::postgres::Database;
use wadi_protocol::records::Record;

use crate::Sql;

const PAGE_ROWS_MAX: i64 = 2000;
/// A page takes no further row once it has this much.
const PAGE_BYTES: i64 = 8 * 1024 * 1024;
/// For the time-outs of statements that handle a page.
const STEP_BYTES: usize = 64 * 1024 * 1024;
/// A time-out allows a second for each MiB, so this waits as long as the server's `statement_timeout` of ten minutes.
const VACUUM_BYTES: usize = 600 * 1024 * 1024;
const OUTBOXES: [&str; 2] = ["wadi_outbox", "wadi_outbox_failed"];

struct Outbox(Database);
struct Mirrors(Database);

impl Sql {
    pub fn keepers(&self) -> Vec<Box<dyn Keeper>> {
        vec![Box::new(Outbox(self.database.clone())), Box::new(Mirrors(self.database.clone()))]
    }

    /// Frees the deleted rows that no open transaction can see. It takes no lock that a broker waits for, and it does not
    /// overwrite them.
    pub async fn vacuum(&self) -> Result<(), Failure> {
        for table in OUTBOXES.into_iter().chain(["wadi_record_rows", "wadi_items", "wadi_blobs"]) {
            let sql = &format!("VACUUM {table}");
            let vacuum =
                |connection: wadi_engines::postgres::Connection| async move { connection.batch_execute(sql).await };
            self.database.run_repeatable(VACUUM_BYTES, vacuum).await?;
        }
        Ok(())
    }
}

async fn query(
    database: &Database,
    sql: &str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<tokio_postgres::Row>, Failure> {
    Ok(database.run_repeatable(STEP_BYTES, |connection| async move { connection.query(sql, values).await }).await?)
}

/// The next page of `rows`, which gives `place` and `size` and starts after the place `$1`.
fn page(columns: &str, rows: &str) -> String {
    format!(
        "SELECT place, key, value, {columns}
         FROM (SELECT *, sum(size) OVER (ORDER BY place) - size AS bytes_before
               FROM ({rows} ORDER BY place LIMIT {PAGE_ROWS_MAX}) AS next) AS weighed
         WHERE bytes_before < {PAGE_BYTES} ORDER BY place"
    )
}

fn record(row: &tokio_postgres::Row, headers: Vec<(Bytes, Option<Bytes>)>) -> Result<Record, Failure> {
    let bytes = |column| row.try_get::<_, Option<Vec<u8>>>(column).map(|bytes| bytes.map(Bytes::from));
    Ok(Record { offset: row.try_get(0)?, timestamp: -1, key: bytes(1)?, value: bytes(2)?, headers })
}

#[async_trait]
impl Keeper for Outbox {
    fn place(&self) -> &'static str {
        "outbox"
    }

    fn feeds_the_log(&self) -> bool {
        true
    }

    /// A relay that has read a row can't commit it once it is deleted. One that fails meanwhile is met in the second table.
    async fn erase(&self, sieve: &mut Sieve<'_>) -> Result<(), Failure> {
        let (tenant, topic) = (sieve.tenant(), sieve.topic());
        for table in OUTBOXES {
            let own = format!("SELECT id AS place, * FROM {table} WHERE id > $1 AND tenant = $2 AND topic = $3");
            let (select, mut after) = (page("header_names, header_values", &own), -1_i64);
            loop {
                let (rows, mut taken) = (query(&self.0, &select, &[&after, &tenant, &topic]).await?, Vec::new());
                for row in &rows {
                    let (names, values): (Vec<String>, Vec<Option<Vec<u8>>>) = (row.try_get(3)?, row.try_get(4)?);
                    let values = values.into_iter().map(|value| value.map(Bytes::from));
                    let record = record(row, names.into_iter().map(Bytes::from).zip(values).collect())?;
                    after = record.offset;
                    taken.extend(sieve.takes(&record, || format!("id {after} of {table}")).await?.then_some(after));
                }
                if !taken.is_empty() && !sieve.is_dry_run() {
                    query(&self.0, &format!("DELETE FROM {table} WHERE id = ANY($1)"), &[&taken]).await?;
                }
                sieve.confirm();
                if rows.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Keeper for Mirrors {
    fn place(&self) -> &'static str {
        "sql"
    }

    async fn erase(&self, sieve: &mut Sieve<'_>) -> Result<(), Failure> {
        // A follower that read the log before its erasure adds its rows only if this is unchanged.
        let partitions = match sieve.is_dry_run() {
            true => "SELECT id, partition FROM wadi_record_partitions WHERE tenant = $1 AND topic = $2",
            false => {
                "UPDATE wadi_record_partitions SET compaction = (random() * 4e18)::bigint
                 WHERE tenant = $1 AND topic = $2 RETURNING id, partition"
            }
        };
        let select = page(
            "headers::text",
            r#"SELECT "offset" AS place, key, value, headers,
                      coalesce(length(key), 0) + coalesce(length(value), 0) + pg_column_size(headers) AS size
               FROM wadi_record_rows WHERE "offset" > $1 AND partition_id = $2"#,
        );
        for partition in query(&self.0, partitions, &[&sieve.tenant(), &sieve.topic()]).await? {
            let (id, index, mut after): (i64, i32, i64) = (partition.try_get(0)?, partition.try_get(1)?, -1);
            loop {
                let (rows, mut taken) = (query(&self.0, &select, &[&after, &id]).await?, Vec::new());
                for row in &rows {
                    let record = record(row, headers(row.try_get(3)?)?)?;
                    after = record.offset;
                    let is_taken = sieve.takes(&record, || format!("partition {index}, offset {after}")).await?;
                    taken.extend(is_taken.then_some(after));
                }
                if !taken.is_empty() && !sieve.is_dry_run() {
                    let delete = r#"DELETE FROM wadi_record_rows WHERE partition_id = $1 AND "offset" = ANY($2)"#;
                    query(&self.0, delete, &[&id, &taken]).await?;
                }
                sieve.confirm();
                if rows.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// From the JSON of `wadi_records`.
fn headers(json: &str) -> Result<Vec<(Bytes, Option<Bytes>)>, Failure> {
    let header = |header: &Value| {
        let text = |field: &str| header[field].as_str().map(|text| Bytes::from(text.to_owned()));
        let binary = header["base64"].as_str().and_then(|text| STANDARD.decode(text).ok()).map(Bytes::from);
        (text("key").unwrap_or_default(), text("value").or(binary))
    };
    Ok(serde_json::from_str::<Vec<Value>>(json)?.iter().map(header).collect())
}
