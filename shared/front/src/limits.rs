//! The limits that both shapes share. Those that differ are in [`crate::Options`].

/// A time or a duration in milliseconds.
pub type Ms = i64;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// Kafka's `socket.request.max.bytes`.
pub const FRAME_BYTES_MAX: usize = 100 * MIB;
/// Unanswered requests on one connection. librdkafka sends one for each partition, without waiting.
pub const CONNECTION_REQUESTS_MAX: usize = 2048;
/// What a connection may hold however short memory is, so that heartbeats and fetches always get through.
pub const CONNECTION_ALLOWANCE_BYTES: usize = 64 * KIB;
/// With this much still to be written to it, a connection's next request waits.
pub const CONNECTION_UNWRITTEN_BYTES_MAX: usize = MIB;
/// What a request costs beyond its bytes. Charging it makes the memory budget a bound on their number too.
pub const REQUEST_OVERHEAD_BYTES: usize = KIB;
/// The same for each partition of a produce request.
pub const BATCH_OVERHEAD_BYTES: usize = 512;

/// How long a client may stop in the middle of sending a request, or of reading a response.
pub const STALL_MS: Ms = 30_000;
/// How long it may hold up others while the memory budget is used up.
pub const CROWDED_STALL_MS: Ms = 3_000;
/// Kafka's `connections.max.idle.ms`.
pub const IDLE_MS: Ms = 600_000;

/// Under the 10 s after which the least patient clients give up on their group.
pub const CALL_MS: Ms = 8_000;
/// For requests that state their own time-out. Under the 30 s that most clients wait for any response.
pub const REQUEST_MS_MAX: Ms = 25_000;
pub const PRODUCE_MS_MIN: Ms = 1_000;
pub const BACKOFF_MS_MIN: Ms = 50;
pub const BACKOFF_MS_MAX: Ms = 1_000;
/// How long a shutdown may take. It leaves room for one call to time out.
pub const DRAIN_MS: Ms = 10_000;

/// A handler commits a flush's partitions all at once.
pub const FLUSH_PARTITIONS_MAX: usize = 256;

/// Just over the 500 ms that a default fetch waits, so that such a fetch causes no poll.
pub const POLL_MS_MIN: Ms = 600;
pub const POLL_MS_MAX: Ms = 5_000;
/// Each watch costs the handler a read. More than this are spread over several calls.
pub const POLL_WATCHES_MAX: usize = 2_000;
/// However often its items change, a parked request is in the end asked no more often than this.
pub const ASK_AGAIN_MS_MAX: Ms = 100;
