//! From a client's bytes to the work that they ask for.

use bytes::{Buf, Bytes, BytesMut};
use wadi_envelope::{KafkaRequest, Login};
use wadi_protocol::messages::{metadata, produce};
use wadi_protocol::{ApiKey, DecodeError, ErrorCode, Request, RequestHeader, api_versions};

use super::Peer;
use super::members::Member;
use crate::limits::{
    BATCH_OVERHEAD_BYTES, CALL_MS, FRAME_BYTES_MAX, LOGIN_REQUESTS_MAX, Ms, REQUEST_MS_MAX, REQUEST_OVERHEAD_BYTES,
};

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
    #[error("a request's length is given as {0}, and the limit is {1} bytes")]
    Length(i32, usize),
    #[error("the client sent {0} without logging in: set its security protocol to SASL_PLAINTEXT or SASL_SSL")]
    NotLoggedIn(ApiKey),
    #[error("the client sent {0} after its session had ended")]
    SessionEnded(ApiKey),
    #[error("the client sent more than {LOGIN_REQUESTS_MAX} requests to log in")]
    LongLogin,
    #[error(transparent)]
    Decode(#[from] DecodeError),
}

pub struct Arrival {
    /// `None` for a SASL token in a bare frame, and for a login by certificate.
    pub header: Option<RequestHeader>,
    /// As it was sent.
    pub size: usize,
    /// What it is charged to the memory budget.
    pub weight: usize,
    /// The group member that sent it.
    pub member: Option<Member>,
    pub work: Work,
}

impl Arrival {
    pub fn new(header: Option<RequestHeader>, size: usize, work: Work) -> Self {
        Self { header, size, weight: size + REQUEST_OVERHEAD_BYTES, member: None, work }
    }
}

pub enum Work {
    /// The front knows the response itself.
    Respond(Bytes),
    Produce(produce::Request),
    Ask(Question),
    Login(Login),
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

impl Question {
    /// If it is a fetch, it asks for no more than this. The first batch is always returned whole.
    pub fn limit_fetch(&mut self, bytes_max: u64) {
        let (version, bytes_max) = (self.request.version as i16, i32::try_from(bytes_max).unwrap_or(i32::MAX));
        if self.api == ApiKey::Fetch
            && let Ok(Request::Fetch(mut fetch)) = Request::decode(self.api, version, self.request.body.clone())
            && fetch.max_bytes > bytes_max
        {
            (fetch.min_bytes, fetch.max_bytes) = (fetch.min_bytes.min(bytes_max), bytes_max);
            self.request.body = Request::Fetch(fetch).encode(version);
        }
    }
}

/// Each has its own cap on calls in flight, so that none starves another.
#[derive(Clone, PartialEq)]
pub enum Route {
    Fetch,
    Group(String),
    Other,
}

/// The length of the buffer's first frame, once that is known.
fn frame_length(buffer: &[u8], bytes_max: usize) -> Result<Option<usize>, BadRequest> {
    let Some(start) = buffer.first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
    let claimed = i32::from_be_bytes(*start);
    match usize::try_from(claimed) {
        Ok(length) if length <= bytes_max => Ok(Some(length)),
        _ if start.starts_with(&TLS_HANDSHAKE) => Err(BadRequest::Tls),
        _ if HTTP_STARTS.contains(&start) => Err(BadRequest::Http),
        _ => Err(BadRequest::Length(claimed, bytes_max)),
    }
}

/// The API of the buffer's first request. Garbage usually shows here, long before the length that it claims has come.
pub fn peek_api(buffer: &[u8]) -> Result<Option<ApiKey>, BadRequest> {
    let Some(length) = frame_length(buffer, FRAME_BYTES_MAX)? else { return Ok(None) };
    let key = buffer[LENGTH_BYTES..].first_chunk().filter(|key| key.len() <= length).copied().map(i16::from_be_bytes);
    key.map(|key| ApiKey::from_code(key).ok_or(DecodeError::UnknownApi { key }.into())).transpose()
}

/// Takes the first frame off the buffer, if all of it is there.
pub fn take_frame(buffer: &mut BytesMut, bytes_max: usize) -> Result<Option<Bytes>, BadRequest> {
    let length = frame_length(buffer, bytes_max)?;
    let Some(length) = length.filter(|length| buffer.len() >= LENGTH_BYTES + length) else { return Ok(None) };
    buffer.advance(LENGTH_BYTES);
    Ok(Some(buffer.split_to(length).freeze()))
}

pub struct Decoded {
    pub header: RequestHeader,
    /// `None` for ApiVersions that is too new.
    pub request: Option<Request>,
    body: Bytes,
    size: usize,
}

impl Decoded {
    pub fn new(frame: Bytes) -> Result<Self, DecodeError> {
        let size = frame.len();
        let (header, body) = match RequestHeader::decode(frame) {
            Err(DecodeError::UnsupportedVersion { api_key: api_key @ ApiKey::ApiVersions, correlation_id, .. }) => {
                let header = RequestHeader { api_key, version: 0, correlation_id, client_id: None };
                return Ok(Self { header, request: None, body: Bytes::new(), size });
            }
            decoded => decoded?,
        };
        let request = Some(Request::decode(header.api_key, header.version, body.clone())?);
        Ok(Self { header, request, body, size })
    }

