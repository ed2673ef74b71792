//! A JSON schema with the schemas that it refers to, for the code that reads keywords itself.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::{References, SchemaError};

/// How many schemas may apply to one value through each other, by `$ref`, `allOf` and the like.
const CHAIN_MAX: usize = 64;
/// Compiling one can take tens of milliseconds.
const PATTERNS_MAX: usize = 500;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// The keywords that constrain a value, besides references.
pub const CONSTRAINTS: &str = "type enum const allOf anyOf oneOf not if then else multipleOf maximum exclusiveMaximum \
    minimum exclusiveMinimum maxLength minLength pattern format items prefixItems additionalItems unevaluatedItems \
    contains maxContains minContains maxItems minItems uniqueItems properties patternProperties additionalProperties \
    unevaluatedProperties propertyNames required maxProperties minProperties dependencies dependentRequired \
    dependentSchemas";

pub struct Documents {
    /// The schema itself comes first.
    all: Vec<(String, Value)>,
    /// The document and the pointer of each `$id`, and of each anchor behind a `#`.
    labels: HashMap<String, (usize, String)>,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    documents: &'a Documents,
    document: usize,
    pub schema: &'a Value,
}

pub fn is_a_schema(schema: &Value) -> bool {
    CONSTRAINTS.split_whitespace().chain(REFERENCES).any(|keyword| schema.get(keyword).is_some())
}

/// Calls `visit` with every object in `value`, and its pointer.
fn each_object<'a>(value: &'a Value, pointer: &mut String, visit: &mut impl FnMut(&'a Value, &str)) {
    let length = pointer.len();
    if value.is_object() {
        visit(value, pointer);
    }
    let members = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, inner)| (name.replace('~', "~0").replace('/', "~1"), inner));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (index.to_string(), inner));
    for (segment, inner) in members.chain(items) {
        pointer.extend(["/", &segment]);
        each_object(inner, pointer, visit);
        pointer.truncate(length);
    }
}

fn last_segment(address: &str) -> &str {
    address.trim_end_matches('#').rsplit('/').next().unwrap_or(address)
}

impl Documents {
    pub fn parse(text: &str, references: &References) -> Result<Self, SchemaError> {
        let read = |text: &str| match serde_json::from_str(text) {
            Ok(schema @ (Value::Object(_) | Value::Bool(_))) => Ok(schema),
            Ok(_) => Err(SchemaError::new("a JSON schema must be an object")),
            Err(error) => Err(SchemaError::new(format_args!("it is not JSON: {error}"))),
        };
        let mut all = vec![(String::new(), read(text)?)];
        for (name, text) in references {
            all.push((name.clone(), read(text).map_err(|error| error.within(name))?));
        }
        let (mut labels, mut patterns) = (HashMap::new(), std::collections::HashSet::new());
        for (document, (_, schema)) in all.iter().enumerate() {
            each_object(schema, &mut String::new(), &mut |object, pointer| {
                let ids = ["$id", "id"]
                    .into_iter()
                    .filter_map(|id| object[id].as_str())
                    .map(|id| last_segment(id).to_owned());
                let anchors = ["$anchor", "$dynamicAnchor"].into_iter().filter_map(|anchor| object[anchor].as_str());
                for label in ids.chain(anchors.map(|anchor| format!("#{anchor}"))) {
                    labels.entry(label).or_insert_with(|| (document, pointer.to_owned()));
                }
                patterns.extend(object["pattern"].as_str());
                patterns.extend(
                    object["patternProperties"].as_object().into_iter().flatten().map(|(pattern, _)| pattern.as_str()),
                );
            });
        }
        if patterns.len() > PATTERNS_MAX {
            return Err(SchemaError::new(format_args!("it has more than {PATTERNS_MAX} patterns")));
        }
        Ok(Self { all, labels })
    }

