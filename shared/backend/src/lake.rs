//! From the lake's flags to its options. A flag that would have no effect is refused.

use wadi_broker::lake::{LakeCatalog, LakeFormat, LakeOptions};
use wadi_startup::{LakeFlags, unless_empty};

const INTERVALS_MS: std::ops::RangeInclusive<i64> = 10..=86_400_000;
const NAMESPACE_BYTES_MAX: usize = 128;

pub fn lake_options(flags: &LakeFlags) -> Result<Option<LakeOptions>, String> {
    let others = [
        ("--lake-format", &flags.lake_format),
        ("--lake-interval", &flags.lake_interval),
        ("--iceberg-catalog", &flags.iceberg_catalog),
        ("--iceberg-namespace", &flags.iceberg_namespace),
    ];
    let Some(url) = unless_empty(&flags.data_lake) else {
        return match others.iter().find(|(_, value)| unless_empty(value).is_some()) {
            Some((flag, _)) => Err(format!("{flag} has no effect without a lake: add --data-lake")),
            None => Ok(None),
        };
    };
    if !["file://", "s3://"].iter().any(|scheme| url.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty())) {
        return Err(format!("--data-lake {url:?} is neither file://DIR nor s3://BUCKET/PREFIX"));
    }
    let mut options = LakeOptions::new(url);
    options.format = match unless_empty(&flags.lake_format) {
        None | Some("iceberg") => LakeFormat::Iceberg,
        Some("delta") => LakeFormat::Delta,
        Some("parquet") => LakeFormat::Parquet,
        Some(other) => return Err(format!("--lake-format {other:?} is not one of iceberg, delta and parquet")),
    };
    if let Some((flag, _)) = others[2..].iter().find(|(_, value)| unless_empty(value).is_some())
        && options.format != LakeFormat::Iceberg
    {
        return Err(format!("{flag} has no effect unless --lake-format is iceberg: leave it out"));
    }
    if let Some(text) = unless_empty(&flags.lake_interval) {
        let wrong = || format!("--lake-interval {text:?} is not a time from 10ms to 24h, such as 500ms, 60s or 5m");
        options.interval_ms = milliseconds(text).filter(|ms| INTERVALS_MS.contains(ms)).ok_or_else(wrong)?;
    }
    if let Some(text) = unless_empty(&flags.iceberg_catalog) {
        options.catalog = catalog(text)?;
    }
    if let Some(name) = unless_empty(&flags.iceberg_namespace) {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_plain || name.len() > NAMESPACE_BYTES_MAX {
            let rule = format!("up to {NAMESPACE_BYTES_MAX} of a-z, 0-9 and _");
            return Err(format!("--iceberg-namespace {name:?} is not a name that every catalog takes: use {rule}"));
        }
        options.namespace = name.to_owned();
    }
    Ok(Some(options))
}

/// A bare number is of seconds.
fn milliseconds(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units = [("ms", 1), ("", 1_000), ("s", 1_000), ("m", 60_000), ("h", 3_600_000)];
    number.parse::<i64>().ok()?.checked_mul(units.iter().find(|(name, _)| *name == unit)?.1)
}

/// The error does not repeat the text, which may hold a credential.
fn catalog(text: &str) -> Result<LakeCatalog, String> {
    match text.split_once("://").unwrap_or((text, "")) {
        ("glue", id) => Ok(LakeCatalog::Glue(Some(id.to_owned()).filter(|id| !id.is_empty()))),
        ("http" | "https", rest) if !rest.is_empty() => Ok(LakeCatalog::Rest(text.to_owned())),
        _ => Err("--iceberg-catalog is not an http:// or https:// URL, nor glue or glue://CATALOG_ID".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn options(line: &str) -> Result<Option<LakeOptions>, String> {
        let command = LakeFlags::augment_args(Command::new("test")).mut_args(|flag| flag.env(None));
        let matches = command.get_matches_from(["test"].into_iter().chain(line.split_whitespace()));
        lake_options(&LakeFlags::from_arg_matches(&matches).unwrap())
    }

    #[test]
    fn flags_become_options_and_empty_ones_are_not_given() {
        let glue = options("--data-lake s3://b/p --lake-interval 5m --iceberg-catalog glue").unwrap().unwrap();

        assert_eq!((glue.interval_ms, glue.catalog), (300_000, LakeCatalog::Glue(None)));
        assert_eq!(options("--data-lake file://lake --lake-format="), Ok(Some(LakeOptions::new("file://lake"))));
        assert_eq!(options("--data-lake= --lake-interval="), Ok(None));
    }

    #[test]
    fn a_flag_that_is_wrong_or_has_no_effect_is_refused_by_name() {
        for (line, flag) in [
            ("--lake-format delta", "--lake-format"),
            ("--data-lake lake", "--data-lake"),
            ("--data-lake file://l --lake-format hudi", "--lake-format"),
            ("--data-lake file://l --lake-interval 0s", "--lake-interval"),
            ("--data-lake file://l --lake-interval 9999999999999999h", "--lake-interval"),
            ("--data-lake file://l --lake-format delta --iceberg-catalog glue", "--iceberg-catalog"),
            ("--data-lake file://l --iceberg-catalog hive://h", "--iceberg-catalog"),
            ("--data-lake file://l --iceberg-namespace ../up", "--iceberg-namespace"),
        ] {
            assert!(options(line).unwrap_err().starts_with(flag), "{line}");
        }
    }
}
