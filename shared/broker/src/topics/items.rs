//! The two items that make a topic. Partitions have none until they are written to.

use bytes::Bytes;
use prost::Message;
use uuid::Uuid;

use super::config::Overrides;
use super::{Topic, TopicConfig};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{ItemKey, key_text};

/// All names are under one partition key, so that listing them is a scan.
pub const NAMES_PARTITION: &str = "topics";

/// A topic exists from the moment that this is written.
#[derive(Clone, PartialEq, prost::Message)]
pub struct NameItem {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub id: Vec<u8>,
    #[prost(int32, tag = "3")]
    pub partitions: i32,
    #[prost(btree_map = "string, string", tag = "4")]
    pub configs: Overrides,
    /// Once set, the topic is hidden, and only its deletion goes on.
    #[prost(bool, tag = "5")]
    pub deleting: bool,
    /// How far a deletion has come.
    #[prost(int32, tag = "6")]
    pub sealed_below: i32,
    #[prost(fixed64, tag = "7")]
    pub schemas_stamp: u64,
    /// The deletion is over, and the name is free. The item stays for a day, since a late copy of the write that created
    /// the topic would succeed in its absence.
    #[prost(bool, tag = "8")]
    pub is_gone: bool,
    /// See [`Topic::fence_ms`]. A deletion raises it, for the next topic of this name.
    #[prost(int64, tag = "9")]
    pub fence_ms: i64,
}

impl From<&Topic> for NameItem {
    fn from(topic: &Topic) -> Self {
        Self {
            name: topic.name.clone(),
            id: topic.id.as_bytes().to_vec(),
            partitions: topic.partitions,
            configs: topic.config.overrides.clone(),
            schemas_stamp: topic.schemas_stamp,
            fence_ms: topic.fence_ms,
            ..Self::default()
        }
    }
}

/// For a process's cache.
impl Topic {
    pub fn to_bytes(&self) -> Bytes {
        NameItem::from(self).encode_to_vec().into()
    }

    pub fn from_bytes(bytes: Bytes) -> Option<Self> {
        NameItem::decode(bytes).ok()?.into_topic().ok()
    }
}

impl NameItem {
    pub fn id(&self) -> Result<Uuid> {
        Uuid::from_slice(&self.id).map_err(|_| Error::Unreadable(format!("topic {:?} has a damaged id", self.name)))
    }

    pub fn has_id(&self, id: Uuid) -> bool {
        self.id == id.as_bytes()
    }

    pub fn into_topic(self) -> Result<Topic> {
        let id = self.id()?;
        let config = TopicConfig::read(self.configs).map_err(|cause| {
            Error::Unreadable(format!("topic {:?} has a setting that this release can't read: {cause}", self.name))
        })?;
        let Self { name, partitions, schemas_stamp, fence_ms, .. } = self;
        Ok(Topic { name, id, partitions, config, schemas_stamp, fence_ms })
    }
}

/// Written before the name item, so that any id that a client has seen can be resolved.
#[derive(Clone, PartialEq, prost::Message)]
pub struct IdItem {
    /// Never changes, and so may be cached.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Set once the topic is deleted and all these partitions are sealed. Never read from the cache.
    #[prost(int32, optional, tag = "2")]
    pub deleted_partitions: Option<i32>,
}

/// Kafka lets only one of `a.b` and `a_b` exist. They share a key, so that this holds for racing creators too.
pub fn name_key(name: &str) -> ItemKey {
    ItemKey::new(NAMES_PARTITION, key_text(&super::names::collision_form(name)))
}

pub fn id_key(id: Uuid) -> ItemKey {
    ItemKey::new(format!("topic-id/{id}"), "name")
}

/// The name that this id has, or once had.
pub async fn name_of(cx: &Context<'_>, id: Uuid) -> Result<Option<String>> {
    Ok(cx.storage().get_immutable::<IdItem>(&id_key(id)).await?.map(|item| item.name))
}
