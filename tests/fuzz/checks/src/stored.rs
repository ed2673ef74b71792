//! Damage to one stored item or object, and requests that meet it.

use bytes::Bytes;
use wadi_store::{Key, Version};

use crate::cluster::{Cluster, FIXTURE, Name, parts};
use crate::handlers::serve;
use crate::http::send;

/// Items that the fixture lacks. They are numbered after its contents, and start as a format byte alone.
const ABSENT: [(&str, &str); 3] =
    [("default/cluster", "tuning"), ("default/cluster", "sweep"), ("_global/fronts", "fb69e520b9ca0713")];
/// No log depends on an item or object of these kinds.
const APART_FROM_LOGS: [&str; 13] = [
    "fronts",
    "groups",
    "idempotency",
    "keys",
    "offsets",
    "rates",
    "schema-guids",
    "schemas",
    "subjects",
    "tokens",
    "triggers",
    "usage",
    "users",
];

/// Two bytes choose an item or an object, two a place in it, and one how much is cut out there. The first part of the
/// rest goes in, and the others are Kafka or HTTP requests. They and upkeep may fail, but must return.
pub fn stored(data: &[u8]) {
    let [a, b, c, d, cut, rest @ ..] = data else { return };
    let parts = parts(rest);
    let (inserted, requests) = (parts[0], &parts[1..]);
    let mut contents = FIXTURE.to_vec();
    let mut number = usize::from(u16::from_be_bytes([*a, *b])) % (contents.len() + ABSENT.len());
    if number >= contents.len() {
        let (partition, sort) = ABSENT[number - contents.len()];
        number = contents.len();
        contents.push((Name::Item(Key::new(partition, sort), Version(1)), Bytes::from_static(&[1])));
    }
    let (name, whole) = contents[number].clone();
    let (before, after) = whole.split_at(usize::from(u16::from_be_bytes([*c, *d])) % (whole.len() + 1));
    let damaged = Bytes::from([before, inserted, after.get(usize::from(*cut)..).unwrap_or_default()].concat());
    let spares_logs = damaged == whole || APART_FROM_LOGS.contains(&kind(&name));
    contents[number].1 = damaged;

    let cluster = match Cluster::open(&contents) {
        Ok(cluster) => cluster,
        Err(error) => {
            assert!(!spares_logs, "{error}");
            return;
        }
    };
    for request in requests {
        // A frame starts with the high byte of its API's key.
        if request.starts_with(&[0]) {
            drop(serve(&cluster, request));
        } else {
            drop(send(&cluster, request));
        }
    }
    // No request reads these.
    drop(cluster.run(cluster.broker.operator().describe_trigger("default", "notify")));
    let today = cluster.now_ms() / 86_400_000;
    drop(cluster.run(cluster.broker.usage(today..today + 1)));
    drop(cluster.keep_up());
    let checked = cluster.check();
    if spares_logs {
        assert_eq!(checked.unwrap().faults, 0);
    }
}

/// What follows the scope.
fn kind(name: &Name) -> &str {
    let path = match name {
        Name::Item(key, _) => &key.partition,
        Name::Object(name) => name,
    };
    path.split('/').nth(1).unwrap()
}
