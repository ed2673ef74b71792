//! Reads one part of stored records as JSON. They may be older than the topic's schemas, or have been refused by them,
//! so it tries every schema that a record could have been written with, and holds JSON to none.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use uuid::Uuid;
use wadi_schema::{Format, Framed, Schema};

use super::Part;
use super::registry::items::{self, Root, Subject};
use crate::context::Context;
use crate::error::{Error, Result};

const ROOT_AGE_MS_MAX: i64 = 1_000;
const MISSES_REMEMBERED_MAX: usize = 10_000;

pub struct Decoder<'a> {
    cx: Context<'a>,
    part: Part,
    /// The topic, and for `TOPIC.dlq` its source.
    topics: Vec<String>,
    files: Vec<Schema>,
    unknown_ids: Mutex<BTreeSet<u32>>,
}

impl<'a> Decoder<'a> {
    pub async fn load(cx: Context<'a>, topic: &str, part: Part) -> Result<Self> {
        let topics: Vec<String> = [topic].into_iter().chain(topic.strip_suffix(".dlq")).map(str::to_owned).collect();
        let mut files = Vec::new();
        for topic in &topics {
            let file = super::files::of_topic(&cx, topic, Error::Unreadable).await?;
            files.extend(file.and_then(|file| if part == Part::Key { file.key.clone() } else { file.value.clone() }));
        }
        Ok(Self { cx, part, topics, files, unknown_ids: Mutex::default() })
    }

    /// The topic's schema file, and every version of its subject.
    pub async fn schemas(&self) -> Result<Vec<Schema>> {
        let mut schemas = self.files.clone();
        for topic in &self.topics {
            let subject = self.cx.storage().get::<Subject>(&items::subject_key(&self.part.subject(topic))).await?;
            for entry in subject.map(|subject| subject.value.versions).unwrap_or_default() {
                schemas.extend(items::parsed(&self.cx, entry.id).await?);
            }
        }
        Ok(schemas)
    }

    /// What the data may mean. Plain Avro can look like a frame, so there may be several. Those of a JSON schema are
    /// not checked to be JSON.
    pub async fn readings(&self, data: &[u8], headers: &[(Bytes, Option<Bytes>)]) -> Result<Vec<String>> {
        let joined = self.part.schema_header(headers).map(|header| [header, data].concat());
        let frame = match joined.as_deref().unwrap_or(data) {
            [1, rest @ ..] if let Some((guid, body)) = joined.as_ref().and(rest.split_first_chunk()) => {
                items::id_of(&self.cx, Uuid::from_bytes(*guid)).await?.map(|id| Framed { id, body })
            }
            bytes => Framed::split(bytes),
        };
        let text = |bytes: &[u8]| str::from_utf8(bytes).ok().map(str::to_owned);
        if let Some(Framed { id, body }) = frame
            && let Some(writer) = self.registered(id).await?
            && let Some(json) =
                if writer.format() == Format::Json { text(body) } else { writer.decode_framed(body).ok() }
        {
            return Ok(self.files.iter().filter_map(|file| file.decode(data).ok()).chain([json]).collect());
        }
        let plain = |file: &Schema| if file.format() == Format::Json { text(data) } else { file.decode(data).ok() };
        Ok(self.files.iter().filter_map(plain).collect())
    }

    /// Whether a header says that a schema wrote the data, whatever it looks like.
    pub fn is_framed_by(&self, headers: &[(Bytes, Option<Bytes>)]) -> bool {
        self.part.schema_header(headers).is_some()
    }

    /// Binary keys look like frames with any id, so most of those are turned down without a read.
    async fn registered(&self, id: u32) -> Result<Option<Schema>> {
        let unknown_ids = || self.unknown_ids.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(schema) = self.cx.schemas().parsed(&self.cx.tenant().scope, id) {
            return Ok(Some(schema));
        }
        let root = self.cx.storage().get_recent::<Root>(&items::root_key(), ROOT_AGE_MS_MAX).await?;
        if root.is_none_or(|root| id > root.last_id) || unknown_ids().contains(&id) {
            return Ok(None);
        }
        let schema = items::parsed(&self.cx, id).await?;
        if schema.is_none() && unknown_ids().len() < MISSES_REMEMBERED_MAX {
            unknown_ids().insert(id);
        }
        Ok(schema)
    }
}
