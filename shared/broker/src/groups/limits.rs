//! What a group may hold. Together these keep its item within the table's limit.

use std::ops::RangeInclusive;

/// Counts the ids handed out with MEMBER_ID_REQUIRED too.
pub const MEMBERS_MAX: usize = 2_000;
/// The subscriptions of all members together, which a classic leader gets in one response.
pub const PROFILES_BYTES_MAX: u64 = 64 * 1024 * 1024;
/// Kafka's defaults.
pub const SESSION_TIMEOUTS_MS: RangeInclusive<i32> = 6_000..=1_800_000;
/// A protocol's type or name, and the part of a member id that is taken from the client's own name.
pub const NAME_BYTES_MAX: usize = 255;
pub const PROTOCOLS_PER_MEMBER_MAX: usize = 16;
pub const PROTOCOLS_PER_GROUP_MAX: usize = 64;
/// For a member whose partitions the broker assigns.
pub const TOPICS_PER_MEMBER_MAX: usize = 10_000;
pub const REGEX_BYTES_MAX: usize = 8 * 1024;
pub const COMPILED_REGEX_BYTES_MAX: usize = 1024 * 1024;
