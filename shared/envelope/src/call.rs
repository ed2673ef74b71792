//! From a front to the handlers.

use bytes::Bytes;

use crate::{Check, Enrol, Flush, Grant, Login, Peers, TimedId, Watch};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Call {
    /// Random, and new each time a front starts.
    #[prost(fixed64, tag = "1")]
    pub front_id: u64,
    /// When the front gives up, in Unix time. The handlers start no write after it.
    #[prost(int64, tag = "2")]
    pub deadline_ms: i64,
    /// A larger reply is stored, and comes back as a [`crate::StoredReply`]. Zero means no limit.
    #[prost(uint64, tag = "3")]
    pub reply_bytes_max: u64,
    /// Who is calling: grants of one tenant, of which at least one must hold. None at all means the default tenant,
    /// where authentication is off.
    #[prost(message, repeated, tag = "4")]
    pub grants: Vec<Grant>,
    /// Whether the front has use for a [`crate::Lease`] on an answer, or for the [`crate::Growth`] of a flush.
    #[prost(bool, tag = "5")]
    pub wants_leases: bool,
    #[prost(message, optional, tag = "6")]
    pub peers: Option<Peers>,
    /// The front's span, as W3C's header names it. Empty if it keeps no traces.
    #[prost(string, tag = "8")]
    pub traceparent: String,
    /// `None` when it is of a kind that this release does not know.
    #[prost(oneof = "CallBody", tags = "10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 22")]
    pub body: Option<CallBody>,
}

/// Any call may be answered with a [`crate::Failure`] instead of the reply named here.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum CallBody {
    /// Checks that the handlers and their storage answer. Reply: `Ready`.
    #[prost(message, tag = "10")]
    Ping(Ping),
    /// Any request but ApiVersions, Produce and those of a [`GroupCall`]. Reply: `Answers`, of one.
    #[prost(message, tag = "11")]
    Request(KafkaRequest),
    /// Reply: `Answers`, one for each request.
    #[prost(message, tag = "12")]
    Group(GroupCall),
    /// Reply: `Flushed`.
    #[prost(message, tag = "13")]
    Flush(Flush),
    /// Reply: `Done`, with the watches that no longer hold in `changed`.
    #[prost(message, tag = "14")]
    Poll(Poll),
    /// Reply: `Checked` if it has checks, or else `Done`. A release that knows no checks replies `Done` to both.
    #[prost(message, tag = "15")]
    Renew(Renew),
    /// Reply: `Done`.
    #[prost(message, tag = "16")]
    Part(Part),
    /// Reply: that of the assembled call.
    #[prost(message, tag = "17")]
    Assemble(Assemble),
    /// Reply: `Chunk`.
    #[prost(message, tag = "18")]
    ReadReply(ReadReply),
    /// Needs no grant, as `Ping` and `Renew` don't. Reply: `Login`.
    #[prost(message, tag = "19")]
    Login(Login),
    /// Needs no grant. Reply: `Enrolled`.
    #[prost(message, tag = "22")]
    Enrol(Enrol),
}

impl Call {
    /// For logs and traces.
    pub fn kind(&self) -> &'static str {
        match self.body {
            Some(CallBody::Ping(_)) => "ping",
            Some(CallBody::Request(_)) => "request",
            Some(CallBody::Group(_)) => "group",
            Some(CallBody::Flush(_)) => "flush",
            Some(CallBody::Poll(_)) => "poll",
            Some(CallBody::Renew(_)) => "renew",
            Some(CallBody::Part(_)) => "part",
            Some(CallBody::Assemble(_)) => "assemble",
            Some(CallBody::ReadReply(_)) => "read-reply",
            Some(CallBody::Login(_)) => "login",
            Some(CallBody::Enrol(_)) => "enrol",
            None => "unknown",
        }
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Ping {
    /// Whether the front requires a login. The handlers refuse a front that would let nobody in.
    #[prost(bool, tag = "1")]
    pub authenticates: bool,
}

/// One Kafka request, and what the front knows of its connection.
#[derive(Clone, PartialEq, prost::Message)]
pub struct KafkaRequest {
    #[prost(int32, tag = "1")]
    pub api_key: i32,
    #[prost(int32, tag = "2")]
    pub version: i32,
    /// As the client sent it, without the header.
    #[prost(bytes = "bytes", tag = "3")]
    pub body: Bytes,
    #[prost(string, tag = "4")]
    pub client_id: String,
    /// The client's IP address.
    #[prost(string, tag = "5")]
    pub client_host: String,
    /// Where this client is to find the broker.
    #[prost(string, tag = "6")]
    pub advertised_host: String,
    #[prost(int32, tag = "7")]
    pub advertised_port: i32,
    /// How long ago the front first asked.
    #[prost(int64, tag = "8")]
    pub waited_ms: i64,
    /// From this request's last [`crate::NotYet`]; empty the first time.
    #[prost(bytes = "bytes", tag = "9")]
    pub resume: Bytes,
    /// An index into [`Call::grants`], if there are any.
    #[prost(uint32, tag = "10")]
    pub grant: u32,
}

/// All that a front has waiting for one group's membership, so that it costs one read and at most one write:
/// JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.
#[derive(Clone, PartialEq, prost::Message)]
pub struct GroupCall {
    #[prost(string, tag = "1")]
    pub group_id: String,
    #[prost(message, repeated, tag = "2")]
    pub requests: Vec<KafkaRequest>,
    /// Members whose [`crate::MemberTimer`] ran out in this front.
    #[prost(string, repeated, tag = "3")]
    pub expired_members: Vec<String>,
}

/// Asks which of these items were changed by writers that the front cannot see.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Poll {
    #[prost(message, repeated, tag = "1")]
    pub watches: Vec<Watch>,
}

/// Promises that the front will time its group members for this much longer. Zero when it stops.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Renew {
    #[prost(int64, tag = "1")]
    pub lease_ms: i64,
    #[prost(message, repeated, tag = "7")]
    pub checks: Vec<Check>,
    /// The promise is no more than has been made already, and need not be stored.
    #[prost(bool, tag = "8")]
    pub only_checks: bool,
}

/// A piece of an encoded [`Call`] that is too large for one invocation.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Part {
    #[prost(message, required, tag = "1")]
    pub id: TimedId,
    #[prost(uint32, tag = "2")]
    pub index: u32,
    #[prost(bytes = "bytes", tag = "3")]
    pub bytes: Bytes,
}

/// Runs the call made of the stored parts `0..count`.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Assemble {
    #[prost(message, required, tag = "1")]
    pub id: TimedId,
    #[prost(uint32, tag = "2")]
    pub count: u32,
}

/// Reads the bytes `start..end` of a [`crate::StoredReply`].
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct ReadReply {
    #[prost(message, required, tag = "1")]
    pub id: TimedId,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
}
