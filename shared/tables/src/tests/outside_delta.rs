use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::world::*;
use crate::*;

async fn commit(world: &World, version: i64, actions: &[Value]) {
    let lines: String = actions.iter().map(|action| format!("{action}\n")).collect();
    let path = format!("wadi/orders/_delta_log/{version:020}.json");
    assert!(world.files.put_if_absent(&path, lines.into()).await.unwrap());
}

async fn first_metadata(world: &World) -> Value {
    let commit = world.text("wadi/orders/_delta_log/00000000000000000000.json").await;
    commit.lines().find(|line| line.contains("metaData")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn what_another_writer_did_survives_checkpoints_and_its_files_go_only_once_removed() {
    let world = World::new(Format::Delta);
    let mut table = world.table().await;
    committed(append(&mut table, 2, TIME_MS).await);
    let old = table.files().await.unwrap().remove(0);
    for name in ["part 1.parquet", "uncommitted.parquet"] {
        world.files.put(&format!("wadi/orders/{name}"), parquet(table.schema(), &[1, 70], TIME_MS)).await.unwrap();
    }
    let values = json!({"kafka_date": null});
    let add = json!({"path": "part%201.parquet", "partitionValues": values, "size": 9, "modificationTime": 1, "dataChange": true});
    let remove = json!({"path": old.path.replace("wadi/orders/", "").replace('=', "%3D"), "dataChange": true});
    let theirs = json!({"txn": {"appId": "spark", "version": 4}});
    commit(&world, 2, &[json!({"add": add}), json!({"remove": remove}), theirs, json!({"unheardOf": {}})]).await;

    assert_eq!(rewrite(&world.files, &mut table, &[old], None).await, Ok(Commit::Conflict));
    table.expire(History::None).await.unwrap();
    table.collect(&NoIndex).await.unwrap();
    assert_eq!(world.rows().await, [1, 70]);

    let mut table = world.table().await;
    let files = table.files().await.unwrap();
    assert_eq!((&files[0].period, &files[0].contents.span), (&values.to_string(), &None));
    committed(rewrite(&world.files, &mut table, &files, Some(70)).await);
    table.expire(History::None).await.unwrap();
    table.collect(&NoIndex).await.unwrap();

    assert_eq!((world.rows().await, table.offset(SOURCE)), (vec![1], Some(2)));
    let paths = world.paths().await.join(" ");
    assert!(paths.contains("uncommitted") && !paths.contains("part 1") && !paths.contains("outside"), "{paths}");
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    let features = json!({"minReaderVersion": 3, "minWriterVersion": 7, "writerFeatures": ["deletionVectors"]});
    let changes = [
        ("/metaData/partitionColumns", json!(["region"]), "partitioned by [\"region\"]"),
        ("/metaData/configuration", json!({}), "not made by Wadi"),
        ("/metaData/configuration/wadi.format-version", json!("2"), "format version 2"),
        ("", json!({"protocol": features}), "deletionVectors"),
        ("", json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 8}}), "writer version 8"),
    ];
    for (place, value, words) in changes {
        let world = World::new(Format::Delta);
        let mut table = world.table().await;
        let mut action = first_metadata(&world).await;
        *action.pointer_mut(place).unwrap() = value;
        commit(&world, 1, &[action]).await;

        fails_with(table.refresh().await, words);
        assert_eq!(append(&mut table, 1, TIME_MS).await, Ok(Commit::Conflict));
    }
}

#[tokio::test]
async fn the_tables_own_settings_are_honoured() {
    let world = World::new(Format::Delta);
    world.table().await;
    let mut action = first_metadata(&world).await;
    action["metaData"]["configuration"]["delta.appendOnly"] = json!("true");
    action["metaData"]["configuration"]["delta.logRetentionDuration"] = json!("interval 2 days");
    commit(&world, 1, &[action]).await;
    let mut table = world.table().await;
    committed(append(&mut table, 1, TIME_MS).await);
    let files = table.files().await.unwrap();

    fails_with(table.replace(&files, &[], false).await, "delta.appendOnly");
    committed(rewrite(&world.files, &mut table, &files, None).await);
    assert_eq!(table.expire(History::Recent).await.unwrap().again_at_ms, Some(TIME_MS + 48 * HOUR_MS));
}

#[tokio::test]
async fn a_long_history_keeps_its_files_and_is_not_read_whole() {
    let world = World::new(Format::Delta);
    world.table().await;
    let mut action = first_metadata(&world).await;
    action["metaData"]["configuration"]["delta.deletedFileRetentionDuration"] = json!("interval 500 hours");
    commit(&world, 1, &[action]).await;
    let mut table = world.table().await;
    for hour in 0..600 {
        world.pass(HOUR_MS);
        if hour == 10 || hour == 200 {
            committed(append(&mut table, 1, TIME_MS).await);
            let files = table.files().await.unwrap();
            committed(table.replace(&files, &[], false).await);
        } else {
            committed(table.append(&[], &[]).await);
        }
    }
    table.expire(History::Recent).await.unwrap();

    let process = world.process();
    let mut table = process.table().await.unwrap();
    assert_eq!(table.expire(History::Recent).await.unwrap().again_at_ms, Some(TIME_MS + 1100 * HOUR_MS));
    table.collect(&NoIndex).await.unwrap();

    assert!(process.requests.load(Relaxed) < 250);
    assert_eq!(world.stored().await, [1]);
    let commits =
        world.paths().await.into_iter().filter(|path| path.contains("_delta_log/0") && path.ends_with("json"));
    assert!((501..=521).contains(&commits.count()));
    table.expire(History::None).await.unwrap();
    table.collect(&NoIndex).await.unwrap();
    assert!(world.stored().await.is_empty());
}

#[tokio::test]
async fn a_file_of_another_table_is_not_taken_for_wadis_own() {
    let world = World::new(Format::Delta);
    world.table().await;
    let path = format!("memory://lake/acme/orders/wadi-0000000001-{:016x}-{:032x}-0-0-1.parquet", 1, 1);
    let add = json!({"path": path, "partitionValues": {}, "size": 9, "modificationTime": 1, "dataChange": true});
    commit(&world, 1, &[json!({"add": add})]).await;

    assert_eq!(world.table().await.files().await.unwrap()[0].contents.span, None);
}
