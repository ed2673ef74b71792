use num_bigint::BigInt;

use super::*;

#[derive(Clone)]
enum Type {
    Simple(&'static str),
    /// The base, the logical type, and a thousand times what one of it shows as.
    Moment(&'static str, &'static str, i64),
    /// With the size of a `fixed`.
    Decimal(Option<usize>),
    Enum,
    Fixed,
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    Record(Vec<Type>),
}

const SIMPLE: [&str; 7] = ["boolean", "int", "long", "float", "double", "string", "bytes"];

fn any_type(dice: &mut Dice, levels: usize) -> Type {
    match dice.below(if levels == 0 { 6 } else { 12 }) {
        0..=2 => Type::Simple(dice.pick(&SIMPLE)),
        3 => dice.pick(&[
            Type::Moment("int", "date", 1000),
            Type::Moment("int", "time-millis", 1_000_000),
            Type::Moment("long", "timestamp-millis", 1_000_000),
            Type::Moment("long", "local-timestamp-micros", 1000),
            Type::Moment("long", "timestamp-nanos", 1),
        ]),
        4 => Type::Decimal(dice.pick(&[None, Some(9), Some(20)])),
        5 => dice.pick(&[Type::Enum, Type::Fixed]),
        6 => Type::Array(Box::new(any_type(dice, levels - 1))),
        7 => Type::Map(Box::new(any_type(dice, levels - 1))),
        8 | 9 => {
            let mut branches = match any_type(dice, levels - 1) {
                Type::Union(branches) => return Type::Union(branches),
                _ if dice.below(3) == 0 => SIMPLE[dice.below(6)..].iter().map(|name| Type::Simple(name)).collect(),
                only => vec![only],
            };
            if dice.below(4) > 0 {
                branches.insert(dice.below(branches.len() + 1), Type::Simple("null"));
            }
            Type::Union(branches)
        }
        _ => Type::Record((0..dice.below(4)).map(|_| any_type(dice, levels - 1)).collect()),
    }
}

fn declare(dice: &mut Dice, declared: &Type) -> Value {
    match declared {
        Type::Simple(name) => json!(name),
        Type::Moment(base, logical, _) => json!({"type": base, "logicalType": logical}),
        Type::Decimal(None) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": 19, "scale": dice.below(2)})
        }
        Type::Decimal(Some(size)) => {
            json!({"type": "fixed", "name": dice.name(), "size": size, "logicalType": "decimal", "precision": 21})
        }
        Type::Enum => json!({"type": "enum", "name": dice.name(), "symbols": ["S0", "S1", "S2"]}),
        Type::Fixed => json!({"type": "fixed", "name": dice.name(), "size": 3}),
        Type::Array(item) => json!({"type": "array", "items": declare(dice, item)}),
        Type::Map(value) => json!({"type": "map", "values": declare(dice, value)}),
        Type::Union(branches) => branches.iter().map(|branch| declare(dice, branch)).collect(),
        Type::Record(fields) => {
            let field = |(at, field)| json!({"name": format!("f{at}"), "type": declare(dice, field)});
            let fields: Vec<_> = fields.iter().enumerate().map(field).collect();
            json!({"type": "record", "name": dice.name(), "fields": fields})
        }
    }
}

fn sized(dice: &mut Dice, bytes: &[u8], out: &mut Vec<u8>) {
    dice.zigzag(bytes.len() as i64, out);
    out.extend(bytes);
}

fn blocks(dice: &mut Dice, items: &[Vec<u8>], out: &mut Vec<u8>) {
    for block in items.chunks(if dice.oddity() { 1 } else { usize::MAX }) {
        if dice.oddity() {
            dice.zigzag(-(block.len() as i64), out);
            sized(dice, &block.concat(), out);
        } else {
            dice.zigzag(block.len() as i64, out);
            out.extend(block.concat());
        }
    }
    dice.zigzag(0, out);
}

fn datum(dice: &mut Dice, declared: &Type, out: &mut Vec<u8>) -> Value {
    let mut number = |dice: &mut Dice, value: i64| {
        dice.zigzag(value, out);
        value
    };
    let (long, double) = (dice.long(), dice.double());
    match declared {
        Type::Simple("null") => Value::Null,
        Type::Simple("int") => json!(number(dice, long >> 32)),
        Type::Simple("long") => json!(number(dice, long)),
        Type::Moment(_, "time-millis", _) => json!(number(dice, long.rem_euclid(86_400_000)) * 1000),
        Type::Moment(_, _, nanos) => json!((number(dice, long >> 32) * nanos).div_euclid(1000)),
        Type::Enum => json!(format!("S{}", number(dice, long.rem_euclid(3)))),
        Type::Union(branches) => {
            let chosen = &branches[number(dice, long.rem_euclid(branches.len() as i64)) as usize];
            let is_struct = branches.iter().filter(|branch| !matches!(branch, Type::Simple("null"))).count() > 1;
            match (datum(dice, chosen, out), chosen) {
                (value, Type::Simple(name)) if is_struct && !value.is_null() => object([(format!("as_{name}"), value)]),
                (value, _) => value,
            }
        }
        Type::Simple("boolean") => {
            out.push((long > 0).into());
            json!(long > 0)
        }
        Type::Simple("float") => {
            out.extend(dice.float_bytes(double as f32));
            shown_float((double as f32).into())
        }
        Type::Simple("double") => {
            out.extend(dice.double_bytes(double));
            shown_float(double)
        }
        Type::Simple(name) => {
            let text = dice.text();
            sized(dice, text.as_bytes(), out);
            if *name == "string" { json!(text) } else { json!(text.as_bytes()) }
        }
        Type::Decimal(size) => {
            let shortest = BigInt::from(long).to_signed_bytes_be();
            let padding = size.map_or(usize::from(dice.oddity()), |size| size - shortest.len());
            let bytes = [vec![if long < 0 { 0xff } else { 0 }; padding], shortest].concat();
            if size.is_some() {
                out.extend(bytes)
            } else {
                sized(dice, &bytes, out)
            }
            json!(long.to_string())
        }
        Type::Fixed => {
            out.extend(dice.bytes(3));
            json!(out[out.len() - 3..])
        }
        Type::Array(item) => {
            let mut items = vec![Vec::new(); dice.below(4)];
            let values = items.iter_mut().map(|out| datum(dice, item, out)).collect();
            blocks(dice, &items, out);
            values
        }
        Type::Map(value) => {
            let (mut entries, mut values) = (Vec::new(), serde_json::Map::new());
            for key in dice.keys() {
                let mut entry = Vec::new();
                sized(dice, key.as_bytes(), &mut entry);
                values.insert(key, datum(dice, value, &mut entry));
                entries.push(entry);
            }
            blocks(dice, &entries, out);
            values.into()
        }
        Type::Record(fields) => {
            object(fields.iter().enumerate().map(|(at, field)| (format!("f{at}"), datum(dice, field, out))))
        }
    }
}

pub fn sample(dice: &mut Dice) -> Sample {
    let top = Type::Record((0..=dice.below(5)).map(|_| any_type(dice, 3)).collect());
    let text = declare(dice, &top).to_string();
    let value = |_| {
        let mut bytes = Vec::new();
        let shown = datum(dice, &top, &mut bytes);
        (bytes, shown)
    };
    (schema(Format::Avro, &text), (0..RECORDS).map(value).collect())
}
