use crate::lake::LakeOptions;
use crate::{Secret, TokenRules};

const WEEK_MS: i64 = 7 * 24 * 60 * 60 * 1000;

/// What an operator may choose. Start from `Settings::default()`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Stored on first use, and random if not given. Another id than the stored one is refused.
    pub cluster_id: Option<String>,
    /// For a topic that is created without a partition count.
    pub default_partitions: i32,
    pub auto_create_topics: bool,
    /// Whether the engine is PostgreSQL, where a topic may have its records as rows.
    pub has_sql: bool,
    /// Whether an append may skip reading a head that this process wrote last. It pays where few processes write.
    pub guesses_heads: bool,
    /// Whether an item costs the same whatever its size, and as much as a blob. Small batches are then always inline.
    pub has_roomy_items: bool,
    /// Whether every call needs a grant. If not, a call without one is the default tenant's, and may do anything there.
    pub authentication: bool,
    /// Turns on OAUTHBEARER.
    pub tokens: Option<TokenRules>,
    /// Only a front sees a client's certificate, so only a front that knows this is believed about one.
    pub front_secret: Option<Secret>,
    /// How long the first rebalance of an empty classic group waits for one more member.
    pub group_initial_rebalance_delay_ms: i64,
    /// For members of the consumer protocol, which leaves this and the next to the broker.
    pub group_consumer_session_timeout_ms: i32,
    pub group_consumer_heartbeat_interval_ms: i32,
    /// How old a flush must be before upkeep merges it. A flush that takes longer than this to commit may fail, so
    /// it has to cover the front's retries and the difference between any two clocks.
    pub upkeep_settle_ms: i64,
    /// How long a group's offsets are kept once it no longer uses them.
    pub offsets_retention_ms: i64,
    /// The longest `transaction.timeout.ms` that a producer may ask for.
    pub transaction_max_timeout_ms: i32,
    /// How long an idle transactional id is remembered.
    pub transactional_id_expiration_ms: i64,
    /// Whether upkeep keeps a history of each topic's size, for billing.
    pub metering: bool,
    /// Where topics may have their tables.
    pub lake: Option<LakeOptions>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_id: None,
            default_partitions: 1,
            auto_create_topics: true,
            has_sql: false,
            guesses_heads: false,
            has_roomy_items: false,
            authentication: false,
            tokens: None,
            front_secret: None,
            group_initial_rebalance_delay_ms: 500,
            group_consumer_session_timeout_ms: 45_000,
            group_consumer_heartbeat_interval_ms: 5_000,
            upkeep_settle_ms: 120_000,
            offsets_retention_ms: WEEK_MS,
            transaction_max_timeout_ms: 900_000,
            transactional_id_expiration_ms: WEEK_MS,
            metering: false,
            lake: None,
        }
    }
}
