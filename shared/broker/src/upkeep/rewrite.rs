//! The one way that the archive changes: list a journal, write what is new, commit the head, erase what is unused.

use bytes::Bytes;
use wadi_envelope::TimedId;

use super::archive::Splice;
use super::ledger;
use super::leftovers::{Journal, Object, PageName};
use super::segment::{Packer, Segment};
use super::shift::Shift;
use crate::error::{Error, Result};
use crate::log::{self, Entry, Head, LoadedHead, Tree};
use crate::storage::concurrently;

#[derive(Default)]
pub struct Rewrite {
    splice: Option<Splice>,
    made: Vec<(TimedId, Bytes)>,
    /// Those that are made, and those that are replaced.
    objects: Vec<Object>,
}

impl Rewrite {
    /// Puts what is packed, which may be nothing, in the place of these neighbouring segments, or else at the end.
    pub async fn replacing(shift: &Shift<'_>, loaded: &LoadedHead, old: &[Segment], new: Packer<'_>) -> Result<Self> {
        let id = new.id;
        let (bytes, entries) = new.finish();
        let mut rewrite = Self::default();
        rewrite.objects.extend(old.iter().map(|segment| Object { id: segment.id, end: Some(segment.end) }));
        if let Some(last) = entries.last() {
            rewrite.objects.push(Object { id, end: Some(last.end) });
            rewrite.made.push((id, bytes));
        }
        if !rewrite.objects.is_empty() {
            let at_the_end = loaded.head.archived_end..i64::MAX;
            let offsets = old.first().zip(old.last()).map_or(at_the_end, |(first, last)| first.base..last.end);
            rewrite.splice = Some(Splice::new(shift, loaded, offsets, entries).await?);
        }
        Ok(rewrite)
    }

    /// Puts entries that are in the lake, and their side objects, in the place of these neighbouring segments.
    pub async fn pointing(
        shift: &Shift<'_>,
        loaded: &LoadedHead,
        old: &[Segment],
        entries: Vec<Entry>,
        sides: Vec<(TimedId, Bytes)>,
    ) -> Result<Self> {
        let Some((first, last)) = old.first().zip(old.last()) else { return Ok(Self::default()) };
        let side = |entry: &Entry| Some((entry.in_lake().filter(|place| place.has_side)?.id, entry.end));
        let objects = old.iter().map(|segment| (segment.id, segment.end)).chain(entries.iter().filter_map(side));
        let objects = objects.map(|(id, end)| Object { id, end: Some(end) }).collect();
        let splice = Splice::new(shift, loaded, first.base..last.end, entries).await?;
        Ok(Self { splice: Some(splice), made: sides, objects })
    }

    pub fn making_key_map(id: TimedId, bytes: Bytes) -> Self {
        Self { splice: None, made: vec![(id, bytes)], objects: vec![Object { id, end: None }] }
    }

    pub fn dropping_key_map(mut self, id: Option<TimedId>) -> Self {
        self.objects.extend(id.map(|id| Object { id, end: None }));
        self
    }

    /// Commits this together with `change`, which may be put on a newer head than `loaded` with the same ledger.
    /// Fails with [`Error::Vanished`] if another run changed the ledger first.
    pub async fn commit(self, shift: &Shift<'_>, loaded: &mut LoadedHead, change: impl Fn(&mut Head)) -> Result<()> {
        let cx = shift.cx;
        let from = loaded.head.ledger.version;
        let is_committed = if self.objects.is_empty() {
            ledger::advance(cx, loaded, from, change).await?
        } else {
            let pages = self
                .splice
                .iter()
                .flat_map(|splice| splice.made.iter().map(|(page, _)| page).chain(&splice.replaced).map(PageName::of));
            let journal = Journal::new(cx, loaded, self.objects.clone(), pages.collect());
            let listing = journal.list(cx).await?;
            let outcome = self.write(shift, loaded, change).await;
            if outcome.is_err() && cx.check_deadline().is_err() {
                // This run may have stalled for so long that the journal was dealt with before its writes landed.
                journal.list(&shift.overtime()).await?;
            }
            let is_committed = outcome?;
            if let Err(failure) = journal.close(cx, loaded, listing).await {
                tracing::debug!(%failure, "a rewrite's leftovers stay until its journal is due");
            }
            is_committed
        };
        if !is_committed {
            return Err(Error::Vanished(format!("the archive of {} that this run had read", loaded.partition)));
        }
        Ok(())
    }

    async fn write(self, shift: &Shift<'_>, loaded: &mut LoadedHead, change: impl Fn(&mut Head)) -> Result<bool> {
        let (storage, partition) = (shift.cx.storage(), loaded.partition);
        let mut uploads = Vec::new();
        for (id, bytes) in self.made {
            uploads.push(async move { storage.put_blob(&log::Segment::blob_name(partition, id), bytes).await });
        }
        concurrently(uploads).await.into_iter().collect::<Result<()>>()?;
        let mut puts = Vec::new();
        for (reference, page) in self.splice.iter().flat_map(|splice| &splice.made) {
            puts.push(async move { storage.put_immutable(&Tree::Archive.key(partition, reference), page).await });
        }
        concurrently(puts).await.into_iter().collect::<Result<()>>()?;
        let change = |head: &mut Head| {
            head.archive = self.splice.as_ref().map_or(head.archive, |splice| splice.root);
            change(head);
        };
        let from = loaded.head.ledger.version;
        ledger::advance(shift.cx, loaded, from, change).await
    }
}
