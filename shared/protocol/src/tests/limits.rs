//! Damaged, odd and oversized input.

use bytes::Bytes;

use super::conformance::samples;
use super::{Source, every_version};
use crate::messages::consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use crate::messages::*;
use crate::{ApiKey, Cause, DecodeError, REQUEST_ELEMENTS_MAX, Request, RequestHeader, Response, STRING_BYTES_MAX};

/// No element of any array is larger in memory.
const ELEMENT_BYTES_MAX: usize = 256;

fn peak_bytes(work: impl FnOnce()) -> usize {
    allocation_counter::measure(work).bytes_max as usize
}

fn cause<T>(result: Result<T, DecodeError>) -> Option<Cause> {
    if let Err(DecodeError::Malformed { cause, .. }) = result { Some(cause) } else { None }
}

fn decode(api: ApiKey, version: i16, body: &[u8]) -> Result<Request, DecodeError> {
    Request::decode(api, version, Bytes::copy_from_slice(body))
}

/// Whatever decodes must encode to something that means the same.
fn assert_survives(api: ApiKey, version: i16, bytes: Vec<u8>) {
    let bytes = Bytes::from(bytes);
    let peak = peak_bytes(|| {
        if let Ok(request) = Request::decode(api, version, bytes.clone()) {
            assert_eq!(Request::decode(api, version, request.encode(version)), Ok(request));
        }
        if let Ok(response) = Response::decode(api, version, bytes.clone()) {
            assert_eq!(Response::decode(api, version, response.encode(version)), Ok(response));
        }
        let _ = RequestHeader::decode(bytes.clone());
        let _ = ConsumerProtocolSubscription::decode(bytes.clone());
        let _ = ConsumerProtocolAssignment::decode(bytes.clone());
    });
    assert!(peak <= 1024 + 2 * ELEMENT_BYTES_MAX * bytes.len(), "{api} {version} took {peak} bytes for {bytes:?}");
}

#[test]
fn mutated_and_random_bytes_neither_panic_nor_take_much_memory() {
    let extremes: [&[u8]; 6] =
        [&[0], &[1], &[0xff], &[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 7], &[0, 1, 0]];
    for (api, version) in every_version() {
        let source = &mut Source::new(version, api.code() as u8);
        let (request, response) = samples(api, source);
        for valid in [request.encode(version), response.encode(version)] {
            for _ in 0..60 {
                let mut bytes = valid.to_vec();
                let at = source.below(bytes.len() + 1);
                let patch = extremes[source.below(extremes.len())];
                bytes.splice(at..bytes.len().min(at + patch.len()), patch.iter().copied());
                assert_survives(api, version, bytes);
                assert_survives(
                    api,
                    version,
                    (0..source.below(40)).map(|_| (source.below(256) >> source.below(8)) as u8).collect(),
                );
            }
        }
    }
}

#[test]
fn a_message_cut_anywhere_is_refused_and_trailing_bytes_are_ignored() {
    for (api, version) in every_version() {
        let (request, _) = samples(api, &mut Source::new(version, 0));
        let bytes = request.encode(version);
        for length in 0..bytes.len() {
            let cause = cause(Request::decode(api, version, bytes.slice(..length)));
            assert!(matches!(cause, Some(Cause::Truncated { .. })), "{api} {version} cut at {length}: {cause:?}");
        }
        assert_eq!(decode(api, version, &[&bytes[..], b"more"].concat()), Ok(request));
    }
}

#[test]
fn elements_are_counted_across_all_arrays_of_a_request() {
    let request = |partitions| {
        let topic = describe_producers::TopicRequest { name: "t".into(), partition_indexes: vec![0; partitions] };
        Request::from(describe_producers::Request { topics: vec![topic; 2] }).encode(0)
    };
    let most = REQUEST_ELEMENTS_MAX / 2 - 1;
    assert!(Request::decode(ApiKey::DescribeProducers, 0, request(most)).is_ok());
    assert_eq!(
        Request::decode(ApiKey::DescribeProducers, 0, request(most + 1)).unwrap_err().to_string(),
        "malformed DescribeProducers request at topics[1].partition_indexes: \
         the message has more than 250000 array elements in all"
    );
}

#[test]
fn a_frame_full_of_one_byte_elements_is_refused_before_allocating() {
    let count_of_4_million = [0x81, 0x80, 0x80, 0x02];
    let body = Bytes::from([&count_of_4_million[..], &vec![1; 5 << 20]].concat());
    let peak = peak_bytes(|| {
        let limit = REQUEST_ELEMENTS_MAX;
        assert_eq!(cause(Request::decode(ApiKey::DeleteGroups, 2, body)), Some(Cause::TooManyElements { limit }));
    });
    assert!(peak < 1024, "{peak}");
}

#[test]
fn a_hundred_thousand_partitions_fit_both_ways() {
    let topic = fetch::FetchTopic { partitions: vec![Default::default()], ..Default::default() };
    let request = Request::from(fetch::Request { topics: vec![topic; 100_000], ..Default::default() });
    assert!(Request::decode(ApiKey::Fetch, 18, request.encode(18)) == Ok(request));

    let nodes = vec![1, 2, 3];
    let partition =
        metadata::MetadataResponsePartition { replica_nodes: nodes.clone(), isr_nodes: nodes, ..Default::default() };
    let topic = metadata::MetadataResponseTopic { partitions: vec![partition; 100_000], ..Default::default() };
    let response = Response::from(metadata::Response { topics: vec![topic], ..Default::default() });
    assert!(Response::decode(ApiKey::Metadata, 13, response.encode(13)) == Ok(response));
}

