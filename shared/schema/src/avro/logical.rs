//! Avro's logical types, and the text that stands for them in JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use num_bigint::{BigInt, Sign};
use serde_json::Value;
use uuid::Uuid;

use super::Kind;
use crate::Invalid;
use crate::input::{Input, scaled};

/// As in PostgreSQL. Printing a number takes time in the square of its length.
const PRECISION_MAX: u64 = 1000;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Logical {
    Decimal { precision: u32, scale: u32 },
    Uuid,
    Moment(Moment),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub clock: Clock,
    pub unit_nanos: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Date,
    TimeOfDay,
    Utc,
    Local,
}

impl Logical {
    /// Avro has readers ignore a logical type that they don't know, or that does not suit its base.
    pub(super) fn of(kind: &Kind, json: &Value) -> Option<Self> {
        let moment = |clock, unit_nanos| Some(Self::Moment(Moment { clock, unit_nanos }));
        match (json.get("logicalType")?.as_str()?, kind) {
            ("decimal", Kind::Bytes | Kind::Fixed(..)) => {
                let precision = json["precision"].as_u64().filter(|digits| (1..=PRECISION_MAX).contains(digits))?;
                let scale = json.get("scale").map_or(Some(0), Value::as_u64).filter(|scale| *scale <= precision)?;
                Some(Self::Decimal { precision: precision as u32, scale: scale as u32 })
            }
            ("uuid", Kind::String | Kind::Fixed(_, 16)) => Some(Self::Uuid),
            ("date", Kind::Int) => moment(Clock::Date, NANOS_PER_DAY as i64),
            ("time-millis", Kind::Int) => moment(Clock::TimeOfDay, 1_000_000),
            ("time-micros", Kind::Long) => moment(Clock::TimeOfDay, 1_000),
            (name, Kind::Long) => {
                let (clock, name) = name.strip_prefix("local-").map_or((Clock::Utc, name), |name| (Clock::Local, name));
                match name {
                    "timestamp-millis" => moment(clock, 1_000_000),
                    "timestamp-micros" => moment(clock, 1_000),
                    "timestamp-nanos" => moment(clock, 1),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

impl Moment {
    /// `None` beyond the calendar's range.
    pub fn print(self, count: i64) -> Option<String> {
        let nanos = i128::from(count) * i128::from(self.unit_nanos);
        let seconds = i64::try_from(nanos / 1_000_000_000).ok()?;
        let civil = EPOCH.checked_add(SignedDuration::new(seconds, (nanos % 1_000_000_000) as i32)).ok()?;
        match self.clock {
            Clock::Date => Some(civil.date().to_string()),
            Clock::TimeOfDay => (0..NANOS_PER_DAY).contains(&nanos).then(|| civil.time().to_string()),
            Clock::Utc => Offset::UTC.to_timestamp(civil).ok().map(|instant| instant.to_string()),
            Clock::Local => Some(civil.to_string()),
        }
    }

    pub fn read(self, text: &str) -> Result<i64, Invalid> {
        let text = text.trim();
        let since_epoch = |civil: DateTime| civil.duration_since(EPOCH).as_nanos();
        // The parsers of local times would drop an offset in silence.
        let local = || text.parse::<DateTime>().ok().filter(|_| text.parse::<Timestamp>().is_err()).map(since_epoch);
        let (nanos, example) = match self.clock {
            Clock::Date => {
                (text.parse::<Date>().ok().filter(|_| text.contains('-')).and_then(|_| local()), "2024-12-31")
            }
            Clock::TimeOfDay => {
                let time = text.parse::<Time>().ok().filter(|_| text.contains(':') && !text.contains(['+', '-']));
                (time.map(|time| time.duration_since(Time::midnight()).as_nanos()), "23:59:00")
            }
            Clock::Utc => (text.parse::<Timestamp>().ok().map(Timestamp::as_nanosecond), "2024-12-31T23:59:00Z"),
            Clock::Local => (local().filter(|_| text.contains('-')), "2024-12-31T23:59:00"),
        };
        let nanos = nanos.ok_or_else(|| Invalid::new(format_args!("expected the form {example}, found {text:?}")))?;
        let unit = i128::from(self.unit_nanos);
        let count = i64::try_from(nanos / unit).ok().filter(|_| nanos % unit == 0);
        count.ok_or_else(|| Invalid::new(format_args!("{text:?} is more precise than the field, or out of its range")))
    }
}

pub fn check_decimal(bytes: &[u8], precision: u32) -> Result<(), Invalid> {
    // A byte holds less than two and a half digits, which settles most values.
    if bytes.len() * 5 <= precision as usize * 2 {
        return Ok(());
    }
    let fill = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
    let significant = &bytes[bytes.iter().take_while(|byte| **byte == fill).count()..];
    let fits = match 10_u128.checked_pow(precision) {
        Some(limit) if significant.len() < 16 => {
            let value = significant.iter().fold(i128::from(fill as i8), |value, byte| value << 8 | i128::from(*byte));
            value.unsigned_abs() < limit
        }
        _ => {
            significant.len() <= precision as usize
                && *BigInt::from_signed_bytes_be(bytes).magnitude() < num_bigint::BigUint::from(10_u8).pow(precision)
        }
    };
    if fits { Ok(()) } else { Err(Invalid::new(format_args!("the decimal has more than {precision} digits"))) }
}

pub fn print_decimal(bytes: &[u8], scale: u32) -> String {
    let (value, scale) = (BigInt::from_signed_bytes_be(bytes), scale as usize);
    let digits = format!("{:0>width$}", value.magnitude().to_string(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!(
        "{}{whole}{}{fraction}",
        if value.sign() == Sign::Minus { "-" } else { "" },
        if scale > 0 { "." } else { "" }
    )
}

/// `size` is that of a fixed.
pub fn read_decimal(text: &str, precision: u32, scale: u32, size: Option<u64>) -> Result<Vec<u8>, Invalid> {
    let Some(Input::Number(number)) = Input::of_cell(text) else {
        return Err(Invalid::new(format_args!("expected a decimal, found {text:?}")));
    };
    let unfit = || Invalid::new(format_args!("{text} does not fit {precision} digits with {scale} after the point"));
    let value: BigInt = scaled(&number, scale, precision).and_then(|digits| digits.parse().ok()).ok_or_else(unfit)?;
    let bytes = value.to_signed_bytes_be();
    let padding = size.map_or(Some(0), |size| size.checked_sub(bytes.len() as u64));
    let padding = padding.filter(|padding| *padding <= PRECISION_MAX).ok_or_else(unfit)?;
    Ok([vec![if value.sign() == Sign::Minus { 0xff } else { 0 }; padding as usize], bytes].concat())
}

pub fn read_uuid(text: &[u8]) -> Result<Uuid, Invalid> {
    Uuid::try_parse_ascii(text).map_err(|_| Invalid::new("the text is not a UUID"))
}

pub fn to_base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub fn from_base64(text: &str) -> Result<Vec<u8>, Invalid> {
    STANDARD.decode(text).map_err(|_| Invalid::new("expected bytes in base64"))
}
