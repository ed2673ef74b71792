//! JSON Schema, by way of the `jsonschema` crate.

mod coerce;
mod compare;
pub mod documents;
mod select;

use std::sync::{Arc, OnceLock};

use jsonschema::paths::LocationSegment;
use jsonschema::{Draft, PatternOptions, Retrieve, Uri, ValidationError, Validator};
use serde_json::{Value, json};

use self::documents::{Documents, Node};
use crate::input::{Input, not_json};
use crate::topic::{Parts, has_parts};
use crate::varint::utf8;
use crate::{DEPTH_MAX, Invalid, References, SchemaError, Strings};

/// What the library takes for the address of a schema that has no `$id`.
const BASE: &str = "json-schema:///";
/// A part is compiled as a reference into its file, so that its own references still resolve.
const WHOLE: &str = "json-schema:///(whole)";
/// The library recurses once for each schema that applies to a value, at each level of the record.
const RECURSION_MAX: usize = 1000;
/// Parsed, JSON takes up to 30 times the room of its text.
const RECORD_BYTES_MAX: usize = 16 * 1024 * 1024;

#[derive(Clone)]
pub struct Json {
    documents: Arc<Documents>,
    /// Where in the first document this schema is.
    pointer: &'static str,
    validator: Arc<Validator>,
    depth_max: usize,
}

struct Retriever {
    documents: Arc<Documents>,
    missing: Arc<OnceLock<String>>,
}

impl Retrieve for Retriever {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let found =
            if uri.as_str() == WHOLE { Some(self.documents.root()) } else { self.documents.named(uri.as_str()) };
        found.map(|node| node.schema.clone()).ok_or_else(|| {
            self.missing.get_or_init(|| uri.as_str().to_owned());
            "schemas are never fetched".into()
        })
    }
}

fn locate(error: &ValidationError<'_>) -> Invalid {
    let segments: Vec<_> = error.instance_path().iter().collect();
    // Unmasked, the message would quote a value of any size.
    segments.iter().rev().fold(Invalid::new(error.masked_with("it")), |fault, segment| match segment {
        LocationSegment::Property(name) => fault.in_field(name),
        LocationSegment::Index(index) => fault.in_item(index),
    })
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    let deeper = |inner| levels == 0 || nests_deeper(inner, levels - 1);
    match value {
        Value::Array(items) => items.iter().any(deeper),
        Value::Object(members) => members.values().any(deeper),
        _ => false,
    }
}

impl Json {
    pub fn parse(text: &str, references: &References) -> Result<Self, SchemaError> {
        Self::compile(&Arc::new(Documents::parse(text, references)?), "")
    }

    pub(crate) fn parse_parts(text: &str, references: &References) -> Result<Parts<Self>, SchemaError> {
        let whole = Self::parse(text, references)?;
        let root = whole.documents.root().schema;
        // Keywords that JSON Schema does not know are ignored, so such a file would let everything in.
        if root.as_object().is_some_and(|keywords| !keywords.is_empty()) && !documents::is_a_schema(root) {
            return Err(SchemaError::new("it has no keyword of JSON Schema, so it would accept anything"));
        }
        match root["properties"].as_object().filter(|fields| has_parts(root, fields.keys().map(String::as_str))) {
            Some(fields) => {
                let part =
                    |name, pointer| fields.get(name).map(|_| Self::compile(&whole.documents, pointer)).transpose();
                Ok(Parts { key: part("key", "/properties/key")?, value: part("value", "/properties/value")? })
            }
            None => Ok(Parts::value_only(whole.clone())),
        }
    }

    fn compile(documents: &Arc<Documents>, pointer: &'static str) -> Result<Self, SchemaError> {
        let depth_max = DEPTH_MAX.min(RECURSION_MAX / documents.longest_chain()?);
        let (root, missing) = (documents.root().schema, Arc::new(OnceLock::new()));
        let part = json!({"$ref": format!("{WHOLE}#{pointer}")});
        let build = |draft| {
            let retriever = Retriever { documents: documents.clone(), missing: missing.clone() };
            let options = jsonschema::options().with_retriever(retriever).with_pattern_options(PatternOptions::regex());
            options.with_draft(draft).build(if pointer.is_empty() { root } else { &part })
        };
        // Without a draft, Nisshi assumes the newest and Confluent the seventh. Few schemas are valid in both and differ.
        let built = match root["$schema"].as_str().and_then(draft_named) {
            Some(draft) => build(draft),
            None if jsonschema::draft202012::meta::is_valid(root) => build(Draft::Draft202012),
            None => build(Draft::Draft7),
        };
        let validator = built.map_err(|error| match missing.get() {
            Some(uri) => {
                let folder = root["$id"].as_str().and_then(|id| id.rfind('/').map(|end| &id[..=end])).unwrap_or(BASE);
                let name = uri.strip_prefix(folder).or_else(|| uri.strip_prefix(BASE)).unwrap_or(uri);
                let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
                SchemaError::missing(
                    &name,
                    format_args!("the reference {name:?} is not found, and none is ever fetched"),
                )
            }
            None if error.instance_path().is_empty() => SchemaError::new(error),
            None => SchemaError::new(&error).within(format_args!("at {}", error.instance_path())),
        })?;
        Ok(Self { documents: documents.clone(), pointer, validator: Arc::new(validator), depth_max })
    }

    pub fn node(&self) -> Node<'_> {
        let root = self.documents.root();
        root.with(root.schema.pointer(self.pointer).unwrap_or(root.schema))
    }

    pub fn validate(&self, data: &[u8]) -> Result<(), Invalid> {
        if data.len() > RECORD_BYTES_MAX {
            return Err(Invalid::new(format_args!("JSON of more than {RECORD_BYTES_MAX} bytes can't be validated")));
        }
        let value: Value = serde_json::from_slice(data).map_err(not_json)?;
        if data.len() > 2 * self.depth_max && nests_deeper(&value, self.depth_max) {
            return Err(Invalid::new(format_args!("it nests more than {} levels deep", self.depth_max)));
        }
        if self.validator.is_valid(&value) {
            Ok(())
        } else {
            self.validator.validate(&value).map_err(|error| locate(&error))
        }
    }

    pub fn decode(&self, data: &[u8]) -> Result<String, Invalid> {
        self.validate(data)?;
        // JSON has line breaks only between its tokens.
        Ok(utf8(data)?.trim().replace(['\n', '\r'], ""))
    }

    pub fn encode(&self, json: &str, strings: Strings) -> Result<Vec<u8>, Invalid> {
        Ok(match strings {
            Strings::Exact => json.trim().into(),
            Strings::Coerce => coerce::coerce(&[self.node()], &Input::parse(json)?, 0).to_string().into(),
        })
    }

    pub fn canonical_text(&self) -> String {
        self.node().schema.to_string()
    }
}

/// People write a draft's address with either scheme, and with or without its `#`.
fn draft_named(address: &str) -> Option<Draft> {
    let drafts = [
        ("draft-04", Draft::Draft4),
        ("draft-06", Draft::Draft6),
        ("draft-07", Draft::Draft7),
        ("2019-09", Draft::Draft201909),
        ("2020-12", Draft::Draft202012),
    ];
    drafts.into_iter().find(|(name, _)| address.contains(name)).map(|(_, draft)| draft)
}
