//! From a place in a partition to its offset.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use wadi_protocol::messages::list_offsets::{self, EARLIEST, LATEST, ListOffsetsPartition, ListOffsetsTopic};

use crate::cluster::by_topic;
use crate::error::as_leader_error;
use crate::{Cluster, Error, Partition, Result};

#[derive(Clone, Copy)]
pub enum Place {
    Start,
    End,
    /// The first record of this Unix time in milliseconds or later, or else the end.
    Time(i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    /// Aborted records are left out, and a partition ends where its first open transaction starts.
    Committed = 1,
}

impl Cluster {
    /// One for each of the partitions.
    pub async fn offsets(
        &self,
        partitions: &[Partition],
        place: Place,
        isolation: Isolation,
    ) -> Result<BTreeMap<Partition, i64>> {
        let list = |timestamp| self.retrying(async move || self.list_offsets(partitions, timestamp, isolation).await);
        match place {
            Place::Start => list(EARLIEST).await,
            Place::End => list(LATEST).await,
            Place::Time(ms) => {
                // The ends first, so that a record that arrives between the two requests is not passed over.
                let mut offsets = list(LATEST).await?;
                offsets.extend(list(ms.max(0)).await?.into_iter().filter(|(_, offset)| *offset >= 0));
                Ok(offsets)
            }
        }
    }

    async fn list_offsets(
        &self,
        partitions: &[Partition],
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<BTreeMap<Partition, i64>> {
        let ask = |it: &Partition| ListOffsetsPartition { partition_index: it.index, timestamp, ..Default::default() };
        let shares = self.by_leader(partitions.iter().map(|partition| (partition, ask(partition))).collect()).await?;
        let responses = try_join_all(shares.into_iter().map(async |(leader, share)| {
            let topics = by_topic(share).into_iter().map(|(name, partitions)| ListOffsetsTopic { name, partitions });
            let (topics, isolation_level) = (topics.collect(), isolation as i8);
            self.ask(&leader, list_offsets::Request { replica_id: -1, isolation_level, topics, timeout_ms: 0 }).await
        }));
        let mut offsets = BTreeMap::new();
        for topic in responses.await?.into_iter().flat_map(|response| response.topics) {
            for found in topic.partitions {
                let partition = Partition { topic: topic.name.clone(), index: found.partition_index };
                Error::check(as_leader_error(found.error_code), None, format_args!("find an offset in {partition}"))?;
                offsets.insert(partition, found.offset);
            }
        }
        match partitions.iter().find(|partition| !offsets.contains_key(partition)) {
            Some(partition) => Err(Error::unanswered(format_args!("find an offset in {partition}"))),
            None => Ok(offsets),
        }
    }
}
