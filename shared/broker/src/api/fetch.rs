//! Fetch 0-18. There are no fetch sessions: session id 0 keeps every client on full requests.
//!
//! The index is read first, and decides whether to wait. Only a reply that will be sent costs reads of objects.

use bytes::Bytes;
use wadi_envelope::{LogEnds, NotYet};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::fetch::{
    AbortedTransaction, FetchPartition, FetchTopic, FetchableTopicResponse, PartitionData, Request, Response,
};
use wadi_protocol::records::{self, Batch, Compression};

use super::partitions::{self, check_leader_epoch};
use super::{Caller, Outcome};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::leases;
use crate::log::{self, Abort, LoadedHead, Plan, REREADS_MAX, Reading};
use crate::storage::{CONCURRENCY_MAX, concurrently};
use crate::topics::{TopicConfig, TopicRef};

/// Kafka's `fetch.max.bytes`.
const FETCH_BYTES_MAX: u64 = 55 * 1024 * 1024;
/// Until upkeep has merged them, each entry costs a GET.
const FETCH_ENTRIES_MAX: usize = 512;
const PARTITION_ENTRIES_MAX: usize = 128;
/// What a reply needs besides records, so that it still travels in one piece.
const REPLY_OVERHEAD_BYTES: u64 = 128 * 1024;
const PARTITION_OVERHEAD_BYTES: u64 = 48;
/// Old formats leave out markers and emptied batches, so the entry after one must be within reach.
const OLD_FORMAT_SLACK_BYTES: u64 = 2 * 1024 * 1024;

const FIRST_VERSION_WITH_BATCHES: i16 = 4;
const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_VERSION_WITH_ZSTD: i16 = 10;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

/// One partition of the request, on its way to an answer.
struct Share<'a> {
    asked: &'a FetchPartition,
    loaded: Result<LoadedHead>,
    /// Where this consumer's view ends.
    upto: i64,
    plan: Plan,
    aborts: Vec<Abort>,
    records: Bytes,
}

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Outcome> {
    if ![0, -1].contains(&request.session_epoch) {
        let error_code = ErrorCode::FETCH_SESSION_ID_NOT_FOUND;
        return Ok(Outcome::respond(Response { error_code, ..Response::default() }));
    }
    let mut rereads = 0;
    loop {
        let mut shares = open(cx, caller.version, request).await?;
        plan(cx, caller.version, request, &mut shares).await;
        cx.basis.note_logs(|| shares.iter().map(|share| share.ends_reached(cx)).collect());
        if let Some(not_yet) = wait(caller, request, &shares) {
            return Ok(Outcome::Park(not_yet));
        }
        read(cx, caller.version, request, &mut shares).await;
        rereads += 1;
        if rereads > REREADS_MAX || !shares.iter().any(|share| matches!(share.loaded, Err(Error::Vanished(_)))) {
            return Ok(Outcome::respond(respond(caller.version, request, &shares)));
        }
    }
}

fn is_read_committed(request: &Request) -> bool {
    request.isolation_level == 1
}

fn limit(bytes: i32) -> u64 {
    u64::try_from(bytes).unwrap_or(0)
}

async fn open<'a>(cx: &Context<'_>, version: i16, request: &'a Request) -> Result<Vec<Share<'a>>> {
    let wanted = |topic: &'a FetchTopic| {
        let by_id = version >= FIRST_VERSION_WITH_TOPIC_IDS;
        let name = if by_id { TopicRef::Id(topic.topic_id) } else { TopicRef::Name(&topic.topic) };
        (name, topic.partitions.iter().map(|asked| asked.partition).collect())
    };
    let wanted: Vec<_> = request.topics.iter().map(wanted).collect();
    let mut shares = Vec::new();
    let opened = partitions::open_for_reading(cx, &wanted, is_read_committed(request)).await?;
    for (topic, found) in request.topics.iter().zip(opened) {
        for (asked, loaded) in topic.partitions.iter().zip(found.heads) {
            let loaded = loaded.and_then(|loaded| {
                found.topic.as_ref().map_or(Ok(()), |topic| check_format(version, &topic.config))?;
                check_position(asked, loaded)
            });
            let upto = loaded.as_ref().map_or(0, |loaded| loaded.head.visible_end(is_read_committed(request)));
            shares.push(Share {
                asked,
                loaded,
                upto,
                plan: Plan::default(),
                aborts: Vec::new(),
                records: Bytes::new(),
            });
        }
    }
    Ok(shares)
}

