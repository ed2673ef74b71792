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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sqlite::file::open_for_writing;

    #[test]
    fn only_a_rebuild_is_rid_of_what_was_left_in_free_space() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("wadi.db");
        let connection = open_for_writing(&path, false).unwrap();
        let has_traces = || {
            let files = directory.path().read_dir().unwrap().map(|file| file.unwrap().path());
            let mut files = files.filter(|file| !file.ends_with("wadi.db-shm"));
            files.any(|file| std::fs::read(file).unwrap().windows(6).any(|bytes| bytes == b"PERSON"))
        };
        for key in 0..100 {
            let owner = if key % 2 == 0 { "PERSON" } else { "others" };
            let row = (key % 2, key, owner.repeat(20).into_bytes());
            connection.execute("INSERT INTO items VALUES (CAST(?1 AS TEXT), CAST(?2 AS TEXT), 0, ?3)", row).unwrap();
        }
        // A moved row leaves a copy only now and then. This always does.
        connection.execute_batch("PRAGMA secure_delete = OFF; DELETE FROM items WHERE pk = '0'").unwrap();

        scrub(&connection, &path, false).unwrap();
        assert!(has_traces());
        scrub(&connection, &path, true).unwrap();
        assert!(!has_traces());
    }
}
