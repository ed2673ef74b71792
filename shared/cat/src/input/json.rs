//! JSON Lines and arrays. This finds where each value ends, and serde_json checks it.

use serde::de::IgnoredAny;

use super::Fault;
use super::text::{Text, check_size, utf8};
use crate::json_text::{Quotes, minified};

const EXCERPT_CHARS_MAX: usize = 20;

pub struct Values {
    text: Text,
    /// Where the array started whose elements these are.
    array_line: Option<u64>,
    is_first: bool,
}

impl Values {
    pub fn open(text: Text, unwrap_array: bool) -> Result<Self, Fault> {
        let mut values = Self { text, array_line: None, is_first: true };
        if unwrap_array && values.skip_space()? == Some(b'[') {
            values.array_line = Some(values.text.line);
            values.text.advance();
        }
        Ok(values)
    }

    pub fn read(&mut self) -> Result<Option<(u64, String)>, Fault> {
        let is_first = std::mem::take(&mut self.is_first);
        let has_comma = !is_first && self.skip_space()? == Some(b',');
        if has_comma {
            self.text.advance();
        }
        let next = self.skip_space()?;
        let line = self.text.line;
        match (self.array_line, next) {
            (None, None) => Ok(None),
            (Some(start), None) => {
                Err(Fault::new(line, format!("the array that starts on line {start} is never closed")))
            }
            (Some(_), Some(b']')) => {
                self.text.advance();
                self.array_line = None;
                let more = "more follows the array: if each line is a value, give --format jsonl";
                self.skip_space()?.map_or(Ok(None), |_| Err(Fault::new(self.text.line, more)))
            }
            (Some(_), _) if !is_first && !has_comma => Err(Fault::new(line, "a comma is missing before this element")),
            _ => Ok(Some((line, checked(line, self.scan(line)?)?))),
        }
    }

    fn skip_space(&mut self) -> Result<Option<u8>, Fault> {
        while self.text.peek()?.is_some_and(|byte| byte.is_ascii_whitespace()) {
            self.text.advance();
        }
        self.text.peek()
    }

    /// Outside an array a value runs to the end of its last line, so that a line with more on it is refused whole.
    fn scan(&mut self, line: u64) -> Result<Vec<u8>, Fault> {
        let (mut value, mut quotes, mut depth) = (Vec::new(), Quotes::default(), 0_usize);
        let ends: &[u8] = if self.array_line.is_some() { b",]\n" } else { b"\n" };
        let mut last_token = b':';
        while let Some(byte) = self.text.peek()? {
            if if quotes.is_inside { byte == b'\n' } else { depth == 0 && ends.contains(&byte) } {
                break;
            }
            let is_text = quotes.step(byte);
            value.push(byte);
            self.text.advance();
            check_size(line, value.len())?;
            match byte {
                _ if is_text => {}
                // The start of the next line's value, after one that was cut short.
                b'{' | b'[' if !b":,[".contains(&last_token) => break,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            last_token = if byte.is_ascii_whitespace() { last_token } else { byte };
        }
        Ok(value)
    }
}

/// A value on one line is kept as it was written. One on several loses its layout, and with that its line ends.
fn checked(line: u64, bytes: Vec<u8>) -> Result<String, Fault> {
    let text = utf8(line, bytes)?;
    let text = text.trim_ascii_end();
    let text = text.strip_suffix(',').unwrap_or(text).trim_ascii_end();
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) if text.contains('\n') => Ok(minified(text)),
        Ok(_) => Ok(text.to_owned()),
        Err(error) => {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default().replace("EOF", "it ends");
            let place = match error.line() as u64 {
                0 | 1 => String::new(),
                later => format!(" on line {}", line + later - 1),
            };
            let wrong_line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            let from = wrong_line.floor_char_boundary(error.column().saturating_sub(1));
            let near: String = wrong_line[from..].chars().take(EXCERPT_CHARS_MAX).collect();
            Err(Fault::new(line, format!("this is not valid JSON: {cause}{place}, at {near:?}")))
        }
    }
}
