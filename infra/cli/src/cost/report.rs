//! `wadi cost report`.

use std::collections::BTreeMap;

use clap::Args;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use wadi_broker::UsageLine;
use wadi_cost::{BigDecimal, Bill, Prices, Quantities, exact, rounded};
use wadi_engines::EngineUrl;
use wadi_startup::{Fatal, say};
use wadi_usage::Quantity;

use super::{prices_json, prices_sentence, quantities_json};
use crate::operator::OperatorFlags;

const EPOCH: Date = Date::constant(1970, 1, 1);
const TABLE_DECIMALS: i64 = 6;

#[derive(Args)]
pub struct Flags {
    /// A calendar month, in UTC [default: this one]
    #[arg(long, value_name = "YYYY-MM", value_parser = month, conflicts_with_all = ["from", "to"])]
    month: Option<Date>,
    /// The first day, in UTC [default: the first of --to's month]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = day)]
    from: Option<Date>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = day)]
    to: Option<Date>,
    /// Only this tenant's lines
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    operator: OperatorFlags,
}

/// A time of day would be ignored, so it is refused.
fn day(text: &str) -> Result<Date, &'static str> {
    let date = text.parse().ok().filter(|date: &Date| date.to_string() == text && *date >= EPOCH);
    date.ok_or("write a day from 1970 on as YYYY-MM-DD")
}

fn month(text: &str) -> Result<Date, &'static str> {
    day(&format!("{text}-01")).map_err(|_| "write a month from 1970 on as YYYY-MM")
}

fn day_number(date: Date) -> i64 {
    date.duration_since(EPOCH).as_hours() / 24
}

struct Line {
    used: UsageLine,
    quantities: Quantities,
    bill: Bill,
}

pub async fn run(flags: Flags, prices: &Prices) -> Result<(), Fatal> {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let to = flags.to.or(flags.month.map(Date::last_of_month)).unwrap_or(today);
    let from = flags.from.unwrap_or(to.first_of_month());
    if from > to {
        return Err(format!("the period ends on {to}, before it starts on {from}: correct --from or --to").into());
    }
    // Opening would make the file, and a forgotten engine must not look like an empty bill.
    if let EngineUrl::Sqlite { path, .. } = flags.operator.engine_url()?
        && !path.exists()
    {
        return Err(format!("there is no database {}: name the broker's with --storage-engine", path.display()).into());
    }
    let broker = flags.operator.open().await?;
    let mut used = broker.usage(day_number(from)..day_number(to) + 1).await?;
    if let Some(name) = &flags.tenant {
        used.retain(|line| line.tenant.as_ref() == Some(name));
        // A misspelt name must not look like an empty bill.
        if used.is_empty() && !broker.operator().tenants().await?.iter().any(|tenant| tenant.name == *name) {
            return Err(format!("there is no tenant {name:?}, and none of that name has usage in this period").into());
        }
    }
    used.sort_by_key(|it| (it.tenant.is_none(), it.tenant_id.clone(), it.topic_id.is_none(), it.topic.clone()));
    let price = |used: UsageLine| {
        let quantities = Quantities { usage: used.usage, stored_byte_minutes: used.stored_byte_minutes };
        Line { used, quantities, bill: quantities.bill(prices) }
    };
    let lines: Vec<Line> = used.into_iter().map(price).collect();

    if flags.operator.is_json() {
        say(json!({
            "from": from.to_string(),
            "to": to.to_string(),
            "is_period_over": to < today,
            "prices": prices_json(prices),
            "lines": lines.iter().map(Line::json).collect::<Value>(),
            "tenants": tenants_json(&lines),
            "total": exact(&total(&lines)),
        }));
    } else {
        say(format_args!("From {from} to {to}, {}\n", prices_sentence(prices)));
        print_table(&flags.operator, &lines);
    }
    Ok(())
}

fn total<'a>(lines: impl IntoIterator<Item = &'a Line>) -> BigDecimal {
    lines.into_iter().map(|line| line.bill.total()).sum()
}

fn tenants_json(lines: &[Line]) -> Value {
    let mut tenants: BTreeMap<_, Vec<&Line>> = BTreeMap::new();
    for line in lines {
        tenants.entry((&line.used.tenant, &line.used.tenant_id)).or_default().push(line);
    }
    let entry = |((tenant, id), lines)| json!({"tenant": tenant, "tenant_id": id, "total": exact(&total(lines))});
    tenants.into_iter().map(entry).collect()
}

fn print_table(operator: &OperatorFlags, lines: &[Line]) {
    let row = |tenant: &str, topic: &str, lines: &[Line]| {
        let count = |quantities: &[Quantity]| {
            let each = lines.iter().flat_map(|line| quantities.iter().map(|quantity| line.quantities.of(*quantity)));
            rounded(&each.sum(), 0)
        };
        let dollars = |of: fn(&Bill) -> BigDecimal| rounded(&lines.iter().map(|it| of(&it.bill)).sum(), TABLE_DECIMALS);
        [
            tenant.to_owned(),
            topic.to_owned(),
            count(&[Quantity::Invocations]),
            count(&Quantity::STORAGE_REQUESTS),
            lines.iter().map(|line| line.used.stored_bytes).sum::<u64>().to_string(),
            dollars(|bill| bill.lambda.clone()),
            dollars(|bill| bill.dynamodb.clone()),
            dollars(|bill| &bill.s3_requests + &bill.s3_storage),
            dollars(Bill::total),
        ]
        .map(Value::from)
    };
    let mut rows = Vec::new();
    for of_tenant in lines.chunk_by(|left, right| left.used.tenant_id == right.used.tenant_id) {
        let tenant = of_tenant[0].used.tenant.as_deref().unwrap_or("(no tenant)");
        rows.extend(of_tenant.chunks(1).map(|line| row(tenant, &line[0].topic(), line)));
        rows.extend((of_tenant.len() > 1).then(|| row(tenant, "(all)", of_tenant)));
    }
    rows.push(row("(all)", "(all)", lines));
    let columns = ["tenant", "topic", "invocations", "requests", "stored", "lambda", "dynamodb", "s3", "total"];
    operator.print_table(columns, rows.into_iter());
}

impl Line {
    fn topic(&self) -> String {
        let id = self.used.topic_id.map(|id| format!("({id})"));
        self.used.topic.clone().or(id).unwrap_or_else(|| "(no topic)".to_owned())
    }

    fn json(&self) -> Value {
        let amounts: Value = self.bill.by_service().into_iter().map(|(name, amount)| (name, exact(amount))).collect();
        json!({
            "tenant": self.used.tenant,
            "tenant_id": self.used.tenant_id,
            "topic": self.used.topic,
            "topic_id": self.used.topic_id.map(|id| id.to_string()),
            "stored_bytes": self.used.stored_bytes,
            "quantities": quantities_json(&self.quantities),
            "amounts": amounts,
            "total": exact(&self.bill.total()),
        })
    }
}
