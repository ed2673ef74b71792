//! A broker in memory, over the stored-format fixture. Each input gets a new one.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use wadi_broker::{Broker, Checked, Clock, Entropy, Error, Settings};
use wadi_store::{Expect, Item, Key, Store, Version};

const DUMP: &str = include_str!("../../../formats/fixtures/0.1.0/dynamodb.json");
/// Just after the fixture was written, so that its members are alive and its transaction is open.
const START_MS: i64 = 1_798_584_317_000;
/// Enough for every upload to settle, and for the members' sessions and the transaction to run out.
const UPKEEP_AFTER_MS: i64 = 3_600_000;
pub const TIME_LEFT: Duration = Duration::from_secs(25);
/// Lengths would not survive a fuzzer's insertions.
const SEPARATOR: &[u8] = b"\n----\n";
const PARTS_MAX: usize = 8;

#[derive(Clone)]
pub enum Name {
    Item(Key, Version),
    Object(String),
}

/// The items in the order of their keys, and then the objects.
pub static FIXTURE: LazyLock<Vec<(Name, Bytes)>> = LazyLock::new(|| {
    let dump: Value = serde_json::from_str(DUMP).unwrap();
    let mut contents = Vec::new();
    for item in dump["items"].as_array().unwrap() {
        let key = Key::new(item["pk"]["S"].as_str().unwrap(), item["sk"]["S"].as_str().unwrap());
        let version = Version(decoded(&item["v"]["B"]).get_u64());
        contents.push((Name::Item(key, version), decoded(&item["d"]["B"])));
    }
    for (name, value) in dump["objects"].as_object().unwrap() {
        contents.push((Name::Object(name.clone()), decoded(value)));
    }
    contents
});

fn decoded(text: &Value) -> Bytes {
    Bytes::from(STANDARD.decode(text.as_str().unwrap()).unwrap())
}

/// An input is several requests, so that one can use what another has made. There is always at least one part.
pub fn parts(mut data: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(end) = data.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        parts.push(&data[..end]);
        data = &data[end + SEPARATOR.len()..];
    }
    parts.push(data);
    parts.truncate(PARTS_MAX);
    parts
}

/// The same on every run, so that a finding replays.
#[derive(Default)]
struct Sources {
    elapsed_ms: AtomicI64,
    draws: AtomicU64,
}

#[async_trait]
impl Clock for Sources {
    fn now_ms(&self) -> i64 {
        START_MS + self.elapsed_ms.load(Ordering::Relaxed)
    }

    async fn sleep(&self, duration: Duration) {
        self.elapsed_ms.fetch_add(duration.as_millis() as i64, Ordering::Relaxed);
        tokio::task::yield_now().await;
    }
}

impl Entropy for Sources {
    fn next_u64(&self) -> u64 {
        (self.draws.fetch_add(1, Ordering::Relaxed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

pub struct Cluster {
    pub broker: Arc<Broker>,
    sources: Arc<Sources>,
    runtime: Runtime,
}

impl Cluster {
    pub fn open(contents: &[(Name, Bytes)]) -> Result<Self, Error> {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        let store = Store::in_memory();
        for (name, value) in contents {
            match name {
                Name::Item(key, version) => {
                    let item = Item { version: *version, value: value.clone() };
                    runtime.block_on(store.table.put(key, item, Expect::Absent)).unwrap();
                }
                Name::Object(name) => runtime.block_on(store.blobs.put(name, value.clone())).unwrap(),
            }
        }
        let sources = Arc::new(Sources::default());
        let opening = Broker::open_with(store, Settings::default(), sources.clone(), sources.clone());
        let broker = Arc::new(runtime.block_on(opening)?);
        Ok(Self { broker, sources, runtime })
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(Box::pin(work))
    }

    pub fn now_ms(&self) -> i64 {
        self.sources.now_ms()
    }

    pub fn pass_time(&self, ms: i64) {
        self.sources.elapsed_ms.fetch_add(ms, Ordering::Relaxed);
    }

    pub fn keep_up(&self) -> Result<(), Error> {
        self.pass_time(UPKEEP_AFTER_MS);
        self.run(self.broker.upkeep(TIME_LEFT)).map(drop)
    }

    /// What `wadi storage check` does.
    pub fn check(&self) -> Result<Checked, Error> {
        self.run(self.broker.operator().check(&|_, _| {}))
    }

    pub fn assert_logs_are_whole(&self) {
        assert_eq!(self.check().unwrap().faults, 0);
    }
}
