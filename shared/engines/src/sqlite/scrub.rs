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
    fn only_a_rebuild_is_rid_of_the_copies_that_moved_rows_leave() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("wadi.db");
        let (connection, mut seed) = (open_for_writing(&path, false).unwrap(), 1_u64);
        let mut below = |bound: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % bound
        };
        let has_traces = || {
            let files = directory.path().read_dir().unwrap().map(|file| file.unwrap().path());
            let mut files = files.filter(|file| !file.ends_with("wadi.db-shm"));
            files.any(|file| std::fs::read(file).unwrap().windows(6).any(|bytes| bytes == b"PERSON"))
        };
        connection.execute_batch("BEGIN").unwrap();
        for _ in 0..30_000 {
            let key = below(4_000);
            let owner = if key % 2 == 0 { "PERSON" } else { "others" };
            let put = "INSERT INTO items VALUES (?1, ?2, 0, ?3) ON CONFLICT DO UPDATE SET value = ?3";
            let value = owner.repeat(below(120) as usize).into_bytes();
            connection.prepare_cached(put).unwrap().execute(((key % 2).to_string(), key.to_string(), value)).unwrap();
        }
        connection.execute_batch("DELETE FROM items WHERE pk = '0'; COMMIT").unwrap();

        scrub(&connection, &path, false).unwrap();
        assert!(has_traces());
        scrub(&connection, &path, true).unwrap();
        assert!(!has_traces());
    }
}
