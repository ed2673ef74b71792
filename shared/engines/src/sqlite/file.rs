//! Opening the file: its format, and the settings that make a commit durable.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::OpenError;

/// "Wadi" in ASCII, in the header field that SQLite keeps for this.
const APPLICATION_ID: i32 = 0x5761_6469;
const FORMAT: i32 = 1;
/// How long a write waits for another process's.
pub const LOCK_WAIT_MAX: Duration = Duration::from_secs(10);
const LOCK_RETRY_PAUSE: Duration = Duration::from_millis(10);
/// The write-ahead log is cut back to this after a burst.
const LOG_BYTES_KEPT_MAX: i64 = 32 * 1024 * 1024;
/// The log is folded into the file at this size. Each time costs two more fsyncs.
const CHECKPOINT_BYTES: i64 = 16 * 1024 * 1024;
/// For a new file. Blobs are written half as fast again as with SQLite's 4 KiB, and items nearly as fast.
const PAGE_BYTES: i64 = 16 * 1024;

const SCHEMA: &str = "
    CREATE TABLE items (pk TEXT NOT NULL, sk TEXT NOT NULL, version INTEGER NOT NULL, value BLOB NOT NULL,
                        PRIMARY KEY (pk, sk)) STRICT;
    CREATE TABLE blobs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, bytes BLOB NOT NULL) STRICT;";

enum Problem {
    Foreign,
    Newer(i32),
    NoLog,
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

pub fn open_for_writing(path: &Path, sync: bool) -> Result<Connection, OpenError> {
    let started = Instant::now();
    loop {
        match prepare(path, sync) {
            // SQLite does not wait for the lock while another process turns a new file's log on.
            Err(Problem::Sqlite(error))
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && started.elapsed() < LOCK_WAIT_MAX =>
            {
                std::thread::sleep(LOCK_RETRY_PAUSE);
            }
            result => return result.map_err(|problem| explain(path, problem)),
        }
    }
}

pub fn open_for_reading(path: &Path) -> Result<Connection, OpenError> {
    let open = || {
        let connection = connect(path)?;
        connection.pragma_update(None, "query_only", true)?;
        Ok(connection)
    };
    open().map_err(|problem| explain(path, problem))
}

/// With a write-ahead log, every connection holds a shared lock on the file for as long as it is open.
pub fn is_in_use(path: &Path) -> bool {
    let lock = |connection: Connection| {
        connection.busy_timeout(LOCK_RETRY_PAUSE)?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
    };
    let locked = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).and_then(lock);
    locked.is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
}

/// The size of the write-ahead log, or zero if there is none.
pub fn log_bytes(connection: &Connection) -> u64 {
    let log = format!("{}-wal", connection.path().unwrap_or_default());
    std::fs::metadata(log).map_or(0, |log| log.len())
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_WAIT_MAX)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    // On macOS a plain fsync leaves the data in the drive's cache.
    connection.pragma_update(None, "fullfsync", true)?;
    // Or a deleted tenant's records would stay readable in the file's free space.
    connection.pragma_update(None, "secure_delete", true)?;
    Ok(connection)
}

fn prepare(path: &Path, sync: bool) -> Result<Connection, Problem> {
    let mut connection = connect(path)?;
    // Before anything is changed, so that another program's database is left as it is.
    if is_new(&connection)? {
        connection.pragma_update(None, "page_size", PAGE_BYTES)?;
        connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    }
    let mode: String = connection.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
    if mode != "wal" {
        return Err(Problem::NoLog);
    }
    connection.pragma_update(None, "journal_size_limit", LOG_BYTES_KEPT_MAX)?;
    let page_bytes: i64 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
    connection.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_BYTES / page_bytes)?;

    // A killed process may have left a commit that it never synced, and a retry would be acknowledged from it.
    let has_log = log_bytes(&connection) > 0;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let was_new = is_new(&transaction)?;
    if was_new {
        transaction.execute_batch(SCHEMA)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    // Tried each time, which proves that the file can be written. A start after a clean stop is spared the fsync.
    transaction.pragma_update(None, "user_version", FORMAT)?;
    if was_new || has_log { transaction.commit() } else { transaction.rollback() }?;
    if !sync {
        // Checkpoints still sync, so a power cut takes the last commits and leaves the file whole.
        connection.pragma_update(None, "synchronous", "NORMAL")?;
    }
    Ok(connection)
}

/// Whether the file is still empty. An error if it holds anything but a database that this release can read.
fn is_new(connection: &Connection) -> Result<bool, Problem> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?, row.get::<_, i64>(2)?)))? {
        (0, 0, 0) => Ok(true),
        (APPLICATION_ID, FORMAT, _) => Ok(false),
        (APPLICATION_ID, format, _) if format > FORMAT => Err(Problem::Newer(format)),
        _ => Err(Problem::Foreign),
    }
}

fn explain(path: &Path, problem: Problem) -> OpenError {
    let file = path.display();
    OpenError(match problem {
        Problem::Foreign => format!("{file} is another program's SQLite database: choose another path"),
        Problem::Newer(format) => {
            format!("{file} is in format {format}, and this release reads up to format {FORMAT}: upgrade Wadi")
        }
        Problem::NoLog => format!("{file} cannot have a write-ahead log: put it on a local disk"),
        Problem::Sqlite(_) if path.is_dir() => format!("{file} is a directory: name a file in it, such as wadi.db"),
        Problem::Sqlite(_) if path.parent().is_some_and(|directory| matches!(directory.try_exists(), Ok(false))) => {
            format!("the directory of {file} does not exist: create it, or choose another path")
        }
        Problem::Sqlite(error) => match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => format!("{file} is not a SQLite database: choose another path"),
            Some(ErrorCode::DatabaseCorrupt) => format!("{file} is damaged ({error}): restore it from a backup"),
            Some(ErrorCode::DatabaseBusy) => format!("{file} is locked: stop the program that holds its write lock"),
            _ => format!("cannot open {file} ({error}): check that it and its directory are writable and have room"),
        },
    })
}
