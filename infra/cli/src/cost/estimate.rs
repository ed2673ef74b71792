//! `wadi cost estimate`.

use clap::{Args, value_parser};
use serde_json::{Value, json};
use wadi_cost::{Bursts, Cluster, FrontMode, MONTH_SECONDS, Prices, Table, Workload};
use wadi_startup::say;

use super::{prices_json, prices_sentence, quantities_json};
use crate::output::Output;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    /// Events a month [default: none, which prices an idle deployment]
    #[arg(long, value_name = "COUNT", value_parser = amount, group = "volume")]
    events: Option<f64>,
    /// In place of --events: millions of bytes a second, while events come
    #[arg(long, value_name = "MB", value_parser = amount, group = "volume")]
    mb_per_second: Option<f64>,
    /// The size of an event, after any compression
    #[arg(long, value_name = "BYTES", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=16 << 20))]
    event_bytes: u32,
    /// How many events a producer sends at once
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    events_per_batch: u32,
    /// Bursts a month [default: events come evenly]
    #[arg(long, value_name = "COUNT", requires_all = ["burst_seconds", "volume"])]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    bursts: Option<u32>,
    /// How long a burst lasts
    #[arg(long, value_name = "SECONDS", requires = "bursts", value_parser = amount)]
    burst_seconds: Option<f64>,
    /// The topic's partitions, over which events are spread by key
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u32).range(1..=20_000))]
    partitions: u32,
    /// Groups that read every event as it comes, through a front [default: 1, or 0 with --http]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(0..=1000))]
    consumer_groups: Option<u32>,
    /// Clients are connected between bursts too
    #[arg(long)]
    stay_connected: bool,
    /// Events are posted to the HTTP function, a batch in each request
    #[arg(long)]
    http: bool,
    /// The producer does not wait for answers, like librdkafka without idempotence, so the front flushes less often
    #[arg(long, conflicts_with = "http")]
    stream: bool,
    /// How long events are kept
    #[arg(long, value_name = "DAYS", default_value_t = 7, value_parser = value_parser!(u32).range(0..=36_500))]
    retention_days: u32,
    /// The topic has wadi.lake=copy, and its Iceberg table holds this many days of events
    #[arg(long, value_name = "DAYS", value_parser = value_parser!(u32).range(1..=36_500))]
    table_days: Option<u32>,
    /// The broker's --lake-interval
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "table_days")]
    #[arg(value_parser = value_parser!(u32).range(1..=86_400))]
    table_interval_seconds: u32,
    /// How long an invocation takes; the default is an assumption
    #[arg(long, value_name = "MS", default_value_t = 50, value_parser = value_parser!(u32).range(1..=25_000))]
    invocation_ms: u32,
    #[command(flatten)]
    output: Output,
}

fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (1e-6..=1e18).contains(it)).ok_or("give a number above 0, like 2.5 or 1e6")
}

impl Flags {
    fn workload(&self) -> Result<Workload, String> {
        let bursts =
            self.bursts.zip(self.burst_seconds).map(|(count, seconds)| Bursts { count: count.into(), seconds });
        let mut workload = Workload {
            events: 0.0,
            event_bytes: self.event_bytes.into(),
            events_per_batch: self.events_per_batch.into(),
            bursts: if self.events.or(self.mb_per_second).is_some() { bursts } else { Workload::IDLE.bursts },
            partitions: self.partitions,
            consumer_groups: self.consumer_groups.unwrap_or((!self.http).into()),
            stays_connected: self.stay_connected,
            over_http: self.http,
            is_stream: self.stream,
            retention_days: self.retention_days.into(),
            invocation_ms: self.invocation_ms.into(),
            table: self
                .table_days
                .map(|days| Table { days: days.into(), interval_seconds: self.table_interval_seconds.into() }),
        };
        let at_rate = self.mb_per_second.map(|mb| mb * 1e6 * workload.busy_seconds() / workload.event_bytes);
        workload.events = self.events.or(at_rate).unwrap_or(0.0);
        if workload.busy_seconds() > MONTH_SECONDS {
            return Err("the bursts last longer than a month of 730 hours: lower --bursts or --burst-seconds".into());
        }
        if workload.events > workload.events_max() {
            return Err("an estimate holds for up to 100 MB, or 1,000 HTTP requests, a second: lower the rate".into());
        }
        if bursts.is_some_and(|bursts| bursts.count * workload.events_per_batch > workload.events) {
            return Err("a burst would be less than a batch: lower --bursts or --events-per-batch".into());
        }
        Ok(workload)
    }
}

fn cents(dollars: f64) -> String {
    format!("{dollars:.2}")
}

pub fn run(flags: &Flags, prices: &Prices) -> Result<(), String> {
    let workload = flags.workload()?;
    if flags.output.is_json() {
        say(json!({
            "prices": prices_json(prices),
            "events": workload.events.round(),
            "flushes": workload.flushes().round(),
            "quantities": quantities_json(&workload.quantities()),
            "front_modes": FrontMode::ALL.map(|mode| mode_json(mode, &workload, prices)),
            "clusters": Cluster::ALL.map(|it| json!({"cluster": it.name(), "total": cents(it.total(&workload, prices))})),
        }));
    } else {
        print_tables(&flags.output, &workload, prices);
    }
    Ok(())
}

fn mode_json(mode: FrontMode, workload: &Workload, prices: &Prices) -> Value {
    let crossing = |cluster: Cluster| {
        json!({
            "cluster": cluster.name(),
            "from_events": cluster.cheaper_from_events(workload, mode, prices).map(f64::round),
            "from_busy_hours": cluster.cheaper_from_hours(workload, mode, prices).map(f64::round),
        })
    };
    json!({
        "front_mode": mode.name(),
        "front_hours": mode.hours(workload).round(),
        "amounts": mode.by_service(workload, prices).into_iter().map(|(name, it)| (name, cents(it))).collect::<Value>(),
        "total": cents(mode.total(workload, prices)),
        "cheaper_clusters": Cluster::ALL.map(crossing),
    })
}

fn print_tables(output: &Output, workload: &Workload, prices: &Prices) {
    let (events, flushes) = (workload.events, workload.flushes());
    say(format_args!("A month of {events:.0} events in {flushes:.0} flushes, {}\n", prices_sentence(prices)));
    let [on_demand, always_on, none] = FrontMode::ALL
        .map(|mode| mode.by_service(workload, prices).into_iter().chain([("total", mode.total(workload, prices))]));
    let rows = on_demand.zip(always_on).zip(none).map(|(((name, first), (_, second)), (_, third))| {
        [name.replace('_', " "), cents(first), cents(second), cents(third)].map(Value::from)
    });
    output.print_table(["front mode", "on-demand", "always-on", "none"], rows);

    say("\nA cluster that is always on, against an on-demand front:\n");
    let mode = FrontMode::OnDemand;
    let row = |cluster: Cluster| {
        let shown = |from: Option<f64>, otherwise: &str| match from {
            Some(from) => format!("{from:.0}").into(),
            None if events == 0.0 => Value::Null,
            None => otherwise.into(),
        };
        [
            cluster.name().into(),
            cents(cluster.total(workload, prices)).into(),
            shown(
                cluster.cheaper_from_events(workload, mode, prices),
                &format!("not up to {:.0}", workload.events_max()),
            ),
            shown(cluster.cheaper_from_hours(workload, mode, prices), "never"),
        ]
    };
    let columns = ["cluster", "total", "cheaper from events a month", "or busy hours at this rate"];
    output.print_table(columns, Cluster::ALL.map(row).into_iter());
}
