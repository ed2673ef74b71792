use std::sync::Arc;

use arrow_schema::{DataType, Field};
use async_trait::async_trait;

use super::world::*;
use crate::*;

#[tokio::test]
async fn files_and_offsets_are_committed_together_and_once() {
    for world in FORMATS.map(World::new) {
        assert!(world.process().tables().open(&orders()).await.unwrap().is_none());
        let (mut table, mut rival) = (world.table().await, world.table().await);
        committed(append(&mut table, 3, TIME_MS).await);
        assert_eq!(append(&mut rival, 2, TIME_MS).await, Ok(Commit::Conflict));

        rival.refresh().await.unwrap();
        let reborn = Source { topic_id: [8; 16], ..SOURCE };
        assert_eq!(rival.append(&[], &[Advance { source: SOURCE, from: None, to: 9 }]).await, Ok(Commit::Conflict));
        committed(rival.append(&[], &[Advance { source: reborn, from: None, to: 40 }]).await);
        committed(append(&mut rival, 1, TIME_MS + 24 * HOUR_MS).await);

        let mut table = world.table().await;
        assert_eq!(table.offsets(), [(SOURCE, 4), (reborn, 40)].into());
        assert_eq!(world.rows().await, [0, 1, 2, 3]);
        let files = table.files().await.unwrap();
        let span = Some(Span { source: SOURCE, offsets: 0..3 });
        assert_eq!(files[0].contents, Contents { rows: 3, span, timestamps_ms: Some(TIME_MS..=TIME_MS) });
        assert!(files[0].path.contains("/kafka_date=2024-02-29/") && files[0].period != files[1].period);
        assert_eq!(upload(&table, &[4], TIME_MS, None).await.unwrap().file.period, files[0].period);
    }
}

#[tokio::test]
async fn an_upload_is_garbage_once_its_version_has_passed_and_not_before() {
    for world in FORMATS.map(World::new) {
        let mut table = world.table().await;
        let pending = upload(&table, &[0], TIME_MS, None).await.unwrap();
        assert_eq!(world.table().await.collect(&NoIndex).await.unwrap().deleted, 0);

        committed(table.append(&[], &[]).await);

        assert_eq!(table.collect(&NoIndex).await.unwrap().deleted, 1);
        assert_eq!(table.append(&[pending], &[]).await, Ok(Commit::Conflict));
    }
}

struct Naming(String);

#[async_trait]
impl Index for Naming {
    async fn names(&self, path: &str, _: &Span) -> Result<bool, Error> {
        Ok(path == self.0)
    }
}

#[tokio::test]
async fn merged_files_outlive_running_queries_and_the_index() {
    for world in FORMATS.map(World::new) {
        let mut table = world.table().await;
        for _ in 0..3 {
            committed(append(&mut table, 1, TIME_MS).await);
        }
        let old = table.files().await.unwrap();
        committed(rewrite(&world.files, &mut table, &old, None).await);
        assert_eq!((table.files().await.unwrap().len(), world.rows().await), (1, vec![0, 1, 2]));
        assert_eq!(table.replace(&old[..1], &[], false).await, Ok(Commit::Conflict));

        world.pass(HOUR_MS - 1);
        assert_eq!(table.expire(History::Recent).await.unwrap().again_at_ms, Some(TIME_MS + HOUR_MS));
        table.collect(&NoIndex).await.unwrap();
        assert_eq!(world.stored().await, [0, 0, 1, 1, 2, 2]);

        world.pass(1);
        assert_eq!(table.expire(History::Recent).await.unwrap(), Expired::default());
        assert_eq!(table.collect(&Naming(old[1].path.clone())).await.unwrap().spared, 1);
        assert_eq!(offsets_in(read_data(&world.files, &old[1].path, None).await.unwrap().unwrap()), [1]);
        table.collect(&NoIndex).await.unwrap();
        assert_eq!((world.stored().await, world.rows().await), (vec![0, 1, 2], vec![0, 1, 2]));

        let version = table.version();
        world.pass(9 * HOUR_MS);
        table.expire(History::Recent).await.unwrap();
        assert_eq!(table.version(), version, "a quiet table is left alone");
    }
}

