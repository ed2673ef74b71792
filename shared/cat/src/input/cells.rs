//! From lines to rows of cells, once the delimiter is chosen.

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};

use super::Fault;
use super::text::{check_size, utf8};

pub type Line = (u64, String);

pub struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    pub fn filled(&self) -> impl Iterator<Item = usize> {
        self.cells.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()).map(|(column, _)| column)
    }

    pub fn is_blank(&self) -> bool {
        self.filled().next().is_none()
    }
}

/// Splits lines into cells, a field at a time. Read a row at a time, a stray quote would swallow rows unnoticed.
pub struct Splitter {
    fields: csv_core::Reader,
    delimiter: u8,
    /// Whether a space after a delimiter is layout, and not part of the cell.
    is_padded: bool,
}

impl Splitter {
    pub fn new(delimiter: u8, is_padded: bool) -> Self {
        let fields = ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
        Self { fields, delimiter, is_padded }
    }

    pub fn read_row(&mut self, lines: &mut dyn FnMut() -> Result<Option<Line>, Fault>) -> Result<Option<Row>, Fault> {
        let Some((line, mut text)) = lines()? else { return Ok(None) };
        let mut row = Row { line, cells: Vec::new() };
        if text.trim().is_empty() {
            return Ok(Some(row));
        }
        text.push('\n');
        let (mut start, mut at, mut cell, mut output) = (0, 0, Vec::new(), [0; 256]);
        loop {
            if at == start && self.is_padded {
                start += text.as_bytes()[at..].iter().take_while(|byte| **byte == b' ').count();
                at = start;
            }
            let (result, read, written) = self.fields.read_field(&text.as_bytes()[at..], &mut output);
            at += read;
            cell.extend(&output[..written]);
            match result {
                ReadFieldResult::Field { record_end } => {
                    row.cells.push(self.finish(line, &text[start..at - 1], std::mem::take(&mut cell))?);
                    start = at;
                    if record_end {
                        return Ok(Some(row));
                    }
                }
                _ if at < text.len() => {}
                _ => {
                    let (_, more) = lines()?.ok_or_else(|| Fault::new(line, "a quote is opened and never closed"))?;
                    text.extend([&more, "\n"]);
                    check_size(line, text.len())?;
                }
            }
        }
    }

    fn finish(&self, line: u64, written: &str, cell: Vec<u8>) -> Result<String, Fault> {
        let cell = utf8(line, cell)?;
        if !written.starts_with('"') {
            return Ok(cell);
        }
        let closed = written.trim_end_matches(' ');
        let content = &cell[..cell.len().saturating_sub(written.len() - closed.len())];
        if closed.len() < 2
            || closed.strip_suffix('"').map(|it| it[1..].replace("\"\"", "\"")).as_deref() != Some(content)
        {
            let delimiter = char::from(self.delimiter);
            return Err(Fault::new(
                line,
                format!("a quoted cell has text between its closing quote and the {delimiter:?}"),
            ));
        }
        Ok(content.to_owned())
    }
}
