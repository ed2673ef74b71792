mod holds;
mod rounds;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use wadi_protocol::records::BatchOptions;
use wadi_store::testing::Tap;

use super::{LakeOptions, LakeProgress, Round, TableStatus, TableWriter, one_per_table};
use crate::error::Result;
use crate::log::testing::{batch_of, offsets, record, share};
use crate::log::{self, Head, Partition};
use crate::testing::{Cluster, Node};
use crate::topics::{self, Topic, TopicConfig};
use crate::{Broker, Nudge, Nudger};

const TOPIC: &str = "t";
const INTERVAL_MS: i64 = 60_000;
const COPY: (&str, &str) = ("wadi.lake", "copy");

#[derive(Default)]
struct Inbox(Mutex<Vec<String>>);

#[async_trait]
impl Nudger for Inbox {
    async fn nudge(&self, nudge: Nudge) {
        self.0.lock().unwrap().extend(nudge.tasks);
    }
}

#[derive(Default)]
struct Contents {
    offsets: BTreeMap<Partition, i64>,
    values: Vec<String>,
    commits: usize,
    problem: Option<String>,
}

/// A table in memory, with no files.
#[derive(Default)]
struct Table(Mutex<Contents>);

#[async_trait]
impl TableWriter for Table {
    async fn write(&self, round: &mut Round) -> Result<(), String> {
        let topic = round.topic().clone();
        let starts: Vec<(i32, i64)> = {
            let contents = self.0.lock().unwrap();
            contents.problem.clone().map_or(Ok(()), Err)?;
            let start = |index| (index, contents.offsets.get(&topic.partition(index)).copied().unwrap_or(0));
            round.partitions().into_iter().map(start).collect()
        };
        let mut has_moved = false;
        for mut reader in round.readers(&starts).await.map_err(|failure| failure.to_string())? {
            while !reader.is_at_end() {
                let records = reader.slice(&topic, 1000, |_| true).await.unwrap();
                let values = records.into_iter().map(|it| String::from_utf8(it.value.unwrap().into()).unwrap());
                self.0.lock().unwrap().values.extend(values);
                has_moved = true;
            }
            self.0.lock().unwrap().offsets.insert(topic.partition(reader.index()), reader.position());
            round.took(reader.index(), reader.position());
        }
        if has_moved {
            self.0.lock().unwrap().commits += 1;
            round.committed(0);
        }
        round.chores = Default::default();
        Ok(())
    }
}

struct Rig {
    cluster: Cluster,
    node: Node,
    topic: Topic,
    inbox: Arc<Inbox>,
    writer: Arc<Broker>,
    writer_tap: Tap,
    table: Table,
}

impl Rig {
    async fn new(partitions: i32, configs: &[(&str, &str)]) -> Self {
        let mut cluster = Cluster::new();
        cluster.settings.lake = Some(LakeOptions::new("file://lake"));
        let (node, Node { broker, tap, .. }) = (cluster.node().await, cluster.node().await);
        let inbox = Arc::new(Inbox::default());
        node.broker.connect_nudger(inbox.clone());
        let topic = topics::testing::create(&node, TOPIC, partitions, configs).await;
        Self { cluster, node, topic, inbox, writer: Arc::new(broker), writer_tap: tap, table: Table::default() }
    }

    async fn produce(&self, partition: i32, value: &str) {
        let batch = batch_of([record(Some("key"), Some(value), self.cluster.now_ms())], &BatchOptions::default());
        let flush = self.node.new_flush(vec![share(TOPIC, partition, [batch])]);
        offsets(&self.node.flush(&flush).await[0])[0].unwrap();
    }

    fn nudged(&self) -> Vec<String> {
        one_per_table(&std::mem::take(&mut *self.inbox.0.lock().unwrap()))
    }

    async fn work(&self, task: &str) -> LakeProgress {
        self.writer.work_on_table(&self.table, task, Duration::MAX).await.unwrap()
    }

    /// Does what a host does with the nudges so far.
    async fn catch_up(&self) {
        for task in self.nudged() {
            loop {
                match self.work(&task).await {
                    LakeProgress::Settled => break,
                    LakeProgress::MoreDue => {}
                    LakeProgress::Wait { until_ms } => self.cluster.advance(until_ms - self.cluster.now_ms()),
                }
            }
        }
    }

    fn values(&self) -> Vec<String> {
        self.table.0.lock().unwrap().values.clone()
    }

    async fn configure(&self, configs: &[(&str, &str)]) -> Result<()> {
        let edit = |topic: &mut Topic| {
            let mut overrides = topic.config.overrides.clone();
            overrides.extend(configs.iter().map(|(name, value)| (name.to_string(), value.to_string())));
            TopicConfig::check(overrides).map(|config| topic.config = config)
        };
        topics::change(&self.node.context(), TOPIC, false, edit).await
    }

    async fn head(&self) -> Head {
        log::head(&self.node.context(), Partition { topic_id: self.topic.id, index: 0 }).await.unwrap().head
    }

    async fn status(&self) -> TableStatus {
        self.node.broker.operator().tables("default").await.unwrap().remove(0)
    }

    /// Long enough for all upkeep that is going to happen.
    async fn let_hours_pass(&self) {
        for _ in 0..4 {
            self.cluster.advance(3_600_000);
            self.node.upkeep().await;
        }
    }
}
