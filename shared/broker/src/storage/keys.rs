//! Keys within one tenant, and how users' text gets into them.

use std::fmt::Write;

use sha2::{Digest, Sha256};
use wadi_envelope::Watch;
use wadi_store::Version;

/// Fits one segment of a blob name, and leaves room in a key for a tenant, a kind and a few numbers.
const TEXT_BYTES_MAX: usize = 250;
const HASHED_PREFIX_BYTES: usize = 64;
const WATCH_SEPARATOR: char = '|';

/// Build both halves from fixed words, numbers and [`key_text`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ItemKey {
    pub partition: String,
    pub sort: String,
}

impl ItemKey {
    pub fn new(partition: impl Into<String>, sort: impl Into<String>) -> Self {
        Self { partition: partition.into(), sort: sort.into() }
    }

    /// `None` for an absent item.
    pub fn watch(&self, version: Option<Version>) -> Watch {
        let key = format!("{}{WATCH_SEPARATOR}{}", self.partition, self.sort);
        Watch { key, version: version.map_or(0, |version| version.0) }
    }

    pub fn of_watch(watch: &Watch) -> Option<Self> {
        watch.key.split_once(WATCH_SEPARATOR).map(|(partition, sort)| Self::new(partition, sort))
    }
}

/// A client's name for something, as one segment of a key or blob name. Different texts give different segments, and
/// none is empty, long, a path or a separator. A long text is hashed, so keep the name in the item as well.
pub fn key_text(text: &str) -> String {
    let mut escaped = String::new();
    for (index, byte) in text.bytes().enumerate().take(TEXT_BYTES_MAX + 1) {
        if byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_' || (byte == b'.' && index > 0) {
            escaped.push(char::from(byte));
        } else {
            let _ = write!(escaped, "={byte:02x}");
        }
    }
    if escaped.is_empty() || escaped.len() > TEXT_BYTES_MAX {
        escaped.truncate(HASHED_PREFIX_BYTES);
        let _ = write!(escaped, "=={:x}", Sha256::digest(text));
    }
    escaped
}

/// A time or an offset, as text that sorts as the number does. Negative numbers count as zero.
pub fn key_number(number: i64) -> String {
    format!("{:016x}", number.max(0))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn awkward_names_stay_apart_and_stay_one_segment() {
        let long = "x".repeat(30_000);
        let longer = format!("{long}y");
        let names = ["", ".", "..", "../a", "a/b", "a=2fb", "a|b", "é", "e\u{301}", "a\0", "A", "a", &long, &longer];

        let segments: BTreeSet<String> = names.iter().map(|name| key_text(name)).collect();

        assert_eq!(segments.len(), names.len());
        for segment in segments {
            assert!((1..=TEXT_BYTES_MAX).contains(&segment.len()));
            assert!(!segment.starts_with('.') && !segment.contains(['/', '|', '\0']), "{segment}");
        }
    }
}
