//! Single-copy ranges, over a table whose files are lists of records.

mod races;
mod reading;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use wadi_store::testing::Tap;

use super::*;
use crate::error::Result;
use crate::lake::{LakeOptions, LakeTopic};
use crate::log::Reader;
use crate::log::lake::{LakeRange, LakeRows};
use crate::upkeep::ledger;
use crate::upkeep::repoint::{Repointed, TableFile};

#[derive(Default)]
struct Table {
    stored: Mutex<BTreeMap<String, Vec<Record>>>,
    /// Every file ever committed, and whether it is still in the table.
    committed: Mutex<Vec<(TableFile, bool)>>,
}

#[async_trait]
impl LakeRows for Table {
    async fn records(&self, ranges: &[LakeRange]) -> Result<Vec<Option<Vec<Record>>>> {
        let stored = self.stored.lock().unwrap();
        let rows = |range: &LakeRange| {
            Some(stored.get(&range.path)?.iter().filter(|row| range.offsets().contains(&row.offset)).cloned().collect())
        };
        Ok(ranges.iter().map(rows).collect())
    }
}

impl Table {
    fn add(&self, rows: Vec<Record>) -> String {
        let mut committed = self.committed.lock().unwrap();
        let (path, base, end) = (format!("file-{}", committed.len()), rows[0].offset, rows[rows.len() - 1].offset + 1);
        let range = LakeRange { path: path.clone(), file_bytes: 5 * rows.len() as u64, base, end };
        committed.push((TableFile { range, rows: rows.len() as u64 }, true));
        self.stored.lock().unwrap().insert(path.clone(), rows);
        path
    }

    fn files(&self, are_live: bool) -> Vec<TableFile> {
        let committed = self.committed.lock().unwrap();
        committed.iter().filter(|(_, is_live)| *is_live == are_live).map(|(file, _)| file.clone()).collect()
    }

    /// Out of the table. It is still stored.
    fn take(&self, path: &str) -> Vec<Record> {
        self.committed.lock().unwrap().iter_mut().find(|(file, _)| file.range.path == path).unwrap().1 = false;
        self.stored.lock().unwrap()[path].clone()
    }

    /// Makes one file of the rows of all that `keep` wants.
    fn rewrite(&self, keep: impl Fn(&Record) -> bool) -> String {
        let mut rows: Vec<_> = self.files(true).iter().flat_map(|file| self.take(&file.range.path)).collect();
        rows.retain(keep);
        rows.sort_by_key(|row| row.offset);
        self.add(rows)
    }

    fn paths(&self) -> Vec<String> {
        self.stored.lock().unwrap().keys().cloned().collect()
    }
}

struct Lake {
    world: World,
    table: Arc<Table>,
}

impl Deref for Lake {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// A lake function's process.
struct Writer {
    topic: LakeTopic,
    tap: Tap,
    table: Arc<Table>,
    limits: &'static Limits,
}

impl Lake {
    async fn new(limits: &'static Limits, configs: &[(&str, &str)]) -> Self {
        let mut cluster = Cluster::new();
        cluster.settings.lake = Some(LakeOptions::new("memory"));
        let (node, table) = (cluster.node().await, Arc::new(Table::default()));
        node.broker.read_lake_with(table.clone());
        let configs = [&[("wadi.lake", "single-copy"), FOR_EVER], configs].concat();
        let topic = topics::testing::create(&node, TOPIC, 1, &configs).await;
        Self { world: World { cluster, node, partition: Partition { topic_id: topic.id, index: 0 }, limits }, table }
    }

    async fn writer(&self) -> Writer {
        let Node { broker, tap, .. } = self.cluster.node().await;
        broker.read_lake_with(self.table.clone());
        let topic = Arc::new(broker).lake_topic("default", TOPIC).await.unwrap().unwrap();
        Writer { topic, tap, table: self.table.clone(), limits: self.limits }
    }

    /// Puts the new committed records in the table: each in the file that `file_of` numbers, or in none.
    async fn commit_by(&self, file_of: impl Fn(&Record) -> Option<i64>) {
        let cx = self.node.context();
        let mut loaded = log::head(&cx, self.partition).await.unwrap();
        let (mut reader, upto) = (Reader::at(loaded.head.lake_end), loaded.head.last_stable_offset());
        let mut files = BTreeMap::<i64, Vec<Record>>::new();
        while reader.position() < upto {
            let take = |record: &Record, _: bool| {
                file_of(record).into_iter().for_each(|number| files.entry(number).or_default().push(record.clone()));
                true
            };
            reader.read(&cx, &loaded, upto, take).await.unwrap();
        }
        files.into_values().for_each(|rows| drop(self.table.add(rows)));
        ledger::amend(&cx, &mut loaded, |_| true, |head| head.lake_end = upto).await.unwrap();
    }

    async fn commit(&self) {
        self.commit_by(|_| Some(0)).await;
    }

    async fn repoint(&self) -> Repointed {
        self.writer().await.repoint().await.unwrap()
    }

    /// Until the table is the only copy.
    async fn hand_over(&self) {
        self.commit().await;
        self.settle().await;
        assert_eq!(self.repoint().await, Repointed::default());
    }

    /// Batches of one record, whose value is its offset.
    async fn write_each(&self, offsets: Range<i64>) {
        for offset in offsets {
            assert_eq!(self.write(&[&offset.to_string()]).await, offset);
        }
    }

    async fn entries(&self) -> Vec<log::Entry> {
        let cx = self.node.context();
        let (mut walk, mut all) = (log::Walk::new(&log::head(&cx, self.partition).await.unwrap(), 0), Vec::new());
        while let Some(entry) = walk.next(&cx).await.unwrap() {
            all.push(entry);
        }
        all
    }

    /// Everything is in the lake, and no object is stored but the side objects that the index names.
    async fn assert_one_copy(&self) {
        let places: Vec<_> = self.entries().await.iter().map(|entry| entry.in_lake().unwrap().clone()).collect();
        let sides = places.iter().filter(|place| place.has_side);
        let named: BTreeSet<_> = sides.map(|place| log::Segment::blob_name(self.partition, place.id)).collect();
        assert_eq!(self.blobs("").await.into_iter().map(|blob| blob.name).collect::<BTreeSet<_>>(), named);
    }

    async fn faults(&self) -> Vec<String> {
        let faults = Mutex::new(Vec::new());
        let report = |_: crate::Checked, fault: Option<String>| faults.lock().unwrap().extend(fault);
        self.node.broker.operator().check(&report).await.unwrap();
        faults.into_inner().unwrap()
    }
}

impl Writer {
    async fn repoint(&self) -> Result<Repointed> {
        loop {
            let mut index = self.topic.index().await?;
            index.limits = self.limits;
            let repointed = index.repoint([(0, self.table.files(true))].into(), i64::MAX).await?;
            if repointed.again_at_ms.is_none_or(|at_ms| at_ms > self.topic.now_ms()) {
                return Ok(repointed);
            }
        }
    }

    async fn collect(&self) -> Result<()> {
        let (garbage, id) = (self.table.files(false), self.topic.id());
        self.topic.stop_repoints(id, 0).await?;
        for TableFile { range, .. } in garbage {
            if !self.topic.names_file(id, 0, &range.path, range.offsets()).await? {
                self.table.stored.lock().unwrap().remove(&range.path);
            }
        }
        Ok(())
    }
}

fn numbered(offsets: Range<i64>) -> Vec<String> {
    offsets.map(|offset| format!("{offset} {offset}")).collect()
}
