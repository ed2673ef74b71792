//! From a client's bytes to the work that they ask for.

use bytes::{Buf, Bytes, BytesMut};
use wadi_envelope::KafkaRequest;
use wadi_protocol::messages::{metadata, produce};
use wadi_protocol::{ApiKey, DecodeError, Request, RequestHeader, api_versions};

use super::Peer;
use super::members::Member;
use crate::limits::{BATCH_OVERHEAD_BYTES, CALL_MS, FRAME_BYTES_MAX, Ms, REQUEST_MS_MAX, REQUEST_OVERHEAD_BYTES};

const LENGTH_BYTES: usize = 4;
/// Kafka's `group.min.session.timeout.ms`, and its default session time-out.
const SESSION_MS_MIN: Ms = 6_000;
const SESSION_MS_USUAL: Ms = 45_000;
const TLS_HANDSHAKE: [u8; 2] = [0x16, 0x03];
const HTTP_STARTS: [&[u8; 4]; 9] = [b"GET ", b"POST", b"PUT ", b"HEAD", b"DELE", b"OPTI", b"PATC", b"CONN", b"PRI "];

#[derive(Debug, thiserror::Error)]
pub enum BadRequest {
    #[error("the client speaks TLS, but this listener is plain text: set its security protocol to PLAINTEXT")]
    Tls,
    #[error("the client speaks HTTP, but this port serves the Kafka protocol")]
    Http,
    #[error("a request's length is given as {0}, and the limit is {FRAME_BYTES_MAX} bytes")]
    Length(i32),
    #[error(transparent)]
    Decode(#[from] DecodeError),
}

pub struct Arrival {
    pub header: RequestHeader,
    /// What it is charged to the memory budget.
    pub weight: usize,
    /// The group member that sent it.
    pub member: Option<Member>,
    pub work: Work,
}

pub enum Work {
    /// The front knows the response itself.
    Respond(Bytes),
    Produce(produce::Request),
    Ask(Question),
}

/// A request that goes to the handlers as it came.
pub struct Question {
    pub api: ApiKey,
    pub request: KafkaRequest,
    pub route: Route,
    /// Whether running it twice, or late, does no harm.
    pub read_only: bool,
    /// How long the handlers have to reply, each time that they are asked.
    pub patience_ms: Ms,
    /// How long to time its sender for, if no handler gets to say.
    pub presumed_session_ms: Ms,
}

/// Each has its own cap on calls in flight, so that none starves another.
#[derive(Clone, PartialEq)]
pub enum Route {
    Fetch,
    Group(String),
    Other,
}

/// Takes the first request off the buffer, if all of it is there.
pub fn take_request(buffer: &mut BytesMut, peer: &Peer) -> Result<Option<Arrival>, BadRequest> {
    let Some(start) = buffer.first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
    let claimed = i32::from_be_bytes(*start);
    let length = match usize::try_from(claimed) {
        Ok(length @ ..=FRAME_BYTES_MAX) => length,
        _ if start.starts_with(&TLS_HANDSHAKE) => return Err(BadRequest::Tls),
        _ if HTTP_STARTS.contains(&start) => return Err(BadRequest::Http),
        _ => return Err(BadRequest::Length(claimed)),
    };
    if buffer.len() < LENGTH_BYTES + length {
        // Garbage usually shows here, long before the length that it claims has arrived.
        let key = buffer[LENGTH_BYTES..].first_chunk().copied().map(i16::from_be_bytes);
        return match key {
            Some(key) if ApiKey::from_code(key).is_none() => Err(DecodeError::UnknownApi { key }.into()),
            _ => Ok(None),
        };
    }
    buffer.advance(LENGTH_BYTES);
    let frame = buffer.split_to(length).freeze();
    if buffer.is_empty() {
        // Otherwise an idle connection would keep the memory of its largest request.
        *buffer = BytesMut::new();
    }
    Ok(Some(decode(frame, peer)?))
}

fn decode(frame: Bytes, peer: &Peer) -> Result<Arrival, DecodeError> {
    let mut weight = frame.len() + REQUEST_OVERHEAD_BYTES;
    let (header, body) = match RequestHeader::decode(frame) {
        Err(DecodeError::UnsupportedVersion { api_key: api_key @ ApiKey::ApiVersions, correlation_id, .. }) => {
            let header = RequestHeader { api_key, version: 0, correlation_id, client_id: None };
            let work = Work::Respond(api_versions::unsupported().encode(0));
            return Ok(Arrival { header, weight, member: None, work });
        }
        decoded => decoded?,
    };
    let request = Request::decode(header.api_key, header.version, body.clone())?;
    let member = sender(&request);
    let work = match request {
        Request::ApiVersions(_) => Work::Respond(api_versions::served().encode(header.version)),
        Request::Produce(request) => {
            let entries: usize = request.topic_data.iter().map(|topic| 1 + topic.partition_data.len()).sum();
            weight += entries * BATCH_OVERHEAD_BYTES;
            Work::Produce(request)
        }
        request => Work::Ask(Question {
            api: header.api_key,
            request: KafkaRequest {
                api_key: header.api_key.code().into(),
                version: header.version.into(),
                body,
                client_id: header.client_id.clone().unwrap_or_default(),
                client_host: peer.address.ip().to_canonical().to_string(),
                advertised_host: peer.advertised_host.clone(),
                advertised_port: peer.advertised_port.into(),
                ..KafkaRequest::default()
            },
            route: route(&request),
            read_only: is_read_only(&request, header.version),
            patience_ms: patience_ms(&request),
            presumed_session_ms: match &request {
                Request::JoinGroup(request) => Ms::from(request.session_timeout_ms).max(SESSION_MS_MIN),
                _ => SESSION_MS_USUAL,
            },
        }),
    };
    Ok(Arrival { header, weight, member, work })
}

fn route(request: &Request) -> Route {
    match request {
        Request::Fetch(_) => Route::Fetch,
        Request::JoinGroup(request) => Route::Group(request.group_id.clone()),
        Request::SyncGroup(request) => Route::Group(request.group_id.clone()),
        Request::Heartbeat(request) => Route::Group(request.group_id.clone()),
        Request::LeaveGroup(request) => Route::Group(request.group_id.clone()),
        Request::ConsumerGroupHeartbeat(request) => Route::Group(request.group_id.clone()),
        _ => Route::Other,
    }
}

fn sender(request: &Request) -> Option<Member> {
    let (group_id, member_id) = match request {
        Request::JoinGroup(request) => (&request.group_id, &request.member_id),
        Request::SyncGroup(request) => (&request.group_id, &request.member_id),
        Request::Heartbeat(request) => (&request.group_id, &request.member_id),
        Request::OffsetCommit(request) => (&request.group_id, &request.member_id),
        Request::ConsumerGroupHeartbeat(request) => (&request.group_id, &request.member_id),
        _ => return None,
    };
    (!member_id.is_empty()).then(|| Member { group_id: group_id.clone(), member_id: member_id.clone() })
}

fn is_read_only(request: &Request, version: i16) -> bool {
    if let Request::Metadata(request) = request {
        return !request.allow_auto_topic_creation || is_for_all_topics(request, version);
    }
    matches!(
        request.api_key(),
        ApiKey::ConsumerGroupDescribe
            | ApiKey::DescribeCluster
            | ApiKey::DescribeConfigs
            | ApiKey::DescribeGroups
            | ApiKey::DescribeLogDirs
            | ApiKey::DescribeProducers
            | ApiKey::DescribeTopicPartitions
            | ApiKey::DescribeTransactions
            | ApiKey::Fetch
            | ApiKey::FindCoordinator
            | ApiKey::Heartbeat
            | ApiKey::ListGroups
            | ApiKey::ListOffsets
            | ApiKey::ListPartitionReassignments
            | ApiKey::ListTransactions
            | ApiKey::OffsetFetch
            | ApiKey::OffsetForLeaderEpoch
    )
}

/// Version 0 has no null, and uses an empty list instead.
pub fn is_for_all_topics(request: &metadata::Request, version: i16) -> bool {
    request.topics.as_ref().is_none_or(|topics| version == 0 && topics.is_empty())
}

fn patience_ms(request: &Request) -> Ms {
    let timeout_ms = match request {
        Request::CreateTopics(request) => request.timeout_ms,
        Request::DeleteTopics(request) => request.timeout_ms,
        Request::CreatePartitions(request) => request.timeout_ms,
        Request::DeleteRecords(request) => request.timeout_ms,
        _ => 0,
    };
    // Kafka carries on after a short time-out, whereas a handler stops. So a short one gets the usual time.
    Ms::from(timeout_ms).clamp(CALL_MS, REQUEST_MS_MAX)
}