    fn document(&self, document: usize) -> Node<'_> {
        Node { documents: self, document, schema: &self.all[document].1 }
    }

    pub fn root(&self) -> Node<'_> {
        self.document(0)
    }

    /// The reference whose name or `$id` fits the most of the end of `address`.
    pub fn named(&self, address: &str) -> Option<Node<'_>> {
        let address = percent_decode_str(address).decode_utf8_lossy();
        let fit = |name: &str| {
            let name = name.trim_start_matches(['.', '/']).trim_end_matches('#');
            address
                .strip_suffix(name)
                .filter(|rest| !name.is_empty() && (rest.is_empty() || rest.ends_with('/')))
                .map(|_| name.len())
        };
        let fits = self.all.iter().enumerate().skip(1).filter_map(|(document, (name, schema))| {
            fit(name).or_else(|| fit(schema["$id"].as_str()?)).map(|length| (length, document))
        });
        fits.max().map(|(_, document)| self.document(document))
    }

    fn labelled(&self, label: &str) -> Option<Node<'_>> {
        let (document, pointer) = self.labels.get(label)?;
        let whole = self.document(*document);
        whole.schema.pointer(pointer).map(|schema| whole.with(schema))
    }

    pub fn longest_chain(&self) -> Result<usize, SchemaError> {
        let (mut known, mut longest) = (HashMap::new(), 1);
        for document in (0..self.all.len()).map(|document| self.document(document)) {
            each_object(document.schema, &mut String::new(), &mut |schema, _| {
                longest = longest.max(document.with(schema).chain(&mut known, 0));
            });
        }
        let too_long =
            || SchemaError::new(format_args!("more than {CHAIN_MAX} schemas apply to one value through each other"));
        Some(longest).filter(|longest| *longest <= CHAIN_MAX).ok_or_else(too_long)
    }
}

impl<'a> Node<'a> {
    /// Another schema of the same document.
    pub fn with(self, schema: &'a Value) -> Self {
        Self { schema, ..self }
    }

    pub fn identity(self) -> *const Value {
        self.schema
    }

    pub fn get(self, keyword: &str) -> Option<Self> {
        self.schema.get(keyword).map(|schema| self.with(schema))
    }

    pub fn list(self, keyword: &str) -> Vec<Self> {
        self.schema[keyword].as_array().into_iter().flatten().map(|schema| self.with(schema)).collect()
    }

    pub fn members(self, keyword: &str) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        self.schema[keyword]
            .as_object()
            .into_iter()
            .flatten()
            .map(move |(name, schema)| (name.as_str(), self.with(schema)))
    }

    pub fn requires(self, name: &str) -> bool {
        self.schema["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name))
    }

    pub fn reference(self) -> Option<&'a str> {
        REFERENCES.into_iter().find_map(|keyword| self.schema[keyword].as_str())
    }

    pub fn target(self) -> Option<Self> {
        let (reference, documents) = (self.reference()?, self.documents);
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let sibling = || documents.named(&format!("{}/{address}", documents.all[self.document].0.rsplit_once('/')?.0));
        let whole = match address {
            "" => documents.document(self.document),
            _ => {
                sibling().or_else(|| documents.named(address)).or_else(|| documents.labelled(last_segment(address)))?
            }
        };
        if fragment.is_empty() || fragment.starts_with('/') {
            whole.schema.pointer(&percent_decode_str(fragment).decode_utf8_lossy()).map(|schema| whole.with(schema))
        } else {
            documents.labelled(&format!("#{fragment}"))
        }
    }

    /// The schemas that a value must fit as well as this one.
    pub fn conjuncts(self) -> Vec<Self> {
        self.target().into_iter().chain(self.list("allOf")).collect()
    }

    /// Those, and the ones that it may fit by a choice.
    pub(super) fn conjuncts_and_alternatives(self) -> Vec<Self> {
        [self.conjuncts(), self.list("anyOf"), self.list("oneOf")].concat()
    }

    fn chain(self, known: &mut HashMap<*const Value, usize>, depth: usize) -> usize {
        if let Some(length) = known.get(&self.identity()).copied().or((depth > CHAIN_MAX).then_some(depth)) {
            return length;
        }
        known.insert(self.identity(), 0);
        let mut applied = self.conjuncts_and_alternatives();
        applied.extend(["not", "if", "then", "else"].into_iter().filter_map(|keyword| self.get(keyword)));
        applied.extend(self.members("dependencies").chain(self.members("dependentSchemas")).map(|(_, node)| node));
        let length = 1 + applied.into_iter().map(|node| node.chain(known, depth + 1)).max().unwrap_or(0);
        known.insert(self.identity(), length);
        length
    }
}
