use std::sync::Arc;

use ::iceberg::io::FileIO;
use ::iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, FormatVersion, Literal, ManifestList, ManifestListWriter,
    ManifestWriterBuilder, Operation, Snapshot, SnapshotReference, SnapshotRetention, Summary, TableMetadata,
    TableMetadataBuilder,
};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;

use super::world::*;
use crate::*;

async fn current(world: &World) -> (String, TableMetadata) {
    let url = world.pointers.get(&orders()).await.unwrap().unwrap();
    let metadata = serde_json::from_str(&world.text(world.files.path_of(&url).unwrap()).await).unwrap();
    (url, metadata)
}

async fn put(world: &World, inside: &str, bytes: Bytes) -> String {
    world.files.put(&format!("wadi/orders/{inside}"), bytes).await.unwrap();
    format!("{}wadi/orders/{inside}", world.files.url())
}

async fn change(world: &World, change: impl FnOnce(TableMetadataBuilder) -> ::iceberg::Result<TableMetadataBuilder>) {
    let (url, base) = current(world).await;
    let next = change(base.into_builder(Some(url.clone()))).unwrap().build().unwrap().metadata;
    let number = names::stem_of(&url)[..5].parse::<u32>().unwrap() + 1;
    let next =
        put(world, &format!("metadata/{number:05}-x.metadata.json"), serde_json::to_vec(&next).unwrap().into()).await;
    committed(world.pointers.swap(&orders(), Some(&url), &next).await);
}

/// Commits a data file or a delete file, as another engine would.
async fn add(world: &World, name: &str, content: DataContentType, bytes: Bytes) {
    let ((_, base), memory, id) = (current(world).await, FileIO::new_with_memory(), world.next_u64() as i64 & i64::MAX);
    let file = DataFileBuilder::default()
        .content(content)
        .file_size_in_bytes(bytes.len() as u64)
        .file_path(put(world, &format!("data/{name}.parquet"), bytes).await)
        .file_format(DataFileFormat::Parquet)
        .partition([Some(Literal::int(Partitioning::Day.period(TIME_MS) as i32))].into_iter().collect())
        .record_count(2)
        .build();
    let (schema, spec) = (base.current_schema().clone(), (**base.default_partition_spec()).clone());
    let writer = ManifestWriterBuilder::new(memory.new_output("m").unwrap(), Some(id), schema, spec);
    let mut writer = if content == DataContentType::Data { writer.build_v2_data() } else { writer.build_v2_deletes() };
    writer.add_file(file.unwrap(), -1).unwrap();
    let mut manifest = writer.write_manifest_file().await.unwrap();
    let read = async |name: &str| memory.new_input(name).unwrap().read().await.unwrap();
    manifest.manifest_path = put(world, &format!("metadata/{name}-m0.avro"), read("m").await).await;

    let parent = world.files.path_of(base.current_snapshot().unwrap().manifest_list()).unwrap();
    let parent = world.files.get(parent, None).await.unwrap().unwrap();
    let parent = ManifestList::parse_with_version(&parent, FormatVersion::V2).unwrap();
    let output = memory.new_output("l").unwrap().writer().await.unwrap();
    let mut list = ManifestListWriter::v2(output, id, base.current_snapshot_id(), base.next_sequence_number());
    list.add_manifests(parent.consume_entries().into_iter().chain([manifest])).unwrap();
    list.close().await.unwrap();
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(base.current_snapshot_id())
        .with_sequence_number(base.next_sequence_number())
        .with_timestamp_ms(base.last_updated_ms())
        .with_manifest_list(put(world, &format!("metadata/snap-{name}.avro"), read("l").await).await)
        .with_summary(Summary { operation: Operation::Overwrite, additional_properties: Default::default() })
        .build();
    change(world, |builder| builder.set_branch_snapshot(snapshot, "main")).await;
}

async fn table_of_three() -> (Arc<World>, Table, Vec<DataFile>) {
    let world = World::new(Format::Iceberg);
    let mut table = world.table().await;
    committed(append(&mut table, 3, TIME_MS).await);
    let files = table.files().await.unwrap();
    (world, table, files)
}

#[tokio::test]
async fn another_engines_files_go_only_once_they_have_left_the_table() {
    let (world, mut table, _) = table_of_three().await;
    add(&world, "theirs", DataContentType::Data, parquet(table.schema(), &[70, 71], TIME_MS)).await;
    put(&world, "data/uncommitted.parquet", Bytes::new()).await;
    table.expire(History::None).await.unwrap();
    table.collect(&NoIndex).await.unwrap();
    assert_eq!(world.rows().await, [0, 1, 2, 70, 71]);

    let theirs: Vec<_> = table.files().await.unwrap().into_iter().filter(|file| file.contents.span.is_none()).collect();
    committed(rewrite(&world.files, &mut table, &theirs, Some(70)).await);
    table.expire(History::None).await.unwrap();
    table.collect(&NoIndex).await.unwrap();

    assert_eq!(world.rows().await, [0, 1, 2, 71]);
    let paths = world.paths().await.join(" ");
    assert!(paths.contains("uncommitted") && !paths.contains("theirs") && !paths.contains("outside"), "{paths}");
}

