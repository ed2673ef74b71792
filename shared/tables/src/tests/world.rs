//! A lake in memory, and processes that can be counted, paused between requests, and killed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, TimestampMicrosecondArray, new_null_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use async_trait::async_trait;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::*;

pub const FORMATS: [Format; 3] = [Format::Iceberg, Format::Delta, Format::Parquet];
pub const SOURCE: Source = Source { topic_id: [7; 16], partition: 0 };
/// 2024-02-29 at 10:00.
pub const TIME_MS: i64 = 1_709_200_800_000;
pub const HOUR_MS: i64 = 3_600_000;

#[derive(Default)]
pub struct MemoryPointers(Mutex<BTreeMap<TableName, String>>);

#[async_trait]
impl Pointers for MemoryPointers {
    async fn get(&self, table: &TableName) -> Result<Option<String>, Error> {
        Ok(self.0.lock().unwrap().get(table).cloned())
    }

    async fn swap(&self, table: &TableName, from: Option<&str>, to: &str) -> Result<Commit, Error> {
        let mut pointers = self.0.lock().unwrap();
        if pointers.get(table).map(String::as_str) != from {
            return Ok(Commit::Conflict);
        }
        pointers.insert(table.clone(), to.to_owned());
        Ok(Commit::Committed)
    }
}

pub struct World {
    pub format: Format,
    pub files: MemoryFiles,
    pub pointers: MemoryPointers,
    now_ms: AtomicI64,
    random: AtomicU64,
}

impl Sources for World {
    fn now_ms(&self) -> i64 {
        self.now_ms.load(Relaxed)
    }

    fn next_u64(&self) -> u64 {
        let mixed = self.random.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
    }
}

pub fn orders() -> TableName {
    TableName { namespace: "wadi".into(), name: "orders".into() }
}

pub fn schema(more: impl IntoIterator<Item = Field>) -> Schema {
    let kafka = [
        Field::new("kafka_partition", DataType::Int32, false),
        Field::new("kafka_offset", DataType::Int64, false),
        Field::new("kafka_timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())), false),
    ];
    Schema::new(kafka.into_iter().chain(more).collect::<Vec<_>>())
}

pub fn encode(batch: &RecordBatch) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

pub fn parquet(schema: SchemaRef, offsets: &[i64], time_ms: i64) -> Bytes {
    let column = |field: &Arc<Field>| -> ArrayRef {
        match field.name().as_str() {
            "kafka_partition" => Arc::new(Int32Array::from(vec![0; offsets.len()])),
            "kafka_offset" => Arc::new(Int64Array::from(offsets.to_vec())),
            "kafka_timestamp" => {
                Arc::new(TimestampMicrosecondArray::from(vec![time_ms * 1000; offsets.len()]).with_timezone("+00:00"))
            }
            _ => new_null_array(field.data_type(), offsets.len()),
        }
    };
    encode(&RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect()).unwrap())
}

pub fn offsets_in(file: Bytes) -> Vec<i64> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    batches.flat_map(|batch| batch.unwrap()["kafka_offset"].as_primitive::<Int64Type>().values().to_vec()).collect()
}

pub async fn upload(table: &Table, offsets: &[i64], time_ms: i64, beside: Option<&DataFile>) -> Result<Upload, Error> {
    let span = Some(Span { source: SOURCE, offsets: offsets[0]..offsets[offsets.len() - 1] + 1 });
    let contents = Contents { rows: offsets.len() as u64, span, timestamps_ms: Some(time_ms..=time_ms) };
    table.upload(parquet(table.schema(), offsets, time_ms), contents, beside).await
}

/// Writes the next `count` offsets.
pub async fn append(table: &mut Table, count: i64, time_ms: i64) -> Result<Commit, Error> {
    let from = table.offset(SOURCE);
    let offsets = from.unwrap_or(0)..from.unwrap_or(0) + count;
    let file = upload(table, &offsets.clone().collect::<Vec<_>>(), time_ms, None).await?;
    table.append(&[file], &[Advance { source: SOURCE, from, to: offsets.end }]).await
}

/// Makes one file of these, without the offset `erased`.
pub async fn rewrite(
    files: &dyn Files,
    table: &mut Table,
    old: &[DataFile],
    erased: Option<i64>,
) -> Result<Commit, Error> {
    let mut offsets = Vec::new();
    for file in old {
        let Some(bytes) = read_data(files, &file.path, None).await? else { return Ok(Commit::Conflict) };
        offsets.extend(offsets_in(bytes).into_iter().filter(|offset| Some(*offset) != erased));
    }
    offsets.sort_unstable();
    let time_ms = old[0].contents.timestamps_ms.as_ref().map_or(TIME_MS, |times| *times.start());
    let new = upload(table, &offsets, time_ms, Some(&old[0])).await?;
    table.replace(old, &[new], erased.is_none()).await
}

impl World {
    pub fn new(format: Format) -> Arc<Self> {
        let (files, pointers) = Default::default();
        Arc::new(Self { format, files, pointers, now_ms: TIME_MS.into(), random: 1.into() })
    }

