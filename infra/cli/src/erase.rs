//! `wadi erase`.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Args, ValueEnum, value_parser};
use serde_json::Value;
use wadi_broker::erasure::{Criterion, Keeper, Order, Report, Undecodable};
use wadi_broker::{Broker, Settings};
use wadi_engines::EngineUrl;
use wadi_lake::Lake;
use wadi_sql::Sql;
use wadi_startup::{Fatal, LakeFlags};

use crate::operator::OperatorFlags;
use crate::output::Rows;

const EXAMPLES: &str = "Give it the broker's own storage, schema and lake settings. Examples:
  wadi erase orders --key customer-42 --dry-run
  wadi erase clicks --where user.email=ann@example.com";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    topic: String,
    #[command(flatten)]
    person: Person,
    /// The tenant that has the topic
    #[arg(long, value_name = "NAME", default_value = "default")]
    tenant: String,
    /// Count what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// What becomes of a record whose key or value can't be decoded
    #[arg(long, value_name = "CHOICE", default_value = "report", conflicts_with_all = ["key_hex", "key_base64"])]
    undecodable: Choice,
    /// The table that the topic once had has been deleted, so it is no error to find none
    #[arg(long)]
    table_is_gone: bool,
    /// Do not end with a VACUUM of SQLite or PostgreSQL. SQLite's makes writers wait
    #[arg(long)]
    no_vacuum: bool,
    /// The broker's folder of schemas
    #[arg(long, env = "WADI_SCHEMA_REGISTRY", value_name = "file://DIR|s3://BUCKET/PREFIX")]
    schema_registry: Option<String>,
    /// How long a write may be on its way. It waits this long twice
    #[arg(long, env = "WADI_UPKEEP_SETTLE_MS", value_name = "MS", default_value_t = Settings::default().upkeep_settle_ms)]
    #[arg(value_parser = value_parser!(i64).range(0..=86_400_000), allow_negative_numbers = true)]
    upkeep_settle_ms: i64,
    #[command(flatten)]
    lake: LakeFlags,
    #[command(flatten)]
    operator: OperatorFlags,
}

/// Text until it is used, since clap would repeat a wrong value in its error.
#[derive(Args)]
#[group(required = true, multiple = false)]
struct Person {
    /// Erase the records whose key is this text, or is decoded to it by its schema
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: Option<String>,
    /// Erase the records whose key is these bytes
    #[arg(long, value_name = "HEX")]
    key_hex: Option<String>,
    /// The same, in base64
    #[arg(long, value_name = "BASE64")]
    key_base64: Option<String>,
    /// Erase the records whose value has V at this dotted path
    #[arg(long = "where", value_name = "FIELD=V")]
    field: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    /// Keep it, and exit with status 1
    Report,
    Keep,
    Erase,
}

impl Person {
    fn criterion(self) -> Result<Criterion, Fatal> {
        // An unset shell variable must not erase the records of all who left a field blank.
        let is_empty = |text: &Option<String>| text.as_deref() == Some("");
        if [&self.key, &self.key_hex, &self.key_base64].into_iter().any(is_empty) {
            return Err("the key is empty".into());
        }
        Ok(match self {
            Self { key: Some(text), .. } => Criterion::Key(text),
            Self { key_hex: Some(text), .. } => {
                Criterion::KeyBytes(from_hex(&text).ok_or("--key-hex needs pairs of hexadecimal digits")?.into())
            }
            Self { key_base64: Some(text), .. } => {
                Criterion::KeyBytes(STANDARD.decode(text).map_err(|_| "--key-base64 is not base64")?.into())
            }
            Self { field, .. } => match field.as_deref().and_then(|text| text.split_once('=')) {
                Some((path, value)) if !value.is_empty() => Criterion::Field { path: path.into(), value: value.into() },
                _ => return Err("--where needs a field and a value, as in user.email=ann@example.com".into()),
            },
        })
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<u32> = text.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    let (pairs, []) = digits.as_chunks::<2>() else { return None };
    Some(pairs.iter().map(|[high, low]| (high * 16 + low) as u8).collect())
}

pub async fn run(flags: Flags) -> Result<(), Fatal> {
    flags.operator.start_logging();
    let url = flags.operator.engine_url()?;
    let undecodable = match flags.undecodable {
        Choice::Report => Undecodable::Report,
        Choice::Keep => Undecodable::Keep,
        Choice::Erase => Undecodable::Erase,
    };
    let criterion = flags.person.criterion()?;
    let order = Order {
        tenant: flags.tenant,
        topic: flags.topic,
        criterion,
        undecodable,
        is_dry_run: flags.dry_run,
        is_table_gone: flags.table_is_gone,
    };

    let mut settings = Settings::default();
    (settings.upkeep_settle_ms, settings.metering) = (flags.upkeep_settle_ms, true);
    settings.lake = wadi_backend::lake_options(&flags.lake)?;
    let schema_files = match flags.schema_registry.filter(|location| !location.is_empty()) {
        Some(location) => Some(wadi_schema_files::open(&location.parse()?).await?),
        None => None,
    };
    let broker =
        Broker::open(wadi_engines::open_existing(&url).await?, settings).await?.with_schema_files(schema_files);
    let broker = Arc::new(broker);
    let sql = Sql::open(&url).await?;
    let mut keepers: Vec<Box<dyn Keeper>> = Vec::new();
    // Before the rows in SQL, which may be copied from a single-copy topic's table.
    if let Some(lake) = Lake::open(broker.clone()).await? {
        keepers.push(Box::new(lake));
    }
    if let Some(sql) = &sql {
        sql.carry_notices_of(&broker);
        keepers.extend(sql.keepers());
    }

    let keepers: Vec<&dyn Keeper> = keepers.iter().map(Box::as_ref).collect();
    let mut report = broker.erase(&order, &keepers).await?;
    if !order.is_dry_run {
        report.causes.extend(scrub(&url, sql, !flags.no_vacuum).await.err().map(|failure| failure.to_string()));
    }
    print(&flags.operator, &order, &report);
    match &report.causes[..] {
        [] => Ok(()),
        causes => {
            Err(format!("some of the records may remain, and it is safe to run this again:\n{}", causes.join("\n"))
                .into())
        }
    }
}

async fn scrub(url: &EngineUrl, sql: Option<Sql>, vacuums: bool) -> Result<(), Fatal> {
    match sql {
        Some(sql) if vacuums => sql.vacuum().await.map_err(|cause| format!("VACUUM failed: {cause}").into()),
        _ => Ok(wadi_engines::scrub(url, vacuums).await?),
    }
}

fn print(output: &OperatorFlags, order: &Order, report: &Report) {
    let erased = if order.is_dry_run { "would_erase" } else { "erased" };
    let rows = report.places.iter().map(|((topic, place), tally)| {
        let counts = [tally.erased, tally.kept, tally.without_field, tally.undecodable];
        let [erased, kept, without_field, undecodable] = counts.map(Value::from);
        [topic.as_str().into(), (*place).into(), erased, kept, without_field, undecodable]
    });
    let places = Rows::new(["topic", "place", erased, "kept", "without_field", "undecodable"], rows);
    let total: u64 = report.places.values().map(|tally| tally.erased).sum();
    let mut fields = vec![(erased, total.into()), ("complete", report.causes.is_empty().into())];
    if output.is_json() {
        fields.push(("causes", report.causes.clone().into()));
    }
    output.print_sections(fields, vec![("places", places)]);
}
