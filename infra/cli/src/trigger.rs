//! `wadi trigger`.

use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};
use wadi_broker::{NewTrigger, Start, TriggerInfo, TriggerPartition, TriggerSettings};
use wadi_startup::{Fatal, say};
use wadi_triggers::{AllowedFlag, NudgeFlag, Target};

use crate::operator::OperatorFlags;
use crate::output;

pub const EXAMPLE: &str = "Example:
  export WADI_ALLOWED_TARGETS='https://hooks.example.com/*'   # for the broker too
  wadi trigger create notify --topic orders --url https://hooks.example.com/orders
  wadi trigger describe notify";
const PARTITION_COLUMNS: [&str; 7] = ["partition", "offset", "end", "lag", "attempts", "retry_at", "problem"];

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
    /// The trigger's tenant
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    tenant: String,
    #[command(flatten)]
    allowed: AllowedFlag,
    #[command(flatten)]
    nudges: NudgeFlag,
    #[command(flatten)]
    operator: OperatorFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Deliver a topic's records to a function or a URL
    #[command(group(ArgGroup::new("target").args(["function", "url"]).required(true)))]
    Create {
        name: String,
        /// The topic to deliver from
        #[arg(long)]
        topic: String,
        /// Where to begin: latest, earliest, or a time such as 2026-01-31T09:00:00Z
        #[arg(long, value_name = "WHERE", default_value = "latest", value_parser = start)]
        start: Start,
        /// Deliver nothing until `resume`
        #[arg(long)]
        paused: bool,
        #[command(flatten)]
        settings: SettingFlags,
    },
    /// List a tenant's triggers
    List,
    /// Show a trigger's settings, and its lag and any problem in each partition
    Describe {
        name: String,
        /// Also show the secret that signs its POSTs
        #[arg(long)]
        show_secret: bool,
    },
    /// Change a trigger's target or settings, and keep its place
    Update {
        name: String,
        #[command(flatten)]
        settings: SettingFlags,
    },
    /// Stop after the batches that are under way
    Pause { name: String },
    /// Go on from the group's offsets; it also ends a back-off
    Resume { name: String },
    /// Delete a trigger and its group; its dead letters stay
    Delete { name: String },
}

#[derive(Args)]
struct SettingFlags {
    /// The Lambda function to invoke
    #[arg(long, value_name = "ARN", conflicts_with = "url")]
    function: Option<String>,
    /// The URL to POST to
    #[arg(long)]
    url: Option<String>,
    /// The most records in one delivery, up to 10000 [default: 100]
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    batch_size: Option<i64>,
    /// How long to wait for a batch to fill, up to 300000 [default: 0]
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    batch_wait_ms: Option<i64>,
    /// How long the target has to answer, up to 600000; set it above a function's own time-out [default: 30000]
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    timeout_ms: Option<i64>,
    /// How often a batch may fail before it goes to the dead-letter topic [default: 10]
    #[arg(long, value_name = "COUNT|unlimited", value_parser = attempts)]
    attempts: Option<Attempts>,
    /// The wait after a first failure; it doubles up to 5 minutes [default: 1000]
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    backoff_ms: Option<i64>,
    /// Created when it is first needed [default: NAME.dead-letters]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
}

#[derive(Clone, Copy)]
struct Attempts(Option<u32>);

impl SettingFlags {
    /// Checks the target, if one is given.
    fn edit(self, allowed: &AllowedFlag) -> Result<impl Fn(&mut TriggerSettings) + use<>, String> {
        let target = self.function.as_deref().map(Target::function).or(self.url.as_deref().map(Target::url));
        let target = target.transpose()?;
        if let Some(target) = &target {
            allowed.allowed()?.check(target)?;
        }
        Ok(move |settings: &mut TriggerSettings| {
            settings.target = target.as_ref().map_or(settings.target.as_str(), Target::as_str).to_owned();
            settings.batch_size = self.batch_size.unwrap_or(settings.batch_size);
            settings.batch_wait_ms = self.batch_wait_ms.unwrap_or(settings.batch_wait_ms);
            settings.timeout_ms = self.timeout_ms.unwrap_or(settings.timeout_ms);
            settings.attempts = self.attempts.map_or(settings.attempts, |attempts| attempts.0);
            settings.backoff_ms = self.backoff_ms.unwrap_or(settings.backoff_ms);
            settings.dead_letter_topic = self.dead_letter_topic.as_ref().unwrap_or(&settings.dead_letter_topic).clone();
        })
    }
}

