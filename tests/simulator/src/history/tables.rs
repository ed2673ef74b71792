//! A topic's table: at every version it has each committed record below its offsets once, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use wadi_protocol::Uuid;
use wadi_protocol::records::Record;
use wadi_rows::{Footer, Row};
use wadi_tables::{Source, Table, read_data};

use super::logs::Fate;
use super::{History, LogId, RecordId};
use crate::cluster::Observer;
use crate::trace::{self, ensure};
use crate::world::World;

/// A row's offset, and the record that it holds.
type Stored = (i64, Option<RecordId>);

#[derive(Default)]
pub struct Tables {
    /// By path, since a data file never changes.
    rows: BTreeMap<String, Vec<Stored>>,
    offsets: BTreeMap<LogId, i64>,
}

fn log_of(source: Source) -> LogId {
    LogId { topic_id: Uuid::from_bytes(source.topic_id), partition: source.partition }
}

/// `None` while there is no table, or no topic.
pub async fn open_table(world: &World, observer: &Observer) -> Result<Option<Table>, String> {
    let Some((mix, lake)) = world.mix.lake.zip(observer.lake.as_ref()) else { return Ok(None) };
    match observer.broker.lake_topic("default", mix.topic.name()).await.map_err(|cause| cause.to_string())? {
        Some(topic) => lake.table(&topic).await.map_err(|cause| cause.to_string()),
        None => Ok(None),
    }
}

pub async fn check_table(world: &World, observer: &Observer) {
    if let Err(cause) = read_table(world, observer).await {
        trace::fail("dangling-file", cause);
    }
}

async fn read_table(world: &World, observer: &Observer) -> Result<(), String> {
    let Some(mut table) = open_table(world, observer).await? else { return Ok(()) };
    trace::count("tables", "checked");
    let mut by_log: BTreeMap<LogId, Vec<Stored>> = BTreeMap::new();
    for file in table.files().await.map_err(|cause| cause.to_string())? {
        let bytes =
            read_data(&*world.functions.store.files, &file.path, None).await.map_err(|cause| cause.to_string())?;
        let (bytes, span) = bytes.zip(file.contents.span).ok_or_else(|| format!("{} is missing", file.path))?;
        let mut history = world.history();
        if !history.tables.rows.contains_key(&file.path) {
            trace::count("tables", "data files");
            let rows = history.rows_of(&bytes).map_err(|cause| format!("{} is damaged: {cause}", file.path))?;
            history.tables.rows.insert(file.path.clone(), rows);
        }
        by_log.entry(log_of(span.source)).or_default().extend(&history.tables.rows[&file.path]);
    }
    let offsets: BTreeMap<LogId, i64> = table.offsets().into_iter().map(|(source, at)| (log_of(source), at)).collect();
    let mut history = world.history();
    for id in BTreeSet::from_iter(by_log.keys().chain(offsets.keys()).copied()) {
        history.table_holds(id, offsets.get(&id).copied().unwrap_or(0), by_log.remove(&id).unwrap_or_default());
    }
    Ok(())
}

impl History {
    fn rows_of(&self, bytes: &Bytes) -> Result<Vec<Stored>, wadi_rows::Error> {
        let (footer, mut rows) = (Footer::parse(bytes)?, Vec::new());
        let mut visit = |row: &Row<'_>| {
            let (key, value) = (row.key().map(Bytes::copy_from_slice), row.untyped_value().map(Bytes::copy_from_slice));
            let record = Record { key, value, headers: row.headers(), ..Record::default() };
            rows.push((row.offset().unwrap_or(-1), self.recognise(&record)));
        };
        for (number, group) in footer.groups().iter().enumerate() {
            footer.scan(number, bytes.slice(group.bytes.start as usize..group.bytes.end as usize), &mut visit)?;
        }
        Ok(rows)
    }

    /// A table is on from its topic's creation, so neither retention nor compaction may keep a record from it.
    fn table_holds(&mut self, id: LogId, offset: i64, mut rows: Vec<Stored>) {
        let before = self.tables.offsets.insert(id, offset).unwrap_or(0);
        ensure!(before <= offset, "table-contents", "the table went from {before} back to {offset} in {id}");
        let log = self.log(id);
        if log.has_unseen() {
            return;
        }
        rows.sort_unstable();
        let below = (0..offset).zip(&log.cells).filter(|(_, cell)| cell.record.is_some() && cell.fate != Fate::Aborted);
        let owed: Vec<Stored> = below.map(|(offset, cell)| (offset, cell.record)).collect();
        if let Some(at) = (0..rows.len().max(owed.len())).find(|at| rows.get(*at) != owed.get(*at)) {
            let (row, owed) = (rows.get(at), owed.get(at));
            trace::fail(
                "table-contents",
                format!("below {offset} of {id}, the table has {row:?} in place of {owed:?}"),
            );
        }
        let is_stable = offset <= log.first_open().unwrap_or(log.end());
        ensure!(is_stable, "table-contents", "the table is at {offset} of {id}, past what is committed");
    }

    pub(super) fn table_lags(&self, id: LogId) -> bool {
        let taken = self.tables.offsets.get(&id).map_or(0, |offset| *offset as usize);
        let mut rest = self.logs.get(&id).into_iter().flat_map(|log| log.cells.iter().skip(taken));
        rest.any(|cell| cell.record.is_some() && cell.fate == Fate::Committed)
    }
}
