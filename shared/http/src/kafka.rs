//! What a Kafka consumer would ask about one topic, asked through a session.

use std::collections::BTreeMap;

use wadi_broker::{Error, Session};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::fetch::{self, FetchPartition, FetchTopic, PartitionData, READ_COMMITTED};
use wadi_protocol::messages::list_offsets::{self, LATEST, ListOffsetsPartition, ListOffsetsTopic};
use wadi_protocol::messages::metadata::{self, MetadataRequestTopic};

use crate::problem::{Problem, Result, check};

const FETCH_BYTES_MAX: i32 = 2 * 1024 * 1024;
const PARTITION_BYTES_MIN: i32 = 64 * 1024;

/// `ask!(session, Metadata, 12, request)` gives that API's own response type.
macro_rules! ask {
    ($session:expr, $api:ident, $version:expr, $request:expr) => {
        match $session.request($request, $version).await? {
            wadi_protocol::Response::$api(response) => response,
            _ => return Err($crate::kafka::no_answer()),
        }
    };
}
pub(crate) use ask;

pub fn no_answer() -> Problem {
    Error::Unreadable("a handler's response does not fit its request".to_owned()).into()
}

pub fn only<T>(mut answers: Vec<T>) -> Result<T> {
    answers.pop().ok_or_else(no_answer)
}

/// An offset for each of some partitions.
pub type Positions = BTreeMap<i32, i64>;

pub async fn partition_count(session: &Session, topic: &str) -> Result<i32> {
    let topics = Some(vec![MetadataRequestTopic { name: Some(topic.to_owned()), ..Default::default() }]);
    let request = metadata::Request { topics, allow_auto_topic_creation: false, ..Default::default() };
    let found = only(ask!(session, Metadata, 12, request).topics)?;
    check(found.error_code, None)?;
    Ok(found.partitions.len() as i32)
}

/// The one that was asked for, or all.
pub async fn partitions(session: &Session, topic: &str, wanted: Option<i32>) -> Result<Vec<i32>> {
    Ok(match wanted {
        Some(partition) => vec![partition],
        None => (0..partition_count(session, topic).await?).collect(),
    })
}

/// Where to start so as to read from `timestamp` on, which may be [`list_offsets::EARLIEST`] or [`LATEST`].
pub async fn positions_at(session: &Session, topic: &str, partitions: &[i32], timestamp: i64) -> Result<Positions> {
    if timestamp < 0 {
        return list_offsets(session, topic, partitions, timestamp).await;
    }
    // The ends come first: a record that is written after the search finds nothing must not be passed.
    let mut positions = list_offsets(session, topic, partitions, LATEST).await?;
    let found = list_offsets(session, topic, partitions, timestamp).await?;
    positions.extend(found.into_iter().filter(|(_, offset)| *offset >= 0));
    Ok(positions)
}

async fn list_offsets(session: &Session, topic: &str, partitions: &[i32], timestamp: i64) -> Result<Positions> {
    if partitions.is_empty() {
        return Ok(Positions::new());
    }
    let asked = |&partition_index: &i32| ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
    let topics = vec![ListOffsetsTopic { name: topic.to_owned(), partitions: partitions.iter().map(asked).collect() }];
    let request =
        list_offsets::Request { replica_id: -1, isolation_level: READ_COMMITTED, topics, ..Default::default() };
    let found = only(ask!(session, ListOffsets, 7, request).topics)?.partitions;
    found.into_iter().map(|it| check(it.error_code, None).map(|()| (it.partition_index, it.offset))).collect()
}

/// A partition's error is left in its data.
pub async fn fetch(session: &Session, topic: &str, positions: &Positions) -> Result<Vec<PartitionData>> {
    let partition_max_bytes = (FETCH_BYTES_MAX / positions.len().max(1) as i32).max(PARTITION_BYTES_MIN);
    let asked = |(&partition, &fetch_offset): (&i32, &i64)| FetchPartition {
        partition,
        fetch_offset,
        partition_max_bytes,
        ..Default::default()
    };
    let mut partitions: Vec<FetchPartition> = positions.iter().map(asked).collect();
    // Room goes to the first, so no partition may always be last.
    partitions.rotate_left(rand::random_range(0..positions.len().max(1)));
    let topics = vec![FetchTopic { topic: topic.to_owned(), partitions, ..Default::default() }];
    let request =
        fetch::Request { max_bytes: FETCH_BYTES_MAX, isolation_level: READ_COMMITTED, topics, ..Default::default() };
    let response = ask!(session, Fetch, 12, request);
    check(response.error_code, None)?;
    let fetched = only(response.responses)?.partitions;
    if let Some(failed) = fetched.iter().find(|data| data.error_code == ErrorCode::KAFKA_STORAGE_ERROR)
        && let Some(&offset) = positions.get(&failed.partition_index)
    {
        session.check_lake_files(topic, failed.partition_index, offset).await?;
    }
    Ok(fetched)
}
