//! Commits one partition's share of a flush, once, however often the flush is delivered.

use prost::Message;
use wadi_envelope::TimedId;
use wadi_protocol::ErrorCode;
use wadi_protocol::records::Batch;

use super::producers::Producers;
use super::{
    Entry, Head, LoadedHead, OpenTransaction, Origin, PageRef, Partition, Place, Upload, Voucher, Walk, guess, head,
};
use crate::api::sole_writer::{Crowd, may_have_copy};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::leases;
use crate::storage::Saved;

/// A fetch reads whole entries, so a longer run of batches is cut in several.
const ENTRY_BYTES_MAX: u64 = 1024 * 1024;
/// About a thousand open transactions with ids of the usual length. They must all fit in the head.
const OPEN_TRANSACTION_BYTES_MAX: usize = 96 * 1024;
/// The flush before is already on its way, so a few looks are cheaper than sending this one again.
const PREDECESSOR_WAITS_MS: [u64; 6] = [4, 8, 16, 32, 64, 128];

pub struct Append {
    pub partition: Partition,
    pub flush: TimedId,
    pub slot: u32,
    pub after: Option<TimedId>,
    /// In the flush's order. An error stands for a batch that was refused on sight.
    pub batches: Vec<Result<Candidate>>,
    /// The topic that the batches were checked against, if the next flush may want to skip reading it.
    pub voucher: Option<Voucher>,
}

impl Append {
    /// Whether nothing of a share has been refused.
    pub fn is_sound(append: &Result<Self>) -> bool {
        append.as_ref().is_ok_and(|append| append.batches.iter().all(Result::is_ok))
    }
}

