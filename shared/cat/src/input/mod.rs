//! Reads a file as a stream of items, in memory that does not grow with the file.

mod cells;
mod csv;
mod dialect;
mod json;
#[cfg(test)]
mod tests;
mod text;

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use text::Text;

/// Twice what any broker takes as a record, which leaves room for base64.
const ITEM_BYTES_MAX: usize = 32 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One JSON value on each line
    #[value(alias = "ndjson", alias = "json-lines")]
    Jsonl,
    /// A JSON array, each of whose elements is a value
    Json,
    /// A table, each of whose rows becomes an object keyed by the header
    #[value(alias = "tsv")]
    Csv,
    /// Each line is a value
    #[value(alias = "text")]
    Lines,
}

impl Format {
    /// `None` for a name with no extension.
    pub fn of_file(path: &Path) -> Result<Option<Self>, String> {
        let Some(extension) = path.extension() else { return Ok(None) };
        Ok(Some(match extension.to_string_lossy().to_lowercase().as_str() {
            "jsonl" | "ndjson" => Self::Jsonl,
            "json" => Self::Json,
            "csv" | "tsv" | "tab" => Self::Csv,
            "txt" | "text" | "log" => Self::Lines,
            _ => {
                return Err(format!(
                    "the name {path:?} does not tell its format: give --format jsonl, json, csv or lines"
                ));
            }
        }))
    }
}

/// What the user has said of a file. The rest is worked out from its start.
#[derive(Default)]
pub struct Layout {
    pub format: Option<Format>,
    /// Whether input of no stated format has to be JSON.
    pub needs_json: bool,
    pub encoding: Option<String>,
    pub delimiter: Option<u8>,
    pub header_line: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    Json(String),
    /// A JSON object of strings, which a schema may give other types.
    Row(String),
    Line(Vec<u8>),
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Fault {
    pub line: u64,
    pub cause: String,
}

impl Fault {
    pub fn new(line: u64, cause: impl Display) -> Self {
        Self { line, cause: cause.to_string() }
    }
}

pub type Input = Box<dyn Read + Send>;

/// Each item with the line that it starts on. It must not be read past a fault.
pub struct Items(Source);

enum Source {
    Json(json::Values),
    Csv(Box<csv::Rows>),
    Lines(Text),
}

impl Items {
    pub fn open(input: Input, layout: &Layout) -> Result<Self, Fault> {
        let mut text = Text::open(input, layout.encoding.as_deref())?;
        let start = String::from_utf8_lossy(text.ahead()?).into_owned();
        let start = start.trim_start();
        let after_bracket = start.strip_prefix('[').map(|rest| rest.trim_start_matches([' ', '\t']));
        let spans_lines = after_bracket.is_some_and(|rest| rest.is_empty() || rest.starts_with(['\r', '\n']));
        let is_array = spans_lines || after_bracket.is_some_and(|rest| rest.starts_with('{') || layout.needs_json);
        let format = match layout.format {
            // No line of JSON Lines is a lone bracket.
            Some(Format::Jsonl) if spans_lines => Format::Json,
            Some(format) => format,
            None if is_array => Format::Json,
            None if start.starts_with('{') || layout.needs_json => Format::Jsonl,
            None => Format::Lines,
        };
        if format != Format::Csv && (layout.delimiter.is_some() || layout.header_line.is_some()) {
            return Err(Fault::new(1, "--delimiter and --header-line are for CSV: add --format csv"));
        }
        Ok(Self(match format {
            Format::Json | Format::Jsonl => Source::Json(json::Values::open(text, format == Format::Json)?),
            Format::Csv => Source::Csv(Box::new(csv::Rows::open(text, layout)?)),
            Format::Lines => Source::Lines(text),
        }))
    }

    fn read(&mut self) -> Result<Option<(u64, Item)>, Fault> {
        match &mut self.0 {
            Source::Json(values) => Ok(values.read()?.map(|(line, json)| (line, Item::Json(json)))),
            Source::Csv(rows) => Ok(rows.read()?.map(|(line, json)| (line, Item::Row(json)))),
            Source::Lines(text) => loop {
                match text.read_line()? {
                    Some((_, line)) if line.trim_ascii().is_empty() => {}
                    other => return Ok(other.map(|(number, line)| (number, Item::Line(line)))),
                }
            },
        }
    }
}

impl Iterator for Items {
    type Item = Result<(u64, Item), Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
