//! Random schemas and records, from encoders that share nothing with the crate's.

mod avro;
mod json;
mod protobuf;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const SEEDS: u64 = 60;
const RECORDS: usize = 12;

struct Dice {
    random: ChaCha8Rng,
    /// Whether to use encodings that are valid, and that no usual encoder writes.
    is_odd: bool,
    names: usize,
}

/// A schema, and for each of its records the bytes and what its columns should show.
type Sample = (Schema, Vec<(Vec<u8>, Value)>);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    fn flip(&mut self) -> bool {
        self.random.random()
    }

    fn oddity(&mut self) -> bool {
        self.is_odd && self.below(6) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.random).unwrap().clone()
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("N{}", self.names)
    }

    fn long(&mut self) -> i64 {
        let any = self.random.random::<i64>() >> self.below(64);
        self.pick(&[0, any, any, any, i64::MIN, i64::MAX])
    }

    fn double(&mut self) -> f64 {
        let (any, short) = (f64::from_bits(self.random.random::<u64>() & !(1 << 62)), self.below(9999) as f64 / 100.0);
        self.pick(&[0.0, -0.0, any, short, -short, f64::INFINITY, f64::NAN])
    }

    fn double_bytes(&mut self, value: f64) -> [u8; 8] {
        let nan = if self.oddity() { 0xfff0_0000_0000_0123 } else { 0x7ff8 << 48 };
        if value.is_nan() { nan } else { value.to_bits() }.to_le_bytes()
    }

    fn float_bytes(&mut self, value: f32) -> [u8; 4] {
        let nan = if self.oddity() { 0x7f80_0123 } else { 0x7fc0_0000 };
        if value.is_nan() { nan } else { value.to_bits() }.to_le_bytes()
    }

    fn text(&mut self) -> String {
        (0..self.below(5))
            .map(|_| self.pick(&['a', 'Z', ' ', '"', '\\', '/', '\n', '\u{1}', '\u{7f}', 'é', '😀', ']', ',']))
            .collect()
    }

    fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.random.random()).collect()
    }

    /// In no order, and repeated if odd.
    fn keys(&mut self) -> Vec<String> {
        let mut keys: Vec<String> = (0..self.below(4)).map(|at| format!("{}{at}", self.text())).collect();
        if self.oddity() {
            keys.extend(keys.first().cloned());
        }
        keys
    }

    fn varint(&mut self, value: u64, out: &mut Vec<u8>) {
        prost::encoding::encode_varint(value, out);
        if value < 1 << 56 && self.oddity() && self.oddity() {
            *out.last_mut().unwrap() |= 0x80;
            out.push(0);
        }
    }

    fn zigzag(&mut self, value: i64, out: &mut Vec<u8>) {
        self.varint(((value << 1) ^ (value >> 63)) as u64, out);
    }

    fn nullable_bytes(&mut self) -> Option<Bytes> {
        let length = self.below(4);
        self.flip().then(|| self.bytes(length).into())
    }

    fn input(&mut self, schema: &Schema, value: &[u8]) -> Input {
        let frame: &[u8] = if schema.format() == Format::Protobuf { &[0, 0, 0, 0, 7, 0] } else { &[0, 0, 0, 0, 7] };
        let (mut record, schemas) = match self.below(2) {
            0 => plain(schema, value),
            _ => named(schema, [frame, value].concat()),
        };
        record.key = self.nullable_bytes();
        record.timestamp = if self.oddity() { self.long() } else { record.timestamp + self.below(1000) as i64 };
        for _ in 0..self.below(3) {
            let name = if self.oddity() { self.bytes(2) } else { self.text().into_bytes() };
            record.headers.push((name.into(), self.nullable_bytes()));
        }
        (record, schemas)
    }
}

