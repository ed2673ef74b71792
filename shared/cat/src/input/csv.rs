//! The rows of a table, as JSON objects.

use std::collections::{BTreeSet, VecDeque};

use super::cells::{Line, Row, Splitter};
use super::dialect::{self, SAMPLE_LINES};
use super::text::{Text, utf8};
use super::{Fault, Layout};
use crate::json_text::quoted;

pub struct Rows {
    text: Text,
    sample: VecDeque<Line>,
    /// What ended the sample early. It is reported in its turn, after the rows before it.
    fault: Option<Fault>,
    splitter: Splitter,
    names: Vec<String>,
}

impl Rows {
    pub fn open(mut text: Text, layout: &Layout) -> Result<Self, Fault> {
        let (mut sample, mut fault, mut bytes) = (Vec::new(), None, 0);
        let lines_max = if layout.delimiter.and(layout.header_line).is_some() { 1 } else { SAMPLE_LINES };
        while sample.len() < lines_max && bytes < super::ITEM_BYTES_MAX && fault.is_none() {
            match read_line(&mut text) {
                Ok(Some((number, _))) if Some(number) < layout.header_line => {}
                Ok(Some((_, line))) if sample.is_empty() && line.trim().is_empty() => {}
                Ok(Some(line)) => {
                    bytes += line.1.len();
                    sample.push(line);
                }
                Ok(None) => break,
                Err(found) => fault = Some(found),
            }
        }
        let (splitter, header_line) = dialect::find(&mut sample, layout)?;
        sample.retain(|(number, _)| *number >= header_line);
        let mut rows = Self { text, sample: sample.into(), fault, splitter, names: Vec::new() };
        if let Some(header) = rows.read_row()? {
            rows.names = names(&header)?;
        }
        Ok(rows)
    }

    fn read_row(&mut self) -> Result<Option<Row>, Fault> {
        self.splitter.read_row(&mut || match self.sample.pop_front() {
            Some(line) => Ok(Some(line)),
            None => self.fault.take().map_or_else(|| read_line(&mut self.text), Err),
        })
    }

    pub fn read(&mut self) -> Result<Option<(u64, String)>, Fault> {
        while let Some(row) = self.read_row()? {
            // Files that were joined end to end repeat their header.
            let repeats_header = self.names.len() > 1 && row.cells.iter().map(|cell| name(cell)).eq(&self.names);
            if !row.is_blank() && !repeats_header {
                if row.cells[0].trim().eq_ignore_ascii_case("total") && row.filled().count() < self.names.len() {
                    tracing::warn!("line {} looks like a row of totals, and is sent like any other", row.line);
                }
                return self.object(&row).map(|json| Some((row.line, json)));
            }
        }
        Ok(None)
    }

    fn object(&self, row: &Row) -> Result<String, Fault> {
        let (found, wanted) = (row.cells.len(), self.names.len());
        if found < wanted || row.filled().last() >= Some(wanted) {
            return Err(Fault::new(row.line, format!("the row has {found} cells, but the header has {wanted}")));
        }
        if let Some(column) = row.filled().find(|column| *column > 0 && self.names[*column].is_empty()) {
            return Err(Fault::new(row.line, format!("column {} has a value, but no name in the header", column + 1)));
        }
        // The first column may have no name, as a data frame's index has none.
        let kept = self.names.iter().zip(&row.cells).filter(|(name, cell)| !name.is_empty() || !cell.trim().is_empty());
        let fields = kept.map(|(name, cell)| format!("{}:{}", quoted(name), quoted(cell)));
        Ok(format!("{{{}}}", fields.collect::<Vec<_>>().join(",")))
    }
}

fn read_line(text: &mut Text) -> Result<Option<Line>, Fault> {
    text.read_line()?.map(|(number, bytes)| Ok((number, utf8(number, bytes)?))).transpose()
}

fn name(cell: &str) -> &str {
    cell.trim_start_matches('\u{feff}').trim()
}

/// Up to the last column that has a name.
fn names(header: &Row) -> Result<Vec<String>, Fault> {
    let cells = header.cells.iter().take(header.filled().last().map_or(0, |last| last + 1));
    let names: Vec<String> = cells.map(|cell| name(cell).to_owned()).collect();
    let mut seen = BTreeSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        Some(name) => Err(Fault::new(header.line, format!("the header names two columns {name:?}"))),
        None => Ok(names),
    }
}
