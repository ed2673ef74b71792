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

    let encoded = [Strings::Exact, Strings::Coerce].map(|strings| schema.encode(&json, strings));
    for bytes in encoded.iter().flatten().map(Vec::as_slice).chain([record]) {
        if let (Ok(()), Ok(decoded)) = (schema.validate(bytes), schema.decode(bytes)) {
            serde_json::from_str::<&RawValue>(&decoded).unwrap();
        }
    }
    drop((schema.validate_framed(record), schema.decode_framed(record)));
}
