//! DescribeLogDirs 0-4. One directory stands for the storage engine, whose capacity is not known.

use std::collections::{BTreeMap, BTreeSet};

use wadi_protocol::messages::describe_log_dirs::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic, Request, Response,
};

use super::Caller;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, LoadedHead, Partition, REREADS_MAX};
use crate::storage::concurrently;
use crate::topics::config::broker::LOG_DIR;
use crate::topics::{self, Topic};

/// How many heads are in memory at once.
const HEADS_PER_READ: usize = 1000;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let wanted = wanted(cx, request).await?;
    let mut partitions = Vec::new();
    for (topic, indexes) in &wanted {
        partitions.extend(indexes.iter().map(|&index| Partition { topic_id: topic.id, index }));
    }
    let mut described = Vec::new();
    for chunk in partitions.chunks(HEADS_PER_READ) {
        let heads = log::heads(cx, chunk).await?;
        described.extend(concurrently(heads.into_iter().map(|loaded| describe(cx, loaded)).collect()).await);
    }
    let mut described = described.into_iter();
    let mut directory = DescribeLogDirsResult { log_dir: LOG_DIR.to_owned(), ..Default::default() };
    for (topic, indexes) in wanted.into_iter().filter(|(_, indexes)| !indexes.is_empty()) {
        let partitions = described.by_ref().take(indexes.len()).collect::<Result<_>>()?;
        directory.topics.push(DescribeLogDirsTopic { name: topic.name, partitions });
    }
    Ok(Response { results: vec![directory], ..Response::default() })
}

/// As in Kafka, what does not exist is left out.
async fn wanted(cx: &Context<'_>, request: &Request) -> Result<Vec<(Topic, Vec<i32>)>> {
    let Some(asked) = &request.topics else {
        let whole = |topic: Topic| {
            let indexes = (0..topic.partitions).collect();
            (topic, indexes)
        };
        return Ok(topics::list(cx).await?.into_iter().map(whole).collect());
    };
    let mut by_name = BTreeMap::<&String, BTreeSet<i32>>::new();
    for asked in asked {
        by_name.entry(&asked.topic).or_default().extend(&asked.partitions);
    }
    let names: Vec<&String> = by_name.keys().copied().collect();
    let existing = |(topic, indexes): (Option<Topic>, BTreeSet<i32>)| {
        let indexes = indexes.range(0..topic.as_ref()?.partitions).copied().collect();
        Some((topic?, indexes))
    };
    Ok(topics::find_named(cx, names).await?.into_iter().zip(by_name.into_values()).filter_map(existing).collect())
}

async fn describe(cx: &Context<'_>, mut loaded: LoadedHead) -> Result<DescribeLogDirsPartition> {
    let mut rereads = 0;
    loop {
        match log::size_bytes(cx, &loaded).await {
            Err(Error::Vanished(_)) if rereads < REREADS_MAX => loaded = log::head(cx, loaded.partition).await?,
            size => {
                let (partition_index, partition_size) = (loaded.partition.index, size? as i64);
                return Ok(DescribeLogDirsPartition { partition_index, partition_size, ..Default::default() });
            }
        }
        rereads += 1;
    }
}
