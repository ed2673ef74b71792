//! Protocol Buffers: compiled by `protox`, converted by `prost-reflect`, and checked by a walk of our own.

mod builtin;
mod compare;
mod compile;
mod convert;
mod print;
mod select;
mod walk;
pub mod wire;

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{FieldDescriptor, FileDescriptor, MessageDescriptor, OneofDescriptor};

use self::walk::{Layouts, MessageId};
use crate::topic::Parts;
use crate::varint::Reader;
use crate::{Invalid, References, SchemaError, frame};

#[derive(Clone)]
pub struct Protobuf {
    file: FileDescriptor,
    layouts: Arc<Layouts>,
    /// Among the file's top-level messages.
    position: usize,
}

/// Leaves out the hidden one that proto3 gives an `optional` field.
fn oneof(field: &FieldDescriptor) -> Option<OneofDescriptor> {
    field.containing_oneof().filter(|oneof| !oneof.is_synthetic())
}

fn is_well_known(message: &MessageDescriptor) -> bool {
    message.package_name() == "google.protobuf"
}

impl Protobuf {
    pub fn parse(text: &str, references: &References) -> Result<Self, SchemaError> {
        let file = compile::compile(text, references)?;
        Ok(Self { layouts: Arc::new(Layouts::of(&file)), file, position: 0 })
    }

    /// The messages `Key` and `Value`, unless they are only the types of other messages' fields.
    pub(crate) fn parts(self) -> Result<Parts<Self>, SchemaError> {
        let pool = self.file.parent_pool();
        let mut nested: Vec<_> = self.file.extensions().map(|extension| extension.kind()).collect();
        for message in pool.all_messages() {
            // A part may hold itself, and the value may hold the key.
            let holder = message.full_name().strip_prefix(self.file.package_name()).unwrap_or_default();
            let is_value = holder.trim_start_matches('.').split('.').next() == Some("Value");
            let kinds = message.fields().map(|field| field.kind());
            nested.extend(kinds.filter(|kind| {
                kind.as_message()
                    .is_some_and(|held| *held != message && !(is_value && matches!(held.name(), "Key" | "Value")))
            }));
        }
        let nested: HashSet<&str> = nested.iter().filter_map(|kind| Some(kind.as_message()?.full_name())).collect();
        let find = |wanted: &dyn Fn(&str) -> bool| {
            let is_wanted =
                |message: MessageDescriptor| wanted(message.name()) && !nested.contains(message.full_name());
            self.file.messages().position(is_wanted).map(|position| Self { position, ..self.clone() })
        };
        let key = find(&|name| name == "Key");
        let value = find(&|name| name == "Value").or_else(|| find(&|name| name != "Key"));
        match (key, value) {
            (None, None) if self.layouts.top_level.is_empty() => Err(SchemaError::new("it defines no message")),
            (None, None) => Ok(Parts::value_only(self.clone())),
            (key, value) => Ok(Parts { key, value }),
        }
    }

    fn message(&self) -> Result<MessageId, Invalid> {
        self.layouts.top_level.get(self.position).copied().ok_or_else(|| Invalid::new("the schema defines no message"))
    }

    pub fn validate(&self, data: &[u8]) -> Result<(), Invalid> {
        self.layouts.validate(self.message()?, data)
    }

    pub fn decode(&self, data: &[u8]) -> Result<String, Invalid> {
        self.validate(data)?;
        convert::decode(self.layouts.descriptor(self.message()?), data)
    }

    pub fn encode(&self, json: &str, strings: crate::Strings) -> Result<Vec<u8>, Invalid> {
        convert::encode(self.layouts.descriptor(self.message()?), json, strings)
    }

    pub fn validate_framed<'a>(&self, body: &'a [u8]) -> Result<&'a [u8], Invalid> {
        self.open_frame(body).map(|(_, data)| data)
    }

    pub fn decode_framed(&self, body: &[u8]) -> Result<String, Invalid> {
        let (message, data) = self.open_frame(body)?;
        convert::decode(self.layouts.descriptor(message), data)
    }

    /// The message that plain data holds.
    pub fn descriptor(&self) -> Result<&MessageDescriptor, Invalid> {
        Ok(self.layouts.descriptor(self.message()?))
    }

    /// The message that a frame's body names, and its valid data.
    pub fn framed_message<'a>(&self, body: &'a [u8]) -> Result<(&MessageDescriptor, &'a [u8]), Invalid> {
        self.open_frame(body).map(|(message, data)| (self.layouts.descriptor(message), data))
    }

    pub fn message_named(&self, full_name: &str) -> Option<MessageDescriptor> {
        self.file.parent_pool().get_message_by_name(full_name)
    }

    pub fn write_indexes(&self, out: &mut Vec<u8>) {
        frame::write_indexes(&[self.position], out);
    }

    /// Some serializers count a map's hidden entry among the nested messages, and some don't.
    fn open_frame<'a>(&self, body: &'a [u8]) -> Result<(MessageId, &'a [u8]), Invalid> {
        let open = |counts_entries| {
            let mut reader = Reader(body);
            let unknown = || Invalid::new("the frame's message indexes name no message of the schema");
            let mut message = None;
            for _ in 0..frame::index_count(&mut reader)? {
                let index = usize::try_from(reader.signed()?).map_err(|_| unknown())?;
                message = Some(self.layouts.child(message, index, counts_entries).ok_or_else(unknown)?);
            }
            let message = message.or_else(|| self.layouts.top_level.first().copied()).ok_or_else(unknown)?;
            self.layouts.validate(message, reader.0).map(|()| (message, reader.0))
        };
        open(false).or_else(|fault| open(true).map_err(|_| fault))
    }

    pub fn canonical_text(&self) -> String {
        print::file(&self.file)
    }

    pub fn serialized(&self) -> String {
        STANDARD.encode(self.file.encode_to_vec())
    }
}
