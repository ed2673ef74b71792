//! Whether a dotted path names a field.

use std::collections::HashSet;

use prost_reflect::{Kind, MessageDescriptor};

use super::{Protobuf, is_well_known};
use crate::select::{after, after_any_key};

/// Their JSON has members that no schema lists.
const FREE_FORM: [&str; 4] =
    ["google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue", "google.protobuf.Any"];

impl Protobuf {
    /// A frame may name any message of the file, so those count too that are not only the type of a field.
    pub fn has_field(&self, path: &str) -> bool {
        let kinds: Vec<Kind> = self.file.parent_pool().all_messages().flat_map(|holder| kinds_in(&holder)).collect();
        let is_root = |(position, message): &(usize, MessageDescriptor)| {
            *position == self.position || !kinds.iter().any(|kind| kind.as_message() == Some(message))
        };
        let roots = self.file.messages().enumerate().filter(is_root);
        let mut pending: Vec<(Kind, &str)> = roots.map(|(_, message)| (Kind::Message(message), path)).collect();
        let mut seen = HashSet::new();
        while let Some((kind, rest)) = pending.pop() {
            match kind {
                _ if rest.is_empty() => return true,
                Kind::Message(message) if FREE_FORM.contains(&message.full_name()) => return true,
                Kind::Message(message) if !seen.insert((message.full_name().to_owned(), rest)) => {}
                Kind::Message(entry) if entry.is_map_entry() => {
                    pending.extend(after_any_key(rest).map(|rest| (entry.map_entry_value_field().kind(), rest)));
                }
                // The JSON of the other well-known types is a string or a number.
                Kind::Message(message) if !is_well_known(&message) => {
                    pending
                        .extend(message.fields().filter_map(|field| Some((field.kind(), after(rest, field.name())?))));
                }
                _ => {}
            }
        }
        false
    }
}

fn kinds_in(holder: &MessageDescriptor) -> Vec<Kind> {
    holder.fields().map(|field| field.kind()).filter(|kind| kind.as_message() != Some(holder)).collect()
}
