//! Produce 0-13, as a flush: check the batches, upload them as one object, and commit each partition's share.

use std::collections::BTreeMap;

use futures::FutureExt;
use futures::future::join;
use uuid::Uuid;
use wadi_envelope::{
    BatchOutcome, FLUSH_BATCHES_PER_PARTITION_MAX, Flush, FlushPartition, Flushed, PartitionOutcome, PartitionState,
    RecordError,
};
use wadi_protocol::ErrorCode;
use wadi_protocol::records::{Batch, Budget, Rules};

use super::admission::admit;
use super::guard::check_writes;
use super::partitions::locate;
use super::sole_writer;
use crate::access::quotas;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Append, Appended, Candidate, Stored, Upload, Voucher};
use crate::parts;
use crate::schemas::Screening;
use crate::storage::{concurrently, format};
use crate::topics::{Topic, TopicRef};

/// Up to here, a partition's share of a flush costs less in the table than a PUT does.
pub const INLINE_BYTES_MAX: usize = 4 * 1024;
/// Only batches that grow when they are recompressed can get a flush this far.
const CHECKED_BYTES_MAX: usize = 128 * 1024 * 1024;
/// A connection that has cost this much in one flush must send the rest again, so that its bombs delay nobody else.
const CONNECTION_DECOMPRESSED_BYTES_MAX: usize = 256 * 1024 * 1024;
const OBJECT_HEADER: [u8; 1] = [format::FORMAT];

pub async fn handle(cx: &Context<'_>, flush: &Flush) -> Result<Flushed> {
    let (found, room) = join(find_topics(cx, flush), quotas::check_stored_bytes(cx)).await;
    let ((topics, vouchers), room) = (found?, room?);
    let denied = check_writes(cx, flush, &topics).await?;
    let mut intake = Intake::new(cx, flush, &denied, Box::pin(Screening::load(cx, &topics)).await?);
    let mut shares: Vec<_> = (0..).zip(flush.partitions.iter().zip(&topics).zip(&vouchers)).collect();
    // In the order of the dirty list, so that one GET has the shares that a sweep merges together.
    shares.sort_by_cached_key(|(_, ((share, topic), _))| (topic.as_ref().map(|it| it.id), share.partition.to_string()));
    let mut by_slot = BTreeMap::new();
    for (slot, ((share, topic), voucher)) in shares {
        cx.check_deadline()?;
        let append = match &room {
            Ok(()) => Box::pin(intake.take(cx, slot, share, topic.as_ref(), voucher.clone())).await,
            Err(full) => Err(full.clone()),
        };
        by_slot.insert(slot, append);
    }
    let mut appends: Vec<Result<Append>> = by_slot.into_values().collect();
    // Only a commit proves a voucher, so a refusal or a dead letter can't rest on one.
    if intake.screening.letter_bytes() > 0 || !appends.iter().all(Append::is_sound) {
        let confirmed = concurrently(vouchers.iter().flatten().map(|voucher| voucher.confirm(cx)).collect());
        Box::pin(confirmed).await.into_iter().collect::<Result<()>>()?;
    }

    if sole_writer::refuse_together(cx, &mut appends).await? {
        intake.object.truncate(OBJECT_HEADER.len());
    }

    let Intake { object, attempt, record_errors, screening, .. } = intake;
    let upload = async {
        if object.len() == OBJECT_HEADER.len() {
            return Ok(());
        }
        // Whatever became of the upload or of its place on the due list, no record was committed.
        parts::upload(cx, &Upload::blob_name(flush.id, attempt), object.into()).await.map_err(Error::before_commit)
    };
    let uploaded = upload.boxed().shared();
    let commits = async {
        admit(cx, flush, &mut appends).await;
        screening.write_dead_letters(cx, &mut appends).await;
        let commits =
            appends.iter().zip(&topics).map(|(append, topic)| commit(cx, append, topic.as_ref(), uploaded.clone()));
        concurrently(commits.collect()).await
    };
    let (_, appended) = join(uploaded.clone(), commits).await;

    let outcome = |(slot, (share, appended)): (u32, (&FlushPartition, _))| {
        let mut outcome = partition_outcome(share, appended);
        if (0..share.batches.len()).all(|position| denied.contains_key(&(slot, position))) {
            outcome.log_start_offset = -1;
        }
        for (position, batch) in outcome.batches.iter_mut().enumerate() {
            // A denial comes before any other error, which could tell that the topic exists.
            if let Some(denial) = denied.get(&(slot, position)).filter(|_| batch.error_code != 0) {
                *batch = batch_outcome(Err(denial.clone()));
            }
            batch.record_errors = record_errors.get(&(slot, position)).cloned().unwrap_or_default();
        }
        outcome
    };
    Ok(Flushed { partitions: (0..).zip(flush.partitions.iter().zip(appended)).map(outcome).collect() })
}

