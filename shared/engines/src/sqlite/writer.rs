//! The writing thread. All the writes that arrive during one commit share the next, and so share its fsync.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use wadi_store::{Expect, Item, Key, Version, WriteError};

use super::file::{LOCK_WAIT_MAX, log_bytes};

pub const DELETES_PER_CHANGE_MAX: usize = 256;
/// A commit takes no more writes once it has this many, or this many bytes, so that the first is not kept waiting.
const COMMIT_WRITES_MAX: usize = 1024;
const COMMIT_BYTES_MAX: usize = 16 * 1024 * 1024;

/// Deletes come in bursts, and new writes may use the freed pages first.
const SHRINK_DELAY: Duration = Duration::from_millis(250);
/// Fewer free pages are not worth two more fsyncs.
const SHRINK_PAGES_MIN: i64 = 8;
/// How many pages are given back between two commits.
const SHRINK_PAGES_MAX: i64 = 1024;
/// Writes wait while the log is cut, so that waits only this long for readers.
const SHRINK_LOCK_WAIT_MAX: Duration = Duration::from_millis(20);
/// SQLite starts the log afresh only at a moment with no readers, which steady reads may never give it.
const LOG_BYTES_MAX: u64 = 64 * 1024 * 1024;

pub enum Change {
    /// Without an item, a delete.
    Item {
        key: Key,
        item: Option<Item>,
        expect: Expect,
    },
    PutBlob {
        name: String,
        bytes: Bytes,
    },
    DeleteBlobs(Vec<String>),
}

pub struct Write {
    pub change: Change,
    pub reply: oneshot::Sender<Result<(), WriteError>>,
    pub _place: OwnedSemaphorePermit,
}

/// Serves writes until the queue closes.
pub fn run(mut connection: Connection, queue: &Receiver<Write>) {
    // The last process may have died between a delete and its shrinking.
    let mut shrinker = Shrinker { due: Some(Instant::now() + SHRINK_DELAY), log_is_long: false };
    loop {
        let first = match shrinker.due {
            Some(due) => queue.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => queue.recv().map_err(RecvTimeoutError::from),
        };
        match first {
            Ok(first) => {
                let writes = gather(first, queue);
                if writes.iter().any(|write| write.change.is_delete()) {
                    shrinker.due.get_or_insert_with(|| Instant::now() + SHRINK_DELAY);
                }
                commit_and_reply(&mut connection, writes);
                if log_bytes(&connection) > LOG_BYTES_MAX {
                    shrinker.log_is_long = true;
                    shrinker.due.get_or_insert_with(Instant::now);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if shrinker.due.is_some_and(|due| due <= Instant::now()) {
            let pause = shrinker.step(&connection).unwrap_or_else(|error| {
                tracing::warn!(%error, "could not shrink the SQLite file");
                None
            });
            shrinker.due = pause.map(|pause| Instant::now() + pause);
        }
    }
}

fn gather(first: Write, queue: &Receiver<Write>) -> Vec<Write> {
    let mut bytes = first.change.bytes();
    let mut writes = vec![first];
    while writes.len() < COMMIT_WRITES_MAX && bytes < COMMIT_BYTES_MAX {
        let Ok(write) = queue.try_recv() else { break };
        bytes += write.change.bytes();
        writes.push(write);
    }
    writes
}

fn commit_and_reply(connection: &mut Connection, writes: Vec<Write>) {
    let results = commit(connection, &writes);
    for (index, write) in writes.into_iter().enumerate() {
        drop(write.reply.send(match &results {
            Ok(applied) if applied[index] => Ok(()),
            Ok(_) => Err(WriteError::Conflict),
            Err(error) => Err(error.clone()),
        }));
    }
}

/// Whether each write's condition held.
fn commit(connection: &mut Connection, writes: &[Write]) -> Result<Vec<bool>, WriteError> {
    let rolled_back = |error| WriteError::Unavailable(format!("SQLite: {error}"));
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(rolled_back)?;
    let applied: rusqlite::Result<_> = writes.iter().map(|write| write.change.apply(&transaction)).collect();
    let applied = applied.map_err(rolled_back)?;
    // After a failed fsync the commit may still be in the log, for recovery to find.
    transaction.commit().map_err(|error| WriteError::Unknown(format!("SQLite: {error}")))?;
    Ok(applied)
}

impl Change {
    fn bytes(&self) -> usize {
        match self {
            Self::Item { item, .. } => item.as_ref().map_or(0, |item| item.value.len()),
            Self::PutBlob { bytes, .. } => bytes.len(),
            Self::DeleteBlobs(_) => 0,
        }
    }

    fn is_delete(&self) -> bool {
        matches!(self, Self::Item { item: None, .. } | Self::DeleteBlobs(_))
    }

    fn apply(&self, connection: &Connection) -> rusqlite::Result<bool> {
        match self {
            Self::Item { key, item, expect } => {
                let (pk, sk) = (&key.partition, &key.sort);
                let mut select = connection.prepare_cached("SELECT version FROM items WHERE pk = ? AND sk = ?")?;
                let current: Option<i64> = select.query_row((pk, sk), |row| row.get(0)).optional()?;
                if !expect.holds(current.map(|version| Version(version.cast_unsigned()))) {
                    return Ok(false);
                }
                match item {
                    Some(item) => connection
                        .prepare_cached(
                            "INSERT INTO items VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET version = ?3, value = ?4",
                        )?
                        .execute((pk, sk, item.version.0.cast_signed(), &item.value[..]))?,
                    None => connection.prepare_cached("DELETE FROM items WHERE pk = ? AND sk = ?")?.execute((pk, sk))?,
                };
            }
            Self::PutBlob { name, bytes } => {
                let mut insert =
                    connection.prepare_cached("INSERT OR REPLACE INTO blobs (name, bytes) VALUES (?, ?)")?;
                insert.execute((name, &bytes[..]))?;
            }
            Self::DeleteBlobs(names) => {
                let mut delete = connection.prepare_cached("DELETE FROM blobs WHERE name = ?")?;
                for name in names {
                    delete.execute([name])?;
                }
            }
        }
        Ok(true)
    }
}

/// Gives freed pages back to the file system, a slice at a time.
struct Shrinker {
    due: Option<Instant>,
    /// The file shrinks only when the log that says so is folded into it.
    log_is_long: bool,
}

impl Shrinker {
    /// Returns the pause before the next step, if one is needed.
    fn step(&mut self, connection: &Connection) -> rusqlite::Result<Option<Duration>> {
        let free_pages: i64 = connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
        if free_pages >= SHRINK_PAGES_MIN {
            // It frees one page for each row that is read from it.
            connection.pragma(None, "incremental_vacuum", SHRINK_PAGES_MAX, |_| Ok(()))?;
            self.log_is_long = true;
            let left: i64 = connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
            if left >= SHRINK_PAGES_MIN && left < free_pages {
                return Ok(Some(Duration::ZERO));
            }
        }
        if self.log_is_long {
            connection.busy_timeout(SHRINK_LOCK_WAIT_MAX)?;
            let blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            connection.busy_timeout(LOCK_WAIT_MAX)?;
            self.log_is_long = blocked?;
        }
        Ok(self.log_is_long.then_some(SHRINK_DELAY))
    }
}
