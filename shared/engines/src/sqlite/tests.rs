use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::try_join_all;
use tempfile::{TempDir, tempdir};
use wadi_store::{Version, contract};

use super::*;

fn file(directory: &TempDir) -> PathBuf {
    directory.path().join("wadi.db")
}

async fn open(path: PathBuf) -> Result<Store, OpenError> {
    super::open(path, true).await
}

fn item() -> Item {
    Item { version: Version(1), value: "value".into() }
}

fn size_of(directory: &TempDir) -> u64 {
    directory.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

async fn until_smaller(directory: &TempDir, bytes: u64) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while size_of(directory) > bytes {
        assert!(Instant::now() < deadline, "still {} bytes", size_of(directory));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn refusal(path: PathBuf) -> String {
    open(path).await.err().unwrap().to_string()
}

#[tokio::test]
async fn it_keeps_the_contract_across_two_openers_of_one_file() {
    let directory = tempdir().unwrap();

    contract::check(&open(file(&directory)).await.unwrap(), &open(file(&directory)).await.unwrap()).await;
}

#[tokio::test]
async fn many_may_create_the_file_at_once() {
    for _ in 0..5 {
        let directory = tempdir().unwrap();

        let stores = try_join_all((0..6).map(|_| open(file(&directory)))).await.unwrap();

        stores[0].table.put(&Key::new("p", "s"), item(), Expect::Absent).await.unwrap();
        assert_eq!(stores[5].table.get(&Key::new("p", "s")).await, Ok(Some(item())));
    }
}

#[tokio::test]
async fn a_closed_database_is_one_file_that_holds_everything() {
    let directory = tempdir().unwrap();
    let store = open(file(&directory)).await.unwrap();
    store.table.put(&Key::new("p", "s"), item(), Expect::Absent).await.unwrap();
    store.blobs.put("blob", "bytes".into()).await.unwrap();

    assert!(is_in_use(&file(&directory)));

    drop(store);

    assert!(!is_in_use(&file(&directory)));
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    let store = open(file(&directory)).await.unwrap();
    assert_eq!(store.table.get(&Key::new("p", "s")).await, Ok(Some(item())));
    assert_eq!(store.blobs.get("blob", None).await, Ok(Some("bytes".into())));
}

#[tokio::test]
async fn reads_go_on_while_writes_wait_and_the_waiting_writes_share_commits() {
    let directory = tempdir().unwrap();
    let store = open(file(&directory)).await.unwrap();
    let other = Connection::open(file(&directory)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let keys: Vec<_> = (0..200).map(|number| Key::new("p", number.to_string())).collect();
    let mut writes: Vec<_> = keys.iter().map(|key| store.table.put(key, item(), Expect::Absent)).collect();
    assert!(writes.iter_mut().all(|write| write.now_or_never().is_none()));

    assert_eq!(store.table.get(&keys[0]).await, Ok(None));

    other.execute_batch("ROLLBACK").unwrap();
    try_join_all(writes).await.unwrap();
    // Each commit adds at least a page to the log.
    let pages: i64 = other.query_row("PRAGMA wal_checkpoint", [], |row| row.get(1)).unwrap();
    assert!(pages < 50, "{pages} pages");
}

#[tokio::test]
async fn the_files_shrink_after_deletes() {
    let directory = tempdir().unwrap();
    let store = open(file(&directory)).await.unwrap();
    let mut names: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let bytes = Bytes::from(vec![1; 100_000]);
    try_join_all(names.iter().map(|name| store.blobs.put(name, bytes.clone()))).await.unwrap();
    assert!(size_of(&directory) > 20_000_000);

    let last = names.pop().unwrap();
    store.blobs.delete(&names).await.unwrap();

    until_smaller(&directory, 500_000).await;
    assert!(store.blobs.get(&last, None).await == Ok(Some(bytes)));
}

#[tokio::test]
async fn a_log_that_a_reader_kept_long_is_cut_once_it_has_gone() {
    let directory = tempdir().unwrap();
    let store = open(file(&directory)).await.unwrap();
    let reader = Connection::open(file(&directory)).unwrap();
    reader.execute_batch("BEGIN; CREATE TEMP TABLE copy AS SELECT * FROM items").unwrap();
    for byte in 0..200 {
        let item = Item { version: Version(1), value: vec![byte; 380_000].into() };
        store.table.put(&Key::new("p", "s"), item, Expect::Anything).await.unwrap();
    }
    assert!(size_of(&directory) > 70_000_000);

    drop(reader);

    until_smaller(&directory, 2_000_000).await;
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let directory = tempdir().unwrap();
    drop(open(file(&directory)).await.unwrap());
    Connection::open(file(&directory)).unwrap().pragma_update(None, "user_version", 2).unwrap();

    assert!(refusal(file(&directory)).await.contains("is in format 2"));
}

#[tokio::test]
async fn other_files_are_refused_and_left_untouched() {
    let directory = tempdir().unwrap();
    let (foreign, text) = (directory.path().join("foreign.db"), directory.path().join("notes.txt"));
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE items (name)").unwrap();
    std::fs::write(&text, "some notes\n".repeat(100)).unwrap();

    for (path, fault) in [(foreign, "another program's"), (text, "not a SQLite database")] {
        let before = std::fs::read(&path).unwrap();
        assert!(refusal(path.clone()).await.contains(fault));
        assert!(std::fs::read(&path).unwrap() == before);
    }
    assert!(refusal(directory.path().to_owned()).await.contains("is a directory"));
    assert!(refusal(directory.path().join("missing/wadi.db")).await.contains("does not exist"));
}

#[test]
fn a_commit_waits_for_the_disk_unless_sync_is_false() {
    let directory = tempdir().unwrap();
    let level = |sync| -> i64 {
        let connection = file::open_for_writing(&file(&directory), sync).unwrap();
        connection.pragma_query_value(None, "synchronous", |row| row.get(0)).unwrap()
    };
    let (normal, full) = (1, 2);

    assert_eq!([level(true), level(false), level(true)], [full, normal, full]);
}