pub async fn run(Flags { command, tenant, allowed, nudges, operator: flags }: Flags) -> Result<(), Fatal> {
    let broker = flags.open().await?;
    nudges.connect(&broker);
    let operator = broker.operator();
    match command {
        Command::Create { name, topic, start, paused, settings: given } => {
            let (is_url, mut settings) = (given.url.is_some(), TriggerSettings::new(&name, String::new()));
            given.edit(&allowed)?(&mut settings);
            let new = NewTrigger { name: &name, topic: &topic, start, is_paused: paused, settings };
            let trigger = operator.create_trigger(&tenant, new).await?;
            if flags.is_json() {
                flags.print_record(fields(&trigger, is_url));
            }
            flags.confirm(format_args!("created the trigger {name}, whose progress is the group {}", trigger.group_id));
            if is_url {
                flags.confirm(format_args!("its POSTs are signed with {}", trigger.signing_secret));
            }
        }
        Command::List => {
            let row = |it: TriggerInfo| [json!(it.name), json!(state(&it)), json!(it.topic), json!(it.settings.target)];
            let triggers = operator.triggers(&tenant).await?;
            flags.print_table(["name", "state", "topic", "target"], triggers.into_iter().map(row));
        }
        Command::Describe { name, show_secret } => {
            let (trigger, partitions) = operator.describe_trigger(&tenant, &name).await?;
            describe(&flags, fields(&trigger, show_secret), partitions);
        }
        Command::Update { name, settings } => {
            operator.update_trigger(&tenant, &name, settings.edit(&allowed)?).await?;
            flags.confirm(format_args!("updated the trigger {name}"));
        }
        Command::Pause { name } => {
            operator.pause_trigger(&tenant, &name).await?;
            flags.confirm(format_args!("paused the trigger {name}"));
        }
        Command::Resume { name } => {
            operator.resume_trigger(&tenant, &name).await?;
            flags.confirm(format_args!("resumed the trigger {name}"));
        }
        Command::Delete { name } => {
            operator.delete_trigger(&tenant, &name).await?;
            flags.confirm(format_args!("deleted the trigger {name}"));
        }
    }
    broker.send_notices().await;
    Ok(())
}

fn state(trigger: &TriggerInfo) -> &'static str {
    if trigger.is_paused { "paused" } else { "active" }
}

fn fields(trigger: &TriggerInfo, show_secret: bool) -> Vec<(&'static str, Value)> {
    let settings = &trigger.settings;
    let mut fields = vec![
        ("name", json!(trigger.name)),
        ("state", json!(state(trigger))),
        ("topic", json!(trigger.topic)),
        ("target", json!(settings.target)),
        ("group", json!(trigger.group_id)),
        ("batch_size", json!(settings.batch_size)),
        ("batch_wait_ms", json!(settings.batch_wait_ms)),
        ("timeout_ms", json!(settings.timeout_ms)),
        ("attempts", settings.attempts.map_or(json!("unlimited"), Value::from)),
        ("backoff_ms", json!(settings.backoff_ms)),
        ("dead_letter_topic", json!(settings.dead_letter_topic)),
    ];
    fields.extend(show_secret.then(|| ("signing_secret", json!(trigger.signing_secret))));
    fields
}

fn describe(flags: &OperatorFlags, mut fields: Vec<(&str, Value)>, partitions: Vec<TriggerPartition>) {
    fields.push(("topic_exists", json!(!partitions.is_empty())));
    fields.push(("lag", json!(partitions.iter().map(|partition| partition.lag).sum::<i64>())));
    let rows = partitions.into_iter().map(|it| {
        let retry_at = output::time(it.retry_at_ms.filter(|ms| *ms > 0));
        // A target chose these words, and must not steer the terminal.
        let problem = json!(it.problem.map(|problem| problem.replace(char::is_control, " ")));
        [json!(it.partition), json!(it.offset), json!(it.end), json!(it.lag), json!(it.attempts), retry_at, problem]
    });
    if flags.is_json() {
        fields.push(("partitions", rows.map(|row| Value::from_iter(PARTITION_COLUMNS.into_iter().zip(row))).collect()));
        return flags.print_record(fields);
    }
    flags.print_record(fields);
    say("");
    flags.print_table(PARTITION_COLUMNS, rows);
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        time => (time.parse::<jiff::Timestamp>().map(|time| Start::Time(time.as_millisecond())))
            .map_err(|_| "give latest, earliest, or a time with its zone, such as 2026-01-31T09:00:00Z"),
    }
}

fn attempts(text: &str) -> Result<Attempts, &'static str> {
    match text {
        "unlimited" => Ok(Attempts(None)),
        count => count.parse().map(|count| Attempts(Some(count))).map_err(|_| "give a number, or unlimited"),
    }
}
