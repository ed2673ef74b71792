//! Produce requests, gathered into one upload.

use bytes::Bytes;

use crate::TimedId;

/// Bounds the work, and the growth of a partition's head, in one commit.
pub const FLUSH_BATCHES_PER_PARTITION_MAX: usize = 1000;

/// Safe to run twice. A copy must differ in nothing but `after`, since batches are recognised by their position.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Flush {
    #[prost(message, required, tag = "1")]
    pub id: TimedId,
    #[prost(message, repeated, tag = "2")]
    pub producers: Vec<FlushProducer>,
    #[prost(message, repeated, tag = "3")]
    pub partitions: Vec<FlushPartition>,
}

/// What the batches of one produce request have in common.
#[derive(Clone, PartialEq, prost::Message)]
pub struct FlushProducer {
    #[prost(int32, tag = "1")]
    pub version: i32,
    #[prost(string, optional, tag = "2")]
    pub transactional_id: Option<String>,
    /// An index into [`crate::Call::grants`], if there are any.
    #[prost(uint32, tag = "3")]
    pub grant: u32,
    /// The client's IP address.
    #[prost(string, tag = "4")]
    pub client_host: String,
    /// Equal for the requests of one connection.
    #[prost(uint64, tag = "5")]
    pub connection: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct FlushPartition {
    #[prost(string, tag = "1")]
    pub topic: String,
    /// 16 bytes when the client named the topic by id; otherwise empty.
    #[prost(bytes = "bytes", tag = "2")]
    pub topic_id: Bytes,
    #[prost(int32, tag = "3")]
    pub partition: i32,
    /// The front's previous flush to this partition, if that is not settled yet. This one commits only after it.
    #[prost(message, optional, tag = "4")]
    pub after: Option<TimedId>,
    /// In the order of their arrival.
    #[prost(message, repeated, tag = "5")]
    pub batches: Vec<FlushBatch>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct FlushBatch {
    /// An index into [`Flush::producers`].
    #[prost(uint32, tag = "1")]
    pub producer: u32,
    /// One request's records for this partition, unchecked.
    #[prost(bytes = "bytes", tag = "2")]
    pub records: Bytes,
}

/// One outcome for each of the flush's partitions, in order.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Flushed {
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<PartitionOutcome>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PartitionOutcome {
    #[prost(enumeration = "PartitionState", tag = "1")]
    pub state: i32,
    /// When settled, one for each batch, in order.
    #[prost(message, repeated, tag = "2")]
    pub batches: Vec<BatchOutcome>,
    #[prost(int64, tag = "3")]
    pub log_start_offset: i64,
    /// The cause, when it is not settled.
    #[prost(string, tag = "4")]
    pub message: String,
}

/// What one attempt did. It says nothing of other attempts at the same flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum PartitionState {
    /// It may have committed, and may yet. Sending the flush again finds out.
    Unknown = 0,
    Settled = 1,
    /// Nothing was written: the flush named in `after` has not committed. Send it again once that one is settled.
    Blocked = 2,
    /// Nothing was written, because storage failed. It may be sent again.
    Unavailable = 3,
    /// Too old to commit, and too old to tell whether it did. Its outcome stays unknown.
    Fenced = 4,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct BatchOutcome {
    #[prost(int32, tag = "1")]
    pub error_code: i32,
    /// -1 on any error.
    #[prost(int64, tag = "2")]
    pub base_offset: i64,
    /// -1 unless the topic stamps append times.
    #[prost(int64, tag = "3")]
    pub log_append_time_ms: i64,
    #[prost(string, optional, tag = "4")]
    pub error_message: Option<String>,
    #[prost(message, repeated, tag = "5")]
    pub record_errors: Vec<RecordError>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RecordError {
    #[prost(int32, tag = "1")]
    pub index: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}
