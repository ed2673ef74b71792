//! The end of a transaction in one partition.

use wadi_protocol::records::Batch;

use super::producers::Producers;
use super::{Abort, Entry, Partition, Place, head};
use crate::context::Context;
use crate::error::Result;
use crate::storage::Saved;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// Rises with each of the producer's transactions, from 1.
    pub number: u64,
    pub commit: bool,
}

/// Safe to repeat, however late. It writes the head even if the transaction wrote nothing here, so that a batch which
/// was admitted before the end can't land after it.
pub async fn write_marker(cx: &Context<'_>, partition: Partition, marker: &Marker) -> Result<()> {
    let id = marker.producer_id;
    let mut attempt = 0;
    loop {
        cx.pace(attempt).await?;
        let mut loaded = head(cx, partition).await?;
        let mut producers = Producers::recall(cx, partition, &loaded.head, [id].into()).await?;
        if loaded.head.sealed || producers.get(id).is_some_and(|producer| producer.closed_transaction >= marker.number)
        {
            return Ok(());
        }
        let (offset, now_ms) = (loaded.head.end, cx.now_ms());
        let batch = Batch::marker(id, marker.producer_epoch, marker.commit, now_ms);
        let producer = producers.change(id);
        producer.record(&batch, offset, now_ms);
        producer.closed_transaction = marker.number;

        loaded.prepare(cx, &producers.changed).await?;
        let head = &mut loaded.head;
        producers.write_into(head);
        let aborted = head.open_transaction(id).filter(|_| !marker.commit);
        let abort =
            aborted.map(|open| Abort { producer_id: id, first_offset: open.first_offset, marker_offset: offset });
        head.open.retain(|open| open.producer_id != id);
        head.end += 1;
        head.entries.push(Entry {
            base: offset,
            end: head.end,
            max_timestamp: now_ms,
            size: batch.size() as u64,
            origin: None,
            place: Some(Place::Inline(batch.bytes().clone())),
            aborts: abort.into_iter().collect(),
            undated_ms: None,
        });
        if matches!(loaded.commit(cx).await?, Saved::Applied(_)) {
            return Ok(());
        }
        attempt += 1;
    }
}
