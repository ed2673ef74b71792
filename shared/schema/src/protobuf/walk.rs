//! Checks Protobuf bytes in one pass, without building their values.

use std::collections::HashMap;

use prost_reflect::{Cardinality, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

use super::wire::{DELIMITED, FIXED_32, FIXED_64, GROUP_END, GROUP_START, VARINT, wire_type_of};
use crate::varint::{Reader, check_utf8};
use crate::{DEPTH_MAX, Invalid};

pub type MessageId = usize;

const FIELD_NUMBER_MAX: u64 = (1 << 29) - 1;

/// The messages of a file and of its imports.
pub struct Layouts {
    messages: Vec<Layout>,
    pub top_level: Vec<MessageId>,
}

struct Layout {
    descriptor: MessageDescriptor,
    /// By number.
    fields: Vec<Field>,
    /// Places in `fields`.
    required: Vec<usize>,
    children: Vec<MessageId>,
}

struct Field {
    number: u64,
    wire_type: u64,
    content: Content,
    is_repeated: bool,
    descriptor: FieldDescriptor,
}

#[derive(Clone, Copy)]
enum Content {
    Opaque,
    Text,
    Message(MessageId),
}

impl Field {
    fn of(descriptor: FieldDescriptor, ids: &HashMap<String, MessageId>) -> Self {
        let content = match descriptor.kind() {
            Kind::String => Content::Text,
            Kind::Message(message) => Content::Message(ids[message.full_name()]),
            _ => Content::Opaque,
        };
        let wire_type = wire_type_of(&descriptor);
        let is_repeated = descriptor.cardinality() == Cardinality::Repeated;
        Self { number: descriptor.number().into(), wire_type, content, is_repeated, descriptor }
    }
}

impl Layouts {
    pub fn of(file: &FileDescriptor) -> Self {
        let pool = file.parent_pool();
        let ids: HashMap<_, _> = pool.all_messages().map(|message| message.full_name().to_owned()).zip(0..).collect();
        let id = |message: MessageDescriptor| ids[message.full_name()];
        let layout = |descriptor: MessageDescriptor| {
            let mut fields: Vec<Field> = descriptor.fields().map(|field| Field::of(field, &ids)).collect();
            fields.sort_by_key(|field| field.number);
            let required = (0..fields.len()).filter(|at| fields[*at].descriptor.is_required()).collect();
            let children = descriptor.child_messages().map(id).collect();
            Layout { descriptor, fields, required, children }
        };
        Self { messages: pool.all_messages().map(layout).collect(), top_level: file.messages().map(id).collect() }
    }

    pub fn descriptor(&self, message: MessageId) -> &MessageDescriptor {
        &self.messages[message].descriptor
    }

    pub fn child(&self, parent: Option<MessageId>, index: usize, counts_entries: bool) -> Option<MessageId> {
        let Some(parent) = parent else { return self.top_level.get(index).copied() };
        let is_entry = |child: &MessageId| self.descriptor(*child).is_map_entry();
        let children = self.messages[parent].children.iter().copied();
        children.filter(|child| counts_entries || !is_entry(child)).nth(index).filter(|child| !is_entry(child))
    }

    pub fn validate(&self, message: MessageId, data: &[u8]) -> Result<(), Invalid> {
        self.walk(Some(&self.messages[message]), &mut Reader(data), None, 0)
    }

    /// Reads to the end of the data, or of `group`. Fields that the layout lacks need only be well formed.
    fn walk(
        &self,
        layout: Option<&Layout>,
        reader: &mut Reader<'_>,
        group: Option<u64>,
        depth: usize,
    ) -> Result<(), Invalid> {
        if depth > DEPTH_MAX {
            return Err(Invalid::too_deep());
        }
        let (fields, required) = layout.map_or((&[][..], &[][..]), |layout| (&layout.fields, &layout.required));
        let mut seen = vec![false; required.len()];
        while group.is_some() || !reader.0.is_empty() {
            let tag = reader.unsigned()?;
            let (number, wire_type) = (tag >> 3, tag & 7);
            if wire_type == GROUP_END && group == Some(number) {
                break;
            }
            let place = match fields.get((number as usize).wrapping_sub(1)) {
                Some(field) if field.number == number => Some(number as usize - 1),
                _ => fields.binary_search_by_key(&number, |field| field.number).ok(),
            };
            let Some(place) = place else {
                self.skip(number, wire_type, reader, depth)?;
                continue;
            };
            let field = &fields[place];
            self.read(field, wire_type, reader, depth).map_err(|fault| fault.in_field(field.descriptor.name()))?;
            if let Ok(at) = required.binary_search(&place) {
                seen[at] = true;
            }
        }
        match seen.iter().position(|seen| !seen) {
            Some(at) => {
                Err(Invalid::new("it is required, and missing").in_field(fields[required[at]].descriptor.name()))
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn read(&self, field: &Field, wire_type: u64, reader: &mut Reader<'_>, depth: usize) -> Result<(), Invalid> {
        match (wire_type, field.content) {
            (DELIMITED, Content::Opaque) if field.is_repeated && field.wire_type != DELIMITED => {
                let mut packed = Reader(delimited(reader)?);
                while !packed.0.is_empty() {
                    scalar(field.wire_type, &mut packed)?;
                }
                Ok(())
            }
            _ if wire_type != field.wire_type => {
                Err(Invalid::new(format_args!("it has wire type {wire_type}, and its type needs {}", field.wire_type)))
            }
            (_, Content::Opaque) => scalar(wire_type, reader),
            (_, Content::Text) => check_utf8(delimited(reader)?),
            (GROUP_START, Content::Message(id)) => {
                self.walk(Some(&self.messages[id]), reader, Some(field.number), depth + 1)
            }
            (_, Content::Message(id)) => {
                self.walk(Some(&self.messages[id]), &mut Reader(delimited(reader)?), None, depth + 1)
            }
        }
    }

    fn skip(&self, number: u64, wire_type: u64, reader: &mut Reader<'_>, depth: usize) -> Result<(), Invalid> {
        match wire_type {
            _ if !(1..=FIELD_NUMBER_MAX).contains(&number) => Err(not_protobuf()),
            GROUP_START => self.walk(None, reader, Some(number), depth + 1),
            _ => scalar(wire_type, reader),
        }
    }
}

#[inline]
fn delimited<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Invalid> {
    let length = reader.unsigned()?;
    reader.take(length)
}

#[inline]
fn scalar(wire_type: u64, reader: &mut Reader<'_>) -> Result<(), Invalid> {
    match wire_type {
        VARINT => reader.unsigned().map(drop),
        FIXED_64 => reader.take(8).map(drop),
        DELIMITED => delimited(reader).map(drop),
        FIXED_32 => reader.take(4).map(drop),
        _ => Err(not_protobuf()),
    }
}

fn not_protobuf() -> Invalid {
    Invalid::new("it is not Protobuf: a field's tag is malformed")
}
