//! JSON text as cells, and as the template that gives the text back.

use std::collections::HashMap;

use wadi_schema::Invalid;
use wadi_schema::inside::{Reader, scaled, write_signed};

use super::template::{
    ENTER, ENTER_NEXT, FRACTION_DIGITS_MAX, LEAVE, PRINT, PRINT_ASCII, PRINT_DATE, PRINT_TIME, PRINT_VERBATIM, print,
};
use super::{Plan, scan};
use crate::calendar::{parse_days, parse_instant};
use crate::cell::{Cell, has_digits_of};
use crate::codec::Decoding;

/// A double keeps this many digits of any number.
const DOUBLE_DIGITS: usize = 15;

/// `None` if the value does not fit its plan.
type Fitted<'a> = Result<Option<Cell<'a>>, Invalid>;

pub fn decode<'a>(plan: &Plan, data: &'a [u8], decoding: &mut Decoding) -> Fitted<'a> {
    let token = std::str::from_utf8(data.trim_ascii()).map_err(Invalid::new)?;
    if matches!(plan, Plan::Any) || token == "null" {
        return Ok(None);
    }
    let mut decoder = Decoder { data, copied: 0, decoding, printed: Vec::new() };
    let cell = decoder.cell(plan, token)?;
    if decoder.decoding.wants_hints {
        decoder.copy_until(data.len());
    }
    Ok(cell)
}

struct Decoder<'a, 'b> {
    data: &'a [u8],
    /// How much of the data the template accounts for.
    copied: usize,
    decoding: &'b mut Decoding,
    printed: Vec<u8>,
}

