//! The event that Lambda's own source sends for a self-managed Kafka cluster.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::Value;
use wadi_protocol::records::Record;

/// A little under the 6 MiB that a synchronous Invoke carries.
pub const EVENT_BYTES_MAX: usize = 6_000_000;
const ENDING: &str = "]}}";

pub struct Event {
    json: String,
    /// What each record's object starts with.
    place: String,
    pub records: Vec<Record>,
}

impl Event {
    pub fn new(bootstrap_servers: &str, topic: &str, partition: i32) -> Self {
        let (servers, key) = (Value::from(bootstrap_servers), Value::from(format!("{topic}-{partition}")));
        Self {
            json: format!(r#"{{"eventSource":"SelfManagedKafka","bootstrapServers":{servers},"records":{{{key}:["#),
            place: format!(r#"{{"topic":{},"partition":{partition}"#, Value::from(topic)),
            records: Vec::new(),
        }
    }

    /// False, and nothing is added, if the record does not fit.
    pub fn push(&mut self, record: &Record, is_log_append_time: bool) -> bool {
        let before = self.json.len();
        let has_room = |size: usize| size + ENDING.len() <= EVENT_BYTES_MAX;
        let fits = has_room(before + plain_size(record)) && {
            // Writing to a string can't fail.
            let _ = self.write(record, is_log_append_time);
            has_room(self.json.len())
        };
        if fits {
            self.records.push(record.clone());
        } else {
            self.json.truncate(before);
        }
        fits
    }

    pub fn into_json(self) -> Bytes {
        (self.json + ENDING).into()
    }

    fn write(&mut self, record: &Record, is_log_append_time: bool) -> std::fmt::Result {
        let (json, Record { offset, timestamp, .. }) = (&mut self.json, record);
        let kind = if is_log_append_time { "LOG_APPEND_TIME" } else { "CREATE_TIME" };
        json.push_str(comma(self.records.len()));
        write!(json, r#"{},"offset":{offset},"timestamp":{timestamp},"timestampType":"{kind}""#, self.place)?;
        for (name, bytes) in [("key", &record.key), ("value", &record.value)] {
            if let Some(bytes) = bytes {
                write!(json, r#","{name}":""#)?;
                BASE64_STANDARD.encode_string(bytes, json);
                json.push('"');
            }
        }
        json.push_str(r#","headers":["#);
        for (position, (name, value)) in record.headers.iter().enumerate() {
            write!(json, "{}{{{}:[", comma(position), Value::from(String::from_utf8_lossy(name)))?;
            // Signed, as Java's bytes are: the event types of AWS's libraries refuse a number above 127.
            for (position, byte) in value.iter().flatten().enumerate() {
                write!(json, "{}{}", comma(position), byte.cast_signed())?;
            }
            json.push_str("]}");
        }
        json.write_str("]}")
    }
}

fn comma(position: usize) -> &'static str {
    if position == 0 { "" } else { "," }
}

/// No encoding of the record is shorter.
fn plain_size(record: &Record) -> usize {
    let size = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    let headers: usize = record.headers.iter().map(|(name, value)| 2 + name.len() + size(value)).sum();
    size(&record.key) + size(&record.value) + headers
}
