//! Rids the file and its write-ahead log of deleted data.

use std::path::Path;

use rusqlite::Connection;

use crate::OpenError;

/// Each waits for the other connections for as long as a write would.
const CHECKPOINT_TRIES: usize = 6;

/// `secure_delete` zeroes what is deleted, but not the copies that a row left behind when it moved to another page.
/// Only a rebuild is rid of those, and writers wait for as long as it takes.
pub fn scrub(connection: &Connection, path: &Path, rebuilds: bool) -> Result<(), OpenError> {
    let failed = |cause: String| OpenError(format!("{} may still have erased bytes: {cause}", path.display()));
    if rebuilds {
        connection.execute_batch("VACUUM").map_err(|error| failed(format!("VACUUM failed ({error})")))?;
    }
    for _ in 0..CHECKPOINT_TRIES {
        match connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0)) {
            Ok(false) => return Ok(()),
            // Another connection's checkpoint is not waited for.
            Ok(true) => std::thread::sleep(std::time::Duration::from_millis(500)),
            Err(error) => return Err(failed(format!("its log could not be emptied ({error})"))),
        }
    }
    Err(failed("another program keeps a transaction open on it, so its log can't be emptied".to_owned()))
}
