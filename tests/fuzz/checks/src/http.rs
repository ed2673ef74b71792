//! HTTP requests, to the records' routes and the registry's.

use axum::body::{Body, to_bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request};
use serde_json::Value;
use serde_json::value::RawValue;
use tower::ServiceExt;
use wadi_http::{Origins, Peer};

use crate::cluster::{Cluster, FIXTURE, TIME_LEFT, parts};

/// Storage is sound, so no answer may blame the server, and a refused request stores nothing.
pub fn http(data: &[u8]) {
    let cluster = Cluster::open(&FIXTURE).unwrap();
    let mut before = cluster.check().unwrap();
    for text in parts(data) {
        let refusal = send(&cluster, text);
        let after = cluster.check().unwrap();
        assert_eq!(after.faults, 0);
        if let Some((status, problem)) = refusal {
            // The fixture's open transaction holds a group's offsets.
            assert!(status < 500 || problem["error"] == "UNSTABLE_OFFSET_COMMIT", "{status}: {problem}");
            assert!(after.entries == before.entries || problem["partitions"].is_array(), "{status}: {problem}");
        }
        before = after;
    }
}

/// Gives the status and body of a refusal. Whatever the storage holds, an answer must be well formed.
pub fn send(cluster: &Cluster, text: &[u8]) -> Option<(u16, Value)> {
    let mut request = parse(text)?;
    let is_head = request.method() == Method::HEAD;
    let host = "127.0.0.1".to_owned();
    let peer = Peer { host, time_left: TIME_LEFT, may_be_anonymous: true, response_bytes_max: 1 << 22 };
    request.extensions_mut().insert(peer);
    cluster.pass_time(1);
    let router = wadi_http::router(cluster.broker.clone(), Origins::default());
    let (head, body) = cluster.run(router.oneshot(request)).unwrap().into_parts();
    let body = cluster.run(to_bytes(body, usize::MAX)).unwrap();
    if is_head {
        return None;
    }
    if head.status.is_success() {
        if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes() == b"application/json") {
            // Raw, since a record may nest deeper than a `Value` can.
            serde_json::from_slice::<&RawValue>(&body).unwrap();
        }
        return None;
    }
    let problem: Value = serde_json::from_slice(&body).unwrap();
    // Iceberg's errors have the second form.
    assert!(problem["message"].is_string() || problem["error"]["message"].is_string(), "{problem}");
    Some((head.status.as_u16(), problem))
}

/// A line with a method and a target, a line for each header, an empty line and a body.
fn parse(text: &[u8]) -> Option<Request<Body>> {
    let end = text.windows(2).position(|pair| pair == b"\n\n").unwrap_or(text.len());
    let head = String::from_utf8_lossy(&text[..end]);
    let mut lines = head.lines();
    let (method, target) = lines.next()?.split_once(' ')?;
    let mut request = Request::builder().method(method).uri(target);
    for (name, value) in lines.filter_map(|line| line.split_once(": ")) {
        request = request.header(name, value);
    }
    request.body(Body::from(text.get(end + 2..).unwrap_or_default().to_vec())).ok()
}
