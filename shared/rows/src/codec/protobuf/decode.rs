//! Protobuf bytes as cells, by the rules of its own parsers: the last scalar wins, and messages merge.

use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, SerializeOptions, Value};
use wadi_schema::Invalid;
use wadi_schema::inside::wire::{DELIMITED, FIXED_32, FIXED_64, GROUP_END, GROUP_START, VARINT};
use wadi_schema::inside::{Reader, utf8};

use super::{BY_NUMBER, Count, Field, ONEOFS_LAST, Plan};
use crate::cell::Cell;
use crate::codec::Decoding;

const AS_JSON: SerializeOptions = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
/// A message that becomes JSON is built in memory first, where two bytes can be a value.
const JSON_BYTES_PER_VALUE: usize = 4;

/// One occurrence of a field. It has a number or bytes.
#[derive(Clone, Copy, Default)]
struct Wire<'a> {
    number: u64,
    bytes: &'a [u8],
}

pub fn decode<'a>(plan: &Plan, data: &'a [u8], decoding: &mut Decoding) -> Result<Cell<'a>, Invalid> {
    decoding.hints.push(BY_NUMBER);
    cell(plan, &[Wire { number: 0, bytes: data }], decoding)
}

/// The data was validated, which bounds the depth of groups.
fn read<'a>(wire_type: u64, reader: &mut Reader<'a>) -> Result<Wire<'a>, Invalid> {
    let number = |number| Wire { number, bytes: &[] };
    match wire_type {
        VARINT => reader.unsigned().map(number),
        FIXED_64 => reader.array().map(u64::from_le_bytes).map(number),
        FIXED_32 => reader.array().map(u32::from_le_bytes).map(u64::from).map(number),
        DELIMITED => {
            let length = reader.unsigned()?;
            reader.take(length).map(|bytes| Wire { number: 0, bytes })
        }
        GROUP_START => {
            let start = reader.0;
            loop {
                let bytes = &start[..start.len() - reader.0.len()];
                match reader.unsigned()? & 7 {
                    GROUP_END => return Ok(Wire { number: 0, bytes }),
                    inner => read(inner, reader)?,
                };
            }
        }
        _ => Err(Invalid::new("a field's tag is malformed")),
    }
}

/// One value, from all of its occurrences.
fn cell<'a>(plan: &Plan, wires: &[Wire<'a>], decoding: &mut Decoding) -> Result<Cell<'a>, Invalid> {
    let held = match plan {
        Plan::Scalar(kind) => return scalar(kind, wires.last().copied().unwrap_or_default(), decoding),
        Plan::Message(fields) => return message(fields, wires, decoding).map(Cell::Struct),
        Plan::Known(known, fields) => known.fold(message(fields, wires, decoding)?, decoding)?,
        Plan::Json(descriptor) => {
            let data = wires.iter().map(|wire| wire.bytes).collect::<Vec<_>>().concat();
            decoding.budget.spend(data.len() / JSON_BYTES_PER_VALUE)?;
            decoding.hint_bytes(&data);
            json(descriptor, &data, decoding)?.map(Cell::text)
        }
    };
    decoding.is_lossy |= held.is_none();
    Ok(held.unwrap_or_default())
}

fn scalar<'a>(kind: &Kind, Wire { number, bytes }: Wire<'a>, decoding: &mut Decoding) -> Result<Cell<'a>, Invalid> {
    let unzigzag = |number: u64| (number >> 1) as i64 ^ -((number & 1) as i64);
    Ok(match kind {
        Kind::Double => Cell::Float(f64::from_bits(number)),
        Kind::Float => Cell::Float(f32::from_bits(number as u32).into()),
        Kind::Int32 | Kind::Sfixed32 => Cell::Int((number as i32).into()),
        Kind::Int64 | Kind::Sfixed64 => Cell::Int(number as i64),
        Kind::Uint32 | Kind::Fixed32 => Cell::Int((number as u32).into()),
        Kind::Uint64 | Kind::Fixed64 => Cell::Decimal(number.into()),
        Kind::Sint32 => Cell::Int(unzigzag((number as u32).into())),
        Kind::Sint64 => Cell::Int(unzigzag(number)),
        Kind::Bool => Cell::Bool(number != 0),
        Kind::String => Cell::text(utf8(bytes)?),
        Kind::Bytes | Kind::Message(_) => Cell::bytes(bytes),
        Kind::Enum(listed) => {
            let number = number as i32;
            let name = listed.get_value(number).map_or_else(|| number.to_string(), |value| value.name().to_owned());
            decoding.budget.spend_on_text(&name)?;
            Cell::text(name)
        }
    })
}

