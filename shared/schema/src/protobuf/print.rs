//! A descriptor as `.proto` text. Python and Go register descriptors, and other clients expect to read text.

use prost_reflect::{
    Cardinality, DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, Kind,
    MessageDescriptor, ServiceDescriptor, Syntax, Value,
};

use super::oneof;

pub fn file(file: &FileDescriptor) -> String {
    let is_proto3 = file.syntax() == Syntax::Proto3;
    let mut printer = Printer { text: String::new(), indent: 0, is_proto3 };
    let proto = file.file_descriptor_proto();
    printer.line(format!("syntax = \"proto{}\";", if is_proto3 { 3 } else { 2 }));
    if !file.package_name().is_empty() {
        printer.line(format!("package {};", file.package_name()));
    }
    for (index, path) in (0..).zip(&proto.dependency) {
        let public = if proto.public_dependency.contains(&index) { "public " } else { "" };
        printer.line(format!("import {public}{};", literal(path)));
    }
    printer.options(&file.options());
    file.messages().for_each(|message| printer.message(&message));
    file.enums().for_each(|listed| printer.enumeration(&listed));
    file.extensions().for_each(|extension| printer.extension(&extension));
    file.services().for_each(|service| printer.service(&service));
    printer.text
}

struct Printer {
    text: String,
    indent: usize,
    is_proto3: bool,
}

fn literal(text: &str) -> String {
    Value::String(text.to_owned()).to_string()
}

fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!(".{}", message.full_name()),
        Kind::Enum(listed) => format!(".{}", listed.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

/// Each value of a field, in the text format. A map's entries are sorted, so that the text is always the same.
fn values(kind: &Kind, value: &Value) -> Vec<String> {
    match (kind, value) {
        (_, Value::List(items)) => items.iter().flat_map(|item| values(kind, item)).collect(),
        (Kind::Message(entry), Value::Map(entries)) => {
            let kind = entry.map_entry_value_field().kind();
            let entry = |(key, value): (&prost_reflect::MapKey, _)| {
                format!("{{ key: {} value: {} }}", Value::from(key.clone()), values(&kind, value).concat())
            };
            let mut entries: Vec<_> = entries.iter().map(entry).collect();
            entries.sort();
            entries
        }
        (_, Value::Message(message)) => vec![format!("{{ {} }}", settings(message, ": ", ('[', ']')).join(" "))],
        (Kind::Enum(listed), Value::EnumNumber(number)) if let Some(named) = listed.get_value(*number) => {
            vec![named.name().to_owned()]
        }
        _ => vec![value.to_string()],
    }
}

fn settings(message: &DynamicMessage, is: &str, (open, close): (char, char)) -> Vec<String> {
    let fields = message.fields().map(|(field, value)| (field.name().to_owned(), values(&field.kind(), value)));
    let extensions = message
        .extensions()
        .map(|(field, value)| (format!("{open}{}{close}", field.full_name()), values(&field.kind(), value)));
    fields
        .chain(extensions)
        .flat_map(|(name, values)| values.into_iter().map(move |value| format!("{name}{is}{value}")))
        .collect()
}

fn options(options: &DynamicMessage) -> Vec<String> {
    settings(options, " = ", ('(', ')'))
}

fn bracketed(options: &[String]) -> String {
    if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
}

fn camel_case(name: &str) -> String {
    let capital =
        |word: &str| word.chars().enumerate().map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c }).collect();
    name.split('_').enumerate().map(|(at, word)| if at == 0 { word.to_owned() } else { capital(word) }).collect()
}

impl Printer {
    fn line(&mut self, line: String) {
        self.text.extend(["  ".repeat(self.indent), line, "\n".to_owned()]);
    }

    fn block(&mut self, head: String, body: impl FnOnce(&mut Self)) {
        if self.indent == 0 {
            self.text.push('\n');
        }
        self.line(format!("{head} {{"));
        self.indent += 1;
        body(self);
        self.indent -= 1;
        self.line("}".to_owned());
    }

    fn options(&mut self, set: &DynamicMessage) {
        options(set).into_iter().for_each(|option| self.line(format!("option {option};")));
    }

    fn message(&mut self, message: &MessageDescriptor) {
        self.block(format!("message {}", message.name()), |printer| printer.message_body(message));
    }

