use std::sync::atomic::Ordering::Relaxed;

use super::world::*;
use crate::*;

/// One commit a minute, and no merging of data files or collecting, which could only help.
async fn trickle(format: Format, commits: i64) {
    let world = World::new(format);
    let writer = world.process();
    let (mut table, mut spent) = (writer.table().await.unwrap(), Vec::new());
    for minute in 0..commits {
        world.pass(60_000);
        committed(append(&mut table, 1, world.now_ms()).await);
        if (minute + 1) % (commits / 3) == 0 {
            spent.push([&writer.requests, &writer.bytes].map(|count| count.swap(0, Relaxed) / (commits / 3) as u64));
        }
    }
    table.collect(&NoIndex).await.unwrap();
    let is_metadata = |file: &Listed| !file.path.contains("kafka_date=");
    let metadata: Vec<_> =
        world.files.list("", None, usize::MAX).await.unwrap().into_iter().filter(is_metadata).collect();
    let (kept, kept_bytes) = (metadata.len(), metadata.iter().map(|file| file.bytes).sum::<u64>());

    let reader = world.process();
    let mut table = reader.table().await.unwrap();
    let opening_bytes = reader.bytes.load(Relaxed);
    assert_eq!(table.files().await.unwrap().len() as i64, commits);
    let planning = reader.requests.load(Relaxed);

    println!(
        "{format:?}: requests and bytes a commit, by thirds: {spent:?}; metadata: {kept} files, {kept_bytes} bytes; \
         opening: {opening_bytes} bytes; planning: {planning} requests"
    );
    assert!(spent.iter().all(|[requests, bytes]| *requests <= 9 && *bytes < 80_000));
    assert!(kept < 200 && kept_bytes < 2_000_000 + 1000 * commits as u64);
    assert!(opening_bytes < 50_000 && planning < 32);
}

#[tokio::test]
async fn a_commit_costs_the_same_and_metadata_stays_small_as_a_table_grows() {
    for format in FORMATS {
        trickle(format, 180).await;
    }
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn so_it_stays_for_thousands_of_commits() {
    for format in FORMATS {
        trickle(format, 3000).await;
    }
}