fn check(generate: fn(&mut Dice) -> Sample) {
    let mut raw_rows = 0;
    for (seed, is_odd) in (0..SEEDS).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut dice = Dice { random: ChaCha8Rng::seed_from_u64(seed), is_odd, names: 0 };
        let (schema, values) = generate(&mut dice);
        let context = format!("seed {seed}, odd {is_odd}, {:?}", schema.source());
        let inputs = numbered(0, values.iter().map(|(value, _)| dice.input(&schema, value)));
        let file = write(&evolved(None, Widening::InPlace, &inputs), exact(), &inputs);
        assert_eq!(read(&file.bytes), records_of(&inputs), "{context}");
        let shown = rows_without(&file.bytes, &[&ALWAYS[..], &[names::BYTES_VALUE]].concat());
        for (row, (value, expected)) in shown.iter().zip(&values) {
            assert_eq!(row, expected, "{context}, {}", value.escape_ascii());
        }
        assert!(is_odd || file.raw_rows == 0, "usual records were kept raw: {context}");
        raw_rows += file.raw_rows;
    }
    assert!(raw_rows > 0, "no encoding was odd");
}

#[test]
fn avro_comes_back_exactly_and_shows_its_values() {
    check(avro::sample);
}

#[test]
fn protobuf_comes_back_exactly_and_shows_its_values() {
    check(protobuf::sample);
}

#[test]
fn json_comes_back_exactly_and_shows_its_values() {
    check(json::sample);
}

/// The schemas use the same few field names, with any types.
#[test]
fn unrelated_schemas_share_a_table_and_survive_a_merge() {
    for seed in 0..SEEDS / 4 {
        let mut dice = Dice { random: ChaCha8Rng::seed_from_u64(seed), is_odd: true, names: 0 };
        let widening = dice.pick(&[Widening::InPlace, Widening::Never]);
        let (mut table, mut files, mut all) = (None::<SchemaRef>, Vec::new(), Vec::new());
        for _ in 0..5 {
            let generate = dice.pick(&[avro::sample, protobuf::sample, json::sample]);
            let (schema, values) = generate(&mut dice);
            let inputs = numbered(all.len() as i64, values.iter().map(|(value, _)| dice.input(&schema, value)));
            let grown = evolved(table.as_deref(), widening, &inputs);
            let columns = table.insert(grown);
            files.push(write(columns, exact(), &inputs));
            all.extend(inputs);
        }
        let table = table.unwrap();
        let merged = rewrite(&table, exact(), &files.iter().map(|file| &file.bytes).collect::<Vec<_>>(), |_| true);
        assert_eq!(read(&merged.bytes), records_of(&all), "seed {seed}");
        assert_eq!(
            rows(&merged.bytes),
            files.iter().flat_map(|file| rows(&file.bytes)).collect::<Vec<_>>(),
            "seed {seed}"
        );
        assert_eq!(read(&write(&table, exact(), &all).bytes), records_of(&all), "seed {seed}");
    }
}

#[test]
fn damaged_records_are_written_or_refused_and_never_spoil_a_file() {
    for seed in 0..SEEDS {
        let mut dice = Dice { random: ChaCha8Rng::seed_from_u64(seed), is_odd: true, names: 0 };
        let generate = dice.pick(&[avro::sample, protobuf::sample, json::sample]);
        let (schema, values) = generate(&mut dice);
        let mut inputs = numbered(
            0,
            values.into_iter().map(|(mut value, _)| {
                let (at, any) = (dice.below(value.len() + 1), dice.bytes(1)[0]);
                value.splice(at..value.len().min(at + dice.below(2)), [dice.pick(&[any, b'0', b' ', 0, 2])]);
                plain(&schema, value)
            }),
        );
        inputs.retain(|(record, schemas)| Columns::new(None, Widening::Never).admit(record, schemas).is_ok());
        assert!(round_trip(&inputs).rows > 0);
    }
}

#[test]
fn an_erasure_finds_the_rows_of_the_records_that_it_finds_in_the_log() {
    let mut wrong = Vec::new();
    for seed in 0..SEEDS {
        let mut dice = Dice { random: ChaCha8Rng::seed_from_u64(seed), is_odd: seed % 2 == 0, names: 0 };
        let (schema, values) = [avro::sample, protobuf::sample, json::sample][seed as usize % 3](&mut dice);
        let values: Vec<_> = values.into_iter().take(4).map(|(value, _)| value).collect();
        let [missed, excess] = matching::disagreements(&schema, &values);
        if !missed.is_empty() || !excess.is_empty() {
            wrong.push(format!(
                "seed {seed}: missed {:?}, excess {:?}",
                missed.iter().min_by_key(|it| it.1.len()),
                excess.iter().min_by_key(|it| it.1.len())
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
