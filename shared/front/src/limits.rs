//! The limits that both shapes share. Those that differ are in [`crate::Options`].

/// A time or a duration in milliseconds.
pub type Ms = i64;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// The default of `--memory-budget-mib`, which fits the template's front of 1 GiB.
pub const MEMORY_MIB: u32 = 768;
/// How much of that budget allows one flush and two fetches in flight.
pub const CALL_SLOT_BYTES: usize = 48 * MIB;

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
/// The default of `--poll-max-ms`.
pub const POLL_MS_MAX: Ms = 5_000;
/// Each watch costs the handler a read. More than this are spread over several calls.
pub const POLL_WATCHES_MAX: usize = 2_000;
/// However often its items change, a parked request is in the end asked no more often than this.
pub const ASK_AGAIN_MS_MAX: Ms = 100;

/// The time between two periodic calls of a front that hears notices. With the time for the call it is under a minute,
/// which bounds both a lost notice and the loss of access. No minute has more than two.
pub const CHECK_MS: Ms = 45_000;
/// What a front that hears none starts from: the wait of a default fetch.
pub const LEASE_POLL_MS_MIN: Ms = 500;
/// A front that has made no call for a tenant for this long is quiet.
pub const QUIET_MS: Ms = 2_000;
/// What a lease costs beyond its bytes, and the same for each of its watches and partitions, and for a kept batch.
pub const LEASE_OVERHEAD_BYTES: usize = 512;
pub const WATCH_OVERHEAD_BYTES: usize = 256;
/// How long batches are kept for consumers at the ends of partitions.
pub const TAIL_MS: Ms = 10_000;
/// One tenant may have this fraction of the leases' and the tails' memory.
pub const TENANT_SHARES: usize = 4;
/// After handing out this much from the tails, the front stops to see whether its memory budget allows more.
pub const TAIL_BYTES_PER_TURN_MAX: usize = 8 * MIB;

/// The handlers check each of a call's grants. What needs more is spread over several calls.
pub const CALL_GRANTS_MAX: usize = 1_024;
/// Without leases, how long an active tenant's grant goes unchecked. With the 15 s for which handlers trust what they
/// have read of a user, that is under a minute.
pub const GRANT_CHECK_MS: Ms = 40_000;
/// How long the expiry of a group member is kept for want of a grant to report it with.
pub const UNREPORTED_MS: Ms = 24 * 3_600_000;

/// Room for a large OAuth token.
pub const LOGIN_FRAME_BYTES_MAX: usize = 64 * KIB;
/// SCRAM takes five, if the client has to ask for ApiVersions twice.
pub const LOGIN_REQUESTS_MAX: usize = 8;
/// From connecting to having logged in.
pub const LOGIN_MS: Ms = 15_000;
/// Kafka's `connection.failed.authentication.delay.ms`.
pub const REFUSED_CLOSE_MS: Ms = 100;
/// What a connection that has not logged in costs beyond its bytes, which makes their budget a bound on their number.
pub const LOBBY_OVERHEAD_BYTES: usize = 8 * KIB;
pub const LOGIN_CALLS_IN_FLIGHT_MAX: usize = 32;
pub const LOGIN_CALL_ATTEMPTS_MAX: u32 = 3;
/// Logins that succeed are not counted, so these limit only failures and the logins that are under way.
pub const ADDRESS_LOGINS_PER_SECOND: u64 = 5;
pub const ADDRESS_LOGINS_BURST: u64 = 50;
pub const LOGINS_PER_SECOND: u64 = 50;
pub const LOGINS_BURST: u64 = 200;

/// A connection may send a heartbeat this often whatever its tenant's request quota.
pub const FREE_HEARTBEAT_MS: Ms = 1_000;
