use rand::seq::SliceRandom;

use super::*;

#[derive(Clone)]
enum Type {
    Scalar(&'static str),
    Timestamp,
    Message(String, Vec<(Label, Type)>),
}

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Plain,
    Optional,
    Oneof,
    Repeated,
    Map,
}

const SCALARS: &str =
    "double float int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64 bool string bytes Colour";

fn message(dice: &mut Dice, levels: usize) -> Type {
    let field = |dice: &mut Dice| {
        let label =
            dice.pick(&[Label::Plain, Label::Plain, Label::Optional, Label::Oneof, Label::Repeated, Label::Map]);
        let declared = match dice.below(8) {
            0 | 1 if levels > 0 => message(dice, levels - 1),
            2 => Type::Timestamp,
            _ => Type::Scalar(dice.pick(&SCALARS.split(' ').collect::<Vec<_>>())),
        };
        (label, declared)
    };
    Type::Message(dice.name(), (0..dice.below(7)).map(|_| field(dice)).collect())
}

fn declare(declared: &Type, text: &mut String) {
    let Type::Message(name, fields) = declared else { return };
    let (mut plain, mut oneof) = (String::new(), String::new());
    for (at, (label, declared)) in fields.iter().enumerate() {
        let name = match declared {
            Type::Scalar(name) => name,
            Type::Timestamp => "google.protobuf.Timestamp",
            Type::Message(name, _) => name.as_str(),
        };
        let start = match label {
            Label::Optional => format!("optional {name}"),
            Label::Repeated => format!("repeated {name}"),
            Label::Map => format!("map<string, {name}>"),
            Label::Plain | Label::Oneof => name.to_owned(),
        };
        let block = if *label == Label::Oneof { &mut oneof } else { &mut plain };
        block.push_str(&format!("{start} f{at} = {};", number_of(at)));
    }
    let oneof = if oneof.is_empty() { oneof } else { format!("oneof choice {{ {oneof} }}") };
    text.push_str(&format!("message {name} {{ {plain} {oneof} }}"));
    fields.iter().for_each(|(_, declared)| declare(declared, text));
}

fn number_of(position: usize) -> u64 {
    position as u64 * 5 + 1
}

/// A value's wire type, its bytes without a tag or a length, and what it shows as.
struct Wire(u64, Vec<u8>, Value);

fn varint(dice: &mut Dice, number: u64, shown: Value) -> Wire {
    let mut bytes = Vec::new();
    dice.varint(number, &mut bytes);
    Wire(0, bytes, shown)
}

fn tagged(dice: &mut Dice, number: u64, Wire(wire_type, bytes, _): &Wire) -> Vec<u8> {
    let mut out = Vec::new();
    dice.varint(number << 3 | wire_type, &mut out);
    if *wire_type == 2 {
        dice.varint(bytes.len() as u64, &mut out);
    }
    [out, bytes.clone()].concat()
}