    pub fn pass(&self, ms: i64) {
        self.now_ms.fetch_add(ms, Relaxed);
    }

    pub fn process(self: &Arc<Self>) -> Arc<Process> {
        self.doomed(u64::MAX, false)
    }

    /// Its request number `dies_at` and all later ones fail. That one still takes effect if it `lands`.
    pub fn doomed(self: &Arc<Self>, dies_at: u64, lands: bool) -> Arc<Process> {
        Arc::new(Process { world: self.clone(), dies_at, lands, requests: 0.into(), bytes: 0.into() })
    }

    pub async fn table(self: &Arc<Self>) -> Table {
        self.process().table().await.unwrap()
    }

    pub async fn paths(&self) -> Vec<String> {
        self.files.list("", None, usize::MAX).await.unwrap().into_iter().map(|file| file.path).collect()
    }

    pub async fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.files.get(path, None).await.unwrap().unwrap()).into_owned()
    }

    async fn offsets_of(&self, paths: impl Iterator<Item = String>) -> Vec<i64> {
        let mut offsets = Vec::new();
        for path in paths {
            offsets.extend(offsets_in(self.files.get(&path, None).await.unwrap().expect(&path)));
        }
        offsets.sort_unstable();
        offsets
    }

    /// The offsets that a query sees. For plain Parquet that is a glob, which mends nothing.
    pub async fn rows(self: &Arc<Self>) -> Vec<i64> {
        if self.format == Format::Parquet {
            return self.offsets_of(self.paths().await.into_iter().filter(|path| path.ends_with(".parquet"))).await;
        }
        let Some(mut table) = self.process().tables().open(&orders()).await.unwrap() else { return Vec::new() };
        self.offsets_of(table.files().await.unwrap().into_iter().map(|file| file.path)).await
    }

    /// The offsets in every data file, whether or not the table names it.
    pub async fn stored(&self) -> Vec<i64> {
        let is_data = |path: &String| names::FileName::of(path).is_some_and(|name| name.span.is_some());
        self.offsets_of(self.paths().await.into_iter().filter(is_data)).await
    }
}

pub struct Process {
    world: Arc<World>,
    dies_at: u64,
    lands: bool,
    pub requests: AtomicU64,
    pub bytes: AtomicU64,
}

impl Process {
    pub fn tables(self: &Arc<Self>) -> Tables {
        Tables::new(self.clone(), self.world.format, Catalog::pointers(self.clone()), self.world.clone())
    }

    pub async fn table(self: &Arc<Self>) -> Result<Table, Error> {
        self.tables().open_or_create(&orders(), &schema([]), Partitioning::Day).await
    }

    pub fn is_dead(&self) -> bool {
        self.requests.load(Relaxed) > self.dies_at
    }

    async fn request<T, E: From<FilesError>>(
        &self,
        bytes: usize,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut has_paused = false;
        std::future::poll_fn(|context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.bytes.fetch_add(bytes as u64, Relaxed);
        let number = self.requests.fetch_add(1, Relaxed);
        if number < self.dies_at {
            return work.await;
        }
        if number == self.dies_at && self.lands {
            work.await?;
        }
        Err(FilesError("killed".into()).into())
    }
}

#[async_trait]
impl Files for Process {
    fn url(&self) -> &str {
        self.world.files.url()
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), FilesError> {
        self.request(bytes.len(), self.world.files.put(path, bytes)).await
    }

    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, FilesError> {
        self.request(bytes.len(), self.world.files.put_if_absent(path, bytes)).await
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, FilesError> {
        let found = self.request(0, self.world.files.get(path, range)).await?;
        self.bytes.fetch_add(found.as_ref().map_or(0, Bytes::len) as u64, Relaxed);
        Ok(found)
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<Listed>, FilesError> {
        self.request(0, self.world.files.list(folder, after, limit)).await
    }

    /// One at a time and the last first, since S3 promises no order and may stop half way.
    async fn delete(&self, paths: &[String]) -> Result<(), FilesError> {
        for path in paths.chunks(1).rev() {
            self.request(0, self.world.files.delete(path)).await?;
        }
        Ok(())
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, FilesError> {
        self.request(0, self.world.files.copy(from, to)).await
    }
}

#[async_trait]
impl Pointers for Process {
    async fn get(&self, table: &TableName) -> Result<Option<String>, Error> {
        self.request(0, self.world.pointers.get(table)).await
    }

    async fn swap(&self, table: &TableName, from: Option<&str>, to: &str) -> Result<Commit, Error> {
        self.request(0, self.world.pointers.swap(table, from, to)).await
    }
}

pub fn committed(outcome: Result<Commit, Error>) {
    assert_eq!(outcome, Ok(Commit::Committed));
}

#[track_caller]
pub fn fails_with<T>(outcome: Result<T, Error>, words: &str) {
    let error = outcome.err().expect("it should fail").to_string();
    assert!(error.contains(words), "{error}");
}
