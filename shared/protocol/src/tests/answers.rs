//! The responses that this crate builds itself, as a client reads them.

use super::conformance::samples;
use super::{Source, every_version};
use crate::messages::{fetch, offset_fetch, produce};
use crate::{ApiKey, ErrorCode, Request, Response, api_versions, with_throttle_time};

const CODE: ErrorCode = ErrorCode::KAFKA_STORAGE_ERROR;

fn as_received(response: Response, version: i16) -> Response {
    Response::decode(response.api_key(), version, response.encode(version)).unwrap()
}

fn failed(api: ApiKey, version: i16) -> (Request, Response) {
    let (request, _) = samples(api, &mut Source::new(version, 0));
    let response = as_received(request.error_response(version, CODE, Some("why")), version);
    (request, response)
}

#[test]
fn a_failure_reaches_the_client_in_every_version_that_has_room_for_one() {
    for (api, version) in every_version() {
        let (_, response) = failed(api, version);
        let text = format!("{response:?}");
        assert_eq!(response.api_key(), api);
        // Kafka too answers these with no log directories and no code.
        let has_room = api != ApiKey::DescribeLogDirs || version >= 3;
        assert_eq!(text.contains(&CODE.to_string()), has_room, "{version} {text}");
        for field in ["offset", "watermark"] {
            assert!(!text.contains(&format!("{field}: 0")), "{version} {text}");
        }
    }
}

#[test]
fn a_failed_fetch_names_every_partition_and_has_no_code_of_its_own() {
    for version in ApiKey::Fetch.versions() {
        let (Request::Fetch(request), Response::Fetch(response)) = failed(ApiKey::Fetch, version) else { panic!() };
        assert_eq!((response.error_code, response.session_id), (ErrorCode::NONE, 0));
        let asked = request.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|fetch::FetchPartition { partition, .. }| (&topic.topic, topic.topic_id, *partition, CODE))
        });
        let answered = response.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|data| (&topic.topic, topic.topic_id, data.partition_index, data.error_code))
        });
        assert_eq!(answered.collect::<Vec<_>>(), asked.collect::<Vec<_>>());
    }
}

#[test]
fn a_failed_offset_fetch_blames_the_group_from_version_2() {
    for version in ApiKey::OffsetFetch.versions() {
        let (_, Response::OffsetFetch(response)) = failed(ApiKey::OffsetFetch, version) else { panic!() };
        let offset_fetch::Response { topics, error_code, groups, .. } = response;
        assert_eq!(topics.is_empty(), version >= 2);
        match version {
            ..=1 => assert_eq!(topics[0].partitions[0].error_code, CODE),
            2..=7 => assert_eq!(error_code, CODE),
            8.. => assert_eq!((groups[0].error_code, groups[0].topics.len()), (CODE, 0)),
        }
    }
}

#[test]
fn a_long_message_is_not_repeated_for_every_partition() {
    let topic = produce::TopicProduceData { partition_data: vec![Default::default(); 10_000], ..Default::default() };
    let request = Request::from(produce::Request { topic_data: vec![topic], ..Default::default() });
    let response = request.error_response(9, CODE, Some(&"x".repeat(1 << 20)));
    assert!(response.encode(9).len() < 1 << 20);
    let Response::Produce(response) = response else { panic!() };
    let partitions = &response.responses[0].partition_responses;
    assert!(partitions[0].error_message.is_some());
    assert_eq!(partitions.iter().filter(|partition| partition.error_code == CODE).count(), 10_000);
}

#[test]
fn api_versions_lists_what_is_decoded_and_the_features() {
    for version in ApiKey::ApiVersions.versions() {
        let Response::ApiVersions(response) = as_received(api_versions::served(), version) else { panic!() };
        let listed = response.api_keys.iter().flat_map(|api| {
            (api.min_version..=api.max_version).map(|version| (ApiKey::from_code(api.api_key).unwrap(), version))
        });
        assert!(listed.eq(every_version()));
        if version >= 3 {
            let levels = response.finalized_features.iter().map(|feature| (&*feature.name, feature.max_version_level));
            assert_eq!(levels.collect::<Vec<_>>(), [("group.version", 1), ("transaction.version", 2)]);
            assert!(response.finalized_features_epoch >= 0);
            assert_eq!(response.supported_features.iter().filter(|feature| feature.min_version > 0).count(), 2);
        }
    }
}

#[test]
fn an_api_versions_request_that_is_too_new_learns_the_versions_of_api_versions() {
    assert_eq!(api_versions::unsupported().encode(0)[..], [0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 4]);
}

#[test]
fn a_throttle_time_is_set_wherever_there_is_one_and_nothing_else_changes() {
    for (api, version) in every_version() {
        let (_, response) = samples(api, &mut Source::new(version, 1));
        let throttled = with_throttle_time(api, version, response.encode(version), 1234);
        let throttled = format!("{:#?}", Response::decode(api, version, throttled).unwrap());

        let is_sent = |field: &crate::wire::Field| field.name == "throttle_time_ms" && field.versions.contains(version);
        assert_eq!(throttled.contains("throttle_time_ms: 1234,"), api.response_fields().iter().any(is_sent), "{api}");
        let rest = |text: &str| text.lines().filter(|line| !line.contains("throttle_time_ms")).collect::<String>();
        assert_eq!(rest(&throttled), rest(&format!("{response:#?}")), "{api} {version}");
    }
}
