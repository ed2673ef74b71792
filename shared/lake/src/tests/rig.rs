//! A broker and a lake in memory, with a clock that the test moves, and writers that can be stopped at any step.

use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Notify;
use wadi_broker::lake::{LakeFormat, LakeOptions, LakeTopic, TableStatus, one_per_table};
use wadi_broker::{Broker, Clock, Credential, Entropy, Nudge, Nudger, Session, Settings, UpkeepProgress};
use wadi_envelope::{Call, CallBody, Flush, FlushBatch, FlushPartition, FlushProducer, ReplyBody, TimedId};
use wadi_protocol::messages::{create_topics, incremental_alter_configs};
use wadi_protocol::records::{Batch, BatchOptions, Record};
use wadi_protocol::{ErrorCode, Response};
use wadi_rows::Footer;
use wadi_schema::{Catalog, FileInfo};
use wadi_store::Store;
use wadi_store::testing::Tap;
use wadi_tables::{DataFile, Files, FilesError, Listed, MemoryFiles, Table, read_data};

use crate::{Lake, LakeProgress};

pub const TOPIC: &str = "t";
pub const NAMESPACE: &str = "wadi";
pub const FORMATS: [LakeFormat; 3] = [LakeFormat::Iceberg, LakeFormat::Delta, LakeFormat::Parquet];
pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Default)]
pub struct World {
    now_ms: AtomicI64,
    draws: AtomicU64,
    nudged: Mutex<Vec<String>>,
    /// The topic's `.avsc`.
    pub schema_file: Mutex<Option<String>>,
}

#[async_trait]
impl Clock for World {
    fn now_ms(&self) -> i64 {
        1_800_000_000_000 + self.now_ms.load(Ordering::SeqCst)
    }

    async fn sleep(&self, duration: Duration) {
        self.now_ms.fetch_add(duration.as_millis() as i64, Ordering::SeqCst);
        tokio::task::yield_now().await;
    }
}

impl Entropy for World {
    fn next_u64(&self) -> u64 {
        (self.draws.fetch_add(1, Ordering::SeqCst) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    }
}

#[async_trait]
impl Nudger for World {
    async fn nudge(&self, nudge: Nudge) {
        self.nudged.lock().unwrap().extend(nudge.tasks);
    }
}

struct SchemaFolder(Arc<World>);

#[async_trait]
impl wadi_schema::Files for SchemaFolder {
    async fn list(&self, _: &str) -> Result<std::collections::BTreeMap<String, FileInfo>, String> {
        let info = |text: String| (format!("{TOPIC}.avsc"), FileInfo { size: text.len() as u64, version: text });
        Ok(self.0.schema_file.lock().unwrap().clone().map(info).into_iter().collect())
    }

    async fn read(&self, _: &str, _: u64) -> Result<Vec<u8>, String> {
        Ok(self.0.schema_file.lock().unwrap().clone().unwrap().into())
    }

    fn refresh_ms(&self) -> i64 {
        0
    }
}

/// Counts a writer's requests, to the engine and to the lake alike, and picks one.
#[derive(Default)]
pub struct Steps {
    pub left: AtomicI64,
    /// The picked request is made and its answer is lost. Otherwise it waits to be released.
    pub loses_answer: bool,
    pub reached: Notify,
    pub released: Notify,
}

impl Steps {
    pub fn is_picked(&self) -> bool {
        self.left.fetch_sub(1, Ordering::SeqCst) == 1
    }

