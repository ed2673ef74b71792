//! From flags to an open broker: the part that `wadi broker` and the functions have in common.

mod function;
mod lake;
mod retirement;

pub use function::{Function, Worker, time_left};
pub use lake::lake_options;
use wadi_broker::{Broker, Secret, Settings, TokenRules};
use wadi_engines::EngineUrl;
use wadi_startup::{AccessFlags, Fatal, HandlerFlags, TokenFlags};
use wadi_usage::Receipt;

pub async fn open(engine: &EngineUrl, flags: &HandlerFlags, access: &AccessFlags) -> Result<Broker, Fatal> {
    if flags.group_consumer_heartbeat_interval_ms >= flags.group_consumer_session_timeout_ms {
        return Err(
            "--group-consumer-heartbeat-interval-ms must be less than --group-consumer-session-timeout-ms".into()
        );
    }
    let mut settings = settings(flags);
    settings.authentication = access.authentication;
    settings.front_secret = access.front_secret()?.map(Secret::new);
    settings.tokens = token_rules(&flags.tokens, access.authentication)?;
    settings.metering = true;
    settings.lake = lake_options(&flags.lake)?;
    settings.has_sql = engine.is_postgres();
    settings.guesses_heads = matches!(engine, EngineUrl::S3 { .. });
    settings.has_roomy_items = settings.guesses_heads;
    let schema_files = match flags.schema_registry().map(wadi_schema_files::locate).transpose()? {
        // A function also serves consumers, who need no schema.
        Some(location) if function::is_in_lambda() => Some(wadi_schema_files::open_unchecked(&location).await?),
        Some(location) => Some(wadi_schema_files::open(&location).await?),
        None => None,
    };
    let opening = Receipt::default();
    let broker = Broker::open(opening.during(wadi_engines::open(engine)).await?, settings).await?;
    broker.meter().add_overhead(opening.total());
    Ok(broker.with_schema_files(schema_files))
}

fn token_rules(flags: &TokenFlags, authentication: bool) -> Result<Option<TokenRules>, Fatal> {
    let Some([key_set, issuer, audience, tenant_claim]) = flags.given()? else { return Ok(None) };
    if !authentication {
        return Err("--oauth-key-set has no effect unless clients must log in: add --authentication".into());
    }
    let json = if key_set.trim_start().starts_with('{') {
        key_set.to_owned()
    } else {
        std::fs::read_to_string(key_set)
            .map_err(|error| format!("cannot read --oauth-key-set {key_set:?} ({error}): name a file with a JWK set"))?
    };
    Ok(Some(TokenRules::new(json.trim_start_matches('\u{feff}'), issuer, audience, tenant_claim)?))
}

fn settings(flags: &HandlerFlags) -> Settings {
    let mut settings = Settings::default();
    settings.cluster_id = flags.cluster_id().map(str::to_owned);
    settings.default_partitions = flags.default_partitions;
    settings.auto_create_topics = flags.auto_create_topics;
    settings.group_initial_rebalance_delay_ms = flags.group_initial_rebalance_delay_ms;
    settings.group_consumer_session_timeout_ms = flags.group_consumer_session_timeout_ms;
    settings.group_consumer_heartbeat_interval_ms = flags.group_consumer_heartbeat_interval_ms;
    settings.upkeep_settle_ms = flags.upkeep_settle_ms;
    settings.offsets_retention_ms = flags.offsets_retention_ms;
    settings.transaction_max_timeout_ms = flags.transaction_max_timeout_ms;
    settings.transactional_id_expiration_ms = flags.transactional_id_expiration_ms;
    settings
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_flags_defaults_are_the_brokers() {
        let command = HandlerFlags::augment_args(Command::new("test")).mut_args(|flag| flag.env(None));

        let flags = HandlerFlags::from_arg_matches(&command.get_matches_from(["test"])).unwrap();

        assert_eq!(settings(&flags), Settings::default());
    }
}
