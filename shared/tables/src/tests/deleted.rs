//! Tables that somebody deletes, wholly or in part.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::world::*;
use crate::*;

async fn with_commits(format: Format, commits: i64) -> (Arc<World>, Table) {
    let world = World::new(format);
    let mut table = world.table().await;
    for _ in 0..commits {
        committed(append(&mut table, 1, TIME_MS).await);
    }
    (world, table)
}

async fn delete(world: &World, is_deleted: impl Fn(&str) -> bool) {
    let paths: Vec<_> = world.paths().await.into_iter().filter(|path| is_deleted(path)).collect();
    world.files.delete(&paths).await.unwrap();
}

#[tokio::test]
async fn deleting_the_folder_starts_a_table_afresh() {
    for format in FORMATS {
        let (world, _) = with_commits(format, 3).await;
        delete(&world, |_| true).await;

        assert!(world.process().tables().open(&orders()).await.unwrap().is_none());
        committed(append(&mut world.table().await, 2, TIME_MS).await);

        assert_eq!(world.rows().await, [0, 1]);
    }
}

#[tokio::test]
async fn a_pointer_follows_the_lake_there_and_back() {
    let (world, _) = with_commits(Format::Iceberg, 3).await;
    let folder = tempfile::tempdir().unwrap();
    let files = wadi_files::open(&Location::Folder(folder.path().to_owned())).await.unwrap();
    let other = Tables::new(files, Format::Iceberg, Catalog::pointers(world.process()), world.clone());

    let mut table = other.open_or_create(&orders(), &schema([]), Partitioning::Day).await.unwrap();
    committed(append(&mut table, 1, TIME_MS).await);

    assert_eq!((table.offset(SOURCE), world.table().await.offset(SOURCE)), (Some(1), Some(3)));
    assert_eq!(append(&mut table, 1, TIME_MS).await, Ok(Commit::Conflict));
}

#[tokio::test]
async fn no_new_table_is_put_over_the_rows_of_one_that_lost_its_metadata() {
    for format in FORMATS {
        let (world, _) = with_commits(format, 2).await;
        delete(&world, |path| !path.ends_with(".parquet") && !path.ends_with("table.json")).await;

        fails_with(world.process().table().await, "has lost its metadata");
    }
}

#[tokio::test]
async fn old_metadata_that_a_purge_leaves_is_not_taken_for_the_table() {
    let (world, _) = with_commits(Format::Iceberg, 13).await;
    let is_unlogged = |path: &str| ["/00001-", "/00002-"].iter().any(|number| path.contains(number));
    delete(&world, |path| !is_unlogged(path) && !path.ends_with("table.json") && !path.ends_with(".text")).await;

    fails_with(world.process().table().await, "to start afresh");

    delete(&world, is_unlogged).await;
    committed(append(&mut world.table().await, 1, TIME_MS).await);
}

#[tokio::test]
async fn a_writer_that_slept_through_a_deletion_leaves_the_next_table_whole() {
    for format in FORMATS {
        let (world, mut asleep) = with_commits(format, 5).await;
        delete(&world, |_| true).await;
        committed(append(&mut world.table().await, 1, TIME_MS).await);

        assert_ne!(append(&mut asleep, 1, TIME_MS).await, Ok(Commit::Committed));

        committed(append(&mut world.table().await, 1, TIME_MS).await);
        assert_eq!(world.rows().await, [0, 1]);
        let forgetful = Catalog::pointers(Arc::new(MemoryPointers::default()));
        let found = Tables::new(world.process(), format, forgetful, world.clone()).open(&orders()).await;
        assert_eq!(found.unwrap().unwrap().offset(SOURCE), Some(2));
    }
}

/// Holds a collector back, at its first file of rows, while the table is replaced.
struct Replacing(Mutex<Option<Arc<World>>>);

#[async_trait]
impl Index for Replacing {
    async fn names(&self, _: &str, _: &Span) -> Result<bool, Error> {
        let world = self.0.lock().unwrap().take();
        if let Some(world) = world {
            delete(&world, |_| true).await;
            committed(append(&mut world.table().await, 1, TIME_MS + 24 * HOUR_MS).await);
        }
        Ok(false)
    }
}

#[tokio::test]
async fn a_collector_that_slept_through_a_deletion_takes_nothing_of_the_next_table() {
    for format in FORMATS {
        let (world, mut table) = with_commits(format, 0).await;
        // More than a page, so that it goes on to list the new table's file.
        for offset in 0..1001 {
            let (name, span) = (format!("{:010}-{offset:016x}", 0), format!("{:032x}-0-0-1", 7));
            let data = if format == Format::Iceberg { "data/" } else { "" };
            let path = format!("wadi/orders/{data}kafka_date=2024-02-29/wadi-{name}-{span}.parquet");
            world.files.put(&path, "".into()).await.unwrap();
        }
        committed(table.append(&[], &[]).await);

        fails_with(table.collect(&Replacing(Mutex::new(Some(world.clone())))).await, "was replaced");

        assert_eq!(world.rows().await, [0]);
    }
}

#[tokio::test]
async fn a_commit_in_a_hole_of_the_log_costs_the_table_nothing_and_is_cleaned_too() {
    for format in [Format::Delta, Format::Parquet] {
        let (world, mut table) = with_commits(format, 2).await;
        let (mut asleep, files) = (world.table().await, table.files().await.unwrap());
        committed(append(&mut table, 1, TIME_MS).await);
        table.expire(History::None).await.unwrap();

        assert!(matches!(asleep.replace(&files, &[], false).await, Ok(Commit::Unknown(_))));

        let mut table = world.table().await;
        table.expire(History::Recent).await.unwrap();
        table.collect(&NoIndex).await.unwrap();
        assert_eq!(world.rows().await, [0, 1, 2]);
        table.expire(History::None).await.unwrap();
        assert!(!world.paths().await.iter().any(|path| path.ends_with("00003.json")));
    }
}
