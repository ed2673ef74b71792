//! Schemas of all three formats, and records under them.

use serde_json::value::RawValue;
use wadi_schema::{Format, References, Schema, Strings};

/// A byte that chooses the format. Then, with zero bytes between them: a schema, another version of it, a record as
/// JSON, and a record as bytes.
pub fn schema(data: &[u8]) {
    let [choice, rest @ ..] = data else { return };
    let format = Format::ALL[usize::from(*choice) % Format::ALL.len()];
    let mut parts = rest.splitn(4, |byte| *byte == 0);
    let [text, other, json] = [(); 3].map(|()| String::from_utf8_lossy(parts.next().unwrap_or_default()));
    let record = parts.next().unwrap_or_default();
    let parse = |text: &str| Schema::parse(format, text, &References::new());
    let Ok(schema) = parse(&text) else { return };

    // The registry stores this text, and must be able to use it again.
    let canonical = schema.canonical_text();
    assert_eq!(parse(&canonical).unwrap().canonical_text(), canonical);
    if let Ok(other) = parse(&other) {
        drop((schema.obstacles_to_reading(&other), other.obstacles_to_reading(&schema)));
    }

    // What `wadi cat produce` can write, `wadi cat consume` can print.
    for strings in [Strings::Exact, Strings::Coerce] {
        if let Ok(bytes) = schema.encode(&json, strings) {
            assert_is_one_line_of_json(&schema.decode(&bytes).unwrap());
        }
    }
    if let (Ok(()), Ok(decoded)) = (schema.validate(record), schema.decode(record)) {
        assert_is_one_line_of_json(&decoded);
    }
    drop((schema.validate_framed(record), schema.decode_framed(record)));
}

fn assert_is_one_line_of_json(text: &str) {
    assert_eq!(serde_json::from_str::<&RawValue>(text).unwrap().get(), text);
    assert!(!text.contains('\n'), "{text}");
}
