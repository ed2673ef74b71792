//! Finding the tables on the connection's search path, or creating them in its first schema.

use std::time::Duration;

use tokio_postgres::{Client, Error};

use super::Address;
use super::connection::{Connector, LOCK_SPACE, describe};
use crate::OpenError;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Tables and functions that are created together.
pub struct Part {
    pub name: &'static str,
    pub format: i32,
    /// Runs with the schema as the search path.
    pub sql: &'static str,
}

/// Keys and names are bytes, which sort alike under every locale and may hold a NUL. Blobs are not compressed, so that
/// a range is read without all that comes before it.
pub const ENGINE: Part = Part {
    name: "engine",
    format: 1,
    sql: "
        CREATE TABLE wadi_formats (part text PRIMARY KEY, format integer NOT NULL);
        CREATE TABLE wadi_items (
            pk bytea, sk bytea, version bigint NOT NULL, value bytea NOT NULL, PRIMARY KEY (pk, sk)
        ) WITH (fillfactor = 70);
        CREATE TABLE wadi_blobs (name bytea PRIMARY KEY, bytes bytea NOT NULL);
        ALTER TABLE wadi_blobs ALTER bytes SET STORAGE EXTERNAL",
};

pub struct Installed {
    pub is_new: bool,
    pub id: u32,
    /// What a connection runs to use these tables, and to show that they are in use.
    pub greeting: String,
}

fn failed(address: &Address, error: &Error) -> OpenError {
    OpenError(format!(
        "cannot set up Wadi's tables in {address} ({}): name a role that may create tables in the first schema of its \
         search_path, and that owns Wadi's",
        describe(error)
    ))
}

async fn items_id(client: &Client) -> Result<Option<u32>, Error> {
    client.query_one("SELECT to_regclass('wadi_items')::oid", &[]).await?.try_get(0)
}

pub async fn has_tables(address: &Address) -> Result<bool, OpenError> {
    let (client, _) = Connector::new(address)?.connect_first().await?;
    Ok(items_id(&client).await.map_err(|error| failed(address, &error))?.is_some())
}

pub async fn is_in_use(address: &Address) -> Result<bool, OpenError> {
    let (client, _) = Connector::new(address)?.connect_first().await?;
    let sql = "SELECT NOT coalesce(pg_try_advisory_xact_lock($1, to_regclass('wadi_items')::oid::int), true)";
    client.query_one(sql, &[&LOCK_SPACE]).await.and_then(|row| row.try_get(0)).map_err(|error| failed(address, &error))
}

pub async fn install(address: &Address, client: &Client, part: &Part) -> Result<Installed, OpenError> {
    match tokio::time::timeout(INSTALL_TIMEOUT, try_install(client, part)).await {
        Ok(Ok(Ok(installed))) => Ok(installed),
        Ok(Ok(Err(refusal))) => Err(OpenError(format!("{address} {refusal}"))),
        Ok(Err(error)) => Err(failed(address, &error)),
        Err(_) => Err(OpenError(format!("{address} is slow to set up Wadi's tables: look for locks on them"))),
    }
}

async fn try_install(client: &Client, part: &Part) -> Result<Result<Installed, String>, Error> {
    // CREATE TABLE IF NOT EXISTS fails in a race. The lock comes before the transaction, which then sees the winner's work.
    client.batch_execute(&format!("SET lock_timeout = 0; SELECT pg_advisory_lock({LOCK_SPACE}, 0)")).await?;
    let sql = "SELECT coalesce((SELECT relnamespace::regnamespace::text FROM pg_class
                                WHERE oid = to_regclass('wadi_formats')), quote_ident(current_schema())),
                      to_regclass('wadi_formats') IS NOT NULL, current_setting('server_encoding'), current_setting('fsync')";
    let row = client.query_one(sql, &[]).await?;
    let (Some(schema), has_formats, encoding, fsync): (Option<&str>, bool, &str, &str) =
        (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?)
    else {
        return Ok(Err("has no schema on its search_path that this role may use: create one".to_owned()));
    };
    if !matches!(encoding, "UTF8" | "SQL_ASCII") {
        return Ok(Err(format!("has the encoding {encoding}: create a database with ENCODING 'UTF8'")));
    }
    if fsync == "off" && part.name == ENGINE.name {
        tracing::warn!("PostgreSQL runs with fsync=off: a crash of its machine loses acknowledged records");
    }
    // With pg_temp last, nobody's temporary table can stand in for one of ours.
    let search_path = format!("SET search_path = {schema}, pg_temp");
    client.batch_execute(&format!("{search_path}; BEGIN")).await?;
    let stored = match has_formats {
        true => client.query_opt("SELECT format FROM wadi_formats WHERE part = $1", &[&part.name]).await?,
        false => None,
    };
    let stored: Option<i32> = stored.map(|row| row.try_get(0)).transpose()?;
    match stored {
        Some(newer) if newer > part.format => {
            let known = part.format;
            return Ok(Err(format!("is in format {newer}, and this release reads up to format {known}: upgrade Wadi")));
        }
        Some(_) => {}
        None => {
            client.batch_execute(part.sql).await?;
            client.execute("INSERT INTO wadi_formats VALUES ($1, $2)", &[&part.name, &part.format]).await?;
        }
    }
    client.batch_execute(&format!("COMMIT; SELECT pg_advisory_unlock({LOCK_SPACE}, 0)")).await?;
    let id = items_id(client).await?.unwrap_or_default();
    let greeting = format!("{search_path}; SELECT pg_advisory_lock_shared({LOCK_SPACE}, {id}::oid::int)");
    Ok(Ok(Installed { is_new: stored.is_none(), id, greeting }))
}
