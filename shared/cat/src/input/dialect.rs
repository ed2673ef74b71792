//! Works out a table's delimiter and header from its first lines, and says so when they leave it in doubt.

use std::collections::{BTreeMap, BTreeSet};

use super::cells::{Line, Row, Splitter};
use super::{Fault, Layout};

pub const SAMPLE_LINES: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// The sample as one delimiter splits it.
struct Reading {
    delimiter: u8,
    is_padded: bool,
    /// Blank ones too.
    rows: Vec<Row>,
    /// The commonest number of cells, and how many rows have it.
    width: usize,
    agreeing: usize,
}

/// A splitter, and the header's line.
pub fn find(sample: &mut Vec<Line>, layout: &Layout) -> Result<(Splitter, u64), Fault> {
    let declared = take_declaration(sample);
    let reading = match layout.delimiter.or(declared) {
        Some(delimiter) => Reading::of(sample, delimiter),
        None => best_reading(sample)?,
    };
    let header_line = layout.header_line.map_or_else(|| reading.header_line(), Ok)?;
    Ok((Splitter::new(reading.delimiter, reading.is_padded), header_line))
}

/// Excel's `sep=;` line.
fn take_declaration(sample: &mut Vec<Line>) -> Option<u8> {
    let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] = *sample.first()?.1.trim_matches('"').as_bytes()
    else {
        return None;
    };
    sample.remove(0);
    Some(delimiter)
}

fn best_reading(sample: &[Line]) -> Result<Reading, Fault> {
    let readings = DELIMITERS.iter().map(|delimiter| Reading::of(sample, *delimiter));
    let mut tables: Vec<Reading> = readings.filter(|reading| reading.width > 1).collect();
    tables.sort_by_key(Reading::score);
    match (tables.pop(), tables.pop()) {
        (Some(best), Some(second)) if best.score() == second.score() => {
            let [one, other] = [best.delimiter, second.delimiter].map(char::from);
            Err(Fault::new(sample[0].0, format!("cells could be divided by {one:?} or by {other:?}: give --delimiter")))
        }
        (best, _) => Ok(best.unwrap_or_else(|| Reading::of(sample, b','))),
    }
}

impl Reading {
    fn of(sample: &[Line], delimiter: u8) -> Self {
        // A header has no reason to start every name with a space, so then the spaces are layout.
        // Of the next line less is asked, since it may have empty cells, or delimiters in quotes.
        let is_spaced = |cell: &str| cell.starts_with(' ');
        let divided = sample.iter().filter(|(_, line)| line.as_bytes().contains(&delimiter));
        let mut divided = divided.map(|(_, line)| line.split(char::from(delimiter)).skip(1));
        let is_padded = divided.next().is_some_and(|mut cells| cells.all(is_spaced))
            && divided.next().is_none_or(|mut cells| cells.any(is_spaced));

        let (mut splitter, mut lines) = (Splitter::new(delimiter, is_padded), sample.iter().cloned());
        let rows: Vec<Row> = std::iter::from_fn(|| splitter.read_row(&mut || Ok(lines.next())).ok()?).collect();
        let mut counts = BTreeMap::<usize, usize>::new();
        for row in rows.iter().filter(|row| !row.is_blank()) {
            *counts.entry(row.cells.len()).or_default() += 1;
        }
        // Titles may outnumber the rows of a short table, so lone cells that come before it do not count.
        let last_is_wide = rows.iter().rfind(|row| !row.is_blank()).is_some_and(|row| row.cells.len() > 1);
        if last_is_wide && counts.iter().any(|(width, count)| *width > 1 && *count > 1) {
            counts.remove(&1);
        }
        let (width, agreeing) = counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or_default();
        Self { delimiter, is_padded, rows, width, agreeing }
    }

    fn score(&self) -> (usize, usize) {
        (self.agreeing, self.width)
    }

    /// The first row that names every column in use. What comes before it must look like a title or a note.
    fn header_line(&self) -> Result<u64, Fault> {
        let typical = self.rows.iter().filter(|row| row.cells.len() == self.width);
        let in_use: BTreeSet<usize> = typical.flat_map(Row::filled).collect();
        let is_full = |row: &Row| {
            let filled: BTreeSet<usize> = row.filled().collect();
            filled.len() >= in_use.len().min(2) && in_use.difference(&filled).all(|column| *column == 0)
        };
        let Some(place) = self.rows.iter().position(|row| !row.is_blank() && is_full(row) && !self.is_note(row)) else {
            return Ok(self.rows.iter().find(|row| !row.is_blank()).map_or(0, |row| row.line));
        };
        let (above, header) = (&self.rows[..place], &self.rows[place]);
        let mut adjoining = above.iter().rev().take_while(|row| !row.is_blank());
        if let Some(rival) = adjoining.find(|row| row.filled().count() > 1 && !self.is_note(row)) {
            let doubt = format!("the header could be this line or line {}, which has more cells", header.line);
            return Err(Fault::new(rival.line, format!("{doubt}: give --header-line")));
        }
        let is_number = |column: usize| header.cells[column].trim().bytes().all(|it| b"0123456789.-".contains(&it));
        if header.filled().all(is_number) {
            let doubt = "this looks like data, and not like a header that names the columns";
            return Err(Fault::new(header.line, format!("{doubt}: add one, or give --header-line")));
        }
        if let Some(first) = above.iter().find(|row| !row.is_blank()) {
            tracing::warn!(
                "line {} is taken for the header, and the text from line {} for a title",
                header.line,
                first.line
            );
        }
        Ok(header.line)
    }

    fn is_note(&self, row: &Row) -> bool {
        row.cells.first().is_some_and(|cell| cell.starts_with("# ")) && row.cells.len() != self.width
    }
}
