//! Confluent's rules for Protobuf, which keep both the wire format and the names of messages.

use std::collections::{BTreeSet, HashSet};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::{Protobuf, oneof};
use crate::Invalid;

const OBSTACLES_MAX: usize = 10;

#[derive(Default)]
struct Comparison {
    /// Readers and writers. A list, since messages may refer to each other in a chain of any length.
    pending: Vec<(MessageDescriptor, MessageDescriptor)>,
    found: Vec<Invalid>,
}

impl Protobuf {
    pub fn obstacles_to_reading(&self, writer: &Self) -> Vec<Invalid> {
        let mut comparison = Comparison::default();
        let (read, written) = (self.file.package_name(), writer.file.package_name());
        if read != written {
            comparison.found.push(Invalid::new(format_args!("the package {written:?} became {read:?}")));
        }
        comparison.pair(self.file.messages(), writer.file.messages());
        let mut seen = HashSet::new();
        while let Some((reader, writer)) = comparison.pending.pop().filter(|_| comparison.found.len() < OBSTACLES_MAX) {
            if seen.insert((reader.full_name().to_owned(), writer.full_name().to_owned())) {
                comparison.compare(&reader, &writer);
            }
        }
        comparison.found.truncate(OBSTACLES_MAX);
        comparison.found
    }
}

fn local_name(message: &MessageDescriptor) -> &str {
    message.full_name().strip_prefix(message.package_name()).unwrap_or_default().trim_start_matches('.')
}

/// Scalars of one family read each other's bytes.
fn family(kind: &Kind) -> Kind {
    match kind {
        Kind::Int32 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => Kind::Int64,
        Kind::Sint32 => Kind::Sint64,
        Kind::Sfixed32 => Kind::Fixed32,
        Kind::Sfixed64 => Kind::Fixed64,
        Kind::String => Kind::Bytes,
        other => other.clone(),
    }
}

impl Comparison {
    fn pair(
        &mut self,
        readers: impl Iterator<Item = MessageDescriptor>,
        writers: impl Iterator<Item = MessageDescriptor>,
    ) {
        let readers: std::collections::HashMap<_, _> =
            readers.map(|reader| (reader.name().to_owned(), reader)).collect();
        for writer in writers.filter(|writer| !writer.is_map_entry()) {
            match readers.get(writer.name()) {
                Some(reader) => self.pending.push((reader.clone(), writer)),
                None => {
                    self.found.push(Invalid::new(format_args!("the reader lacks the message {}", local_name(&writer))))
                }
            }
        }
    }

    fn compare(&mut self, reader: &MessageDescriptor, writer: &MessageDescriptor) {
        self.pair(reader.child_messages(), writer.child_messages());
        let survives = |oneof: &OneofDescriptor| oneof.fields().any(|field| reader.get_field(field.number()).is_some());
        let kept: HashSet<_> = writer.oneofs().filter(survives).map(|oneof| oneof.name().to_owned()).collect();
        let kept = |oneof: OneofDescriptor| {
            kept.contains(oneof.name()) || reader.oneofs().any(|own| own.name() == oneof.name())
        };
        let mut problems = Vec::new();
        for written in writer.fields() {
            let problem = match reader.get_field(written.number()) {
                Some(read) => self.compare_fields(&read, &written),
                None if written.is_required() => Some("it is required, and the reader lacks it".to_owned()),
                None => oneof(&written).is_some_and(kept).then(|| "the reader's oneof lacks it".to_owned()),
            };
            problems.extend(problem.map(|problem| (written.name().to_owned(), problem)));
        }
        for read in reader.fields().filter(|read| read.is_required() && writer.get_field(read.number()).is_none()) {
            problems.push((read.name().to_owned(), "it is required, and the writer lacks it".to_owned()));
        }
        for group in reader.oneofs() {
            let origin =
                |field: FieldDescriptor| oneof(&field).map_or(field.name().to_owned(), |oneof| oneof.name().to_owned());
            let origins: BTreeSet<_> =
                group.fields().filter_map(|field| writer.get_field(field.number())).map(origin).collect();
            if origins.len() > 1 {
                problems.push((
                    group.name().to_owned(),
                    "this oneof joins fields that the writer may set together".to_owned(),
                ));
            }
        }
        let obstacle =
            |(field, problem): (String, String)| Invalid::new(problem).in_field(&field).in_field(local_name(writer));
        self.found.extend(problems.into_iter().map(obstacle));
    }

    fn compare_fields(&mut self, reader: &FieldDescriptor, writer: &FieldDescriptor) -> Option<String> {
        let (read, written) = (reader.kind(), writer.kind());
        let name = |kind: &Kind| {
            kind.as_message().map_or(format!("{:?}", family(kind)), |message| local_name(message).to_owned())
        };
        match (&read, &written) {
            _ if reader.is_map() != writer.is_map() => Some("only one of the two is a map".to_owned()),
            (Kind::Message(read), Kind::Message(written))
                if reader.is_map() || local_name(read) == local_name(written) =>
            {
                self.pending.push((read.clone(), written.clone()));
                None
            }
            _ if family(&read) != family(&written) => {
                let exact = |kind: &Kind| {
                    if matches!(kind, Kind::Message(_) | Kind::Enum(_)) { name(kind) } else { format!("{kind:?}") }
                };
                Some(format!("{} can't be read as {}", exact(&written), exact(&read)))
            }
            _ if reader.is_list() != writer.is_list() && family(&read) != Kind::Bytes => {
                Some("a number is repeated in only one of the two".to_owned())
            }
            _ => None,
        }
    }
}
