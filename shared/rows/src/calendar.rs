//! Dates and instants as counts since 1970, and as RFC 3339 text.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const SECONDS_PER_DAY: i64 = 86_400;
const YEAR_1_MS: i64 = -62_135_596_800_000;
const YEAR_10_000_MS: i64 = 253_402_300_800_000;

/// What `kafka_timestamp` shows for a record's timestamp. Many readers fail on years outside 1 to 9999.
pub fn column_timestamp(timestamp_ms: i64) -> i64 {
    timestamp_ms.clamp(YEAR_1_MS, YEAR_10_000_MS - 1)
}

pub fn days_of(date: Date) -> i64 {
    date.to_datetime(Time::midnight()).duration_since(EPOCH).as_secs() / SECONDS_PER_DAY
}

pub fn date_of(days: i64) -> Option<Date> {
    civil_of(days.checked_mul(SECONDS_PER_DAY * 1_000_000)?).map(DateTime::date)
}

pub fn civil_of(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

pub fn parse_days(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text.len() == "2024-12-31".len()).map(days_of)
}

pub struct Instant {
    pub micros: i64,
    pub offset_minutes: i64,
    /// As written.
    pub fraction_digits: usize,
    /// It has nanoseconds, or is a leap second.
    pub is_rounded: bool,
}

pub fn parse_instant(text: &str) -> Option<Instant> {
    let (local, offset_minutes) = match text.strip_suffix(['Z', 'z']) {
        Some(local) => (local, 0),
        None => {
            let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
            let (hours, minutes) = offset.strip_prefix(['+', '-'])?.split_once(':')?;
            let minutes = i64::from(hours.parse::<u8>().ok()?) * 60 + i64::from(minutes.parse::<u8>().ok()?);
            (local, if offset.starts_with('-') { -minutes } else { minutes })
        }
    };
    let fraction = match local.get("2024-12-31T23:59:00".len()..)? {
        "" => "",
        rest => rest.strip_prefix('.').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?,
    };
    // The parser also takes shorter times, and would drop a second offset.
    let second = local.get("2024-12-31T23:59".len().."2024-12-31T23:59:00".len())?.strip_prefix(':')?;
    local.get("2024-12-31T23".len()..)?.strip_prefix(':')?;
    let nanos = local.parse::<DateTime>().ok()?.duration_since(EPOCH).as_nanos();
    let micros = i64::try_from(nanos.div_euclid(1000)).ok()? - offset_minutes * 60_000_000;
    let is_rounded = nanos % 1000 != 0 || second == "60";
    Some(Instant { micros, offset_minutes, fraction_digits: fraction.len(), is_rounded })
}
