//! Kafka requests, put to the handlers as a front would.

use std::collections::BTreeMap;

use bytes::Bytes;
use wadi_envelope::{
    AnswerBody, Call, CallBody, Flush, FlushBatch, FlushPartition, FlushProducer, GroupCall, KafkaRequest,
    PartitionState, ReplyBody, TimedId,
};
use wadi_protocol::messages::produce;
use wadi_protocol::{Request, RequestHeader, Response};

use crate::batch::sealed;
use crate::cluster::{Cluster, FIXTURE, TIME_LEFT, parts};

/// Within the shortest session of the fixture's members.
const PARKED_MS_MAX: i64 = 1000;

/// Frames without their lengths. Storage is sound, so each one that can be read must be served.
pub fn handlers(data: &[u8]) {
    let cluster = Cluster::open(&FIXTURE).unwrap();
    for frame in parts(data) {
        serve(&cluster, frame).unwrap();
    }
    cluster.keep_up().unwrap();
    cluster.assert_logs_are_whole();
}

/// An error is a failure that only bad storage excuses. Nothing excuses a malformed answer.
pub fn serve(cluster: &Cluster, frame: &[u8]) -> Result<(), String> {
    let Ok((header, body)) = RequestHeader::decode(Bytes::copy_from_slice(frame)) else { return Ok(()) };
    let (api, version) = (header.api_key, header.version);
    let Ok(request) = Request::decode(api, version, body.clone()) else { return Ok(()) };
    // A flush is named by its time.
    cluster.pass_time(1);
    let group_id = match request {
        Request::Produce(request) => return write(cluster, &flush(request, version, cluster.now_ms())),
        Request::JoinGroup(request) => Some(request.group_id),
        Request::SyncGroup(request) => Some(request.group_id),
        Request::Heartbeat(request) => Some(request.group_id),
        Request::LeaveGroup(request) => Some(request.group_id),
        Request::ConsumerGroupHeartbeat(request) => Some(request.group_id),
        _ => None,
    };
    let mut envelope = KafkaRequest {
        api_key: api.code().into(),
        version: version.into(),
        body,
        client_id: header.client_id.unwrap_or_default(),
        client_host: "127.0.0.1".to_owned(),
        ..KafkaRequest::default()
    };
    // A parked request is asked once more.
    for _ in 0..2 {
        match ask(cluster, group_id.clone(), envelope.clone())? {
            AnswerBody::Response(body) => {
                Response::decode(api, version, body).unwrap();
                break;
            }
            AnswerBody::NotYet(not_yet) => {
                if let Some(body) = not_yet.if_unchanged {
                    Response::decode(api, version, body).unwrap();
                }
                envelope.waited_ms = not_yet.retry_after_ms.clamp(0, PARKED_MS_MAX);
                envelope.resume = not_yet.resume;
                cluster.pass_time(envelope.waited_ms);
            }
        }
    }
    Ok(())
}

fn call(cluster: &Cluster, body: CallBody) -> Result<ReplyBody, String> {
    let deadline_ms = cluster.now_ms() + TIME_LEFT.as_millis() as i64;
    let call = Call { front_id: 1, deadline_ms, wants_leases: true, body: Some(body), ..Call::default() };
    match cluster.run(cluster.broker.handle(call)).body.unwrap() {
        ReplyBody::Failure(failure) => Err(failure.message),
        body => Ok(body),
    }
}

fn ask(cluster: &Cluster, group_id: Option<String>, request: KafkaRequest) -> Result<AnswerBody, String> {
    let body = match group_id {
        Some(group_id) => CallBody::Group(GroupCall { group_id, requests: vec![request], ..GroupCall::default() }),
        None => CallBody::Request(request),
    };
    let ReplyBody::Answers(mut reply) = call(cluster, body)? else { panic!("a request got no answers") };
    assert_eq!(reply.answers.len(), 1);
    Ok(reply.answers.remove(0).body.unwrap())
}

fn flush(request: produce::Request, version: i16, time_ms: i64) -> Flush {
    let mut shares: BTreeMap<(String, Bytes, i32), Vec<FlushBatch>> = BTreeMap::new();
    for topic in request.topic_data {
        let id = if version >= 13 { Bytes::copy_from_slice(topic.topic_id.as_bytes()) } else { Bytes::new() };
        for data in topic.partition_data {
            let batch = FlushBatch { producer: 0, records: sealed(&data.records.unwrap_or_default()).into() };
            shares.entry((topic.name.clone(), id.clone(), data.index)).or_default().push(batch);
        }
    }
    let mut partitions = Vec::new();
    for ((topic, topic_id, partition), batches) in shares {
        partitions.push(FlushPartition { topic, topic_id, partition, after: None, batches });
    }
    let producer = FlushProducer {
        version: version.into(),
        transactional_id: request.transactional_id,
        ..FlushProducer::default()
    };
    Flush { id: TimedId { time_ms, nonce: 0 }, producers: vec![producer], partitions }
}

/// A front may send a flush twice, and what was acknowledged must then keep its offset.
fn write(cluster: &Cluster, flush: &Flush) -> Result<(), String> {
    let (first, second) = (offsets_given(cluster, flush)?, offsets_given(cluster, flush)?);
    if first.iter().zip(&second).any(|(given, again)| *given >= 0 && given != again) {
        return Err(format!("a flush got the offsets {first:?}, and its copy {second:?}"));
    }
    Ok(())
}

/// For each batch; -1 if it is refused.
fn offsets_given(cluster: &Cluster, flush: &Flush) -> Result<Vec<i64>, String> {
    let reply = call(cluster, CallBody::Flush(flush.clone()))?;
    let ReplyBody::Flushed(flushed) = reply else { panic!("a flush got no outcomes") };
    assert_eq!(flushed.partitions.len(), flush.partitions.len());
    let mut offsets = Vec::new();
    for (share, outcome) in flush.partitions.iter().zip(flushed.partitions) {
        if outcome.state != i32::from(PartitionState::Settled) {
            return Err(outcome.message);
        }
        assert_eq!(outcome.batches.len(), share.batches.len());
        offsets.extend(outcome.batches.iter().map(|batch| batch.base_offset));
    }
    Ok(offsets)
}