    pub fn with_work(self, work: Work) -> Arrival {
        Arrival::new(Some(self.header), self.size, work)
    }

    /// For a request that is no part of a login.
    pub fn into_arrival(self, peer: &Peer) -> Arrival {
        let Self { header, request, body, size } = self;
        let member = request.as_ref().and_then(sender);
        let mut weight = size + REQUEST_OVERHEAD_BYTES;
        let work = match request {
            None => Work::Respond(api_versions::unsupported().encode(0)),
            Some(Request::ApiVersions(_)) => Work::Respond(api_versions::served().encode(header.version)),
            Some(request @ (Request::SaslHandshake(_) | Request::SaslAuthenticate(_))) => {
                let message = Some("This connection needs no SASL login.");
                let response = request.error_response(header.version, ErrorCode::ILLEGAL_SASL_STATE, message);
                Work::Respond(response.encode(header.version))
            }
            Some(Request::Produce(request)) => {
                let entries: usize = request.topic_data.iter().map(|topic| 1 + topic.partition_data.len()).sum();
                weight += entries * BATCH_OVERHEAD_BYTES;
                Work::Produce(request)
            }
            Some(request) => Work::Ask(question(&header, &request, body, peer)),
        };
        Arrival { header: Some(header), size, weight, member, work }
    }
}

fn question(header: &RequestHeader, request: &Request, body: Bytes, peer: &Peer) -> Question {
    Question {
        api: header.api_key,
        request: KafkaRequest {
            api_key: header.api_key.code().into(),
            version: header.version.into(),
            body,
            client_id: header.client_id.clone().unwrap_or_default(),
            client_host: peer.host(),
            advertised_host: peer.advertised_host.clone(),
            advertised_port: peer.advertised_port.into(),
            ..KafkaRequest::default()
        },
        route: route(request),
        read_only: is_read_only(request, header.version),
        patience_ms: patience_ms(request),
        presumed_session_ms: match request {
            Request::JoinGroup(request) => Ms::from(request.session_timeout_ms).max(SESSION_MS_MIN),
            _ => SESSION_MS_USUAL,
        },
    }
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
            | ApiKey::DescribeAcls
            | ApiKey::DescribeClientQuotas
            | ApiKey::DescribeCluster
            | ApiKey::DescribeConfigs
            | ApiKey::DescribeGroups
            | ApiKey::DescribeLogDirs
            | ApiKey::DescribeProducers
            | ApiKey::DescribeTopicPartitions
            | ApiKey::DescribeTransactions
            | ApiKey::DescribeUserScramCredentials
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
