//! What an erasure needs of a table, which outlasts its topic.

use std::sync::Arc;

use super::LakeTopic;
use super::status::State;
use crate::Broker;
use crate::context::Context;
use crate::error::Result;
use crate::topics::{Topic, TopicConfig};

/// Whether any topic of this name has had one, also a topic that has since been deleted.
pub async fn has_had_table(cx: &Context<'_>, name: &str) -> Result<bool> {
    Ok(State::read(cx, name).await?.is_some())
}

impl Broker {
    /// [`Self::lake_topic`], with one of no partitions standing in for a topic that has been deleted.
    pub async fn owner_of_table(self: &Arc<Self>, tenant: &str, name: &str) -> Result<LakeTopic> {
        if let Some(topic) = self.lake_topic(tenant, name).await? {
            return Ok(topic);
        }
        let config = TopicConfig::check(Default::default())?;
        let topic = Topic::new(name, uuid::Uuid::nil(), 0, config);
        Ok(LakeTopic { broker: self.clone(), tenant: self.operator().inside(tenant).await?.tenant().clone(), topic })
    }
}
