//! Protobuf's messages as columns.

mod decode;
mod encode;
mod known;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use wadi_schema::Invalid;
use wadi_schema::inside::wire::wire_type_of;

pub use self::decode::decode;
pub use self::encode::encode;
use self::known::Known;
use crate::limits::Room;
use crate::shape::{Member, Shape};

/// The first hint. Most libraries write fields by number, but Go writes the members of a `oneof` after the others.
const BY_NUMBER: u8 = 0;
const ONEOFS_LAST: u8 = 1;

pub enum Plan {
    Scalar(Kind),
    /// Its fields are in the order of their numbers.
    Message(Vec<Field>),
    /// A message that is one column.
    Known(Known, Vec<Field>),
    Json(MessageDescriptor),
}

pub struct Field {
    descriptor: FieldDescriptor,
    number: u64,
    wire_type: u64,
    count: Count,
    oneof: Option<i32>,
    /// It is the `type_url` of an `Any`.
    names_a_type: bool,
    /// It is the `paths` of a `FieldMask`.
    is_a_mask: bool,
    plan: Plan,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Count {
    /// Null when absent.
    Optional,
    /// The default when absent, and absent when the default.
    Implicit,
    /// A map's key or value: the default when absent, and always written.
    InEntry,
    List,
    Packed,
    Map,
}

pub fn plan(message: &MessageDescriptor) -> Result<(Plan, Shape), Invalid> {
    Room::deepest(|levels, room| {
        room.take_column()?;
        Planner { room, holders: Vec::new() }.message(message, None, levels)
    })
}

struct Planner<'a> {
    room: &'a mut Room,
    holders: Vec<MessageDescriptor>,
}

fn scalar(kind: &Kind) -> Shape {
    match kind {
        Kind::Double => Shape::Double,
        Kind::Float => Shape::Float,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Shape::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Shape::Long,
        Kind::Uint64 | Kind::Fixed64 => Shape::Decimal { precision: 20, scale: 0 },
        Kind::Bool => Shape::Bool,
        Kind::String | Kind::Enum(_) => Shape::Text,
        Kind::Bytes | Kind::Message(_) => Shape::Bytes,
    }
}

impl Planner<'_> {
    fn message(
        &mut self,
        message: &MessageDescriptor,
        holder: Option<&FieldDescriptor>,
        levels: usize,
    ) -> Option<(Plan, Shape)> {
        let known = Known::of(message, holder);
        let is_dynamic =
            matches!(message.full_name().strip_prefix("google.protobuf."), Some("Struct" | "Value" | "ListValue"));
        let has_no_room = levels == 0 && known.is_none() && !message.is_map_entry();
        if is_dynamic || has_no_room || (self.holders.contains(message) && !message.is_map_entry()) {
            return Some((Plan::Json(message.clone()), Shape::Text));
        }
        self.holders.push(message.clone());
        let planned = message.fields().map(|field| self.field(field, levels.saturating_sub(1)));
        let (fields, members): (Vec<_>, Vec<_>) = planned.collect::<Option<Vec<_>>>()?.into_iter().unzip();
        self.holders.pop();
        Some(match known {
            Some(known) => (Plan::Known(known, fields), known.shape(members)?),
            None => (Plan::Message(fields), Shape::Struct(members)),
        })
    }

    fn field(&mut self, descriptor: FieldDescriptor, levels: usize) -> Option<(Field, Member)> {
        self.room.take_column()?;
        let kind = descriptor.kind();
        let shape = scalar(&kind);
        let (plan, shape) = match kind {
            Kind::Message(message) => self.message(&message, Some(&descriptor), levels)?,
            kind => (Plan::Scalar(kind), shape),
        };
        let (count, shape) = match shape {
            Shape::Struct(pair) if descriptor.is_map() => {
                let [key, value] = <[Member; 2]>::try_from(pair).ok()?;
                (Count::Map, Shape::Map(Box::new(key.shape), Box::new(value.shape)))
            }
            item if descriptor.is_list() => {
                (if descriptor.is_packed() { Count::Packed } else { Count::List }, Shape::List(Box::new(item)))
            }
            shape if !matches!(plan, Plan::Scalar(_)) => (Count::Optional, shape),
            shape if descriptor.parent_message().is_map_entry() => (Count::InEntry, shape),
            shape => (if descriptor.supports_presence() { Count::Optional } else { Count::Implicit }, shape),
        };
        let declared = descriptor.field_descriptor_proto();
        let oneof = declared.oneof_index.filter(|_| !declared.proto3_optional());
        let wire_type = wire_type_of(&descriptor);
        let member = Member::new(descriptor.name(), shape);
        let names_a_type = descriptor.full_name() == "google.protobuf.Any.type_url";
        let is_a_mask = descriptor.full_name() == "google.protobuf.FieldMask.paths";
        let number = descriptor.number().into();
        Some((Field { number, descriptor, wire_type, count, oneof, names_a_type, is_a_mask, plan }, member))
    }
}
