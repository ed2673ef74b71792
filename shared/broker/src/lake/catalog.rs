//! The engine as an Iceberg catalog: for each of a tenant's tables, where its current metadata file is.

use super::{LakeCatalog, LakeFormat, LakeTopic};
use crate::Session;
use crate::access::acls::{Operation, Permits, Resource};
use crate::context::Context;
use crate::error::Result;
use crate::storage::{ItemKey, key_text};

const PARTITION: &str = "lake-catalog";

#[derive(Clone, PartialEq, prost::Message)]
struct Pointer {
    /// The topic's.
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    location: String,
}

fn key(name: &str) -> ItemKey {
    ItemKey::new(PARTITION, key_text(name))
}

async fn location(cx: &Context<'_>, name: &str) -> Result<Option<String>> {
    Ok(cx.storage().get::<Pointer>(&key(name)).await?.map(|item| item.value.location))
}

impl LakeTopic {
    pub async fn metadata_location(&self) -> Result<Option<String>> {
        location(&self.cx(), self.name()).await
    }

    /// False if the location was not `from`, and so surely never became `to`. After an error it may have.
    pub async fn swap_metadata_location(&self, from: Option<&str>, to: &str) -> Result<bool> {
        let (cx, key) = (self.cx(), key(self.name()));
        let read = cx.storage().get::<Pointer>(&key).await?;
        if read.as_ref().map(|item| item.value.location.as_str()) != from {
            return Ok(false);
        }
        let pointer = Pointer { name: self.name().to_owned(), location: to.to_owned() };
        Ok(cx.storage().save(&key, &pointer, read.map(|item| item.version)).await?.is_some())
    }
}

impl Session {
    /// The tenant's. `None` unless the engine is the catalog of an Iceberg lake.
    pub fn lake_namespace(&self) -> Option<String> {
        let cx = self.context();
        let options = cx.settings().lake.as_ref()?;
        let is_served = options.format == LakeFormat::Iceberg && options.catalog == LakeCatalog::Engine;
        is_served.then(|| options.namespace_of(cx.tenant()))
    }

    /// Those whose topic the caller may describe, in order of name.
    pub async fn lake_tables(&self) -> Result<Vec<String>> {
        let cx = self.context();
        let pointers = cx.storage().scan_all::<Pointer>(PARTITION).await?;
        let permits = Permits::load(&cx, 0, self.host()).await?;
        let mut names: Vec<String> = pointers.into_iter().map(|(_, item)| item.value.name).collect();
        names.retain(|name| permits.allow(Operation::Describe, Resource::Topic, name));
        names.sort();
        Ok(names)
    }

    /// Where the table's metadata file is, for a caller who may read its topic.
    pub async fn lake_table(&self, name: &str) -> Result<Option<String>> {
        self.require(Operation::Read, Resource::Topic, name).await?;
        location(&self.context(), name).await
    }
}
