//! A JSON record's hints are its text, with steps in place of the values that columns hold.
//!
//! One producer's records share a few such templates, whatever its spacing and order, so Parquet's dictionary stores
//! each once. A value that is spelt in an unusual way stays in the template. Steps are bytes that JSON never has.

use std::io::Write;

use wadi_schema::inside::Reader;

use crate::calendar::{civil_of, date_of};
use crate::cell::Cell;

/// Go to the child whose position follows.
pub const ENTER: u8 = 1;
/// Go to the child after the one that was last entered this way.
pub const ENTER_NEXT: u8 = 2;
pub const LEAVE: u8 = 3;
/// Print the cell as JSON. A whole double has no `.0`.
pub const PRINT: u8 = 4;
/// Print a string with all but ASCII escaped, as Python does.
pub const PRINT_ASCII: u8 = 5;
/// The cell is JSON text.
pub const PRINT_VERBATIM: u8 = 6;
pub const PRINT_DATE: u8 = 7;
/// Print a quote and a local time. The digits of its fraction and its offset in minutes follow.
pub const PRINT_TIME: u8 = 8;
pub const FRACTION_DIGITS_MAX: usize = 6;

pub fn encode(root: &Cell<'_>, template: &mut Reader<'_>, out: &mut Vec<u8>) -> Option<()> {
    // Each cell that was entered, and the position of its next child.
    let mut path = vec![(root, 0)];
    while let Ok([byte]) = template.array() {
        let (cell, next) = path.last_mut()?;
        let cell = *cell;
        let position = match byte {
            ENTER => usize::try_from(template.signed().ok()?).ok()?,
            ENTER_NEXT => std::mem::replace(next, *next + 1),
            other => {
                match other {
                    LEAVE => drop(path.pop()),
                    PRINT..=PRINT_TIME => print(other, template, cell, out)?,
                    text => out.push(text),
                }
                continue;
            }
        };
        path.push((cell.children().get(position)?, 0));
    }
    Some(())
}

pub fn print(step: u8, arguments: &mut Reader<'_>, cell: &Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (step, cell) {
        (PRINT, Cell::Bool(value)) => write!(out, "{value}").ok(),
        (PRINT, Cell::Int(value)) => write!(out, "{value}").ok(),
        (PRINT, Cell::Float(value)) => write!(out, "{value}").ok(),
        (PRINT, Cell::Text(text)) => serde_json::to_writer(out, &**text).ok(),
        (PRINT_ASCII, Cell::Text(text)) => {
            let quoted = serde_json::to_string(&**text).ok()?;
            quoted.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => out.write_all(&[byte]).ok(),
                _ => write!(out, "\\u{unit:04x}").ok(),
            })
        }
        (PRINT_VERBATIM, Cell::Text(text)) => out.write_all(text.as_bytes()).ok(),
        (PRINT_DATE, Cell::Int(days)) => write!(out, "\"{}\"", date_of(*days)?).ok(),
        (PRINT_TIME, Cell::Int(micros)) => {
            let digits = usize::try_from(arguments.signed().ok()?).ok()?;
            let local = civil_of(micros.checked_add(arguments.signed().ok()?.checked_mul(60_000_000)?)?)?;
            let (hour, minute, second) = (local.hour(), local.minute(), local.second());
            let fraction = format!(".{:06}", local.subsec_nanosecond() / 1000);
            let fraction = if digits == 0 { "" } else { fraction.get(..=digits)? };
            write!(out, "\"{}T{hour:02}:{minute:02}:{second:02}{fraction}", local.date()).ok()
        }
        _ => None,
    }
}
