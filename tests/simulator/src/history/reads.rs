//! Fetches, read as a client reads them: every record is the one at its offset, none is aborted, and none is skipped.

use std::ops::Range;

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::fetch::{self, AbortedTransaction, FetchPartition, FetchTopic, PartitionData};
use wadi_protocol::records;

use super::logs::Fate;
use super::{History, LogId, RecordId};
use crate::mix::Topic;
use crate::trace::{self, ensure};

/// For partitions of one topic, by id, which needs version 13 or later.
pub fn fetch_request(from: &[(LogId, i64)], read_committed: bool, partition_max_bytes: i32) -> fetch::Request {
    let partition = |(log, fetch_offset): &(LogId, i64)| FetchPartition {
        partition: log.partition,
        fetch_offset: *fetch_offset,
        partition_max_bytes,
        ..Default::default()
    };
    let topic = |(log, _): &(LogId, i64)| FetchTopic {
        topic_id: log.topic_id,
        partitions: from.iter().map(partition).collect(),
        ..Default::default()
    };
    let topics = from.first().map(topic).into_iter().collect();
    fetch::Request { min_bytes: 1, isolation_level: read_committed.into(), topics, ..Default::default() }
}

impl History {
    /// Gives the consumer's next position, and the records that it hands to its application.
    pub fn fetched(&mut self, id: LogId, from: i64, read_committed: bool, data: PartitionData) -> (i64, Vec<RecordId>) {
        let log = self.log(id);
        let (start, end) = (log.start, log.head_end);
        if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
            ensure!(from < start, "false-reset", "{from} is said to be outside {id}, which is {start}..{end}");
        }
        if data.error_code.is_error() || log.has_unseen() {
            return (from, Vec::new());
        }
        let (mark, stable) = (data.high_watermark, data.last_stable_offset);
        let is_true = mark <= end && stable <= log.first_open().map_or(end, |open| open.max(start));
        ensure!(is_true, "offsets-disagree", "{id} is said to end at {mark}, and to be stable up to {stable}");

        let mut aborts = data.aborted_transactions.unwrap_or_default();
        let (mut next, mut seen) = (from, Vec::new());
        for batch in records::split(data.records.unwrap_or_default()) {
            let Some(batch) = batch.ok().filter(|batch| batch.verify_checksum().is_ok()) else {
                trace::fail("garbled-record", format!("{id} gave a damaged batch at or after {next}"));
                break;
            };
            ensure!(batch.last_offset() >= next, "offsets-disagree", "a fetch of {id} went back from {next}");
            let covers = |abort: &AbortedTransaction| {
                abort.producer_id == batch.producer_id() && abort.first_offset <= batch.last_offset()
            };
            if batch.marker_commits() == Some(false) {
                aborts.retain(|abort| !covers(abort));
            } else if !(batch.is_control() || (batch.is_transactional() && aborts.iter().any(covers))) {
                let records = batch.records().flatten().filter(|record| record.offset >= next);
                seen.extend(records.map(|record| (record.offset, self.recognise(&record))));
            }
            next = batch.last_offset() + 1;
        }
        self.check_read("a consumer", id, from..next, read_committed, &seen);
        (next, seen.into_iter().filter_map(|(_, record)| record).collect())
    }

    /// `seen` is what a reader got, in its order, from these offsets.
    pub fn check_read(
        &self,
        who: &str,
        id: LogId,
        offsets: Range<i64>,
        read_committed: bool,
        seen: &[(i64, Option<RecordId>)],
    ) {
        let mut next = offsets.start;
        let check_gap = |mut gap: Range<i64>| {
            if let Some(offset) = gap.find(|offset| self.is_owed(id, *offset, read_committed)) {
                trace::fail("skipped-read", format!("{who} passed offset {offset} of {id} without its record"));
            }
        };
        for &(offset, record) in seen {
            trace::count("records", "read");
            let cell = self.logs.get(&id).and_then(|log| log.cell(offset));
            let is_true = offset >= next && record.is_some() && cell.is_some_and(|cell| cell.record == record);
            ensure!(is_true, "offsets-disagree", "{who} got {record:?} at {offset} of {id}, which holds {cell:?}");
            let is_visible = !read_committed || cell.is_some_and(|cell| cell.fate == Fate::Committed);
            ensure!(is_visible, "aborted-read", "{who} got offset {offset} of {id}, which holds {cell:?}");
            check_gap(next..offset);
            next = offset + 1;
        }
        check_gap(next..offsets.end);
    }

    /// A log's start and end, to hold a later ListOffsets against.
    pub fn bounds(&mut self, id: LogId) -> (i64, i64) {
        let log = self.log(id);
        (log.start, log.head_end)
    }

    pub fn reader_started(&mut self, name: &str, topic: Topic) {
        self.readers.insert(name.to_owned(), (topic, Default::default()));
    }

    pub fn reader_reached(&mut self, name: &str, id: LogId, offset: i64) {
        if let Some((_, positions)) = self.readers.get_mut(name) {
            positions.insert(id, offset);
        }
    }
}