#[tokio::test]
async fn erasure_and_retention_leave_no_copy_and_keep_the_offsets() {
    for world in FORMATS.map(World::new) {
        let mut table = world.table().await;
        committed(append(&mut table, 2, TIME_MS - 48 * HOUR_MS).await);
        committed(append(&mut table, 3, TIME_MS).await);
        let files = table.files().await.unwrap();
        committed(table.replace(&files[..1], &[], false).await);
        committed(rewrite(&world.files, &mut table, &files[1..], Some(3)).await);
        let mut stalled = world.table().await;
        let late = upload(&stalled, &[3], TIME_MS, None).await.unwrap();

        assert_eq!(table.expire(History::None).await.unwrap(), Expired::default());
        table.collect(&NoIndex).await.unwrap();

        assert_eq!(world.stored().await, [2, 4]);
        // Cleaning has freed the name of a log's next file, so there the writer can't tell.
        let outcome = stalled.append(&[late], &[]).await.unwrap();
        assert!(outcome == Commit::Conflict || world.format != Format::Iceberg && outcome != Commit::Committed);
        assert_eq!((world.rows().await, world.table().await.offset(SOURCE)), (vec![2, 4], Some(5)));
    }
}

#[tokio::test]
async fn a_writer_that_slept_through_a_cleaning_commits_nothing() {
    for world in FORMATS.map(World::new) {
        let (mut table, mut asleep) = (world.table().await, world.table().await);
        committed(append(&mut table, 2, TIME_MS).await);
        table.expire(History::None).await.unwrap();

        assert_ne!(append(&mut asleep, 5, TIME_MS).await, Ok(Commit::Committed));

        asleep.refresh().await.unwrap();
        assert_eq!((asleep.offset(SOURCE), world.rows().await), (Some(2), vec![0, 1]));
    }
}

fn field_ids(fields: &arrow_schema::Fields) -> Vec<String> {
    let with_children = |field: &Arc<Field>| {
        let inner = field_ids(&columns::children(field.data_type()).unwrap_or_default());
        field.metadata().get("PARQUET:field_id").cloned().into_iter().chain(inner)
    };
    fields.iter().flat_map(with_children).collect()
}

#[tokio::test]
async fn columns_are_added_at_any_depth_and_keep_their_ids_and_only_iceberg_widens_them() {
    use DataType::*;
    let lines = |fields: Vec<Field>| Field::new("lines", columns::list_of(Field::new_struct("", fields, true)), true);
    let tags = Field::new("tags", columns::map_of(Field::new("", Utf8, false), Field::new("", Binary, true)), true);
    for world in FORMATS.map(World::new) {
        let mut table = world.table().await;
        let first =
            schema([lines(vec![Field::new("count", Int32, false)]), Field::new("price", Decimal128(5, 2), false)]);
        let ids = field_ids(table.evolve(&first).await.unwrap().fields());
        committed(append(&mut table, 1, TIME_MS).await);

        let mut behind = world.table().await;
        committed(append(&mut table, 1, TIME_MS).await);
        let count = |width| Field::new("count", width, false);
        if world.format != Format::Iceberg {
            fails_with(table.evolve(&schema([lines(vec![count(Int64)])])).await, "can't become Int64");
        }
        let count = count(if world.format == Format::Iceberg { Int64 } else { Int32 });
        let second = schema([tags.clone(), lines(vec![Field::new("note", Utf8, false), count.clone()])]);
        let evolved = behind.evolve(&second).await.unwrap();

        let both = vec![count, Field::new("note", Utf8, true)];
        let expected = schema([lines(both), Field::new("price", Decimal128(5, 2), true), tags.clone()]);
        let bare = columns::evolved(world.format, &Default::default(), evolved.fields()).unwrap();
        assert_eq!((&bare, &world.table().await.schema()), (expected.fields(), &evolved));
        if world.format == Format::Iceberg {
            assert_eq!(ids, ["1", "2", "3", "4", "5", "6", "7"]);
            assert_eq!(field_ids(evolved.fields()), ["1", "2", "3", "4", "5", "6", "8", "7", "9", "10", "11"]);
        }

        let version = behind.version();
        assert_eq!(behind.evolve(&first).await.unwrap(), evolved);
        fails_with(behind.evolve(&schema([lines(vec![Field::new("count", Utf8, true)])])).await, "lines.element.count");
        let nested =
            |depth| (1..depth).fold(Field::new("a", Int32, true), |inner, _| Field::new_struct("a", vec![inner], true));
        fails_with(behind.evolve(&schema([nested(33)])).await, "levels deep");
        assert_eq!(behind.version(), version);
        let deepest = behind.evolve(&schema([nested(32)])).await.unwrap();
        assert_eq!(world.table().await.schema(), deepest);
    }
}