/// Each share's topic, and a voucher where an append may be a single write. If all have proven ones, nothing is read.
async fn find_topics(cx: &Context<'_>, flush: &Flush) -> Result<(Vec<Option<Topic>>, Vec<Option<Voucher>>)> {
    let recall = |share| Voucher::recall(cx, topic_ref(share), share.partition).filter(|_| cx.sole_writer.is_none());
    let earlier: Vec<Option<Voucher>> = flush.partitions.iter().map(recall).collect();
    if earlier.iter().all(|voucher| voucher.as_ref().is_some_and(Voucher::is_proven)) {
        return Ok((earlier.iter().flatten().map(|voucher| Some(voucher.topic.clone())).collect(), earlier));
    }
    let names: Vec<TopicRef<'_>> = flush.partitions.iter().map(topic_ref).collect();
    let topics = sole_writer::find_topics(cx, &names).await?;
    let begin = |((share, topic), earlier): ((&FlushPartition, &Option<Topic>), Option<Voucher>)| {
        earlier.iter().for_each(|earlier| earlier.void(cx));
        let topic = topic.as_ref().filter(|topic| cx.sole_writer.is_none() && may_be_inline(cx, topic))?;
        Voucher::begin(cx, topic_ref(share), share.partition, topic, earlier)
    };
    let vouchers = flush.partitions.iter().zip(&topics).zip(earlier).map(begin).collect();
    Ok((topics, vouchers))
}

/// A tenant's own key covers only its blobs.
fn may_be_inline(cx: &Context<'_>, topic: &Topic) -> bool {
    topic.config.inline || (cx.settings().has_roomy_items && cx.tenant().kms_key.is_none())
}

fn topic_ref(share: &FlushPartition) -> TopicRef<'_> {
    Uuid::from_slice(&share.topic_id).map_or(TopicRef::Name(&share.topic), TopicRef::Id)
}

/// Checks a flush's batches, and lays out its object.
struct Intake<'a> {
    flush: &'a Flush,
    denied: &'a BTreeMap<(u32, usize), Error>,
    screening: Screening,
    now_ms: i64,
    /// One for each produce request.
    budgets: Vec<Budget>,
    decompressed_by_connection: BTreeMap<u64, usize>,
    checked_bytes: usize,
    attempt: u32,
    object: Vec<u8>,
    /// By slot and position.
    record_errors: BTreeMap<(u32, usize), Vec<RecordError>>,
}

impl<'a> Intake<'a> {
    fn new(
        cx: &Context<'_>,
        flush: &'a Flush,
        denied: &'a BTreeMap<(u32, usize), Error>,
        screening: Screening,
    ) -> Self {
        Self {
            flush,
            denied,
            screening,
            now_ms: cx.now_ms(),
            budgets: flush.producers.iter().map(|_| Budget::default()).collect(),
            decompressed_by_connection: BTreeMap::new(),
            checked_bytes: 0,
            attempt: cx.random() as u32,
            object: OBJECT_HEADER.to_vec(),
            record_errors: BTreeMap::new(),
        }
    }

    async fn take(
        &mut self,
        cx: &Context<'_>,
        slot: u32,
        share: &FlushPartition,
        topic: Option<&Topic>,
        voucher: Option<Voucher>,
    ) -> Result<Append> {
        let partition = locate(topic_ref(share), topic, share.partition)?;
        let Some(topic) = topic.filter(|_| share.batches.len() <= FLUSH_BATCHES_PER_PARTITION_MAX) else {
            return Err(Error::Unavailable("the front put too many batches for one partition in a flush".to_owned()));
        };
        let mut checked = Vec::with_capacity(share.batches.len());
        for position in 0..share.batches.len() {
            checked.push(self.check(cx, slot, share, position, topic).await);
        }
        let size: usize = checked.iter().flatten().map(Batch::size).sum();
        let is_inline = may_be_inline(cx, topic) && size <= INLINE_BYTES_MAX;
        self.object.reserve(if is_inline { 0 } else { size });
        let mut candidate = |batch: Batch| {
            let upload = (!is_inline).then(|| {
                let start = self.object.len() as u64;
                self.object.extend_from_slice(batch.bytes());
                Upload { attempt: self.attempt, start }
            });
            Candidate { batch, upload, transaction: None }
        };
        let batches = checked.into_iter().map(|batch| batch.map(&mut candidate)).collect();
        Ok(Append { partition, flush: self.flush.id, slot, after: share.after, batches, voucher })
    }

