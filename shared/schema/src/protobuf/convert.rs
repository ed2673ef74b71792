//! Protobuf's JSON mapping, with fields under their declared names and 64-bit integers as numbers.

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, SerializeOptions};

use super::is_well_known;
use crate::input::{Input, scaled};
use crate::{Invalid, Strings};

const OPTIONS: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);

pub fn decode(descriptor: &MessageDescriptor, data: &[u8]) -> Result<String, Invalid> {
    let message = DynamicMessage::decode(descriptor.clone(), data).map_err(Invalid::new)?;
    let mut json = Vec::new();
    message.serialize_with_options(&mut serde_json::Serializer::new(&mut json), &OPTIONS).map_err(Invalid::new)?;
    String::from_utf8(json).map_err(Invalid::new)
}

pub fn encode(descriptor: &MessageDescriptor, json: &str, strings: Strings) -> Result<Vec<u8>, Invalid> {
    let input = prepare_message(descriptor, &Input::parse(json)?, strings, 0);
    convert(descriptor, &input)
        .map(|message| message.encode_to_vec())
        .map_err(|fault| locate(descriptor, &input, fault))
}

fn convert(descriptor: &MessageDescriptor, input: &Input<'_>) -> Result<DynamicMessage, Invalid> {
    DynamicMessage::deserialize(descriptor.clone(), &mut serde_json::Deserializer::from_str(&input.to_string()))
        .map_err(|error| {
            // The position is one in our own rewriting of the text.
            let message = error.to_string();
            Invalid::new(message.rsplit_once(" at line ").map_or(message.as_str(), |(problem, _)| problem))
        })
}

fn field_named(message: &MessageDescriptor, name: &str) -> Option<FieldDescriptor> {
    message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name))
}

/// The library's errors name no field, so each member is tried alone.
fn locate(descriptor: &MessageDescriptor, input: &Input<'_>, fault: Invalid) -> Invalid {
    let Input::Object(members) = input else { return fault };
    for (name, value) in members.iter().filter(|_| !is_well_known(descriptor)) {
        let Err(fault) = convert(descriptor, &Input::Object(vec![(name.clone(), value.clone())])) else { continue };
        let nested = field_named(descriptor, name).filter(|field| !field.is_map()).map(|field| field.kind());
        let fault = match (nested, value) {
            (Some(Kind::Message(nested)), Input::Array(items)) => {
                let in_item =
                    |(at, item)| convert(&nested, item).err().map(|fault| locate(&nested, item, fault).in_item(at));
                items.iter().enumerate().find_map(in_item).unwrap_or(fault)
            }
            (Some(Kind::Message(nested)), _) => locate(&nested, value, fault),
            _ => fault,
        };
        return fault.in_field(name);
    }
    fault
}

fn prepare_message(message: &MessageDescriptor, input: &Input<'_>, strings: Strings, depth: usize) -> Input<'static> {
    let Input::Object(members) = input else { return input.to_static() };
    let member = |(name, value): &(String, Input<'_>)| {
        let Some(field) = field_named(message, name).filter(|_| depth < crate::DEPTH_MAX) else {
            return Some((name.clone(), value.to_static()));
        };
        let is_plain_text =
            field.kind() == Kind::String && !field.is_list() && (field.is_required() || !field.supports_presence());
        let is_blank = strings == Strings::Coerce && value.is_empty_string() && !is_plain_text;
        (!is_blank).then(|| (name.clone(), prepare_field(&field, value, strings, depth + 1)))
    };
    Input::Object(members.iter().filter_map(member).collect())
}

fn prepare_field(field: &FieldDescriptor, input: &Input<'_>, strings: Strings, depth: usize) -> Input<'static> {
    let cell = input.cell(strings).filter(|_| field.is_list() || field.is_map());
    match (field.kind(), cell.as_ref().unwrap_or(input)) {
        (kind, Input::Array(items)) if field.is_list() => {
            Input::Array(items.iter().map(|item| prepare_value(&kind, item, strings, depth)).collect())
        }
        (Kind::Message(entry), Input::Object(members)) if field.is_map() => {
            let kind = entry.map_entry_value_field().kind();
            Input::Object(
                members.iter().map(|(key, value)| (key.clone(), prepare_value(&kind, value, strings, depth))).collect(),
            )
        }
        (kind, input) => prepare_value(&kind, input, strings, depth),
    }
}

fn prepare_value(kind: &Kind, input: &Input<'_>, strings: Strings, depth: usize) -> Input<'static> {
    let cell = input.cell(strings);
    match (kind, cell.as_ref().unwrap_or(input)) {
        (Kind::String | Kind::Bytes, _) => input.to_static(),
        (Kind::Message(message), meant) if is_well_known(message) => match message.get_field_by_name("value") {
            Some(wrapped) if message.fields().len() == 1 => prepare_value(&wrapped.kind(), input, strings, depth),
            _ => meant.to_static(),
        },
        (Kind::Message(message), meant) => prepare_message(message, meant, strings, depth),
        // As text, a number is read exactly, and not by way of a double.
        (Kind::Float | Kind::Double, Input::Number(number)) if number.parse().is_ok_and(f64::is_finite) => {
            Input::String(number.to_string())
        }
        (Kind::Float | Kind::Double, meant) => meant.to_static(),
        (_, Input::Number(number)) => Input::Number(scaled(number, 0, 20).unwrap_or_else(|| number.to_string()).into()),
        (_, meant) => meant.to_static(),
    }
}
