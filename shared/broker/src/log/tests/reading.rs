use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wadi_envelope::{AnswerBody, Assemble, CallBody, KafkaRequest, Message, Part, Poll, ReadReply, Reply, ReplyBody};
use wadi_protocol::messages::fetch::{FetchPartition, Request};
use wadi_protocol::records::BatchOptions;
use wadi_protocol::{ApiKey, ErrorCode, Response};
use wadi_store::testing::{Fault, Kind};

use super::{TOPIC, cluster_with_topic, count};
use crate::log::testing::{batch, batch_of, fetch_request, fetched_batches, record, share};
use crate::log::{self, Found};
use crate::testing::{ask, kafka_request};

fn envelope(request: Request) -> KafkaRequest {
    kafka_request(&wadi_protocol::Request::Fetch(request), 12)
}

#[tokio::test]
async fn offsets_and_times_agree_with_a_plain_list_in_a_deep_index() {
    let (cluster, node, partition) = cluster_with_topic(1, &[]).await;
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let mut times: Vec<i64> = Vec::new();
    for flush in 0..700 {
        cluster.advance(1);
        let new: Vec<i64> = (0..random.random_range(1..4)).map(|_| flush + random.random_range(0..200)).collect();
        let records = new.iter().map(|time| record(None, Some("x"), *time));
        node.produce(TOPIC, batch_of(records, &BatchOptions::default())).await.unwrap();
        times.extend(new);
    }
    let cx = node.context();

    for start in [0, 1, 500, 1000, times.len() - 1, times.len()] {
        log::advance_start(&cx, partition, Some(start as i64)).await.unwrap();
        let loaded = log::head(&cx, partition).await.unwrap();
        let kept = || (0..).zip(&times).skip(start).map(|(offset, time)| Found { offset, timestamp: *time });
        for time in (0..950).step_by(37) {
            let expected = kept().find(|found| found.timestamp >= time);
            assert_eq!(log::first_at_or_after(&cx, &loaded, time).await.unwrap(), expected);
        }
        let largest = kept().min_by_key(|found| -found.timestamp);
        assert_eq!(log::largest_timestamp(&cx, &loaded).await.unwrap(), largest);
        let read = node.records_from(TOPIC, 0, start as i64).await;
        assert!(read.iter().map(|it| Found { offset: it.offset, timestamp: it.timestamp }).eq(kept()));
    }
}

#[tokio::test]
async fn a_fetch_at_the_end_parks_until_the_head_changes() {
    let (cluster, node, _) = cluster_with_topic(1, &[]).await;
    let request = envelope(Request { max_wait_ms: 500, ..fetch_request(TOPIC, 0, 0) });

    let Some(AnswerBody::NotYet(not_yet)) = node.answer(KafkaRequest { waited_ms: 100, ..request }).await.body else {
        panic!("it was not parked");
    };
    let poll = CallBody::Poll(Poll { watches: not_yet.watches.clone() });
    let before = node.call(poll.clone()).await.changed;
    let writer = cluster.node().await;
    let written = writer.call(CallBody::Flush(writer.new_flush(vec![share(TOPIC, 0, [batch(&["a"])])]))).await.changed;

    assert_eq!((not_yet.retry_after_ms, not_yet.if_unchanged.is_some(), before), (400, true, vec![]));
    assert_eq!(written[0].key, not_yet.watches[0].key);
    assert_eq!(node.call(poll).await.changed, written);
}

#[tokio::test]
async fn only_the_first_batch_of_a_reply_may_pass_the_limits() {
    let (_, node, _) = cluster_with_topic(2, &[]).await;
    let large = || [batch(&[&"x".repeat(1000)]), batch(&[&"y".repeat(1000)])];
    node.flush(&node.new_flush(vec![share(TOPIC, 0, large()), share(TOPIC, 1, large())])).await;

    for (partition_max_bytes, max_bytes, expected) in
        [(1, 9000, [1, 0]), (1500, 9000, [1, 1]), (9000, 0, [1, 0]), (9000, 9000, [2, 2])]
    {
        let mut request = Request { max_bytes, ..fetch_request(TOPIC, 0, 0) };
        let asked = |partition| FetchPartition { partition, partition_max_bytes, ..Default::default() };
        request.topics[0].partitions = vec![asked(0), asked(1)];
        node.tap.take_operations();

        let response = ask!(node, Fetch, 12, request);

        let counts: Vec<usize> = response.responses[0].partitions.iter().map(|it| fetched_batches(it).len()).collect();
        assert_eq!(counts, expected);
        assert_eq!(count(&node.tap.operations(), Kind::BlobGet), 1, "partitions that share an object share a GET");
    }
}