    fn message_body(&mut self, message: &MessageDescriptor) {
        let proto = message.descriptor_proto();
        self.options(&message.options());
        let fields: Vec<_> = proto.field.iter().filter_map(|field| message.get_field_by_name(field.name())).collect();
        let inline =
            |field: &FieldDescriptor| field.kind().as_message().filter(|_| field.is_map() || field.is_group()).cloned();
        let inlined: std::collections::HashSet<_> =
            fields.iter().filter_map(inline).map(|child| child.name().to_owned()).collect();
        let mut children = message.child_messages();
        for run in fields.chunk_by(|first, second| oneof(first).is_some() && oneof(first) == oneof(second)) {
            // Frames name a nested message by its place, in which a map's entry or a group counts too.
            for own in run.iter().filter_map(inline) {
                let before = children.by_ref().take_while(|child| *child != own);
                before.filter(|child| !inlined.contains(child.name())).for_each(|child| self.message(&child));
            }
            match oneof(&run[0]) {
                Some(oneof) => self.block(format!("oneof {}", oneof.name()), |printer| {
                    printer.options(&oneof.options());
                    run.iter().for_each(|field| printer.field(field, ""));
                }),
                None => self.field(&run[0], self.label(run[0].cardinality(), run[0].containing_oneof().is_some())),
            }
        }
        children.filter(|child| !inlined.contains(child.name())).for_each(|child| self.message(&child));
        message.child_enums().for_each(|listed| self.enumeration(&listed));
        message.child_extensions().for_each(|extension| self.extension(&extension));
        for (word, ranges) in [
            ("extensions", message.extension_ranges().collect::<Vec<_>>()),
            ("reserved", message.reserved_ranges().collect()),
        ] {
            ranges
                .iter()
                .for_each(|range| self.line(format!("{word} {} to {};", range.start, range.end.saturating_sub(1))));
        }
        message.reserved_names().for_each(|name| self.line(format!("reserved {};", literal(name))));
    }

    fn label(&self, cardinality: Cardinality, is_explicit: bool) -> &'static str {
        match cardinality {
            Cardinality::Repeated => "repeated ",
            Cardinality::Required => "required ",
            Cardinality::Optional if self.is_proto3 && !is_explicit => "",
            Cardinality::Optional => "optional ",
        }
    }

    fn field(&mut self, field: &FieldDescriptor, label: &str) {
        let (kind, mut set) = (field.kind(), options(&field.options()));
        set.extend(field.field_descriptor_proto().default_value.as_ref().map(|default| match kind {
            Kind::String => format!("default = {}", literal(default)),
            Kind::Bytes => format!("default = \"{default}\""),
            _ => format!("default = {default}"),
        }));
        if field.json_name() != camel_case(field.name()) {
            set.push(format!("json_name = {}", literal(field.json_name())));
        }
        let tail = format!("= {}{}", field.number(), bracketed(&set));
        match &kind {
            Kind::Message(entry) if field.is_map() => {
                let (key, value) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
                self.line(format!("map<{}, {}> {} {tail};", type_name(&key), type_name(&value), field.name()));
            }
            // A descriptor could make a group of any message, even of the one that holds it.
            Kind::Message(group)
                if field.is_group()
                    && group.parent_message().as_ref() == Some(field.parent_message())
                    && group.name().to_lowercase() == field.name() =>
            {
                self.block(format!("{label}group {} {tail}", group.name()), |printer| printer.message_body(group));
            }
            _ => self.line(format!("{label}{} {} {tail};", type_name(&kind), field.name())),
        }
    }

    fn enumeration(&mut self, listed: &EnumDescriptor) {
        self.block(format!("enum {}", listed.name()), |printer| {
            printer.options(&listed.options());
            for value in
                listed.enum_descriptor_proto().value.iter().filter_map(|value| listed.get_value_by_name(value.name()))
            {
                printer.line(format!(
                    "{} = {}{};",
                    value.name(),
                    value.number(),
                    bracketed(&options(&value.options()))
                ));
            }
            listed
                .reserved_ranges()
                .for_each(|range| printer.line(format!("reserved {} to {};", range.start(), range.end())));
            listed.reserved_names().for_each(|name| printer.line(format!("reserved {};", literal(name))));
        });
    }

    fn extension(&mut self, extension: &ExtensionDescriptor) {
        let label = self.label(extension.cardinality(), extension.field_descriptor_proto().proto3_optional());
        let set = bracketed(&options(&extension.options()));
        self.block(format!("extend .{}", extension.containing_message().full_name()), |printer| {
            printer.line(format!(
                "{label}{} {} = {}{set};",
                type_name(&extension.kind()),
                extension.name(),
                extension.number()
            ));
        });
    }

    fn service(&mut self, service: &ServiceDescriptor) {
        self.block(format!("service {}", service.name()), |printer| {
            printer.options(&service.options());
            for method in service.methods() {
                let side = |is_stream, message: MessageDescriptor| {
                    format!("({}.{})", if is_stream { "stream " } else { "" }, message.full_name())
                };
                let (input, output) = (
                    side(method.is_client_streaming(), method.input()),
                    side(method.is_server_streaming(), method.output()),
                );
                printer.block(format!("rpc {}{input} returns {output}", method.name()), |printer| {
                    printer.options(&method.options())
                });
            }
        });
    }
}
