mod avro;
mod catalog;
mod json;
mod protobuf;
mod select;

use crate::{Format, References, Schema, Strings, TopicSchema};

const ORDERS: &str = include_str!("../../../../examples/schemas/orders.avsc");
const CLICKS: &str = include_str!("../../../../examples/schemas/clicks.json");
const TRIPS: &str = include_str!("../../../../examples/schemas/trips.proto");
const PLACE: &str = include_str!("../../../../examples/schemas/common/place.proto");

fn references(texts: &[(&str, &str)]) -> References {
    texts.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect()
}

#[track_caller]
fn schema(format: Format, text: &str) -> Schema {
    Schema::parse(format, text, &References::new()).unwrap()
}

#[track_caller]
fn topic(format: Format, text: &str) -> TopicSchema {
    TopicSchema::parse(
        format,
        text,
        &references(&[("common/place.proto", PLACE)][..usize::from(format == Format::Protobuf)]),
    )
    .unwrap()
}

#[track_caller]
fn refusal(format: Format, text: &str) -> String {
    TopicSchema::parse(format, text, &References::new()).unwrap_err().to_string()
}

#[track_caller]
fn round_trip(schema: &Schema, json: &str, strings: Strings) -> String {
    schema.decode(&schema.encode(json, strings).unwrap()).unwrap()
}

/// Each case is a writer, a reader, and a part of the obstacle; nothing if there is none.
#[track_caller]
fn check_changes(parse: impl Fn(&str) -> Schema, cases: &[(&str, &str, &str)]) {
    for (writer, reader, expected) in cases {
        let found = parse(reader).obstacles_to_reading(&parse(writer)).join("; ");
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{writer} to {reader}: {found}");
        assert_eq!(parse(reader).obstacles_to_reading(&parse(reader)), [""; 0], "{reader}");
    }
}

/// Seeded damage to valid bytes.
fn mutations(valid: Vec<u8>) -> impl Iterator<Item = Vec<u8>> {
    use rand::{Rng, SeedableRng};
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(7);
    (0..5000).map(move |_| {
        let (mut bytes, at) = (valid.clone(), random.random_range(0..valid.len()));
        match random.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.random()),
            2 => drop(bytes.remove(at)),
            _ => bytes[at] = random.random(),
        }
        bytes
    })
}
