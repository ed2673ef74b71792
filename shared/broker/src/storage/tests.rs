use wadi_store::testing::{Fault, Kind};
use wadi_store::{Expect, Item, Key, Version};

use super::*;
use crate::Error;
use crate::testing::Cluster;

fn key() -> ItemKey {
    ItemKey::new("things", "one")
}

#[tokio::test]
async fn race_01_a_write_that_times_out_is_made_again_until_it_is_settled() {
    let node = Cluster::new().node().await;
    let cx = node.context();
    let delayed = node.tap.delay_write(|operation| operation.kind == Kind::Put);

    let version = cx.storage().save(&key(), &1u32, None).await.unwrap();
    cx.storage().save(&key(), &2u32, version).await.unwrap().unwrap();
    let _ = delayed.land().await;

    assert!(version.is_some());
    assert_eq!(cx.storage().get::<u32>(&key()).await.unwrap().unwrap().value, 2);
}

#[tokio::test]
async fn race_01_a_write_that_keeps_timing_out_is_unknown_rather_than_failed() {
    let node = Cluster::new().node().await;
    node.tap.fail(|operation| operation.kind == Kind::Put, 1, Fault::UnknownNotApplied);
    node.tap.fail(|operation| operation.kind == Kind::Put, 100, Fault::Unavailable);

    let saved = node.context().storage().save(&key(), &1u32, None).await;

    assert!(matches!(saved, Err(Error::Unknown(_))), "{saved:?}");
}

#[tokio::test]
async fn a_writer_recognises_its_own_write_after_losing_the_reply() {
    let node = Cluster::new().node().await;
    let cx = node.context();
    node.tap.fail(|operation| operation.kind == Kind::Put, 1, Fault::UnknownApplied);

    let count = |count: Option<u32>| Ok((Change::Put(count.unwrap_or(0) + 1), ()));
    cx.storage().update(&key(), count).await.unwrap();

    assert_eq!(cx.storage().get::<u32>(&key()).await.unwrap().unwrap().value, 1);
}

#[tokio::test]
async fn nothing_is_written_after_the_deadline() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let cx = node.context();

    cluster.advance(cx.time_left_ms());

    assert!(matches!(cx.storage().save(&key(), &1u32, None).await, Err(Error::Unavailable(_))));
    assert_eq!(cx.storage().get::<u32>(&key()).await.unwrap(), None);
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let cluster = Cluster::new();
    let node = cluster.node().await;
    let item = Item { version: Version(1), value: vec![3, 8, 1].into() };
    cluster.store.table.put(&Key::new("default/things", "one"), item, Expect::Absent).await.unwrap();

    let refusal = node.context().storage().get::<u32>(&key()).await.unwrap_err();

    assert!(refusal.to_string().contains("format 3"), "{refusal}");
}
