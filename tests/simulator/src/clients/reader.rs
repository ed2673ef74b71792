//! Fetching, and a consumer outside any group that now and then seeks back into what upkeep is moving.

use std::collections::BTreeMap;

use wadi_protocol::messages::fetch;
use wadi_protocol::messages::list_offsets::{self, EARLIEST, LATEST, ListOffsetsPartition, ListOffsetsTopic};
use wadi_protocol::{ErrorCode, Response};

use super::admin::look_up;
use super::connection::Client;
use crate::dice::{between, one_in, pick};
use crate::history::{LogId, RecordId, fetch_request};
use crate::mix::Topic;
use crate::trace::ensure;

pub struct Fetcher {
    topic: Topic,
    read_committed: bool,
    partition_max_bytes: i32,
}

/// What one fetch did for one partition.
pub struct Polled {
    pub log: LogId,
    pub next: i64,
    pub records: Vec<RecordId>,
}

impl Fetcher {
    pub fn new(topic: Topic, read_committed: bool) -> Self {
        Self { topic, read_committed, partition_max_bytes: pick(&[1_000, 1_000_000]) }
    }

    /// A position that is out of range is reset to the start. `None` if the topic has gone.
    pub async fn poll(&self, client: &mut Client, from: &[(LogId, i64)]) -> Option<Vec<Polled>> {
        let (world, max_wait_ms) = (client.world.clone(), 1_500);
        let request =
            fetch::Request { max_wait_ms, ..fetch_request(from, self.read_committed, self.partition_max_bytes) };
        let Some((Response::Fetch(response), code)) = client.exchange(&request.into(), 16, max_wait_ms.into()).await
        else {
            client.back_off().await;
            return Some(Vec::new());
        };
        let mut polled = Vec::new();
        for (&(log, from), data) in from.iter().zip(response.responses.into_iter().flat_map(|topic| topic.partitions)) {
            let code = data.error_code;
            let (mut next, records) = world.history().fetched(log, from, self.read_committed, data);
            match code {
                ErrorCode::OFFSET_OUT_OF_RANGE => next = self.list_offset(client, log, EARLIEST).await.unwrap_or(from),
                ErrorCode::UNKNOWN_TOPIC_ID | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                    ensure!(!world.history().is_alive(log.topic_id), "lost-topic", "{log} is said not to exist");
                    return None;
                }
                _ => client.check_error("Fetch", code, &[ErrorCode::KAFKA_STORAGE_ERROR]),
            }
            polled.push(Polled { log, next, records });
        }
        if code.is_error() {
            client.back_off().await;
        }
        Some(polled)
    }

    /// The answer must have been true at some moment of the request. It is dropped if the name may mean another topic.
    async fn list_offset(&self, client: &mut Client, log: LogId, timestamp: i64) -> Option<i64> {
        let world = client.world.clone();
        let bound = || {
            let (start, end) = world.history().bounds(log);
            if timestamp == EARLIEST { start } else { end }
        };
        let partitions = vec![ListOffsetsPartition { partition_index: log.partition, timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: self.topic.name().to_owned(), partitions }];
        let request = list_offsets::Request { replica_id: -1, topics, ..Default::default() };
        let (before, was_alive) = (bound(), world.history().is_alive(log.topic_id));
        let expected = [ErrorCode::KAFKA_STORAGE_ERROR, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION];
        let Ok(Response::ListOffsets(response)) = client.ask(request, 7, 1, &expected).await else { return None };
        let is_alive = was_alive && world.history().is_alive(log.topic_id);
        let (offset, after) = (response.topics.first().filter(|_| is_alive)?.partitions.first()?.offset, bound());
        ensure!(
            (before..=after).contains(&offset),
            "offsets-disagree",
            "{log} lists {offset}, not {before} to {after}"
        );
        Some(offset)
    }
}

pub async fn run(mut client: Client) {
    let world = client.world.clone();
    let topic = pick(&world.mix.topics);
    let (fetcher, seek_interval) = (Fetcher::new(topic, one_in(2)), pick(&[3, 30]));
    world.history().reader_started(&client.name, topic);
    loop {
        client.back_off().await;
        let Some(topic_id) = look_up(&mut client, topic).await else { continue };
        let mut positions: BTreeMap<LogId, i64> =
            (0..world.mix.partitions).map(|partition| (LogId { topic_id, partition }, 0)).collect();
        loop {
            let from: Vec<_> = positions.iter().map(|(log, offset)| (*log, *offset)).collect();
            let Some(polled) = fetcher.poll(&mut client, &from).await else { break };
            for Polled { log, next, .. } in polled {
                positions.insert(log, next);
                world.history().reader_reached(&client.name, log, next);
            }
            if !world.is_healed() {
                world.think().await;
                let (log, _) = pick(&from);
                if one_in(seek_interval)
                    && let Some(end) = fetcher.list_offset(&mut client, log, LATEST).await
                {
                    positions.insert(log, (end - pick(&[0, between(0, 60), between(0, end)])).max(0));
                }
            }
        }
    }
}