fn value(dice: &mut Dice, declared: &Type) -> Wire {
    let (long, double, text) = (dice.long(), dice.double(), dice.text());
    let (int, zigzag) = (long >> 32, |number: i64| ((number << 1) ^ (number >> 63)) as u64);
    match declared {
        Type::Scalar("double") => Wire(1, dice.double_bytes(double).into(), shown_float(double)),
        Type::Scalar("float") => Wire(5, dice.float_bytes(double as f32).into(), shown_float((double as f32).into())),
        Type::Scalar("int32") => varint(dice, int as u64, json!(int)),
        Type::Scalar("int64") => varint(dice, long as u64, json!(long)),
        Type::Scalar("uint32") => varint(dice, (int as u32).into(), json!(int as u32)),
        Type::Scalar("uint64") => varint(dice, long as u64, json!((long as u64).to_string())),
        Type::Scalar("sint32") => varint(dice, zigzag(int), json!(int)),
        Type::Scalar("sint64") => varint(dice, zigzag(long), json!(long)),
        Type::Scalar("fixed32") => Wire(5, (int as u32).to_le_bytes().into(), json!(int as u32)),
        Type::Scalar("fixed64") => Wire(1, long.to_le_bytes().into(), json!((long as u64).to_string())),
        Type::Scalar("sfixed32") => Wire(5, (int as i32).to_le_bytes().into(), json!(int)),
        Type::Scalar("sfixed64") => Wire(1, long.to_le_bytes().into(), json!(long)),
        Type::Scalar("bool") => varint(dice, (long > 0).into(), json!(long > 0)),
        Type::Scalar("string") => Wire(2, text.clone().into(), json!(text)),
        Type::Scalar("bytes") => Wire(2, text.clone().into(), json!(text.as_bytes())),
        Type::Scalar(_) => {
            let (number, name) = dice.pick(&[(0_i64, "NONE"), (1, "RED"), (-4, "-4")]);
            varint(dice, number as u64, json!(name))
        }
        Type::Timestamp => {
            let (nanos, mut bytes) = (long.rem_euclid(1_000_000_000), Vec::new());
            for (number, part) in [(1, int), (2, nanos)].into_iter().filter(|(_, part)| *part != 0) {
                let wire = varint(dice, part as u64, Value::Null);
                bytes.extend(tagged(dice, number, &wire));
            }
            Wire(2, bytes, json!(int * 1_000_000 + nanos / 1000))
        }
        Type::Message(_, fields) => {
            let chosen = dice.below(fields.len() + 1);
            let (mut parts, mut shown) = (Vec::new(), Vec::new());
            for (at, (label, declared)) in fields.iter().enumerate() {
                if *label != Label::Oneof || at == chosen {
                    let mut part = Vec::new();
                    shown.push((format!("f{at}"), field(dice, number_of(at), *label, declared, &mut part)));
                    parts.push(part);
                }
            }
            if dice.oddity() && dice.flip() {
                parts.push(dice.pick(&[&[0x10, 7][..], &[0x13, 0x08, 1, 0x14]]).to_vec());
            }
            if dice.oddity() {
                parts.shuffle(&mut dice.random);
            }
            Wire(2, parts.concat(), object(shown))
        }
    }
}

fn field(dice: &mut Dice, number: u64, label: Label, declared: &Type, out: &mut Vec<u8>) -> Value {
    let is_scalar = matches!(declared, Type::Scalar(_));
    match label {
        Label::Repeated => {
            let items: Vec<_> = (0..dice.below(4)).map(|_| value(dice, declared)).collect();
            if items.first().is_some_and(|item| item.0 != 2) && !dice.oddity() {
                let packed = items.iter().flat_map(|item| item.1.clone()).collect();
                out.extend(tagged(dice, number, &Wire(2, packed, Value::Null)));
            } else {
                items.iter().for_each(|item| out.extend(tagged(dice, number, item)));
            }
            items.into_iter().map(|item| item.2).collect()
        }
        Label::Map => {
            let mut shown = serde_json::Map::new();
            for key in dice.keys() {
                let wire = value(dice, declared);
                let entry =
                    [tagged(dice, 1, &Wire(2, key.clone().into(), Value::Null)), tagged(dice, 2, &wire)].concat();
                out.extend(tagged(dice, number, &Wire(2, entry, Value::Null)));
                shown.insert(key, wire.2);
            }
            shown.into()
        }
        _ if (label == Label::Optional || !is_scalar) && dice.below(3) == 0 => Value::Null,
        _ => {
            let wire = value(dice, declared);
            let is_default = wire.1.iter().all(|byte| *byte == 0) && label == Label::Plain && is_scalar;
            if dice.oddity() {
                // A later scalar replaces this one, and a later message is merged into it.
                let earlier = if is_scalar { value(dice, declared) } else { Wire(2, Vec::new(), Value::Null) };
                out.extend(tagged(dice, number, &earlier));
            } else if is_default && !dice.oddity() {
                return wire.2;
            }
            out.extend(tagged(dice, number, &wire));
            wire.2
        }
    }
}

pub fn sample(dice: &mut Dice) -> Sample {
    let top = message(dice, 3);
    let mut text =
        "syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; enum Colour { NONE = 0; RED = 1; }".to_owned();
    declare(&top, &mut text);
    let values = (0..RECORDS).map(|_| value(dice, &top)).map(|Wire(_, bytes, shown)| (bytes, shown));
    (schema(Format::Protobuf, &text), values.collect())
}