pub struct Candidate {
    pub batch: Batch,
    /// `None` keeps the bytes in the index.
    pub upload: Option<Upload>,
    /// For a transactional batch: its id, and what its coordinator said.
    pub transaction: Option<(String, Result<Admitted>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admitted {
    pub number: u64,
    pub expires_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub base_offset: i64,
    pub log_append_time_ms: Option<i64>,
}

impl Stored {
    fn at(base_offset: i64, batch: &Batch) -> Self {
        Self { base_offset, log_append_time_ms: batch.is_log_append_time().then(|| batch.max_timestamp()) }
    }
}

pub enum Appended {
    Settled {
        log_start_offset: i64,
        batches: Vec<Result<Stored>>,
    },
    /// The flush named in `after` has not committed.
    Blocked,
    Fenced,
}

/// `uploaded` is awaited only just before the commit, so that all else overlaps the upload.
pub async fn append(
    cx: &Context<'_>,
    append: &Append,
    uploaded: impl Future<Output = Result<()>> + Clone,
) -> Result<Appended> {
    for Candidate { batch, upload, .. } in append.batches.iter().flatten() {
        crate::usage::note_records(cx, append.partition, batch.size() as u64, upload.is_some());
    }
    let mut waits_ms = PREDECESSOR_WAITS_MS.into_iter();
    let (mut attempt, mut may_have_committed) = (0, false);
    if append.voucher.is_some() {
        guess::begin(cx, append.partition);
    }
    let is_covered = |guessed: &LoadedHead| append.voucher.as_ref().is_none_or(|voucher| voucher.covers(guessed));
    if let Some(guessed) = guess::recall(cx, append.partition).filter(is_covered) {
        match Box::pin(try_append(cx, append, Some(guessed), attempt, may_have_committed, uploaded.clone())).await {
            Ok(Attempt::Committed(appended)) => return Ok(appended),
            Ok(Attempt::Lost(saved)) => {
                may_have_committed = saved == Saved::Overtaken;
                guess::distrust(cx, append.partition);
            }
            Err(failure @ (Error::Unknown(_) | Error::Unavailable(_))) => return Err(failure),
            Ok(Attempt::Over(_)) | Err(_) => {}
        }
    }
    let failed = |failure: Error, is_in_doubt| if is_in_doubt { Error::Unknown(failure.to_string()) } else { failure };
    if let Some(voucher) = &append.voucher {
        Box::pin(voucher.confirm(cx)).await.map_err(|failure| failed(failure, may_have_committed))?;
    }
    let (mut crowd, mut just_read) = (Crowd::default(), None);
    loop {
        let started_ms = cx.now_ms();
        let failure =
            match try_append(cx, append, just_read.take(), attempt, may_have_committed, uploaded.clone()).await {
                Ok(Attempt::Over(Appended::Blocked)) => {
                    // A front names a later flush to keep a copy from committing a share that it has given up on.
                    let wait_ms = waits_ms.next().filter(|_| append.after < Some(append.flush));
                    let Some(wait_ms) = wait_ms else { return Ok(Appended::Blocked) };
                    uploaded.clone().await?;
                    cx.sleep_ms(wait_ms).await;
                    continue;
                }
                Ok(Attempt::Over(appended) | Attempt::Committed(appended)) => return Ok(appended),
                Ok(Attempt::Lost(saved)) => {
                    may_have_committed |= saved == Saved::Overtaken;
                    attempt += 1;
                    // One that was overtaken may have committed, and looks at once.
                    if saved == Saved::Conflict {
                        just_read = Box::pin(crowd.give_way(cx, append.partition, cx.now_ms() - started_ms)).await;
                    }
                    continue;
                }
                Err(Error::Vanished(_)) if attempt < super::REREADS_MAX => {
                    attempt += 1;
                    continue;
                }
                Err(failure) => failure,
            };
        return Err(failed(failure, may_have_committed));
    }
}

/// Which of the batches the partition already has from their producers.
pub async fn repeated_batches(cx: &Context<'_>, append: &Append) -> Result<Vec<bool>> {
    let producers = recall_producers(cx, append, &head(cx, append.partition).await?.head).await?;
    let is_repeated = |candidate: &Candidate| duplicate(&producers, &candidate.batch).is_some();
    Ok(append.batches.iter().map(|candidate| candidate.as_ref().is_ok_and(is_repeated)).collect())
}

async fn recall_producers(cx: &Context<'_>, append: &Append, head: &Head) -> Result<Producers> {
    let ids = append.batches.iter().flatten().map(|candidate| candidate.batch.producer_id()).filter(|id| *id >= 0);
    Producers::recall(cx, append.partition, head, ids.collect()).await
}

enum Attempt {
    Committed(Appended),
    /// Without a write.
    Over(Appended),
    Lost(Saved),
}

async fn try_append(
    cx: &Context<'_>,
    append: &Append,
    known: Option<LoadedHead>,
    attempt: u32,
    may_have_committed: bool,
    uploaded: impl Future<Output = Result<()>>,
) -> Result<Attempt> {
    cx.pace(if known.is_some() { 0 } else { attempt }).await?;
    let mut loaded = match known {
        Some(known) => known,
        None => head(cx, append.partition).await?,
    };
    loaded.check_unsealed()?;
    if append.flush.time_ms <= loaded.head.fence_ms {
        return Ok(Attempt::Over(Appended::Fenced));
    }
    let may_be_stored = may_have_committed || may_have_copy(cx, append.flush);
    let mut committed = if may_be_stored { entries_of(cx, &loaded, append.flush).await? } else { Vec::new() };
    committed.retain(|(origin, _)| origin.slot == append.slot);
    if let Some(after) = append.after
        && committed.is_empty()
        && entries_of(cx, &loaded, after).await?.is_empty()
    {
        return Ok(Attempt::Over(Appended::Blocked));
    }

    let mut producers = recall_producers(cx, append, &loaded.head).await?;
    let (log_start_offset, old_end) = (loaded.head.start, loaded.head.end);
    let settled = |batches| Ok(Attempt::Over(Appended::Settled { log_start_offset, batches }));
    if !committed.is_empty() {
        // The reply of the attempt that committed it may be lost, and its news with it.
        cx.announce(&append.partition.head_key(), loaded.version);
        return settled(replay(append, &committed, &producers));
    }
    let (batches, entries) = decide(append, &mut loaded.head, &mut producers, cx.now_ms());
    // If the rest committed, the next flush could pass the batch that storage failed.
    if let Some(Err(failure)) = batches.iter().find(|batch| matches!(batch, Err(Error::Unavailable(_)))) {
        return Err(failure.clone());
    }
    if entries.is_empty() {
        return settled(batches);
    }

    loaded.prepare(cx, &producers.changed).await?;
    if append.flush.time_ms <= loaded.head.fence_ms {
        return Ok(Attempt::Over(Appended::Fenced));
    }
    producers.write_into(&mut loaded.head);
    loaded.head.entries.extend(entries);
    uploaded.await?;
    let replaced = loaded.version;
    match loaded.commit(cx).await? {
        Saved::Applied(version) => {
            append.voucher.iter().for_each(|voucher| voucher.renew(cx, replaced, version));
            leases::note_append(cx, append, &loaded, old_end, &batches);
            Ok(Attempt::Committed(Appended::Settled { log_start_offset, batches }))
        }
        lost => Ok(Attempt::Lost(lost)),
    }
}

/// Where a flush's batches went. A new flush is newer than every page, so this seldom reads one.
async fn entries_of(cx: &Context<'_>, loaded: &LoadedHead, flush: TimedId) -> Result<Vec<(Origin, Entry)>> {
    let may_hold = |page: &PageRef, _| {
        page.oldest_flush_ms.zip(page.newest_flush_ms).is_some_and(|(old, new)| (old..=new).contains(&flush.time_ms))
    };
    let mut walk = Walk::new(loaded, loaded.head.archived_end);
    let mut found = Vec::new();
    while let Some(entry) = walk.next_where(cx, may_hold).await? {
        found.extend(entry.origin.filter(|origin| origin.flush == flush).map(|origin| (origin, entry)));
    }
    Ok(found)
}

/// The answers for a flush that another attempt has committed.
fn replay(append: &Append, committed: &[(Origin, Entry)], producers: &Producers) -> Vec<Result<Stored>> {
    let in_doubt = || Error::kafka(ErrorCode::REQUEST_TIMED_OUT, "Another attempt decided on this batch.");
    let mut outcomes: Vec<Result<Stored>> = append
        .batches
        .iter()
        .map(|candidate| duplicate(producers, &candidate.as_ref().map_err(Error::clone)?.batch).ok_or_else(in_doubt))
        .collect();
    for (origin, entry) in committed {
        let run = append.batches.iter().zip(&mut outcomes).skip(origin.first_batch as usize);
        let mut offset = Some(entry.base);
        for (candidate, outcome) in run.take(origin.batch_count as usize) {
            // A batch may pass one attempt's checks and fail another's, if the topic's settings changed between them.
            let batch = candidate.as_ref().ok().map(|candidate| &candidate.batch);
            *outcome = offset.zip(batch).map(|(offset, batch)| Stored::at(offset, batch)).ok_or_else(in_doubt);
            if let Ok(Stored { log_append_time_ms: Some(time_ms), .. }) = outcome {
                *time_ms = entry.max_timestamp;
            }
            offset = offset.zip(batch).map(|(offset, batch)| offset + batch.offset_count());
        }
    }
    outcomes
}

fn duplicate(producers: &Producers, batch: &Batch) -> Option<Stored> {
    let first = producers.get(batch.producer_id())?.duplicate_of(batch)?;
    Some(Stored { base_offset: first.base_offset, log_append_time_ms: first.log_append_time_ms })
}

/// Gives each batch its offset or its error, and moves the head's end. The entries are left for the caller to add.
fn decide(
    append: &Append,
    head: &mut Head,
    producers: &mut Producers,
    now_ms: i64,
) -> (Vec<Result<Stored>>, Vec<Entry>) {
    let mut entries = Vec::new();
    let outcomes = (0..).zip(&append.batches).map(|(position, candidate)| {
        let candidate = candidate.as_ref().map_err(Error::clone)?;
        let (batch, base) = (&candidate.batch, head.end);
        if batch.producer_id() >= 0 {
            if let Some(first) = duplicate(producers, batch) {
                return Ok(first);
            }
            accept_from_producer(head, producers, candidate, now_ms)?;
        }
        head.end += batch.offset_count();
        let origin = Origin { flush: append.flush, slot: append.slot, first_batch: position, batch_count: 0 };
        add_to_entries(&mut entries, origin, base, candidate);
        Ok(Stored::at(base, batch))
    });
    (outcomes.collect(), entries)
}

fn accept_from_producer(head: &mut Head, producers: &mut Producers, candidate: &Candidate, now_ms: i64) -> Result<()> {
    let (batch, id) = (&candidate.batch, candidate.batch.producer_id());
    let transaction = match &candidate.transaction {
        Some((transactional_id, admitted)) => Some((transactional_id, admitted.clone()?)),
        None => None,
    };
    // As in Kafka, a producer that the partition has forgotten may start anywhere.
    producers.get(id).map_or(Ok(()), |producer| producer.check_next(batch))?;
    let closed = producers.get(id).map_or(0, |producer| producer.closed_transaction);
    match (transaction, head.open_transaction(id)) {
        (None, None) => {}
        (Some((_, admitted)), Some(open)) if admitted.number == open.number => {}
        (Some((transactional_id, Admitted { number, expires_ms })), None) if number > closed => {
            let transactional_id = transactional_id.clone();
            let open =
                OpenTransaction { producer_id: id, first_offset: head.end, number, expires_ms, transactional_id };
            if head.open.iter().chain([&open]).map(Message::encoded_len).sum::<usize>() > OPEN_TRANSACTION_BYTES_MAX {
                return Err(Error::kafka(
                    ErrorCode::NOT_ENOUGH_REPLICAS,
                    "The partition has too many open transactions.",
                ));
            }
            head.open.push(open);
        }
        (Some(_), _) => return Err(Error::kafka(ErrorCode::INVALID_TXN_STATE, "The batch's transaction has ended.")),
        (None, Some(_)) => {
            let message = "The producer has a transaction open here, and this batch is not transactional.";
            return Err(Error::kafka(ErrorCode::INVALID_TXN_STATE, message));
        }
    }
    producers.change(id).record(batch, head.end, now_ms);
    Ok(())
}

/// Batches that are next to each other in the flush are so in the upload too, and share an entry.
fn add_to_entries(entries: &mut Vec<Entry>, origin: Origin, base: i64, candidate: &Candidate) {
    let batch = &candidate.batch;
    let continues = |entry: &Entry| {
        entry.size + batch.size() as u64 <= ENTRY_BYTES_MAX
            && entry.origin.is_some_and(|run| run.first_batch + run.batch_count == origin.first_batch)
    };
    if !entries.last().is_some_and(continues) {
        let place = candidate.upload.map_or(Place::Inline(bytes::Bytes::new()), Place::Upload);
        entries.push(Entry { base, max_timestamp: -1, origin: Some(origin), place: Some(place), ..Entry::default() });
    }
    if let Some(entry) = entries.last_mut() {
        entry.end = base + batch.offset_count();
        entry.size += batch.size() as u64;
        entry.max_timestamp = entry.max_timestamp.max(batch.max_timestamp());
        entry.origin.iter_mut().for_each(|run| run.batch_count += 1);
        if let Some(Place::Inline(bytes)) = &mut entry.place {
            *bytes = [bytes.as_ref(), batch.bytes()].concat().into();
        }
    }
}
