//! Cuts valid JSON into slices. `serde_json` would build every value, and would not say where each one lies.

use std::borrow::Cow;

use serde_json::value::RawValue;

/// The document without the space around it, if it is JSON. It may be of any depth.
pub fn checked(data: &[u8]) -> Option<&str> {
    serde_json::from_slice::<&RawValue>(data).ok().map(RawValue::get)
}

/// `None` for anything but a string, and for one with half a surrogate pair.
pub fn string(token: &str) -> Option<Cow<'_, str>> {
    let inner = token.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str::<String>(token).ok().map(Cow::Owned) } else { Some(inner.into()) }
}

/// An array's items, or an object's names and values in turn.
pub fn items(token: &str) -> impl Iterator<Item = &str> {
    let mut rest = token.get(1..token.len().saturating_sub(1)).unwrap_or_default();
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r', ',', ':']);
        let (item, after) = rest.split_at_checked(token_length(rest.as_bytes()))?;
        rest = after;
        Some(item).filter(|item| !item.is_empty())
    })
}

/// Names are still in their quotes.
pub fn members(token: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut items = items(token);
    std::iter::from_fn(move || Some((items.next()?, items.next()?)))
}

fn token_length(text: &[u8]) -> usize {
    let (mut at, mut depth, mut is_in_string) = (0, 0_usize, false);
    while at < text.len() {
        match text[at] {
            b'\\' => at += 1,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' | b':' | b' ' | b'\t' | b'\n' | b'\r' if depth == 0 => break,
            _ => {}
        }
        at += 1;
    }
    at
}
