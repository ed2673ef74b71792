//! `wadi broker`: the front, the handlers and upkeep in one process.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use clap::{Args, value_parser};
use wadi_broker::{Broker, UpkeepProgress};
use wadi_envelope::{Call, Reply};
use wadi_front::{FleetFlags, LeaseFlags, Listener, LoadFlags, Options, SecurityFlags, Transport, TransportError};
use wadi_metrics::MetricsFlags;
use wadi_startup::{AccessFlags, Fatal, HandlerFlags, ListenFlags, LogFlags};

use crate::storage::EngineFlag;
use crate::table_writers::TableWriters;
use crate::{deliveries, metering};

const UPKEEP_SLICE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    listen: ListenFlags,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    engine: EngineFlag,
    #[command(flatten)]
    handlers: HandlerFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    security: SecurityFlags,
    #[command(flatten)]
    targets: wadi_triggers::AllowedFlag,
    #[command(flatten)]
    leases: LeaseFlags,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    http: crate::http::HttpFlags,
    /// How often to look for due work: retention, compaction, merging and expiry
    #[arg(long, env = "WADI_UPKEEP_INTERVAL_MS", value_name = "MS", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(i64).range(1..=86_400_000), allow_negative_numbers = true)]
    upkeep_interval_ms: i64,
    #[command(flatten)]
    metrics: MetricsFlags,
    #[command(flatten)]
    log: LogFlags,
}

pub async fn run(mut flags: Flags) -> Result<(), Fatal> {
    crate::start_logging(&flags.log);
    let engine = flags.engine.url()?;
    flags.access.default_front_secret(format!("{:032x}", rand::random::<u128>()));
    let allowed = flags.targets.allowed()?;
    let mut options = Options::embedded();
    let mut monitor = flags.metrics.start(&mut options, "wadi").await?;
    flags.leases.apply(&mut options);
    flags.load.apply(&mut options);
    options.mechanisms.extend(flags.handlers.tokens.given()?.map(|_| "OAUTHBEARER"));
    let tls = flags.security.apply(&mut options, flags.access.authentication, flags.access.front_secret()?)?;
    // First, so that a port in use leaves no new database behind.
    let listener = Listener::bind(&flags.listen.listener_url, flags.listen.advertised_url()).await?.with_tls(tls);
    let http = flags.http.bind(&listener).await?;
    let broker = Arc::new(wadi_backend::open(&engine, &flags.handlers, &flags.access).await?);
    let address = flags.listen.advertised_url().map(|url| url.trim_start_matches("tcp://").to_owned());
    let courier = wadi_triggers::courier(allowed, address.unwrap_or(listener.local_addr().to_string()));
    let tables = wadi_lake::Lake::open(broker.clone()).await?.map(TableWriters::start);
    let upkeep_interval = Duration::from_millis(flags.upkeep_interval_ms.unsigned_abs());
    let deliveries =
        deliveries::start(broker.clone(), courier, tables.as_ref().map(TableWriters::inbox), upkeep_interval);
    let sql = wadi_sql::Sql::open(&engine).await?;
    let stop = wadi_startup::stop_signal()?;
    let transport = Arc::new(monitor.calls(monitor.invocations(Direct(broker.clone()))));
    let fleet = flags.fleet.join(&listener, &options, transport.clone()).await?;
    broker.add_carrier(Arc::new(fleet.inbox()));
    let _sql_tasks = sql.map(|sql| sql.start(broker.clone(), fleet.inbox()));
    wadi_startup::say(format_args!("keeping data in {engine}"));
    monitor.serve().into_iter().for_each(wadi_startup::say);
    let http = http.map(|bound| bound.serve(broker.clone()));
    wadi_startup::announce(listener.local_addr());

    let upkeep = tokio::spawn(keep_up(broker.clone(), upkeep_interval));
    let saver = metering::start(broker.clone());
    wadi_front::serve(listener.with_fleet(fleet), options, transport, stop).await;
    if let Some(http) = http {
        http.stop().await;
    }
    upkeep.abort();
    deliveries.stop().await;
    if let Some(tables) = tables {
        tables.stop().await;
    }
    saver.stop().await;
    monitor.finish().await;
    Ok(())
}

struct Direct(Arc<Broker>);

#[async_trait]
impl Transport for Direct {
    async fn call(&self, call: Call) -> Result<Reply, TransportError> {
        let reply = self.0.handle(call).await;
        Ok(Reply { storage_requests: Some(self.0.meter().take_storage_requests()), ..reply })
    }
}

async fn keep_up(broker: Arc<Broker>, interval: Duration) {
    loop {
        // In a task of its own, so that one panic does not end upkeep for as long as the broker runs.
        let broker = broker.clone();
        match tokio::spawn(async move { broker.upkeep(UPKEEP_SLICE).await }).await {
            Ok(Ok(UpkeepProgress::MoreDue)) => continue,
            Ok(Ok(UpkeepProgress::Idle)) => {}
            Ok(Err(error)) => tracing::warn!(%error, "upkeep failed, and will be tried again"),
            Err(error) if error.is_cancelled() => return,
            Err(error) => tracing::error!(%error, "upkeep crashed, and will be tried again"),
        }
        tokio::time::sleep(interval).await;
    }
}
