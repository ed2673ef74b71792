use std::ops::Range;

use bytes::Bytes;
use rusqlite::{Connection, MAIN_DB, OptionalExtension, Result, Row};
use wadi_store::{BlobInfo, Item, Key, KeyPage, Scan, Version};

fn item_of(row: &Row<'_>) -> Result<Item> {
    Ok(Item { version: Version(row.get::<_, i64>(0)?.cast_unsigned()), value: row.get::<_, Vec<u8>>(1)?.into() })
}

pub fn item(connection: &Connection, key: &Key) -> Result<Option<Item>> {
    let mut select = connection.prepare_cached("SELECT version, value FROM items WHERE pk = ? AND sk = ?")?;
    select.query_row((&key.partition, &key.sort), item_of).optional()
}

pub fn items(connection: &Connection, keys: &[Key]) -> Result<Vec<Option<Item>>> {
    // Takes the file's read lock once, not once for each key.
    let snapshot = connection.unchecked_transaction()?;
    keys.iter().map(|key| item(&snapshot, key)).collect()
}

pub fn keys(connection: &Connection, prefix: &str, after: &Key) -> Result<KeyPage> {
    let mut select = connection.prepare_cached("SELECT pk, sk FROM items WHERE (pk, sk) > (?, ?) ORDER BY pk, sk")?;
    select
        .query_map((&after.partition, &after.sort), |row| Ok(Key { partition: row.get(0)?, sort: row.get(1)? }))?
        .take_while(|key| key.as_ref().map_or(true, |key| key.partition.starts_with(prefix)))
        .take(KeyPage::KEYS_MAX)
        .collect::<Result<_>>()
        .map(KeyPage::of_ordered)
}

pub fn scan(connection: &Connection, scan: &Scan) -> Result<Vec<(String, Item)>> {
    // In SQLite's order any blob comes after all text, so X'' is "no bound".
    let mut select = connection.prepare_cached(
        "SELECT version, value, sk FROM items WHERE pk = ? AND sk > ? AND sk < coalesce(?, X'') ORDER BY sk",
    )?;
    let bounds = (&scan.partition, scan.after.as_deref().unwrap_or_default(), &scan.before);
    select.query_map(bounds, |row| Ok((row.get(2)?, item_of(row)?)))?.take(scan.limit).collect()
}

pub fn blob(connection: &Connection, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
    // In one snapshot, since the id of a deleted blob can be given to another.
    let snapshot = connection.unchecked_transaction()?;
    let mut select = snapshot.prepare_cached("SELECT id FROM blobs WHERE name = ?")?;
    let Some(id) = select.query_row([name], |row| row.get(0)).optional()? else { return Ok(None) };
    let blob = snapshot.blob_open(MAIN_DB, c"blobs", c"bytes", id, true)?;
    let end = range.end.min(blob.len() as u64);
    let start = range.start.min(end);
    let mut bytes = vec![0; (end - start) as usize];
    blob.read_at_exact(&mut bytes, start as usize)?;
    Ok(Some(bytes.into()))
}

pub fn list(connection: &Connection, prefix: &str, after: &str, limit: usize) -> Result<Vec<BlobInfo>> {
    // The `+` keeps the second condition off the index, which then starts at the greater of the two.
    let mut select = connection
        .prepare_cached("SELECT name, length(bytes) FROM blobs WHERE name >= ? AND +name > ? ORDER BY name")?;
    let info = |row: &Row<'_>| Ok(BlobInfo { name: row.get(0)?, size: row.get::<_, i64>(1)?.cast_unsigned() });
    select
        .query_map((prefix.max(after), after), info)?
        .take_while(|blob| blob.as_ref().map_or(true, |blob| blob.name.starts_with(prefix)))
        .take(limit)
        .collect()
}
