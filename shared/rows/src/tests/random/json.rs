use rand::seq::SliceRandom;

use super::*;

#[derive(Clone)]
enum Type {
    Simple(&'static str),
    Array(Box<Type>),
    Map(Box<Type>),
    Object(Vec<Type>),
}

/// How one producer writes.
struct Style {
    comma: &'static str,
    colon: &'static str,
    is_ascii: bool,
}

fn any_type(dice: &mut Dice, levels: usize) -> Type {
    match dice.below(if levels == 0 { 4 } else { 8 }) {
        0..=3 => Type::Simple(dice.pick(&["boolean", "integer", "number", "string", "date", "date-time", "any"])),
        4 => Type::Array(Box::new(any_type(dice, levels - 1))),
        5 => match any_type(dice, levels - 1) {
            any @ Type::Simple("any") => any,
            value => Type::Map(Box::new(value)),
        },
        _ => any_object(dice, levels - 1),
    }
}

fn any_object(dice: &mut Dice, levels: usize) -> Type {
    Type::Object((0..=dice.below(4)).map(|_| any_type(dice, levels)).collect())
}

fn declare(dice: &mut Dice, declared: &Type) -> Value {
    let bare = match declared {
        Type::Simple("any") => json!({}),
        Type::Simple(format @ ("date" | "date-time")) => json!({"type": "string", "format": format}),
        Type::Simple(name) => json!({"type": [name, "null"]}),
        Type::Array(item) => json!({"type": "array", "items": declare(dice, item)}),
        Type::Map(value) => json!({"type": "object", "additionalProperties": declare(dice, value)}),
        Type::Object(properties) => {
            let properties = properties.iter().enumerate().map(|(at, inner)| (format!("f{at}"), declare(dice, inner)));
            json!({"type": "object", "properties": object(properties)})
        }
    };
    match dice.below(6) {
        0 => json!({"anyOf": [{"type": "null"}, bare]}),
        1 => json!({"allOf": [bare]}),
        _ => bare,
    }
}

fn quoted(dice: &mut Dice, style: &Style, text: &str) -> String {
    let usual = json!(text).to_string();
    let escaped = |unit: u16| if unit < 0x7f { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    match () {
        () if dice.oddity() => {
            format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>())
        }
        () if style.is_ascii => usual.encode_utf16().map(escaped).collect(),
        () => usual,
    }
}

fn space(dice: &mut Dice) -> &'static str {
    if dice.oddity() { dice.pick(&[" ", "\r\n", "\t "]) } else { "" }
}

fn members(dice: &mut Dice, style: &Style, members: &[(String, String)]) -> String {
    let member = |(name, text): &(String, String)| {
        format!("{}{}{}{}{text}{}", space(dice), quoted(dice, style, name), space(dice), style.colon, space(dice))
    };
    format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(style.comma))
}

const ANY: [&str; 6] =
    ["1e999", "123456789012345678901234567890", r#"{"a": [1, "]\\"], "a": 2}"#, "[[], {}]", "true", r#""\ud800""#];

fn value(dice: &mut Dice, style: &Style, declared: &Type) -> (String, Value) {
    let fixed = |(text, shown): (&str, Value)| (text.to_owned(), shown);
    let (long, double, text) = (dice.long(), dice.double(), dice.text());
    match declared {
        Type::Simple("boolean") => ((long > 0).to_string(), json!(long > 0)),
        Type::Simple("integer") if dice.oddity() => {
            fixed(dice.pick(&[("1.0", json!(1)), ("12E2", json!(1200)), ("-0", json!(0))]))
        }
        Type::Simple("integer") => (long.to_string(), json!(long)),
        Type::Simple("number") if double.is_finite() => (json!(double).to_string(), json!(double)),
        Type::Simple("number") => {
            fixed(dice.pick(&[("1.50", json!(1.5)), ("7", json!(7.0)), ("0.1000000000000000000001", json!(0.1))]))
        }
        Type::Simple("string") => (quoted(dice, style, &text), json!(text)),
        Type::Simple("date") => fixed(dice.pick(&[(r#""1969-12-31""#, json!(-1)), (r#""2024-02-29""#, json!(19782))])),
        Type::Simple("date-time") => fixed(dice.pick(&[
            (r#""1970-01-01T00:00:01Z""#, json!(1_000_000)),
            (r#""1970-01-01T01:00:00.250+01:00""#, json!(250_000)),
            (r#""1969-12-31T23:59:59.999999999-00:00""#, json!(-1)),
            (r#""1970-01-01t00:00:00z""#, json!(0)),
            (r#""9999-12-31T23:59:59Z""#, json!(253_402_300_799_000_000_i64)),
        ])),
        Type::Simple(_) => Some(dice.pick(&ANY)).map(|any| (any.to_owned(), json!(any))).unwrap(),
        Type::Array(item) => {
            let (texts, shown): (Vec<_>, Vec<_>) = (0..dice.below(4)).map(|_| nullable(dice, style, item)).unzip();
            (format!("[{}{}]", texts.join(style.comma), space(dice)), shown.into())
        }
        Type::Map(inner) => {
            let (mut texts, mut shown) = (Vec::new(), serde_json::Map::new());
            for key in dice.keys() {
                let (text, value) = nullable(dice, style, inner);
                texts.push((key.clone(), text));
                shown.insert(key, value);
            }
            (members(dice, style, &texts), shown.into())
        }
        Type::Object(properties) => {
            let (mut texts, mut shown) = (Vec::new(), Vec::new());
            for (at, inner) in properties.iter().enumerate() {
                if dice.below(4) > 0 {
                    let (text, value) = nullable(dice, style, inner);
                    texts.push((format!("f{at}"), text));
                    shown.push((format!("f{at}"), value));
                }
            }
            if dice.below(5) == 0 {
                let any = dice.pick(&ANY);
                texts.push((text.clone(), any.to_owned()));
                shown.push(("_extra".to_owned(), object([(text, json!(any))])));
            }
            texts.shuffle(&mut dice.random);
            if let Some((name, _)) = texts.first().filter(|_| dice.oddity()) {
                texts.insert(0, (name.clone(), "null".to_owned()));
            }
            (members(dice, style, &texts), object(shown))
        }
    }
}

fn nullable(dice: &mut Dice, style: &Style, declared: &Type) -> (String, Value) {
    if dice.below(8) == 0 { ("null".to_owned(), Value::Null) } else { value(dice, style, declared) }
}

pub fn sample(dice: &mut Dice) -> Sample {
    let top = any_object(dice, 3);
    let text = declare(dice, &top).to_string();
    let (comma, colon) = dice.pick(&[(",", ":"), (", ", ": "), (",\n  ", " : ")]);
    let style = Style { comma, colon, is_ascii: dice.flip() };
    let document = |_| {
        let (text, shown) = value(dice, &style, &top);
        (format!("{}{text}{}", space(dice), space(dice)).into_bytes(), shown)
    };
    (schema(Format::Json, &text), (0..RECORDS).map(document).collect())
}
