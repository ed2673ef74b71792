//! Inputs that only a whole broker reads. Each gets a new one in memory, over the stored-format fixture.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use axum::body::{Body, to_bytes};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::Value;
use tower::ServiceExt;
use wadi_broker::{Broker, Clock, Entropy, Error, Settings};
use wadi_envelope::{AnswerBody, Call, CallBody, GroupCall, KafkaRequest, ReplyBody};
use wadi_http::Peer;
use wadi_protocol::{ApiKey, RequestHeader, Response};
use wadi_store::{Expect, Item, Key, Store, Version};

const DUMP: &str = include_str!("../../../formats/fixtures/0.1.0/dynamodb.json");
/// After the fixture was written, so that its upkeep is due.
const START_MS: i64 = 1_800_000_000_000;
const DEADLINE: Duration = Duration::from_secs(25);
/// Between them they read nearly every kind of item.
const READS: [&str; 7] = [
    "/topics",
    "/topics/orders/records",
    "/topics/compacted/records",
    "/topics/inline/records",
    "/topics/payments/records",
    "/groups/classic/topics/orders/offsets",
    "/subjects/trips-value/versions/1",
];

enum Name {
    Item(Key),
    Object(String),
}

static FIXTURE: LazyLock<Vec<(Name, Bytes)>> = LazyLock::new(|| {
    let dump: Value = serde_json::from_str(DUMP).unwrap();
    let bytes = |value: &Value| Bytes::from(STANDARD.decode(value.as_str().unwrap()).unwrap());
    let item = |item: &Value| {
        let [partition, sort] = ["pk", "sk"].map(|name| item[name]["S"].as_str().unwrap());
        (Name::Item(Key::new(partition, sort)), bytes(&item["d"]["B"]))
    };
    let objects = dump["objects"].as_object().unwrap().iter();
    let objects = objects.map(|(name, value)| (Name::Object(name.clone()), bytes(value)));
    dump["items"].as_array().unwrap().iter().map(item).chain(objects).collect()
});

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

fn run(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work);
}

/// `change` is given each item's and object's number and bytes.
async fn open(change: impl Fn(usize, Bytes) -> Bytes) -> Result<Arc<Broker>, Error> {
    let store = Store::in_memory();
    for (number, (name, bytes)) in FIXTURE.iter().enumerate() {
        let value = change(number, bytes.clone());
        match name {
            Name::Item(key) => store.table.put(key, Item { version: Version(1), value }, Expect::Absent).await.unwrap(),
            Name::Object(name) => store.blobs.put(name, value).await.unwrap(),
        }
    }
    let sources = Arc::new(Sources::default());
    Broker::open_with(store, Settings::default(), sources.clone(), sources).await.map(Arc::new)
}

async fn faults(broker: &Broker) -> Result<u64, Error> {
    Ok(broker.operator().check(&|_, _| {}).await?.faults)
}

async fn send(broker: &Arc<Broker>, mut request: axum::http::Request<Body>) -> u16 {
    let host = "127.0.0.1".to_owned();
    let peer = Peer { host, time_left: DEADLINE, may_be_anonymous: true, response_bytes_max: 1 << 22 };
    request.extensions_mut().insert(peer);
    let response = wadi_http::router(broker.clone(), "".parse().unwrap()).oneshot(request).await.unwrap();
    let status = response.status().as_u16();
    to_bytes(response.into_body(), usize::MAX).await.unwrap();
    status
}

/// A Kafka frame without its length, served. Any answer must be well formed, and the logs must stay whole.
pub fn handlers(data: &[u8]) {
    use ApiKey::{ConsumerGroupHeartbeat, Heartbeat, JoinGroup, LeaveGroup, SyncGroup};
    let Ok((header, body)) = RequestHeader::decode(Bytes::copy_from_slice(data)) else { return };
    let (api, version) = (header.api_key, header.version);
    let request = KafkaRequest { api_key: api.code().into(), version: version.into(), body, ..KafkaRequest::default() };
    let body = match api {
        JoinGroup | SyncGroup | Heartbeat | LeaveGroup | ConsumerGroupHeartbeat => {
            // The client's id stands in for the group's, which a front would take from the body.
            let group_id = header.client_id.unwrap_or_default();
            CallBody::Group(GroupCall { group_id, requests: vec![request], ..GroupCall::default() })
        }
        _ => CallBody::Request(request),
    };
    let deadline_ms = START_MS + DEADLINE.as_millis() as i64;
    run(async {
        let broker = open(|_, bytes| bytes).await.unwrap();
        let reply = broker.handle(Call { front_id: 1, deadline_ms, body: Some(body), ..Call::default() }).await;
        if let Some(ReplyBody::Answers(answers)) = reply.body {
            for answer in answers.answers {
                if let Some(AnswerBody::Response(body)) = answer.body {
                    Response::decode(api, version, body).unwrap();
                }
            }
        }
        assert_eq!(faults(&broker).await.unwrap(), 0);
    });
}

/// A line with a method and a target, a line for each header, an empty line and a body. Storage is sound, so no answer
/// may blame the server.
pub fn http(data: &[u8]) {
    let end = data.windows(2).position(|pair| pair == b"\n\n").unwrap_or(data.len());
    let (head, body) = (String::from_utf8_lossy(&data[..end]), data.get(end + 2..).unwrap_or_default());
    let mut lines = head.lines();
    let Some((method, target)) = lines.next().and_then(|line| line.split_once(' ')) else { return };
    let start = axum::http::Request::builder().method(method).uri(target);
    let headers = lines.filter_map(|line| line.split_once(": "));
    let request = headers.fold(start, |request, (name, value)| request.header(name, value));
    let Ok(request) = request.body(Body::from(body.to_vec())) else { return };
    run(async {
        let broker = open(|_, bytes| bytes).await.unwrap();
        assert!(send(&broker, request).await < 500);
        assert_eq!(faults(&broker).await.unwrap(), 0);
    });
}

/// Two bytes choose an item or an object, two a place in it, and one how much is cut out there. The rest goes in.
/// Reads and upkeep may then fail, but must return. With nothing changed, they succeed.
pub fn stored(data: &[u8]) {
    let [a, b, c, d, cut, inserted @ ..] = data else { return };
    let is_intact = *cut == 0 && inserted.is_empty();
    let damage = |number: usize, bytes: Bytes| {
        if number != usize::from(u16::from_be_bytes([*a, *b])) % FIXTURE.len() {
            return bytes;
        }
        let (before, after) = bytes.split_at(usize::from(u16::from_be_bytes([*c, *d])) % (bytes.len() + 1));
        [before, inserted, after.get(usize::from(*cut)..).unwrap_or_default()].concat().into()
    };
    run(async {
        let broker = match open(damage).await {
            Ok(broker) => broker,
            Err(error) => return assert!(!is_intact, "{error}"),
        };
        for path in READS {
            let status = send(&broker, axum::http::Request::get(path).body(Body::empty()).unwrap()).await;
            assert!(status == 200 || !is_intact, "{path} gave {status}");
        }
        let is_kept_up = broker.upkeep(DEADLINE).await.is_ok();
        let is_whole = matches!(faults(&broker).await, Ok(0));
        assert!((is_kept_up && is_whole) || !is_intact);
    });
}