#[tokio::test]
async fn rows_that_delete_files_hide_are_not_brought_back() {
    let (world, mut table, unaware) = table_of_three().await;
    let urls: ArrayRef =
        Arc::new(StringArray::from(vec![format!("memory://lake/{}", unaware[0].path), "other".into()]));
    let rows = RecordBatch::try_from_iter([("file_path", urls), ("pos", Arc::new(Int64Array::from(vec![1, 2])) as _)]);
    add(&world, "positions", DataContentType::PositionDeletes, encode(&rows.unwrap())).await;
    add(&world, "equal", DataContentType::EqualityDeletes, Bytes::new()).await;
    table.refresh().await.unwrap();
    committed(append(&mut table, 1, TIME_MS).await);

    assert_eq!(rewrite(&world.files, &mut table, &unaware, None).await, Ok(Commit::Conflict));
    let files = table.files().await.unwrap();
    assert_eq!((files[0].has_deletes, files[1].has_deletes), (true, false));
    fails_with(rewrite(&world.files, &mut table, &files, None).await, "another engine has deleted rows");
    assert_eq!(table.deleted_rows(&files[0]).await.unwrap(), [1]);

    committed(rewrite(&world.files, &mut table, &files[..1], Some(1)).await);
    let replacement = world.table().await.files().await.unwrap().remove(1);
    assert!(replacement.has_deletes && replacement.contents.rows == 2, "the equality deletes still apply");
    assert!(table.deleted_rows(&replacement).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_tag_keeps_its_files_and_is_reported() {
    let (world, mut table, files) = table_of_three().await;
    let tag = SnapshotReference::new(
        current(&world).await.1.current_snapshot_id().unwrap(),
        SnapshotRetention::Tag { max_ref_age_ms: None },
    );
    change(&world, |builder| builder.set_ref("audit", tag)).await;
    table.refresh().await.unwrap();
    committed(table.replace(&files, &[], false).await);

    assert_eq!(table.expire(History::None).await.unwrap().pinned_by, ["audit"]);
    table.collect(&NoIndex).await.unwrap();

    assert_eq!((world.rows().await, world.stored().await), (vec![], vec![0, 1, 2]));
}

#[tokio::test]
async fn the_tables_own_history_setting_is_honoured_and_a_newer_format_is_refused() {
    let (world, mut table, _) = table_of_three().await;
    let count = [("history.expire.min-snapshots-to-keep".to_owned(), "4".to_owned())];
    change(&world, |builder| builder.set_properties(count.into())).await;
    table.refresh().await.unwrap();
    world.pass(current(&world).await.1.last_updated_ms() - TIME_MS);
    for _ in 0..6 {
        world.pass(9 * HOUR_MS);
        committed(append(&mut table, 1, TIME_MS).await);
    }
    let (url, metadata) = current(&world).await;
    assert_eq!(metadata.snapshots().len(), 4);
    assert_eq!(world.text("wadi/orders/metadata/version-hint.text").await, names::stem_of(&url));

    let (world, mut table, _) = table_of_three().await;
    change(&world, |builder| builder.upgrade_format_version(FormatVersion::V3)).await;
    fails_with(table.refresh().await, "Wadi writes v2");
}

#[tokio::test]
async fn a_rollback_stands_and_can_be_undone_for_days() {
    let (world, mut table, _) = table_of_three().await;
    let first = current(&world).await.1.current_snapshot_id().unwrap();
    committed(append(&mut table, 1, TIME_MS).await);
    let main = SnapshotReference::new(first, SnapshotRetention::branch(None, None, None));
    change(&world, |builder| builder.set_ref("main", main)).await;

    assert_eq!(append(&mut table, 1, TIME_MS).await, Ok(Commit::Conflict));
    for (hours, stored) in [(2, vec![0, 1, 2, 3, 4]), (5 * 24, vec![0, 1, 2, 4, 5])] {
        world.pass(hours * HOUR_MS);
        table.refresh().await.unwrap();
        committed(append(&mut table, 1, TIME_MS).await);
        table.collect(&NoIndex).await.unwrap();
        assert_eq!(world.stored().await, stored);
    }
    assert_eq!(world.rows().await, [0, 1, 2, 4, 5]);
}
