//! Rewrites the segments that have the person's records.

use std::collections::BTreeSet;

use super::{Eraser, Tries};
use crate::context::Context;
use crate::erasure::Sieve;
use crate::error::{Error, Result};
use crate::log::{self, Head, LoadedHead, Partition, Reading};
use crate::upkeep::archive::{self, Segments};
use crate::upkeep::merge;
use crate::upkeep::rewrite::Rewrite;
use crate::upkeep::segment::{self, Packer, Piece};

const UNMERGED_ENTRIES_MAX: usize = 256;
const PAGE_ITEMS: usize = 1000;

impl Eraser<'_> {
    /// Goes through the archive from `from` on, and moves that along. A dry run also reads what is not merged.
    pub async fn sift(&self, partition: Partition, from: &mut i64, sieve: &mut Sieve<'_>) -> Result<()> {
        let head = log::head(&self.context(), partition).await?.head;
        let (upto, mut tries) = (if sieve.is_dry_run() { head.end } else { head.archived_end }, Tries::default());
        while *from < upto {
            let cx = self.context();
            match self.sift_next(&cx, partition, *from, sieve).await {
                Ok(next) => {
                    sieve.confirm();
                    (*from, tries) = (next, Tries::default());
                }
                Err(failure) => {
                    sieve.forget();
                    if let Err(failure) = tries.after(&cx, failure).await {
                        sieve.leave(format_args!("partition {} from offset {from}: {failure}", partition.index));
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// One segment. Gives the offset to go on from.
    async fn sift_next(&self, cx: &Context<'_>, partition: Partition, from: i64, sieve: &mut Sieve<'_>) -> Result<i64> {
        let mut loaded = log::head(cx, partition).await?;
        let head = &loaded.head;
        if head.sealed {
            return Err(Error::Unreadable("the topic has been deleted meanwhile: run this again".to_owned()));
        }
        let segment = Segments::new(cx, &loaded, from).await?.next(cx).await?;
        let entries = match &segment {
            Some(segment) => segment.entries.iter().map(|entry| entry.clone().narrowed(head.start)).collect(),
            None if from < head.archived_end => return Ok(head.archived_end),
            None => {
                let (bytes_max, entries_max) = (self.limits.segment_bytes, UNMERGED_ENTRIES_MAX);
                log::plan(cx, &loaded, Reading { offsets: from..head.end, bytes_max, entries_max }).await?.entries
            }
        };
        let end = entries.last().map_or(head.end, |last| last.end);
        // From zero, since what is below the log's start is stored too.
        let mut pieces = match segment::read(cx, partition, &entries, 0).await {
            Err(failure @ Error::Vanished(_)) if has_moved(cx, &loaded).await? => return Err(failure),
            Err(damage @ (Error::Vanished(_) | Error::Unreadable(_) | Error::LakeFile(_))) => {
                sieve.leave(format_args!("partition {} before offset {end}: {damage}", partition.index));
                return Ok(end);
            }
            read => read?,
        };

        let mut is_changed = false;
        for piece in pieces.iter_mut().filter(|piece| piece.end() > from && !piece.batch.is_control()) {
            is_changed |= sift_piece(piece, partition, sieve).await?;
        }
        if let Some(segment) = segment.filter(|_| is_changed && !sieve.is_dry_run()) {
            let shift = self.shift(cx);
            let mut packer = Packer::new(&shift, head.ledger.clean_end);
            pieces.iter().for_each(|piece| packer.push(piece));
            Rewrite::replacing(&shift, &loaded, &[segment], packer).await?.commit(&shift, &mut loaded, |_| {}).await?;
        }
        Ok(end)
    }

    /// Tells those who have read the partition that they may have erased records, and erases all that the head does
    /// not name: what rewrites that died have left, and the hashes of keys that compaction has stored.
    pub async fn tidy(&self, partition: Partition) -> Result<()> {
        let mut tries = Tries::default();
        loop {
            let cx = self.context();
            match self.try_tidy(&cx, partition).await {
                Err(failure) => tries.after(&cx, failure).await?,
                done => return done,
            }
        }
    }

    async fn try_tidy(&self, cx: &Context<'_>, partition: Partition) -> Result<()> {
        // Listed before the ledger moves on, so that whoever made one of these can no longer commit it.
        let prefix = format!("{}{}/", log::Segment::blob_prefix(partition.topic_id), partition.index);
        let mut strays = BTreeSet::<String>::new();
        loop {
            let page = cx.storage().list_blobs(&prefix, strays.last().map(String::as_str), PAGE_ITEMS).await?;
            let is_last = page.len() < PAGE_ITEMS;
            strays.extend(page.into_iter().map(|blob| blob.name));
            if is_last {
                break;
            }
        }
        let (shift, mut loaded) = (self.shift(cx), log::head(cx, partition).await?);
        if loaded.head.sealed {
            return Ok(());
        }
        let change = |head: &mut Head| {
            head.erasures += 1;
            let abandoned = head.ledger.pass.take();
            head.ledger.horizon_ms = head.ledger.horizon_ms.max(abandoned.and_then(|pass| pass.horizon_ms));
        };
        Rewrite::default().commit(&shift, &mut loaded, change).await?;

        let mut walk = archive::walk(&loaded, 0);
        while let Some(entry) = walk.next(cx).await? {
            strays.remove(&log::Segment::blob_name(partition, archive::place(&entry)?.id));
        }
        cx.storage().delete_blobs(&Vec::from_iter(strays)).await?;
        while !merge::erase_spilled(&shift, &loaded).await? {}
        Ok(())
    }
}

async fn has_moved(cx: &Context<'_>, loaded: &LoadedHead) -> Result<bool> {
    Ok(log::head(cx, loaded.partition).await?.head.ledger.version != loaded.head.ledger.version)
}

/// Whether it lost records. A batch that loses all stays as a bare header, which takes a consumer past its offsets.
async fn sift_piece(piece: &mut Piece, partition: Partition, sieve: &mut Sieve<'_>) -> Result<bool> {
    let batch =
        if piece.batch.base_offset() == piece.base { piece.batch.clone() } else { piece.batch.at_offset(piece.base) };
    // A rewrite gets a new checksum, which would hide damage for good.
    let (mut outcome, mut taken, mut records) = (batch.verify_checksum(), Vec::new(), batch.records());
    while outcome.is_ok()
        && let Some(record) = records.next()
    {
        match record {
            Ok(record) => {
                let position = || format!("partition {}, offset {}", partition.index, record.offset);
                taken.extend(sieve.takes(&record, position).await?.then_some(record.offset));
            }
            Err(damage) => outcome = Err(damage),
        }
    }
    if outcome.is_ok() && !taken.is_empty() {
        let kept = batch.retain(|record| taken.binary_search(&record.offset).is_err(), None);
        outcome = kept.map(|kept| piece.batch = kept);
    }
    if let Err(damage) = &outcome {
        sieve.leave(format_args!(
            "partition {}: the batch at offset {} is damaged: {damage}",
            partition.index, piece.base
        ));
    }
    Ok(outcome.is_ok() && !taken.is_empty())
}
