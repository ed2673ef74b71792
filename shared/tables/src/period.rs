//! The periods by which a table is partitioned, in UTC.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// The calendar repeats every 400 years.
const CYCLE_MS: i64 = 146_097 * DAY_MS;

/// What Hive calls the folder of a null.
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partitioning {
    Hour,
    #[default]
    Day,
    Month,
    None,
}

impl Partitioning {
    pub(crate) const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Month, Self::None];

    /// Hours, days or months since 1970. All rows of a file must have the same.
    pub fn period(self, timestamp_ms: i64) -> i64 {
        match self {
            Self::Hour => timestamp_ms.div_euclid(HOUR_MS),
            Self::Day => timestamp_ms.div_euclid(DAY_MS),
            Self::Month => {
                let (year, time) = civil(timestamp_ms);
                (year - 1970) * 12 + i64::from(time.month()) - 1
            }
            Self::None => 0,
        }
    }

    /// The partition columns of Delta and plain Parquet, with their Delta types.
    pub(crate) fn columns(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Hour => &[("kafka_date", "date"), ("kafka_hour", "integer")],
            Self::Day => &[("kafka_date", "date")],
            Self::Month => &[("kafka_month", "string")],
            Self::None => &[],
        }
    }

    /// The value of each of those columns. A year that SQL's dates lack gives nulls.
    pub(crate) fn values(self, timestamp_ms: Option<i64>) -> Vec<(&'static str, Option<String>)> {
        let time = timestamp_ms.map(civil).filter(|(year, _)| (1..=9999).contains(year));
        let value = |column: &str| {
            time.map(|(year, time)| match column {
                "kafka_date" => format!("{year:04}-{:02}-{:02}", time.month(), time.day()),
                "kafka_month" => format!("{year:04}-{:02}", time.month()),
                _ => time.hour().to_string(),
            })
        };
        self.columns().iter().map(|(column, _)| (*column, value(column))).collect()
    }

    /// Empty, or ends in `/`.
    pub(crate) fn folder(self, timestamp_ms: Option<i64>) -> String {
        let values = self.values(timestamp_ms).into_iter();
        values.map(|(column, value)| format!("{column}={}/", value.as_deref().unwrap_or(NULL_FOLDER))).collect()
    }
}

impl fmt::Display for Partitioning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
            Self::None => "none",
        })
    }
}

/// The true year, and the rest of the date. A producer may send any timestamp.
fn civil(timestamp_ms: i64) -> (i64, DateTime) {
    let time = Timestamp::from_millisecond(timestamp_ms.rem_euclid(CYCLE_MS)).unwrap_or(Timestamp::UNIX_EPOCH);
    let time = Offset::UTC.to_datetime(time);
    (i64::from(time.year()) + 400 * timestamp_ms.div_euclid(CYCLE_MS), time)
}
