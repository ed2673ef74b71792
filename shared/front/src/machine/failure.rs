//! What to tell a client when the handlers could not serve its request. No one code is retriable in every API.

use wadi_envelope::BROKER_ID;
use wadi_protocol::messages::metadata::MetadataResponseBroker;
use wadi_protocol::{ApiKey, ErrorCode, Request, Response};

use super::context::Outcome;
use super::request::{Question, is_for_all_topics};

const MESSAGE: &str = "the broker could not serve the request in time; its log has the cause";
/// Older versions of Fetch do not know KAFKA_STORAGE_ERROR.
const FETCH_STORAGE_ERROR_VERSION_MIN: i16 = 6;

pub fn retriable_error(question: &Question) -> Outcome {
    let asked = &question.request;
    let version = asked.version as i16;
    // Decoded again because the bytes are much smaller to keep, and failures are rare.
    let Ok(request) = Request::decode(question.api, version, asked.body.clone()) else { return Outcome::HangUp };
    if matches!(&request, Request::Metadata(request) if is_for_all_topics(request, version)) {
        // There is nowhere to put an error, and an empty list would say that every topic is gone.
        return Outcome::HangUp;
    }
    let mut response = request.error_response(version, code(question.api, version), Some(MESSAGE));
    if let Response::Metadata(metadata) = &mut response {
        // A client that is told of no brokers has nobody left to ask.
        let (host, port) = (asked.advertised_host.clone(), asked.advertised_port);
        metadata.brokers = vec![MetadataResponseBroker { node_id: BROKER_ID, host, port, rack: None }];
        metadata.controller_id = BROKER_ID;
        metadata.error_code = ErrorCode::NONE;
    }
    Outcome::Response(response.encode(version))
}

fn code(api: ApiKey, version: i16) -> ErrorCode {
    match api {
        ApiKey::Fetch if version < FETCH_STORAGE_ERROR_VERSION_MIN => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        ApiKey::Fetch | ApiKey::ListOffsets | ApiKey::OffsetForLeaderEpoch => ErrorCode::KAFKA_STORAGE_ERROR,
        ApiKey::Metadata => ErrorCode::LEADER_NOT_AVAILABLE,
        ApiKey::AddOffsetsToTxn
        | ApiKey::AddPartitionsToTxn
        | ApiKey::ConsumerGroupDescribe
        | ApiKey::ConsumerGroupHeartbeat
        | ApiKey::DeleteGroups
        | ApiKey::DescribeGroups
        | ApiKey::DescribeTransactions
        | ApiKey::EndTxn
        | ApiKey::FindCoordinator
        | ApiKey::Heartbeat
        | ApiKey::InitProducerId
        | ApiKey::JoinGroup
        | ApiKey::LeaveGroup
        | ApiKey::ListGroups
        | ApiKey::ListTransactions
        | ApiKey::OffsetCommit
        | ApiKey::OffsetDelete
        | ApiKey::OffsetFetch
        | ApiKey::SyncGroup
        | ApiKey::TxnOffsetCommit => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        _ => ErrorCode::REQUEST_TIMED_OUT,
    }
}
