//! A topic, as the code that keeps its table sees it.

use std::sync::Arc;

use uuid::Uuid;
use wadi_protocol::records::Record;

use super::{LakeSettings, ReadMark};
use crate::Broker;
use crate::access::Tenant;
use crate::context::Context;
use crate::dead_letters::{self, Bundle, shortened};
use crate::error::{Error, Result};
use crate::log::Partition;
use crate::topics::{self, Topic};

/// For the storage requests of one method.
pub(super) const STEP_MS_MAX: i64 = 30_000;

/// Its settings are those of the time when it was found.
#[derive(Clone)]
pub struct LakeTopic {
    pub(crate) broker: Arc<Broker>,
    pub(crate) tenant: Tenant,
    pub(crate) topic: Topic,
}

impl Broker {
    /// Whatever its `wadi.lake` says. `None` if there is no such topic.
    pub async fn lake_topic(self: &Arc<Self>, tenant: &str, name: &str) -> Result<Option<LakeTopic>> {
        let cx = self.operator().inside(tenant).await?;
        let topic = topics::find_one(&cx, topics::TopicRef::Name(name)).await?;
        Ok(topic.map(|topic| LakeTopic { broker: self.clone(), tenant: cx.tenant().clone(), topic }))
    }

    pub fn lake_options(&self) -> Option<&super::LakeOptions> {
        self.process.settings.lake.as_ref()
    }
}

impl LakeTopic {
    /// With a deadline of its own.
    pub(crate) fn cx(&self) -> Context<'_> {
        Context::without_tenant(&self.broker.process, self.now_ms() + STEP_MS_MAX).switch_to(self.tenant.clone())
    }

    pub(crate) fn partition(&self, index: i32) -> Partition {
        Partition { topic_id: self.topic.id, index }
    }

    pub fn tenant(&self) -> &str {
        self.tenant.name()
    }

    /// Encrypts the tenant's objects, in place of the bucket's own key.
    pub fn kms_key(&self) -> Option<&str> {
        self.tenant.kms_key.as_deref()
    }

    /// The tenant's. Empty if the broker has no lake.
    pub fn namespace(&self) -> String {
        self.broker.lake_options().map(|options| options.namespace_of(&self.tenant)).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        &self.topic.name
    }

    pub fn id(&self) -> Uuid {
        self.topic.id
    }

    pub fn partition_count(&self) -> i32 {
        self.topic.partitions
    }

    pub fn settings(&self) -> LakeSettings {
        self.topic.config.lake
    }

    pub fn now_ms(&self) -> i64 {
        self.broker.process.clock.now_ms()
    }

    pub fn random(&self) -> u64 {
        self.broker.process.entropy.next_u64()
    }

    /// Stores records that the table can't take, each with the reason. False, and nothing is stored, if records have
    /// been erased from the partition since `mark`.
    pub async fn write_dead_letters(&self, mark: ReadMark, records: Vec<(Record, String)>) -> Result<bool> {
        let (cx, name, count) = (self.cx(), dead_letters::topic_for(self.name()), records.len());
        let Some(reason) = records.first().map(|(_, reason)| shortened(reason).to_owned()) else { return Ok(true) };
        // Taken before the check, so that the fence of any erasure which the check misses refuses it.
        let flush = cx.timed_id();
        if !self.is_unerased(&[mark]).await? {
            return Ok(false);
        }
        let mut bundle = Bundle::default();
        for (record, reason) in records {
            let headers = [
                ("reason", shortened(&reason).to_owned()),
                ("topic", self.name().to_owned()),
                ("partition", mark.index.to_string()),
                ("offset", record.offset.to_string()),
            ];
            bundle.add(record, flush.time_ms, &headers);
        }
        let written =
            async { bundle.write(&cx, dead_letters::destination(&cx, &name, mark.index, flush).await?, flush).await };
        let failed = |cause| Error::Unavailable(format!("cannot write dead letters to {name}: {cause}"));
        Box::pin(written).await.map_err(failed)?;
        let (tenant, topic, partition) = (self.tenant(), self.name(), mark.index);
        tracing::warn!(tenant, topic, partition, records = count, ?reason, "records went to the dead-letter topic");
        Ok(true)
    }
}
