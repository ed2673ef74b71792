//! Reading records. It never waits for any: a function would be billed for that.

use std::collections::VecDeque;

use axum::response::Response;
use http::StatusCode;
use serde_json::{Value, json};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::fetch::PartitionData;
use wadi_protocol::messages::list_offsets::{EARLIEST, LATEST};

use super::{Call, json_response};
use crate::cursor::Cursor;
use crate::gate::unless_throttled;
use crate::kafka::{self, Positions};
use crate::problem::{Problem, Result};
use crate::query::natural;
use crate::render::{self, Encoding};

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 10_000;
/// Only a first record may take a page past this.
const PAGE_BYTES_MAX: usize = 2 * 1024 * 1024;
/// What each partition adds to a page besides its records.
const POSITION_BYTES_MAX: usize = 80;
pub const ENDS: [(&str, i64); 2] = [("earliest", EARLIEST), ("latest", LATEST)];

enum Start {
    /// A timestamp, or one of [`ENDS`].
    Time(i64),
    Offset(i64),
    Each(Positions),
}

fn offset(text: &str) -> Option<Start> {
    let pair =
        |pair: &str| pair.split_once(':').and_then(|(partition, offset)| natural(partition).zip(natural(offset)));
    let end = ENDS.iter().find(|(name, _)| *name == text).map(|(_, end)| Start::Time(*end));
    end.or_else(|| natural(text).map(Start::Offset))
        .or_else(|| text.split(',').map(pair).collect::<Option<_>>().map(Start::Each))
}

fn time(text: &str) -> Option<Start> {
    // The plus of a zone's offset is a space by now, unless the client escaped it.
    let stamp = || text.parse::<jiff::Timestamp>().or_else(|_| text.replace(' ', "+").parse()).ok();
    natural(text).or_else(|| stamp().map(|stamp| stamp.as_millisecond().max(0))).map(Start::Time)
}

pub async fn from_position(call: Call) -> Result<Response> {
    let (Call { session, topic, query, .. }, page) = (&call, Page::asked(&call).await?);
    let by_offset = query.read("offset", "a number, earliest, latest, or the `next` of a page", offset)?;
    let by_time = query.read("time", "Unix milliseconds, or like 2030-01-31T12:00:00Z", time)?;
    if by_offset.is_some() && by_time.is_some() {
        return Err(Problem::invalid("Give an offset or a time, not both."));
    }
    let positions = match (by_offset.or(by_time).unwrap_or(Start::Time(EARLIEST)), query.partition()?) {
        (Start::Each(_), Some(_)) => {
            return Err(Problem::invalid("This offset names its partitions: leave out partition."));
        }
        (Start::Each(positions), None) => positions,
        (Start::Offset(offset), wanted) => {
            kafka::partitions(session, topic, wanted).await?.into_iter().map(|partition| (partition, offset)).collect()
        }
        (Start::Time(timestamp), wanted) => {
            kafka::positions_at(session, topic, &kafka::partitions(session, topic, wanted).await?, timestamp).await?
        }
    };
    let fetched = kafka::fetch(session, topic, &positions).await?;
    if let Some(&partition) = out_of_range(&fetched).first() {
        let start = kafka::positions_at(session, topic, &[partition], EARLIEST).await?[&partition];
        let end = kafka::positions_at(session, topic, &[partition], LATEST).await?[&partition];
        let message = format!("Partition {partition} can be read from offset {start} to {end}.");
        return Err(Problem::of_kafka(ErrorCode::OFFSET_OUT_OF_RANGE, Some(message)));
    }
    page.respond(&call, positions, fetched).await
}

pub fn out_of_range(fetched: &[PartitionData]) -> Vec<i32> {
    let outside = fetched.iter().filter(|data| data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE);
    outside.map(|data| data.partition_index).collect()
}

pub fn offsets_json(positions: impl IntoIterator<Item = (i32, Option<i64>)>) -> Value {
    positions.into_iter().map(|(partition, offset)| json!({"partition": partition, "offset": offset})).collect()
}

pub struct Page {
    limit: usize,
    encoding: Encoding,
}

impl Page {
    pub async fn asked(Call { session, query, .. }: &Call) -> Result<Self> {
        let within = |text: &str| natural(text).filter(|limit| (1..=LIMIT_MAX).contains(limit));
        let limit = query.read("limit", &format!("from 1 to {LIMIT_MAX}"), within)?.unwrap_or(LIMIT_DEFAULT);
        let encodings = [("json", Encoding::Json), ("text", Encoding::Text), ("base64", Encoding::Base64)];
        let encoding = query.choice("encoding", &encodings)?.unwrap_or(Encoding::Json);
        unless_throttled(session.admit_reading().await?)?;
        Ok(Self { limit, encoding })
    }

    pub async fn respond(&self, call: &Call, positions: Positions, fetched: Vec<PartitionData>) -> Result<Response> {
        let first_bytes_max = call.response_bytes_max.saturating_sub(POSITION_BYTES_MAX * (positions.len() + 1));
        let body = self.write(positions, fetched, first_bytes_max)?;
        call.session.count_bytes_out(body.len()).await;
        Ok(json_response(body))
    }

    /// Takes a record from each partition in turn, so that one's backlog does not hide the others.
    fn write(&self, mut positions: Positions, fetched: Vec<PartitionData>, first_bytes_max: usize) -> Result<String> {
        let open = |data: PartitionData| {
            let position = positions.get(&data.partition_index).copied().ok_or_else(kafka::no_answer)?;
            Cursor::new(data, position)
        };
        let mut cursors = fetched.into_iter().map(open).collect::<Result<VecDeque<Cursor>>>()?;
        let ends: Positions = cursors.iter().map(|cursor| (cursor.partition, cursor.stable_end)).collect();
        let (mut records, mut size) = (Vec::new(), 0);
        while records.len() < self.limit
            && let Some(mut cursor) = cursors.pop_front()
        {
            let (partition, record) = (cursor.partition, cursor.next_record()?);
            if let Some(record) = &record {
                let rendered = render::record(partition, record, self.encoding);
                size += rendered.len() + 1;
                if records.is_empty() && size > first_bytes_max {
                    return Err(too_large(partition, record.offset));
                }
                if !records.is_empty() && size > PAGE_BYTES_MAX {
                    break;
                }
                records.push(rendered);
            }
            positions.insert(partition, cursor.position);
            cursors.extend(record.map(|_| cursor));
        }
        let lag: i64 = ends.iter().zip(positions.values()).map(|((_, end), position)| (end - position).max(0)).sum();
        let next: Vec<String> = positions.iter().map(|(partition, offset)| format!("{partition}:{offset}")).collect();
        let offsets = offsets_json(positions.into_iter().map(|(partition, offset)| (partition, Some(offset))));
        let (records, next) = (records.join(","), next.join(","));
        Ok(format!(r#"{{"records":[{records}],"offsets":{offsets},"next":"{next}","lag":{lag}}}"#))
    }
}

fn too_large(partition: i32, offset: i64) -> Problem {
    let message = format!(
        "The record at offset {offset} of partition {partition} is too large for a function's answer: \
         read it with a Kafka client, or go on from the next offset."
    );
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "MESSAGE_TOO_LARGE", message)
}
