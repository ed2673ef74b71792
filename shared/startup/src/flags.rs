use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, value_parser};

const CLUSTER_ID_BYTES_MAX: usize = 255;
const FRONT_SECRET_BYTES_MIN: usize = 16;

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

/// The settings that a front and the handlers both need.
#[derive(Args, Default)]
pub struct AccessFlags {
    /// Require every client to log in, by SASL or by its certificate
    #[arg(long, env = "WADI_AUTHENTICATION", value_name = "true|false", default_value_t = false)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub authentication: bool,

    /// Shared by the function and the fronts that it believes about client certificates
    #[arg(long, env = "WADI_FRONT_SECRET", value_name = "SECRET", hide_env_values = true)]
    front_secret: Option<String>,
}

impl AccessFlags {
    /// Checked here, since clap would print a value that it refuses.
    pub fn front_secret(&self) -> Result<Option<&str>, String> {
        match unless_empty(&self.front_secret) {
            Some(secret) if secret.len() < FRONT_SECRET_BYTES_MIN => Err(format!(
                "WADI_FRONT_SECRET has fewer than {FRONT_SECRET_BYTES_MIN} bytes: make one with `openssl rand -hex 32`"
            )),
            secret => Ok(secret),
        }
    }

    /// For a front and handlers in one process, which need no secret from the operator.
    pub fn default_front_secret(&mut self, secret: String) {
        self.front_secret = self.front_secret.take().filter(|given| !given.is_empty()).or(Some(secret));
    }
}

/// Which OAUTHBEARER tokens are believed.
#[derive(Args, Debug)]
pub struct TokenFlags {
    /// The keys that sign OAUTHBEARER tokens: a JWK set's file, or its JSON
    #[arg(long, env = "WADI_OAUTH_KEY_SET", value_name = "PATH|JSON", hide_env_values = true)]
    oauth_key_set: Option<String>,

    /// The `iss` claim that tokens must have
    #[arg(long, env = "WADI_OAUTH_ISSUER", value_name = "TEXT")]
    oauth_issuer: Option<String>,

    /// The `aud` claim that tokens must have
    #[arg(long, env = "WADI_OAUTH_AUDIENCE", value_name = "TEXT")]
    oauth_audience: Option<String>,

    /// The claim that names a token's tenant [default: tenant]
    #[arg(long, env = "WADI_OAUTH_TENANT_CLAIM", value_name = "NAME")]
    oauth_tenant_claim: Option<String>,
}

impl TokenFlags {
    /// The key set, the issuer, the audience and the tenant's claim.
    pub fn given(&self) -> Result<Option<[&str; 4]>, &'static str> {
        match [&self.oauth_key_set, &self.oauth_issuer, &self.oauth_audience, &self.oauth_tenant_claim]
            .map(unless_empty)
        {
            [None, None, None, None] => Ok(None),
            [Some(key_set), Some(issuer), Some(audience), claim] => {
                Ok(Some([key_set, issuer, audience, claim.unwrap_or("tenant")]))
            }
            _ => Err("OAUTHBEARER needs --oauth-key-set, --oauth-issuer and --oauth-audience: give all three"),
        }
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

    /// A folder of schemas that topics' records must fit: TOPIC.json, TOPIC.avsc or TOPIC.proto
    #[arg(long, env = "WADI_SCHEMA_REGISTRY", value_name = "file://DIR|s3://BUCKET/PREFIX")]
    schema_registry: Option<String>,

    #[command(flatten)]
    pub lake: crate::LakeFlags,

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

    #[command(flatten)]
    pub tokens: TokenFlags,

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
    pub fn schema_registry(&self) -> Option<&str> {
        unless_empty(&self.schema_registry)
    }

    pub fn cluster_id(&self) -> Option<&str> {
        unless_empty(&self.cluster_id)
    }
}

/// Templates pass an empty variable for an optional setting that is not given.
pub fn unless_empty(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn cluster_id(text: &str) -> Result<String, String> {
    if text.len() > CLUSTER_ID_BYTES_MAX || text.trim() != text || text.chars().any(char::is_control) {
        return Err(format!("use up to {CLUSTER_ID_BYTES_MAX} bytes, with no control character or outer space"));
    }
    Ok(text.to_owned())
}