fn message<'a>(fields: &[Field], wires: &[Wire<'a>], decoding: &mut Decoding) -> Result<Vec<Cell<'a>>, Invalid> {
    decoding.budget.spend(fields.len())?;
    let mut found = vec![Vec::new(); fields.len()];
    // Each oneof that is set, and the position of its member.
    let mut chosen: Vec<(i32, usize)> = Vec::new();
    let mut last_number = 0;
    for wire in wires {
        let reader = &mut Reader(wire.bytes);
        while !reader.0.is_empty() {
            let tag = reader.unsigned()?;
            let (number, wire_type) = (tag >> 3, tag & 7);
            let wire = read(wire_type, reader)?;
            let Ok(at) = fields.binary_search_by_key(&number, |field| field.number) else {
                decoding.is_lossy = true;
                continue;
            };
            if number < std::mem::replace(&mut last_number, number) {
                decoding.hints[0] = ONEOFS_LAST;
            }
            if let Some(oneof) = fields[at].oneof {
                match chosen.iter_mut().find(|(known, _)| *known == oneof) {
                    Some((_, member)) if *member != at => found[std::mem::replace(member, at)].clear(),
                    Some(_) => {}
                    None => chosen.push((oneof, at)),
                }
            }
            gather(&fields[at], wire_type, wire, &mut found[at], decoding)?;
        }
    }
    let convert = |(field, wires): (&Field, &Vec<Wire<'a>>)| {
        field_cell(field, wires, decoding).map_err(|fault| fault.in_field(field.descriptor.name()))
    };
    fields.iter().zip(&found).map(convert).collect()
}

fn gather<'a>(
    field: &Field,
    wire_type: u64,
    wire: Wire<'a>,
    found: &mut Vec<Wire<'a>>,
    decoding: &mut Decoding,
) -> Result<(), Invalid> {
    if wire_type == field.wire_type {
        // The first occurrence was paid for with its message.
        decoding.budget.spend(usize::from(!found.is_empty()))?;
        found.push(wire);
        return Ok(());
    }
    let packed = &mut Reader(wire.bytes);
    while !packed.0.is_empty() {
        decoding.budget.spend(1)?;
        found.push(read(field.wire_type, packed)?);
    }
    Ok(())
}

fn field_cell<'a>(field: &Field, wires: &[Wire<'a>], decoding: &mut Decoding) -> Result<Cell<'a>, Invalid> {
    if let Some(url) = wires.last().filter(|_| field.names_a_type) {
        // An erasure finds a person in the packed message, if the schema has its type.
        let name = utf8(url.bytes)?.rsplit('/').next().unwrap_or_default();
        decoding.shown_in_part(field.descriptor.parent_pool().get_message_by_name(name).is_some());
    }
    // An erasure seeks a mask as the one string that is printed for it.
    decoding.shown_in_part(field.is_a_mask);
    match field.count {
        Count::Optional if wires.is_empty() => Ok(Cell::Null),
        Count::Optional | Count::Implicit | Count::InEntry => cell(&field.plan, wires, decoding),
        Count::List | Count::Packed | Count::Map => {
            let items = wires.chunks(1).map(|wire| cell(&field.plan, wire, decoding)).collect::<Result<_, _>>()?;
            Ok(if field.count == Count::Map { Cell::map(items) } else { Cell::List(items) })
        }
    }
}

/// `None` if Protobuf's JSON mapping has no text for it.
fn json(descriptor: &MessageDescriptor, data: &[u8], decoding: &mut Decoding) -> Result<Option<String>, Invalid> {
    let Ok(message) = DynamicMessage::decode(descriptor.clone(), data) else { return Ok(None) };
    if !is_printable(&message, decoding)? {
        return Ok(None);
    }
    // By way of a `Value`, which sorts what the message holds in hash maps.
    let Ok(json) = message.serialize_with_options(serde_json::value::Serializer, &AS_JSON) else { return Ok(None) };
    // An erasure compares this column as text, and `42.0` is not `42`.
    decoding.shown_in_part(json.as_f64().is_some_and(|number| number.fract() == 0.0));
    Ok(Some(json.to_string()))
}

/// Printing an `Any` would parse its bytes, to any depth. This also pays for names, and notes what the text would
/// hide: unknown fields, defaults, and the digits of a `float`, which it widens.
fn is_printable(message: &DynamicMessage, decoding: &mut Decoding) -> Result<bool, Invalid> {
    decoding.is_lossy |= message.unknown_fields().next().is_some();
    let descriptor = message.descriptor();
    let has_default = descriptor.fields().any(|field| !field.supports_presence() && !message.has_field(&field));
    decoding.shown_in_part(has_default && descriptor.package_name() != "google.protobuf");
    let mut is_fine = descriptor.full_name() != "google.protobuf.Any";
    let own = message.fields().map(|(field, value)| (field.name().len(), field.kind(), value));
    let extensions = message.extensions().map(|(field, value)| (field.full_name().len(), field.kind(), value));
    for (name_bytes, kind, value) in own.chain(extensions) {
        let (items, kind): (Vec<&Value>, _) = match (value, kind) {
            (Value::List(items), kind) => (items.iter().collect(), kind),
            (Value::Map(entries), Kind::Message(entry)) => {
                (entries.values().collect(), entry.map_entry_value_field().kind())
            }
            (single, kind) => (vec![single], kind),
        };
        decoding.budget.spend(name_bytes / 32)?;
        for item in items {
            match (item, &kind) {
                (Value::Message(inner), _) => is_fine &= is_printable(inner, decoding)?,
                (Value::F32(_), _) => decoding.shown_in_part(true),
                (Value::EnumNumber(number), Kind::Enum(listed)) if let Some(symbol) = listed.get_value(*number) => {
                    decoding.budget.spend_on_text(symbol.name())?;
                }
                _ => {}
            }
        }
    }
    Ok(is_fine)
}
