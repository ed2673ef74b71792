use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, value_parser};

const CLUSTER_ID_BYTES_MAX: usize = 255;

/// The settings of a front.
#[derive(Args, Debug)]
pub struct ListenFlags {
    /// Where to listen; port 0 picks a free one
    #[arg(long, env = "WADI_LISTENER_URL", value_name = "tcp://HOST:PORT", default_value = "tcp://127.0.0.1:9092")]
    pub listener_url: String,

    /// Where clients are told to connect, if that is another address
    #[arg(long, env = "WADI_ADVERTISED_LISTENER_URL", value_name = "tcp://HOST:PORT")]
    advertised_listener_url: Option<String>,
}

impl ListenFlags {
    pub fn advertised_url(&self) -> Option<&str> {
        unless_empty(&self.advertised_listener_url)
    }
}

/// The settings of whatever runs the handlers.
#[derive(Args, Debug)]
pub struct HandlerFlags {
    /// The cluster id that clients see; stored on first use, and random if not given
    #[arg(long, env = "WADI_CLUSTER_ID", value_name = "ID", value_parser = cluster_id)]
    cluster_id: Option<String>,

    /// Partitions of a topic that is created without a count
    #[arg(long, env = "WADI_DEFAULT_PARTITIONS", value_name = "COUNT", default_value_t = 1)]
    #[arg(value_parser = value_parser!(i32).range(1..=20_000), allow_negative_numbers = true)]
    pub default_partitions: i32,

    /// Create a missing topic when a client asks for it
    #[arg(long, env = "WADI_AUTO_CREATE_TOPICS", value_name = "true|false", default_value_t = true)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub auto_create_topics: bool,

    /// How long the first rebalance of an empty classic group waits for one more member
    #[arg(long, env = "WADI_GROUP_INITIAL_REBALANCE_DELAY_MS", value_name = "MS", default_value_t = 500)]
    #[arg(value_parser = value_parser!(i64).range(0..=300_000), allow_negative_numbers = true)]
    pub group_initial_rebalance_delay_ms: i64,

    /// The session time-out of consumers with group.protocol=consumer
    #[arg(long, env = "WADI_GROUP_CONSUMER_SESSION_TIMEOUT_MS", value_name = "MS", default_value_t = 45_000)]
    #[arg(value_parser = value_parser!(i32).range(6_000..=1_800_000), allow_negative_numbers = true)]
    pub group_consumer_session_timeout_ms: i32,

    /// How often consumers with group.protocol=consumer send a heartbeat
    #[arg(long, env = "WADI_GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS", value_name = "MS", default_value_t = 5_000)]
    #[arg(value_parser = value_parser!(i32).range(100..), allow_negative_numbers = true)]
    pub group_consumer_heartbeat_interval_ms: i32,

    /// How old a flush must be before upkeep merges it; must cover retries and clock differences
    #[arg(long, env = "WADI_UPKEEP_SETTLE_MS", value_name = "MS", default_value_t = 120_000)]
    #[arg(value_parser = value_parser!(i64).range(0..=86_400_000), allow_negative_numbers = true)]
    pub upkeep_settle_ms: i64,

    /// How long a group's offsets are kept once it no longer uses them
    #[arg(long, env = "WADI_OFFSETS_RETENTION_MS", value_name = "MS", default_value_t = 604_800_000)]
    #[arg(value_parser = value_parser!(i64).range(60_000..), allow_negative_numbers = true)]
    pub offsets_retention_ms: i64,

    /// The longest transaction.timeout.ms that a producer may ask for
    #[arg(long, env = "WADI_TRANSACTION_MAX_TIMEOUT_MS", value_name = "MS", default_value_t = 900_000)]
    #[arg(value_parser = value_parser!(i32).range(1..), allow_negative_numbers = true)]
    pub transaction_max_timeout_ms: i32,

    /// How long an idle transactional id is remembered
    #[arg(long, env = "WADI_TRANSACTIONAL_ID_EXPIRATION_MS", value_name = "MS", default_value_t = 604_800_000)]
    #[arg(value_parser = value_parser!(i64).range(1..), allow_negative_numbers = true)]
    pub transactional_id_expiration_ms: i64,
}

impl HandlerFlags {
    pub fn cluster_id(&self) -> Option<&str> {
        unless_empty(&self.cluster_id)
    }
}

/// Templates pass an empty variable for an optional setting that is not given.
fn unless_empty(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn cluster_id(text: &str) -> Result<String, String> {
    if text.len() > CLUSTER_ID_BYTES_MAX || text.trim() != text || text.chars().any(char::is_control) {
        return Err(format!("use up to {CLUSTER_ID_BYTES_MAX} bytes, with no control character or outer space"));
    }
    Ok(text.to_owned())
}