impl<'a> Decoder<'a, '_> {
    fn copy_until(&mut self, end: usize) {
        self.decoding.hints.extend_from_slice(&self.data[self.copied..end]);
        self.copied = end;
    }

    /// Puts a step in place of as much of the token as it prints. False if the token starts otherwise.
    fn replace(&mut self, token: &str, step: u8, arguments: &[u8], cell: &Cell<'_>) -> bool {
        if !self.decoding.wants_hints {
            return true;
        }
        self.printed.clear();
        let is_printed = print(step, &mut Reader(arguments), cell, &mut self.printed).is_some();
        if !is_printed || !token.as_bytes().starts_with(&self.printed) {
            return false;
        }
        self.copy_until(token.as_ptr().addr() - self.data.as_ptr().addr());
        self.copied += self.printed.len();
        self.decoding.hints.push(step);
        self.decoding.hints.extend_from_slice(arguments);
        true
    }

    /// Reads a child: the one at `position`, or the next. A child that does not fit leaves no trace in the template.
    fn child(&mut self, position: Option<usize>, read: impl FnOnce(&mut Self) -> Fitted<'a>) -> Fitted<'a> {
        let before = (self.decoding.hints.len(), self.copied);
        match position {
            Some(position) => {
                self.decoding.hints.push(ENTER);
                self.decoding.hint(position as i64);
            }
            None => self.decoding.hints.push(ENTER_NEXT),
        }
        let cell = read(self)?;
        if cell.is_some() {
            self.decoding.hints.push(LEAVE);
        } else {
            self.decoding.hints.truncate(before.0);
            self.copied = before.1;
        }
        Ok(cell)
    }

    fn cell(&mut self, plan: &Plan, token: &'a str) -> Fitted<'a> {
        match (plan, token.as_bytes().first()) {
            (_, Some(b'n')) => Ok(Some(Cell::Null)),
            (Plan::Object { positions, properties }, Some(b'{')) => self.object(positions, properties, token),
            (Plan::List(item), Some(b'[')) => {
                let items = scan::items(token).map(|token| {
                    self.decoding.budget.spend(1)?;
                    self.child(None, |this| this.cell(item, token))
                });
                Ok(items.collect::<Result<Option<Vec<_>>, _>>()?.map(Cell::List))
            }
            (Plan::Map(value), Some(b'{')) => {
                let entries =
                    scan::members(token).map(|(name, token)| self.entry(None, name, |this| this.cell(value, token)));
                Ok(entries.collect::<Result<Option<Vec<_>>, _>>()?.map(Cell::map))
            }
            (Plan::Any, Some(b'-' | b'0'..=b'9')) => {
                // An erasure compares this column as text, and would miss `42.0` when it is given `42`.
                self.decoding.shown_in_part(token.contains(['.', 'e', 'E']) && whole(token).is_some());
                Ok(self.scalar(plan, token))
            }
            _ => Ok(self.scalar(plan, token)),
        }
    }

    fn scalar(&mut self, plan: &Plan, token: &'a str) -> Option<Cell<'a>> {
        let is_number = token.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let mut arguments = Vec::new();
        let (step, cell) = match plan {
            Plan::Any => (PRINT_VERBATIM, Cell::text(token)),
            Plan::Bool => (PRINT, Cell::Bool(token.parse().ok()?)),
            Plan::Long if is_number => (PRINT, Cell::Int(token.parse().ok().or_else(|| whole(token))?)),
            Plan::Double if is_number => {
                let number = token.parse::<f64>().ok().filter(|number| number.is_finite())?;
                let is_short = token.len() <= DOUBLE_DIGITS && !token.contains(['e', 'E']);
                self.decoding.shown_in_part(!is_short && !has_digits_of(number, token));
                (PRINT, Cell::Float(number))
            }
            Plan::Text => (PRINT, Cell::Text(scan::string(token)?)),
            Plan::Date => (PRINT_DATE, Cell::Int(parse_days(&scan::string(token)?)?)),
            Plan::Timestamp => {
                let instant = parse_instant(&scan::string(token)?)?;
                self.decoding.shown_in_part(instant.is_rounded || instant.offset_minutes != 0);
                write_signed(instant.fraction_digits.min(FRACTION_DIGITS_MAX) as i64, &mut arguments);
                write_signed(instant.offset_minutes, &mut arguments);
                (PRINT_TIME, Cell::Int(instant.micros))
            }
            _ => return None,
        };
        if !self.replace(token, step, &arguments, &cell) && matches!(plan, Plan::Text) {
            self.replace(token, PRINT_ASCII, &[], &cell);
        }
        Some(cell)
    }

    fn entry(
        &mut self,
        position: Option<usize>,
        name: &'a str,
        value: impl FnOnce(&mut Self) -> Fitted<'a>,
    ) -> Fitted<'a> {
        self.decoding.budget.spend(2)?;
        self.child(position, |this| {
            let Some(key) = this.child(None, |this| Ok(this.scalar(&Plan::Text, name)))? else { return Ok(None) };
            Ok(this.child(None, value)?.map(|value| Cell::Struct(vec![key, value])))
        })
    }

    fn object(&mut self, positions: &HashMap<String, usize>, properties: &[Plan], token: &'a str) -> Fitted<'a> {
        self.decoding.budget.spend(properties.len())?;
        let (mut cells, mut extra) = (vec![Cell::Null; properties.len()], Vec::new());
        for (name, token) in scan::members(token) {
            if let Some(&at) = scan::string(name).and_then(|name| positions.get(&*name)) {
                // A repeated member makes a template that does not give the text back, so the record is kept raw.
                let fitted = self.child(Some(at), |this| this.cell(&properties[at], token))?;
                let fits = fitted.is_some();
                cells[at] = fitted.unwrap_or_default();
                if fits {
                    continue;
                }
            }
            let verbatim = |this: &mut Self| Ok(this.scalar(&Plan::Any, token));
            match self.child(Some(properties.len()), |this| this.entry(Some(extra.len()), name, verbatim))? {
                Some(entry) => extra.push(entry),
                None => return Ok(None),
            }
        }
        cells.push(if extra.is_empty() { Cell::Null } else { Cell::map(extra) });
        Ok(Some(Cell::Struct(cells)))
    }
}

/// `1.0` and `1e3` are integers too.
fn whole(token: &str) -> Option<i64> {
    scaled(token, 0, 19)?.parse().ok()
}
