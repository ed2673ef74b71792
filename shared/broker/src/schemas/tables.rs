//! The schemas that a table's writer may need for a topic's records.

use uuid::Uuid;
use wadi_schema::{Schema, Source};
use wadi_store::ITEM_BYTES_MAX;

use super::Part;
use super::registry::items::{self, Root, Subject};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::lake::LakeTopic;
use crate::storage::{ItemKey, key_number, key_text};
use crate::topics::{self, TopicRef};

/// How many versions of a schema file a backlog may span.
const FILE_VERSIONS_MAX: usize = 8;

/// What the topic's schema file says and has said, the newest first. Records do not tell which they were checked by.
#[derive(Clone, Default)]
pub struct FileSchemas {
    pub key: Vec<Schema>,
    pub value: Vec<Schema>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct FileVersion {
    /// A [`Source`], as JSON.
    #[prost(string, tag = "1")]
    source: String,
}

impl LakeTopic {
    /// Remembers the file as it is now. A broken one is an error that names it.
    pub async fn file_schemas(&self) -> Result<FileSchemas> {
        let cx = self.cx();
        let file = super::files::of_topic(&cx, self.name(), Error::Unreadable).await?;
        let Some(file) = file else { return Ok(FileSchemas::default()) };
        Ok(FileSchemas {
            key: versions(&cx, self.name(), Part::Key, file.key.clone()).await?,
            value: versions(&cx, self.name(), Part::Value, file.value.clone()).await?,
        })
    }

    /// No schema in the tenant's registry has a greater id.
    pub async fn last_schema_id(&self) -> Result<u32> {
        Ok(self.cx().storage().get::<Root>(&items::root_key()).await?.map_or(0, |root| root.value.last_id))
    }

    pub async fn registered_schema(&self, id: u32) -> Result<Option<Schema>> {
        items::parsed(&self.cx(), id).await
    }

    pub async fn schema_id_of(&self, guid: [u8; 16]) -> Result<Option<u32>> {
        items::id_of(&self.cx(), Uuid::from_bytes(guid)).await
    }
}

async fn versions(cx: &Context<'_>, topic: &str, part: Part, current: Option<Schema>) -> Result<Vec<Schema>> {
    let Some(current) = current else { return Ok(Vec::new()) };
    let partition = format!("lake-schemas/{}/{}", key_text(topic), part.name());
    let stored = cx.storage().scan_all::<FileVersion>(&partition).await?;
    let source = serde_json::to_string(&**current.source()).map_err(|cause| Error::Unreadable(cause.to_string()))?;
    let mut all = vec![current];
    for (sort, item) in stored.iter().rev().filter(|(_, item)| item.value.source != source) {
        if all.len() == FILE_VERSIONS_MAX {
            cx.storage().remove(&ItemKey::new(&partition, sort), item.version).await?;
            continue;
        }
        let parsed = serde_json::from_str::<Source>(&item.value.source).ok().and_then(|source| source.parse().ok());
        let unreadable = || Error::Unreadable(format!("an earlier version of {topic}'s schema file no longer parses"));
        all.push(parsed.ok_or_else(unreadable)?);
    }
    if stored.last().is_none_or(|(_, last)| last.value.source != source) && source.len() < ITEM_BYTES_MAX - 16 {
        let last = stored.last().and_then(|(sort, _)| i64::from_str_radix(sort, 16).ok()).unwrap_or(0);
        cx.storage().save(&ItemKey::new(&partition, key_number(last + 1)), &FileVersion { source }, None).await?;
    }
    Ok(all)
}

/// Why the table of the subject's topic, if it has one, can't go on with this schema. The subject's level has no say.
pub async fn obstacles(cx: &Context<'_>, subject: &Subject, new: &Schema) -> Result<Vec<String>> {
    let (Some(name), Some(latest)) = (super::topic_of(&subject.name), subject.entries(false).next_back()) else {
        return Ok(Vec::new());
    };
    let topic = topics::find_one(cx, TopicRef::Name(name)).await?;
    if !topic.is_some_and(|topic| topic.config.lake.is_on()) {
        return Ok(Vec::new());
    }
    let old = items::parsed(cx, latest.id).await?;
    let found = old.map(|old| new.obstacles_to_sharing_a_table(&old)).unwrap_or_default();
    Ok(found
        .iter()
        .map(|why| format!("the table of {name} can't go on from version {}: {why}", latest.version))
        .collect())
}