fn check_format(version: i16, config: &TopicConfig) -> Result<()> {
    if version < FIRST_VERSION_WITH_ZSTD && config.compression == Some(Compression::Zstd) {
        return Err(Error::kafka(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "This client is too old for zstd."));
    }
    if version < FIRST_VERSION_WITH_BATCHES && !config.down_conversion {
        return Err(Error::kafka(ErrorCode::UNSUPPORTED_VERSION, "The topic does not convert to old formats."));
    }
    Ok(())
}

fn check_position(asked: &FetchPartition, loaded: LoadedHead) -> Result<LoadedHead> {
    check_leader_epoch(asked.current_leader_epoch)?;
    if !(loaded.head.start..=loaded.head.end).contains(&asked.fetch_offset) {
        return Err(Error::kafka(ErrorCode::OFFSET_OUT_OF_RANGE, "The offset is outside the partition."));
    }
    Ok(loaded)
}

/// Shares out the reply's room in the order of the request, as Kafka does.
async fn plan(cx: &Context<'_>, version: i16, request: &Request, shares: &mut [Share<'_>]) {
    let overhead = REPLY_OVERHEAD_BYTES + PARTITION_OVERHEAD_BYTES * shares.len() as u64;
    let room = (cx.reply_bytes_max as u64).saturating_sub(overhead);
    let mut bytes_left = limit(request.max_bytes).min(FETCH_BYTES_MAX).min(room);
    let mut entries_left = FETCH_ENTRIES_MAX;
    let slack = if version < FIRST_VERSION_WITH_BATCHES { OLD_FORMAT_SLACK_BYTES } else { 0 };
    let mut behind: Vec<_> = shares.iter_mut().filter(|share| share.asked.fetch_offset < share.upto).collect();
    for chunk in behind.chunks_mut(CONCURRENCY_MAX) {
        let bytes_max = bytes_left;
        concurrently(chunk.iter_mut().map(|share| share.plan(cx, bytes_max, slack)).collect()).await;
        for share in chunk {
            // An entry is read whole, so it counts whole. The reply's first is taken whatever its size.
            let fits = |entry: &&log::Entry| {
                let fits = entries_left == FETCH_ENTRIES_MAX || (entries_left > 0 && entry.served_size() <= bytes_left);
                if fits {
                    entries_left = entries_left.saturating_sub(entry.source_count());
                    bytes_left = bytes_left.saturating_sub(entry.served_size());
                }
                fits
            };
            let count = share.plan.entries.iter().take_while(fits).count();
            share.plan.is_cut |= count < share.plan.entries.len();
            share.plan.entries.truncate(count);
        }
        if entries_left == 0 || (bytes_left == 0 && entries_left < FETCH_ENTRIES_MAX) {
            break;
        }
    }
}

/// Parks the request if it has less than it asked for, and time to wait for more.
fn wait(caller: Caller<'_>, request: &Request, shares: &[Share<'_>]) -> Option<NotYet> {
    let retry_after_ms = i64::from(request.max_wait_ms) - caller.envelope.waited_ms;
    let available: u64 = shares.iter().map(|share| share.plan.wanted_bytes).sum();
    if retry_after_ms <= 0 || shares.is_empty() || available >= limit(request.min_bytes) {
        return None;
    }
    let watch = |share: &Share<'_>| {
        let loaded = share.loaded.as_ref().ok().filter(|_| !share.plan.is_cut)?;
        Some(loaded.partition.head_key().watch(loaded.version))
    };
    let watches = shares.iter().map(watch).collect::<Option<_>>()?;
    let empty = || wadi_protocol::Response::from(respond(caller.version, request, shares)).encode(caller.version);
    Some(NotYet { watches, retry_after_ms, resume: Bytes::new(), if_unchanged: (available == 0).then(empty) })
}

async fn read(cx: &Context<'_>, version: i16, request: &Request, shares: &mut [Share<'_>]) {
    if is_read_committed(request) {
        concurrently(shares.iter_mut().map(|share| share.find_aborts(cx)).collect()).await;
    }
    let mut wanted = Vec::new();
    for share in shares.iter() {
        wanted.extend(share.loaded.iter().flat_map(|at| share.plan.entries.iter().map(|entry| (at.partition, entry))));
    }
    let mut loaded = log::load(cx, &wanted).await.into_iter();
    let (mut bytes_left, mut is_first) = (limit(request.max_bytes), true);
    for share in shares.iter_mut().filter(|share| share.loaded.is_ok()) {
        let bytes = loaded.by_ref().take(share.plan.entries.len()).collect();
        match share.encode(version, bytes, bytes_left.min(limit(share.asked.partition_max_bytes)), is_first) {
            Ok(records) => share.records = records.into(),
            Err(failure) => share.loaded = Err(failure),
        }
        bytes_left = bytes_left.saturating_sub(share.records.len() as u64);
        is_first &= share.records.is_empty();
    }
}

