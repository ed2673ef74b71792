//! Produce's step for transactional batches: which transaction each belongs to, asked once per flush and producer.
//! Version 11 adds TRANSACTION_ABORTABLE, and from 12 on a write adds its partition to the transaction (KIP-890).

use std::collections::BTreeMap;

use wadi_envelope::Flush;
use wadi_protocol::ErrorCode;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{Append, Candidate, Partition};
use crate::storage::concurrently;
use crate::transactions::{self, Producer};

/// Fills in `Candidate::transaction` for every transactional batch.
pub async fn admit(cx: &Context<'_>, flush: &Flush, appends: &mut [Result<Append>]) {
    let mut by_sender: BTreeMap<(Producer<'_>, i32), Vec<(Partition, &mut Candidate)>> = BTreeMap::new();
    for (share, append) in flush.partitions.iter().zip(appends) {
        let Ok(Append { partition, batches, .. }) = append else { continue };
        for (sent, candidate) in share.batches.iter().zip(batches) {
            let (Ok(candidate), Some(request)) = (candidate, flush.producers.get(sent.producer as usize)) else {
                continue;
            };
            let batch = &candidate.batch;
            if batch.is_transactional() {
                let transactional_id = request.transactional_id.as_deref().unwrap_or_default();
                let producer = Producer { transactional_id, id: batch.producer_id(), epoch: batch.producer_epoch() };
                by_sender.entry((producer, request.version)).or_default().push((*partition, candidate));
            }
        }
    }
    let senders = by_sender.into_iter().map(|((producer, version), sent)| admit_sender(cx, producer, version, sent));
    concurrently(senders.collect()).await;
}

async fn admit_sender(cx: &Context<'_>, producer: Producer<'_>, version: i32, sent: Vec<(Partition, &mut Candidate)>) {
    let partitions: Vec<Partition> = sent.iter().map(|(partition, _)| *partition).collect();
    let verdicts = transactions::admit(cx, producer, &partitions, version >= 12).await;
    let for_version = |error| match error {
        Error::Kafka(code @ ErrorCode::TRANSACTION_ABORTABLE, message) if version < 11 => {
            Error::Kafka(transactions::before_abortable(code), message)
        }
        // Whatever became of the write to the transaction, these batches are surely not written.
        error => transactions::refusal(Error::before_commit(error), false),
    };
    for ((_, candidate), verdict) in sent.into_iter().zip(verdicts) {
        candidate.transaction = Some((producer.transactional_id.to_owned(), verdict.map_err(for_version)));
    }
}