    async fn check(
        &mut self,
        cx: &Context<'_>,
        slot: u32,
        share: &FlushPartition,
        position: usize,
        topic: &Topic,
    ) -> Result<Batch> {
        self.denied.get(&(slot, position)).cloned().map_or(Ok(()), Err)?;
        let (sent, config) = (&share.batches[position], &topic.config);
        let request = sent.producer as usize;
        let Some((producer, budget)) = self.flush.producers.get(request).zip(self.budgets.get_mut(request)) else {
            return Err(Error::kafka(ErrorCode::UNKNOWN_SERVER_ERROR, "The front sent a batch without its request."));
        };
        let decompressed = self.decompressed_by_connection.entry(producer.connection).or_default();
        if self.checked_bytes + self.screening.letter_bytes() > CHECKED_BYTES_MAX
            || *decompressed >= CONNECTION_DECOMPRESSED_BYTES_MAX
        {
            return Err(Error::kafka(ErrorCode::NOT_ENOUGH_REPLICAS, "Too much was written at once; send it again."));
        }
        let rules = Rules {
            produce_version: producer.version as i16,
            now_ms: self.now_ms,
            batch_bytes_max: config.max_message_bytes,
            requires_key: config.compacts,
            log_append_time: config.log_append_time,
            timestamp_before_max_ms: config.timestamp_before_max_ms,
            timestamp_after_max_ms: config.timestamp_after_max_ms,
            compression: config.compression,
            compression_level: config.compression_level,
        };
        let spent_before = budget.bytes_spent();
        let accepted = self
            .screening
            .accept(cx, (topic, share.partition), (slot, position), sent.records.clone(), &rules, budget)
            .await;
        *decompressed += budget.bytes_spent() - spent_before;
        let batch = accepted?.map_err(|rejection| {
            let errors = rejection.record_errors.into_iter().map(|(index, message)| RecordError { index, message });
            self.record_errors.insert((slot, position), errors.collect());
            Error::Kafka(rejection.code, rejection.message)
        })?;
        if batch.is_transactional() && producer.transactional_id.is_none() {
            let message = "The batch is transactional, and the request has no transactional id.";
            return Err(Error::kafka(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, message));
        }
        self.checked_bytes += batch.size();
        Ok(batch)
    }
}

async fn commit(
    cx: &Context<'_>,
    append: &Result<Append>,
    topic: Option<&Topic>,
    uploaded: impl Future<Output = Result<()>> + Clone,
) -> Result<Appended> {
    let append = append.as_ref().map_err(Error::clone)?;
    // A sole writer keeps to one topic's id.
    if cx.sole_writer.is_none() && topic.is_some_and(|topic| topic.predecessor_may_have(append.flush)) {
        return Ok(Appended::Fenced);
    }
    log::append(cx, append, uploaded).await
}

fn partition_outcome(share: &FlushPartition, appended: Result<Appended>) -> PartitionOutcome {
    let unsettled = |state: PartitionState, message: &str| PartitionOutcome {
        state: state.into(),
        batches: Vec::new(),
        log_start_offset: -1,
        message: message.to_owned(),
    };
    let settled = |log_start_offset, batches| PartitionOutcome {
        batches,
        log_start_offset,
        ..unsettled(PartitionState::Settled, "")
    };
    match appended {
        Ok(Appended::Settled { log_start_offset, batches }) => {
            settled(log_start_offset, batches.into_iter().map(batch_outcome).collect())
        }
        Ok(Appended::Blocked) => unsettled(PartitionState::Blocked, "the flush before this one has not committed"),
        Ok(Appended::Fenced) => {
            let cause =
                "the flush is older than upkeep's settling time, or its topic: it stalled, or a clock is behind";
            tracing::warn!("{cause}");
            unsettled(PartitionState::Fenced, cause)
        }
        Err(refusal @ Error::Kafka(..)) => settled(-1, vec![batch_outcome(Err(refusal)); share.batches.len()]),
        Err(failure) => {
            tracing::warn!(%failure, "a partition's share of a flush failed");
            let is_unknown = matches!(failure, Error::Unknown(_));
            let state = if is_unknown { PartitionState::Unknown } else { PartitionState::Unavailable };
            unsettled(state, "storage failed")
        }
    }
}

fn batch_outcome(stored: Result<Stored>) -> BatchOutcome {
    match stored {
        Ok(Stored { base_offset, log_append_time_ms }) => {
            BatchOutcome { base_offset, log_append_time_ms: log_append_time_ms.unwrap_or(-1), ..Default::default() }
        }
        Err(failure) => {
            let (code, error_message) = failure.for_client(ErrorCode::NOT_ENOUGH_REPLICAS);
            let error_code = code.0.into();
            BatchOutcome { error_code, base_offset: -1, log_append_time_ms: -1, error_message, ..Default::default() }
        }
    }
}