impl Share<'_> {
    async fn plan(&mut self, cx: &Context<'_>, bytes_max: u64, slack: u64) {
        let Ok(loaded) = &self.loaded else { return };
        let reading = Reading {
            offsets: self.asked.fetch_offset..self.upto,
            bytes_max: bytes_max.min(limit(self.asked.partition_max_bytes) + slack),
            entries_max: PARTITION_ENTRIES_MAX,
        };
        match log::plan(cx, loaded, reading).await {
            Ok(plan) => self.plan = plan,
            Err(failure) => self.loaded = Err(failure),
        }
    }

    /// `None` while the consumer is further behind than one response can bring it.
    fn ends_reached(&self, cx: &Context<'_>) -> Option<LogEnds> {
        let reached = self.plan.entries.last().map_or(self.asked.fetch_offset, |entry| entry.end);
        self.loaded.as_ref().ok().filter(|_| reached >= self.upto).map(|loaded| leases::ends_of(cx, loaded))
    }

    async fn find_aborts(&mut self, cx: &Context<'_>) {
        let (Ok(loaded), Some(last)) = (&self.loaded, self.plan.entries.last()) else { return };
        match log::aborts(cx, loaded, self.asked.fetch_offset..last.end.min(self.upto)).await {
            Ok(aborts) => self.aborts = aborts,
            Err(failure) => self.loaded = Err(failure),
        }
    }

    /// Cuts only from the end. The reply's first batch comes whole, or a consumer could never get past a large one.
    fn encode(&self, version: i16, loaded: Vec<Result<Bytes>>, bytes_max: u64, is_first: bool) -> Result<Vec<u8>> {
        let from = self.asked.fetch_offset;
        let mut records = Vec::with_capacity(loaded.iter().flatten().map(Bytes::len).sum());
        for (entry, bytes) in self.plan.entries.iter().zip(loaded) {
            // A consumer gets all that comes before a lost file.
            if matches!(bytes, Err(Error::LakeFile(_))) && !records.is_empty() {
                break;
            }
            for (base, batch) in log::batches(entry, bytes?)? {
                let kept = records.len();
                if base >= self.upto {
                    return Ok(records);
                }
                if base + batch.offset_count() > from {
                    write_batch(version, &batch, base, from, &mut records)?;
                }
                if records.len() as u64 > bytes_max && !(is_first && kept == 0) {
                    records.truncate(kept);
                    return Ok(records);
                }
            }
        }
        Ok(records)
    }
}

fn write_batch(version: i16, batch: &Batch, base: i64, from: i64, records: &mut Vec<u8>) -> Result<()> {
    if version >= FIRST_VERSION_WITH_BATCHES {
        batch.write_at(base, records);
        return Ok(());
    }
    let magic = if version < 2 { 0 } else { 1 };
    records::convert_down(&batch.at_offset(base), magic, from, records)
        .map_err(|cause| Error::Kafka(cause.code(), cause.to_string()))
}

fn respond(version: i16, request: &Request, shares: &[Share<'_>]) -> Response {
    let storage_failed = match version {
        FIRST_VERSION_WITH_STORAGE_ERROR.. => ErrorCode::KAFKA_STORAGE_ERROR,
        _ => ErrorCode::NOT_LEADER_OR_FOLLOWER,
    };
    let aborted =
        |abort: &Abort| AbortedTransaction { producer_id: abort.producer_id, first_offset: abort.first_offset };
    let partition = |share: &Share<'_>| {
        let data = PartitionData {
            partition_index: share.asked.partition,
            high_watermark: -1,
            aborted_transactions: None,
            records: Some(share.records.clone()),
            ..PartitionData::default()
        };
        match &share.loaded {
            Ok(LoadedHead { head, .. }) => PartitionData {
                high_watermark: head.end,
                last_stable_offset: head.last_stable_offset(),
                log_start_offset: head.start,
                aborted_transactions: is_read_committed(request).then(|| share.aborts.iter().map(aborted).collect()),
                ..data
            },
            Err(failure) => PartitionData { error_code: failure.clone().for_client(storage_failed).0, ..data },
        }
    };
    let mut partitions = shares.iter().map(partition);
    let topic = |topic: &FetchTopic| FetchableTopicResponse {
        topic: topic.topic.clone(),
        topic_id: topic.topic_id,
        partitions: partitions.by_ref().take(topic.partitions.len()).collect(),
    };
    Response { responses: request.topics.iter().map(topic).collect(), ..Response::default() }
}