#[tokio::test]
async fn only_iceberg_changes_its_partitioning() {
    for world in FORMATS.map(World::new) {
        let mut table = world.table().await;
        committed(append(&mut table, 1, TIME_MS).await);
        if world.format != Format::Iceberg {
            fails_with(table.repartition(Partitioning::Hour).await, "stays partitioned by day");
            committed(append(&mut table, 1, TIME_MS).await);
            continue;
        }
        for by in [Partitioning::Hour, Partitioning::Month, Partitioning::None, Partitioning::Day] {
            table.repartition(by).await.unwrap();
            assert_eq!(world.table().await.partitioning(), by);
            committed(append(&mut table, 1, TIME_MS).await);
        }
        let files = table.files().await.unwrap();
        assert_eq!(files.iter().map(|file| &file.period).collect::<std::collections::HashSet<_>>().len(), 4);
        let hourly: Vec<_> = files.into_iter().filter(|file| file.path.contains("kafka_hour=10")).collect();
        committed(rewrite(&world.files, &mut table, &hourly, None).await);
        assert!(table.files().await.unwrap().iter().any(|file| file.period == hourly[0].period));
    }
}

#[tokio::test]
async fn a_folder_that_is_not_this_tables_is_refused() {
    for world in FORMATS.map(World::new) {
        committed(append(&mut world.table().await, 1, TIME_MS).await);
        let tables = |format| {
            Tables::new(world.process(), format, Catalog::pointers(Arc::new(MemoryPointers::default())), world.clone())
        };
        for other in FORMATS.into_iter().filter(|other| *other != world.format) {
            fails_with(tables(other).open(&orders()).await, "exists in the format");
        }
        // A catalog that has lost the table finds it in its folder.
        assert_eq!(tables(world.format).open(&orders()).await.unwrap().unwrap().offset(SOURCE), Some(1));

        let marker = world.text("wadi/orders/_wadi/table.json").await;
        for (name, path, text, words) in [
            ("theirs", "part-0.parquet", String::new(), "not made by Wadi"),
            ("Orders", "_wadi/table.json", marker, "share its place with wadi.orders"),
            ("newer", "_wadi/table.json", r#"{"version": 2}"#.to_owned(), "format version 2"),
        ] {
            world.files.put(&format!("wadi/{name}/{path}"), text.into()).await.unwrap();
            let name = TableName { name: name.into(), ..orders() };
            fails_with(tables(world.format).open_or_create(&name, &schema([]), Partitioning::Day).await, words);
        }
    }
}

#[tokio::test]
async fn a_file_must_be_what_it_is_said_to_be() {
    let table = World::new(Format::Iceberg).table().await;
    let (file, contents) =
        (parquet(table.schema(), &[0], TIME_MS), Contents { rows: 1, span: None, timestamps_ms: None });

    fails_with(table.upload("text".into(), contents.clone(), None).await, "not Parquet");
    fails_with(table.upload(file.clone(), Contents { rows: 2, ..contents }, None).await, "has 1 rows");
    let two_days = Contents { rows: 1, span: None, timestamps_ms: Some(-1..=0) };
    fails_with(table.upload(file, two_days, None).await, "more than one day");
}

#[test]
fn names_stay_text_and_any_time_has_a_period() {
    let folder =
        |namespace: &str, name: &str| names::folder(&TableName { namespace: namespace.into(), name: name.into() });
    assert_eq!(folder("..", "a/b~").unwrap(), "~2E~2E/a~2Fb~7E/");
    assert_eq!(folder("wadi", "..Orders.v-1_").unwrap(), "wadi/..Orders.v-1_/");
    assert!(folder("", "orders").is_err() && folder("wadi", &"x".repeat(256)).is_err());

    assert_eq!([Partitioning::Hour, Partitioning::Day, Partitioning::Month].map(|by| by.period(-1)), [-1; 3]);
    assert_eq!(Partitioning::Month.period(TIME_MS), 54 * 12 + 1);
    assert_eq!(Partitioning::Month.period(i64::MAX), (292_278_994 - 1970) * 12 + 7);
    assert_eq!(Partitioning::Hour.folder(Some(-1)), "kafka_date=1969-12-31/kafka_hour=23/");
    assert_eq!(Partitioning::Month.folder(Some(i64::MIN)), "kafka_month=__HIVE_DEFAULT_PARTITION__/");
}
