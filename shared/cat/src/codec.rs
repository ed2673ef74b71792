//! Between JSON text and a topic's bytes, by the topic's schemas if it has any.

use std::collections::BTreeMap;

use bytes::Bytes;
use wadi_protocol::records::Record;
use wadi_schema::{Framed, Schema, Strings};

use crate::registry::Registry;

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Key,
    Value,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }
}

struct PartSchema {
    schema: Schema,
    /// A registry's id, which goes in front of the bytes.
    id: Option<u32>,
}

#[derive(Default)]
pub struct Codec {
    key: Option<PartSchema>,
    value: Option<PartSchema>,
    registry: Option<Registry>,
    /// `None` for an id that the registry does not have.
    by_id: BTreeMap<u32, Option<Schema>>,
}

impl Codec {
    /// `place` is a folder, a bucket, or the URL of a registry's REST API, which may take `login`.
    pub async fn load(place: &str, topic: &str, login: Option<(String, String)>) -> Result<Self, String> {
        if ["http://", "https://"].iter().any(|scheme| place.to_lowercase().starts_with(scheme)) {
            let registry = Registry::new(place, login)?;
            let latest = async |part: Part| {
                let found = registry.latest(topic, part).await?;
                Ok::<_, String>(found.map(|(id, schema)| PartSchema { schema, id: Some(id) }))
            };
            let (key, value) = (latest(Part::Key).await?, latest(Part::Value).await?);
            return Ok(Self { key, value, registry: Some(registry), ..Self::default() });
        }
        let url = if place.contains("://") { place.to_owned() } else { format!("file://{place}") };
        let location = wadi_schema_files::locate(&url).map_err(|cause| cause.to_string())?;
        let catalog = wadi_schema_files::open(&location).await.map_err(|cause| cause.to_string())?;
        // The time only ages the catalog's cache, which is read once.
        let Some(found) = catalog.topic(None, topic, 0).await.map_err(|cause| cause.to_string())? else {
            return Ok(Self::default());
        };
        let plain = |schema: &Option<Schema>| schema.clone().map(|schema| PartSchema { schema, id: None });
        Ok(Self { key: plain(&found.key), value: plain(&found.value), ..Self::default() })
    }

    pub fn has_schema(&self) -> bool {
        self.key.is_some() || self.value.is_some()
    }

    fn part(&self, part: Part) -> Option<&PartSchema> {
        match part {
            Part::Key => self.key.as_ref(),
            Part::Value => self.value.as_ref(),
        }
    }

    /// Fetches the schemas that this record names, so that it can be decoded.
    pub async fn prepare(&mut self, record: &Record) -> Result<(), String> {
        let Some(registry) = &self.registry else { return Ok(()) };
        // A key of 8 bytes that starts with a zero is more often a number than a frame.
        let key = record.key.as_ref().filter(|_| self.key.is_some());
        for framed in [key, record.value.as_ref()].into_iter().flatten().filter_map(|bytes| Framed::split(bytes)) {
            if let std::collections::btree_map::Entry::Vacant(entry) = self.by_id.entry(framed.id) {
                entry.insert(registry.by_id(framed.id).await?);
            }
        }
        Ok(())
    }

    /// `None` if the part has no schema.
    pub(crate) fn encode(&self, part: Part, json: &str, strings: Strings) -> Option<Result<Bytes, String>> {
        let PartSchema { schema, id } = self.part(part)?;
        let encoded = match id {
            Some(id) => schema.encode_framed(*id, json, strings),
            None => schema.encode(json, strings),
        };
        Some(encoded.map(Bytes::from).map_err(|cause| format!("the {} does not fit its schema: {cause}", part.name())))
    }

    /// `None` if no schema applies.
    pub(crate) fn decode(&self, part: Part, bytes: &[u8]) -> Option<Result<String, String>> {
        let named = Framed::split(bytes).and_then(|framed| Some((self.by_id.get(&framed.id)?.as_ref()?, framed.body)));
        let decoded = match (named, self.part(part)) {
            (Some((schema, body)), _) => schema.decode_framed(body),
            (None, Some(PartSchema { schema, id: None })) => schema.decode(bytes),
            (None, Some(_)) => return Some(Err("it names no schema of the registry".to_owned())),
            (None, None) => return None,
        };
        Some(decoded.map_err(|cause| cause.to_string()))
    }
}
