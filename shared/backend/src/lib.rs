//! From flags to an open broker: the part that `wadi broker` and the functions have in common.

mod function;

pub use function::{Function, time_left};
use wadi_broker::{Broker, Settings};
use wadi_engines::EngineUrl;
use wadi_startup::{Fatal, HandlerFlags};

pub async fn open(engine: &EngineUrl, flags: &HandlerFlags) -> Result<Broker, Fatal> {
    if flags.group_consumer_heartbeat_interval_ms >= flags.group_consumer_session_timeout_ms {
        return Err(
            "--group-consumer-heartbeat-interval-ms must be less than --group-consumer-session-timeout-ms".into()
        );
    }
    Ok(Broker::open(wadi_engines::open(engine).await?, settings(flags)).await?)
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