    async fn take<T>(&self, request: impl Future<Output = Result<T, FilesError>>) -> Result<T, FilesError> {
        if !self.is_picked() {
            return request.await;
        }
        if self.loses_answer {
            return request.await.and(Err(FilesError("no answer".to_owned())));
        }
        self.reached.notify_one();
        self.released.notified().await;
        request.await
    }
}

struct SteppedFiles(Arc<MemoryFiles>, Arc<Steps>);

#[async_trait]
impl Files for SteppedFiles {
    fn url(&self) -> &str {
        self.0.url()
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), FilesError> {
        self.1.take(self.0.put(path, bytes)).await
    }

    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, FilesError> {
        self.1.take(self.0.put_if_absent(path, bytes)).await
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, FilesError> {
        self.1.take(self.0.get(path, range)).await
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<Listed>, FilesError> {
        self.1.take(self.0.list(folder, after, limit)).await
    }

    async fn delete(&self, paths: &[String]) -> Result<(), FilesError> {
        self.1.take(self.0.delete(paths)).await
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, FilesError> {
        self.1.take(self.0.copy(from, to)).await
    }
}

pub struct Rig {
    pub world: Arc<World>,
    pub store: Store,
    format: LakeFormat,
    pub files: Arc<MemoryFiles>,
    pub broker: Arc<Broker>,
    pub lake: Lake,
}

async fn open(world: &Arc<World>, store: Store, format: LakeFormat, namespace: &str) -> Arc<Broker> {
    let (mut settings, mut options) = (Settings::default(), LakeOptions::new("file://lake"));
    (options.format, options.namespace) = (format, namespace.to_owned());
    settings.lake = Some(options);
    let broker = Broker::open_with(store, settings, world.clone(), world.clone()).await.unwrap();
    broker.connect_nudger(world.clone());
    Arc::new(broker.with_schema_files(Some(Arc::new(Catalog::new(SchemaFolder(world.clone()))))))
}

/// Of two partitions.
pub async fn create_topic(session: &Session, mode: &str) -> Response {
    let configs = vec![create_topics::CreatableTopicConfig { name: "wadi.lake".into(), value: Some(mode.into()) }];
    let topic = create_topics::CreatableTopic {
        name: TOPIC.into(),
        num_partitions: 2,
        replication_factor: 1,
        configs,
        ..Default::default()
    };
    session.request(create_topics::Request { topics: vec![topic], ..Default::default() }, 7).await.unwrap()
}

impl Rig {
    /// With a topic of two partitions in `copy` mode.
    pub async fn new(format: LakeFormat) -> Self {
        let (world, store, files) = (Arc::<World>::default(), Store::in_memory(), Arc::<MemoryFiles>::default());
        let broker = open(&world, store.clone(), format, NAMESPACE).await;
        let lake = Lake::with_files(broker.clone(), files.clone()).await.unwrap();
        let rig = Self { world, store, format, files, broker, lake };
        create_topic(&rig.session().await, "copy").await;
        rig
    }

    /// The same lake, with that engine and namespace.
    pub async fn restarted(&self, store: Store, namespace: &str) -> Self {
        let (world, format, files) = (self.world.clone(), self.format, self.files.clone());
        let broker = open(&world, store.clone(), format, namespace).await;
        let lake = Lake::with_files(broker.clone(), files.clone()).await.unwrap();
        Self { world, store, format, files, broker, lake }
    }

    /// Another process. The tap is on its engine.
    pub async fn writer(&self, steps: Arc<Steps>) -> (Lake, Tap) {
        let tap = Tap::new(self.store.clone());
        let broker = open(&self.world, tap.store(), self.format, NAMESPACE).await;
        (Lake::with_files(broker, Arc::new(SteppedFiles(self.files.clone(), steps))).await.unwrap(), tap)
    }

    pub async fn session(&self) -> Session {
        self.broker.log_in(Credential::None, "127.0.0.1", Duration::from_secs(60)).await.unwrap()
    }

    pub async fn configure(&self, topic: &str, name: &str, value: &str) {
        use incremental_alter_configs::{AlterConfigsResource, AlterableConfig, Request};
        let configs = vec![AlterableConfig { name: name.into(), config_operation: 0, value: Some(value.into()) }];
        let resources = vec![AlterConfigsResource { resource_type: 2, resource_name: topic.into(), configs }];
        let response = self.session().await.request(Request { resources, validate_only: false }, 1).await.unwrap();
        assert!(
            matches!(&response, Response::IncrementalAlterConfigs(it) if it.responses[0].error_code == ErrorCode::NONE),
            "{response:?}"
        );
    }

    pub fn now_ms(&self) -> i64 {
        self.world.now_ms()
    }

    pub fn advance(&self, ms: i64) {
        self.world.now_ms.fetch_add(ms.max(0), Ordering::SeqCst);
    }

    /// One batch, of timestamps and values.
    pub async fn produce_at(&self, partition: i32, records: impl IntoIterator<Item = (i64, Vec<u8>)>) {
        let record = |(offset, (timestamp, value)): (i64, (i64, Vec<u8>))| Record {
            offset,
            timestamp,
            value: Some(value.into()),
            ..Record::default()
        };
        let records: Vec<Record> = (0..).zip(records).map(record).collect();
        let batch = FlushBatch {
            producer: 0,
            records: Batch::build(&records, &BatchOptions::default()).unwrap().bytes().clone(),
        };
        let flush = Flush {
            id: TimedId { time_ms: self.now_ms(), nonce: self.world.next_u64() },
            producers: vec![FlushProducer { version: 11, ..Default::default() }],
            partitions: vec![FlushPartition {
                topic: TOPIC.into(),
                partition,
                batches: vec![batch],
                ..Default::default()
            }],
        };
        let call = Call { deadline_ms: self.now_ms() + HOUR_MS, body: Some(CallBody::Flush(flush)), ..Call::default() };
        let reply = self.broker.handle(call).await.body;
        assert!(
            matches!(&reply, Some(ReplyBody::Flushed(it)) if it.partitions[0].batches[0].error_code == 0),
            "{reply:?}"
        );
    }

    pub async fn produce(&self, partition: i32, value: &[u8]) {
        self.produce_at(partition, [(self.now_ms(), value.to_vec())]).await;
    }

    /// A task of each table that has any due.
    pub async fn due(&self) -> Vec<String> {
        self.world.nudged.lock().unwrap().clear();
        self.broker.nudge_overdue().await.unwrap();
        one_per_table(&self.world.nudged.lock().unwrap())
    }

    /// Works and waits until no table has anything to do.
    pub async fn catch_up(&self) {
        for _ in 0..100 {
            let Some(task) = self.due().await.pop() else { return };
            if let LakeProgress::Wait { until_ms } = self.lake.work(&task, Duration::MAX).await.unwrap() {
                self.advance(until_ms - self.now_ms());
            }
        }
        panic!("the table does not catch up: {:?}", self.status().await);
    }

    pub async fn let_hours_pass(&self, hours: usize) {
        for _ in 0..hours {
            self.advance(HOUR_MS);
            while self.broker.upkeep(Duration::from_secs(60)).await.unwrap() == UpkeepProgress::MoreDue {}
            self.catch_up().await;
        }
    }

    pub async fn status(&self) -> TableStatus {
        self.broker.operator().tables("default").await.unwrap().remove(0)
    }

    pub async fn topic(&self, name: &str) -> LakeTopic {
        self.broker.lake_topic("default", name).await.unwrap().unwrap()
    }

    pub async fn table(&self) -> Table {
        self.lake.table(&self.topic(TOPIC).await).await.unwrap().unwrap()
    }

    pub async fn data_files(&self) -> Vec<DataFile> {
        self.table().await.files().await.unwrap()
    }

    /// How many the engine has.
    pub async fn objects(&self) -> usize {
        self.store.blobs.list("", None, 100_000).await.unwrap().len()
    }

    /// The Parquet files under the lake, whether or not the table names them.
    pub async fn stored_files(&self) -> usize {
        let all = self.files.list("", None, 100_000).await.unwrap();
        all.iter().filter(|file| file.path.contains(".parquet") && !file.path.contains("checkpoint")).count()
    }

    /// Each row's partition and offset, sorted.
    pub async fn rows(&self) -> Vec<(i32, i64)> {
        let mut rows = Vec::new();
        for file in self.data_files().await {
            let bytes = read_data(&*self.files, &file.path, None).await.unwrap().unwrap();
            let (footer, first) = (Footer::parse(&bytes).unwrap(), rows.len());
            for (number, group) in footer.groups().iter().enumerate() {
                let part = bytes.slice(group.bytes.start as usize..group.bytes.end as usize);
                footer
                    .scan(number, part, &mut |row| rows.push((row.partition().unwrap(), row.offset().unwrap())))
                    .unwrap();
            }
            assert!(rows[first..].is_sorted(), "{}", file.path);
        }
        rows.sort();
        rows
    }

    pub async fn columns(&self) -> Vec<String> {
        let names = self.table().await.schema().fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        names.into_iter().filter(|name| !name.starts_with("kafka_") || name.starts_with("kafka_value")).collect()
    }
}

/// The rows of two partitions that have so many records.
pub fn dense(counts: [i64; 2]) -> Vec<(i32, i64)> {
    (0..).zip(counts).flat_map(|(partition, count)| (0..count).map(move |offset| (partition, offset))).collect()
}