#[tokio::test]
async fn a_consumer_of_an_old_format_gets_past_a_marker() {
    let (_, node, partition) = cluster_with_topic(1, &[]).await;
    let marker = log::Marker { producer_id: 7, producer_epoch: 0, number: 1, commit: true };
    log::write_marker(&node.context(), partition, &marker).await.unwrap();
    node.produce(TOPIC, batch(&[&"x".repeat(1000)])).await.unwrap();
    let mut request = fetch_request(TOPIC, 0, 0);
    request.topics[0].partitions[0].partition_max_bytes = 1100;

    let response = ask!(node, Fetch, 3, request);

    assert!(response.responses[0].partitions[0].records.as_ref().unwrap().len() > 1000);
}

#[tokio::test]
async fn a_failed_read_is_a_storage_error_and_not_an_absence() {
    let (_, node, _) = cluster_with_topic(1, &[]).await;
    node.produce(TOPIC, batch(&["a"])).await.unwrap();

    node.tap.fail(|operation| operation.kind == Kind::BlobGet, 1, Fault::Unavailable);
    assert_eq!(node.fetch(fetch_request(TOPIC, 0, 0)).await.error_code, ErrorCode::KAFKA_STORAGE_ERROR);

    node.tap.fail(|operation| operation.name.ends_with("|head"), 1, Fault::Unavailable);
    let reply = node.call(CallBody::Request(envelope(fetch_request(TOPIC, 0, 1)))).await;
    assert!(matches!(reply.body, Some(ReplyBody::Failure(failure)) if failure.changed_nothing));
}

#[tokio::test]
async fn a_batch_larger_than_an_invocation_goes_in_and_out_in_parts() {
    let (_, node, _) = cluster_with_topic(1, &[]).await;
    let flush = node.new_flush(vec![share(TOPIC, 0, [batch(&[&"x".repeat(5000)])])]);
    let (id, whole) = (flush.id, node.envelope(CallBody::Flush(flush)).encode_to_vec());
    for (index, bytes) in (0..).zip(whole.chunks(2000)) {
        node.call(CallBody::Part(Part { id, index, bytes: bytes.to_vec().into() })).await;
    }
    node.call(CallBody::Assemble(Assemble { id, count: 3 })).await;

    let mut fetch = node.envelope(CallBody::Request(envelope(fetch_request(TOPIC, 0, 0))));
    fetch.reply_bytes_max = 2000;
    let Some(ReplyBody::Stored(stored)) = node.broker.handle(fetch).await.body else { panic!("it was not stored") };
    let mut encoded = Vec::new();
    for start in (0..stored.size).step_by(2000) {
        let range = CallBody::ReadReply(ReadReply { id: stored.id, start, end: start + 2000 });
        let Some(ReplyBody::Chunk(chunk)) = node.call(range).await.body else { panic!("no chunk") };
        encoded.extend(chunk);
    }

    let Some(ReplyBody::Answers(mut answers)) = Reply::decode(&encoded[..]).unwrap().body else { panic!("no answer") };
    let Some(AnswerBody::Response(body)) = answers.answers.remove(0).body else { panic!("no response") };
    let Response::Fetch(response) = Response::decode(ApiKey::Fetch, 12, body).unwrap() else { panic!("not a fetch") };
    let record = fetched_batches(&response.responses[0].partitions[0])[0].records().next().unwrap().unwrap();
    assert_eq!(record.value.unwrap(), "x".repeat(5000));
}
