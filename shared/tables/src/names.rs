//! The names of folders, files and properties.

use std::collections::BTreeMap;

use crate::{Error, Source, Span, TableName};

const FILE_PREFIX: &str = "wadi-";
const OFFSET_PREFIX: &str = "wadi.offset.";
/// Of a file's name on most file systems.
const PART_BYTES_MAX: usize = 255;

/// `NAMESPACE/NAME/`. A topic's name stays as it is. In other text, `~XX` stands for each unusual byte.
pub fn folder(table: &TableName) -> Result<String, Error> {
    let escaped = |text: &String| {
        let is_dots = matches!(text.as_str(), "." | "..");
        let escape = |byte: u8| match !is_dots && (byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
            true => char::from(byte).to_string(),
            false => format!("~{byte:02X}"),
        };
        let part: String = text.bytes().map(escape).collect();
        (1..=PART_BYTES_MAX).contains(&part.len()).then(|| part + "/")
    };
    let folder: Option<String> = [&table.namespace, &table.name].into_iter().map(escaped).collect();
    folder.ok_or_else(|| Error::Refused(format!("{table} can't name a table: each part takes 1 to 255 bytes")))
}

/// What the name of one of Wadi's files says: `wadi-VERSION-RANDOM[-TOPIC-PARTITION-FIRST-END]`.
pub struct FileName {
    /// Only the commit that follows this version of the table can add the file.
    pub version: i64,
    pub span: Option<Span>,
}

impl FileName {
    pub fn stem(&self, random: u64) -> String {
        let span = self.span.as_ref().map(|Span { source, offsets }| {
            let topic = u128::from_be_bytes(source.topic_id);
            format!("-{topic:032x}-{}-{}-{}", source.partition, offsets.start, offsets.end)
        });
        format!("{FILE_PREFIX}{:010}-{random:016x}{}", self.version, span.unwrap_or_default())
    }

    /// None for another program's file.
    pub fn of(path: &str) -> Option<Self> {
        let parts: Vec<_> = stem_of(path).strip_prefix(FILE_PREFIX)?.split('-').collect();
        let (version, random, span) = match parts[..] {
            [version, random] => (version, random, None),
            [version, random, topic, partition, start, end] => {
                let offsets = start.parse().ok()?..end.parse().ok()?;
                (version, random, Some(Span { source: source(topic, partition)?, offsets }))
            }
            _ => return None,
        };
        (random.len() == 16).then_some(Self { version: version.parse().ok()?, span })
    }
}

/// The folder, with its `/`, and the name.
pub fn split(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// The same for a file and for its hidden forms, such as `.STEM.staged`.
pub fn stem_of(path: &str) -> &str {
    split(path).1.trim_start_matches('.').split('.').next().unwrap_or_default()
}

/// What the collector knows a file by. It leaves out the folder, which engines spell in several ways.
pub fn identity(path: &str) -> &str {
    if FileName::of(path).is_some() { stem_of(path) } else { split(path).1 }
}

fn source(topic: &str, partition: &str) -> Option<Source> {
    Some(Source { topic_id: u128::from_str_radix(topic, 16).ok()?.to_be_bytes(), partition: partition.parse().ok()? })
}

/// An Iceberg property, or the application of a Delta `txn`.
pub fn offset_key(source: Source) -> String {
    format!("{OFFSET_PREFIX}{:032x}.{}", u128::from_be_bytes(source.topic_id), source.partition)
}

/// Picks Wadi's keys out of all. One that can't be read is the error, for passing over it would write records twice.
pub fn offsets<'a>(all: impl Iterator<Item = (&'a String, Option<i64>)>) -> Result<BTreeMap<Source, i64>, String> {
    let read = |(key, offset): (&String, Option<i64>)| {
        let source = key.strip_prefix(OFFSET_PREFIX)?.split_once('.').and_then(|(topic, number)| source(topic, number));
        Some(source.zip(offset).ok_or_else(|| format!("has a damaged offset, {key:?}")))
    };
    all.filter_map(read).collect()
}