#[test]
fn records_share_the_memory_of_the_frame() {
    let body = samples(ApiKey::Produce, &mut Source::new(9, 0)).0.encode(9);
    let Ok(Request::Produce(request)) = Request::decode(ApiKey::Produce, 9, body.clone()) else { panic!() };
    let records = request.topic_data[0].partition_data[0].records.as_ref().unwrap();
    assert!(body.as_ptr_range().contains(&records.as_ptr()));
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let two_tags = [2, 5, 1, 0xaa, 0x80, 0x01, 0];
    let frame = [&[0, 42, 0, 2, 0, 0, 0, 9, 0xff, 0xff][..], &two_tags, &[2, 2, b'g'], &two_tags].concat();
    let (header, body) = RequestHeader::decode(frame.into()).unwrap();
    let request = Request::decode(header.api_key, header.version, body);
    assert_eq!(request, Ok(delete_groups::Request { groups_names: vec!["g".into()] }.into()));
    assert_eq!(header.response_body([&[0, 0, 0, 9][..], &two_tags, b"body"].concat().into()).unwrap(), "body");
}

#[test]
fn a_tagged_field_cannot_read_past_its_size() {
    let epoch_in_one_byte = [0, 0, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0];
    let response = Response::decode(ApiKey::ApiVersions, 3, epoch_in_one_byte.to_vec().into());
    assert_eq!(cause(response), Some(Cause::Truncated { needed: 8, left: 1 }));
}

#[test]
fn null_exists_only_in_the_versions_that_allow_it() {
    let all_topics = Request::from(metadata::Request { topics: None, ..Default::default() });
    assert_eq!(all_topics.encode(0)[..], [0; 4]);
    assert_eq!(all_topics.encode(1)[..], [0xff; 4]);
    assert_eq!(cause(decode(ApiKey::Metadata, 0, &[0xff; 4])), Some(Cause::Null));
    assert_eq!(decode(ApiKey::Metadata, 1, &[0xff; 4]), Ok(all_topics));
}

#[test]
fn errors_name_the_message_the_field_and_the_cause() {
    let text = |version, body| decode(ApiKey::Metadata, version, body).unwrap_err().to_string();
    assert_eq!(
        text(1, &[0, 0, 0, 1, 0, 1, 0xff]),
        "malformed Metadata request at topics[0].name: the string is not valid UTF-8"
    );
    assert_eq!(text(9, &[0xff; 6]), "malformed Metadata request at topics: a varint does not fit in 32 bits");
    assert_eq!(
        text(9, &[2, 0x81, 0x80, 0x02]),
        "malformed Metadata request at topics[0].name: a string of 32768 bytes is over the limit of 32767"
    );
    assert_eq!(text(14, &[]), "malformed Metadata request: there is no version 14");
}

#[test]
fn a_long_string_is_cut_between_characters() {
    let request = |name| Request::from(delete_groups::Request { groups_names: vec![name] });
    for version in [0, 2] {
        let bytes = request("水".repeat(STRING_BYTES_MAX)).encode(version);
        assert_eq!(
            Request::decode(ApiKey::DeleteGroups, version, bytes),
            Ok(request("水".repeat(STRING_BYTES_MAX / 3)))
        );
    }
}

#[test]
fn headers_tell_their_faults_apart() {
    let read = |frame: &[u8]| RequestHeader::decode(Bytes::copy_from_slice(frame)).map(|(header, _)| header);
    assert_eq!(read(b"GET / HTTP/1.1"), Err(DecodeError::UnknownApi { key: 0x4745 }));
    let too_new = DecodeError::UnsupportedVersion { api_key: ApiKey::ApiVersions, version: 99, correlation_id: 7 };
    assert_eq!(read(&[0, 18, 0, 99, 0, 0, 0, 7]), Err(too_new));
    assert_eq!(cause(read(&[0, 18, 0, 0, 0])), Some(Cause::Truncated { needed: 4, left: 1 }));

    let header = read(&[0, 18, 0, 0, 0, 0, 0, 7, 0, 2, b'a', 0xff]).unwrap();
    assert_eq!(header.client_id.as_deref(), Some("a\u{fffd}"));
    let stray = header.response_body(Bytes::from_static(&[0, 0, 0, 8]));
    assert_eq!(stray, Err(DecodeError::WrongCorrelationId { expected: 7, found: 8 }));
}

#[test]
fn a_subscription_from_a_newer_client_is_read_as_the_newest_known() {
    let subscription: ConsumerProtocolSubscription = Source::new(3, 0).next();
    let newer = [&[0, 9], &subscription.encode(3)[2..], b"new field"].concat();
    assert_eq!(ConsumerProtocolSubscription::decode(newer.into()), Ok(subscription));
    let negative = ConsumerProtocolSubscription::decode(Bytes::from_static(&[0xff, 0xff]));
    assert_eq!(cause(negative), Some(Cause::UnknownVersion { version: -1 }));
}
