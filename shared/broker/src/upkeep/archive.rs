//! The archive's tree. Only its leaves hold entries, and they are all equally deep. A change copies the path to them.

use std::ops::Range;

use prost::Message;
use wadi_envelope::TimedId;

use super::segment::{FIRST_POSITION, Segment};
use super::shift::Shift;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Entry, Head, LoadedHead, Page, PageRef, Partition, Place, Tree, Walk};

/// A [`Walk`] that ends with the archive.
pub fn walk(loaded: &LoadedHead, from: i64) -> Walk {
    let head = Head { archive: loaded.head.archive, ..Head::default() };
    Walk::new(&LoadedHead { partition: loaded.partition, head, version: None }, from)
}

/// The bytes from `from` on. An entry that holds offsets on both sides counts in proportion.
pub async fn bytes_from(cx: &Context<'_>, loaded: &LoadedHead, from: i64) -> Result<f64> {
    let (mut walk, mut bytes) = (walk(loaded, from), 0.0);
    loop {
        let enter = |page: &PageRef, is_whole: bool| {
            bytes += if is_whole { page.size as f64 } else { 0.0 };
            !is_whole
        };
        let Some(entry) = walk.next_where(cx, enter).await? else { return Ok(bytes) };
        bytes += entry_bytes_from(&entry, from);
    }
}

pub fn entry_bytes_from(entry: &Entry, from: i64) -> f64 {
    entry.size as f64 * (entry.end - entry.base.max(from)).max(0) as f64 / (entry.end - entry.base) as f64
}

/// Goes down towards the last entry that starts before `end`. Gives the pages on the way, and the leaf's entries.
async fn descend(cx: &Context<'_>, loaded: &LoadedHead, end: i64) -> Result<(Vec<PageRef>, Vec<Entry>)> {
    let (mut path, mut page) =
        (Vec::new(), Page { children: loaded.head.archive.into_iter().collect(), entries: vec![] });
    while let Some(child) = page.children.iter().rfind(|child| child.base < end).copied() {
        path.push(child);
        page = Tree::Archive.read(cx, loaded.partition, &child).await?;
    }
    page.entries.retain(|entry| entry.base < end);
    Ok((path, page.entries))
}

pub async fn holds_page(cx: &Context<'_>, loaded: &LoadedHead, end: i64, nonce: u64) -> Result<bool> {
    Ok(descend(cx, loaded, end).await?.0.iter().any(|page| page.nonce == nonce))
}

pub async fn holds_segment(cx: &Context<'_>, loaded: &LoadedHead, end: i64, id: TimedId) -> Result<bool> {
    let (_, entries) = descend(cx, loaded, end).await?;
    Ok(entries.last().map(place).transpose()?.is_some_and(|place| place.id == id))
}

/// An entry that is in the lake counts as a whole segment, whose object is its side object.
pub fn place(entry: &Entry) -> Result<log::Segment> {
    match &entry.place {
        Some(Place::Segment(place)) => Ok(*place),
        Some(Place::Lake(place)) => Ok(log::Segment { id: place.id, start: FIRST_POSITION }),
        _ => Err(Error::Unreadable(format!("offset {} is archived in a place that is no segment", entry.base))),
    }
}

/// The last segment that starts before `end`, as far as there. So it is whole if `end` is between two segments.
pub async fn segment_before(cx: &Context<'_>, loaded: &LoadedHead, end: i64) -> Result<Option<Segment>> {
    let mut entries: Vec<Entry> = Vec::new();
    loop {
        let (_, leaf) = descend(cx, loaded, entries.last().map_or(end, |entry| entry.base)).await?;
        if leaf.is_empty() {
            let headless = |entry: &Entry| Error::Unreadable(format!("offset {} is in no whole segment", entry.base));
            return entries.last().map_or(Ok(None), |entry| Err(headless(entry)));
        }
        for entry in leaf.into_iter().rev() {
            let (place, base) = (place(&entry)?, entry.base);
            entries.push(entry);
            if place.start == FIRST_POSITION {
                let end = entries[0].end;
                entries.reverse();
                return Ok(Some(Segment { id: place.id, base, end, entries }));
            }
        }
    }
}

/// Goes through whole segments in order.
pub struct Segments {
    walk: Walk,
    ahead: Option<Entry>,
}

impl Segments {
    /// From the first that ends after `from`.
    pub async fn new(cx: &Context<'_>, loaded: &LoadedHead, from: i64) -> Result<Self> {
        let first = match walk(loaded, from).next(cx).await? {
            Some(entry) => segment_before(cx, loaded, entry.end).await?,
            None => None,
        };
        let mut walk = walk(loaded, first.map_or(from, |first| first.base));
        Ok(Self { ahead: walk.next(cx).await?, walk })
    }

    pub async fn next(&mut self, cx: &Context<'_>) -> Result<Option<Segment>> {
        let Some(first) = &self.ahead else { return Ok(None) };
        let mut segment = Segment { id: place(first)?.id, base: first.base, end: first.end, entries: Vec::new() };
        while let Some(entry) = self.ahead.take_if(|entry| place(entry).is_ok_and(|place| place.id == segment.id)) {
            segment.end = entry.end;
            segment.entries.push(entry);
            self.ahead = self.walk.next(cx).await?;
        }
        Ok(Some(segment))
    }
}

/// A changed tree, of which nothing is written yet.
#[derive(Default)]
pub struct Splice {
    pub root: Option<PageRef>,
    pub made: Vec<(PageRef, Page)>,
    pub replaced: Vec<PageRef>,
}

impl Splice {
    /// Puts `entries` in the place of those within `offsets`.
    pub async fn new(shift: &Shift<'_>, loaded: &LoadedHead, offsets: Range<i64>, entries: Vec<Entry>) -> Result<Self> {
        let mut splice = Self::default();
        // On each level: the references to the left and to the right of the pages that change.
        let mut flanks = Vec::new();
        let mut level = splice.open(shift.cx, loaded.partition, loaded.head.archive.into_iter().collect()).await?;
        while !level.children.is_empty() {
            let mut left = level.children;
            let from = left.partition_point(|child| child.end <= offsets.start).min(left.len() - 1);
            let right = left.split_off(left.partition_point(|child| child.base < offsets.end).max(from + 1));
            level = splice.open(shift.cx, loaded.partition, left.split_off(from)).await?;
            flanks.push((left, right));
        }

        let (mut all, rest): (Vec<_>, _) = level.entries.into_iter().partition(|entry| entry.end <= offsets.start);
        all.extend(entries);
        all.extend(rest.into_iter().filter(|entry| entry.base >= offsets.end));
        let mut pages = splice.paginate(shift, all, |entries| Page { children: Vec::new(), entries });
        let parent = |children| Page { children, entries: Vec::new() };
        while let Some((left, right)) = flanks.pop() {
            pages = [left, pages, right].concat();
            if flanks.iter().any(|(left, right)| !left.is_empty() || !right.is_empty()) {
                pages = splice.paginate(shift, pages, parent);
            }
        }
        while pages.len() > 1 {
            pages = splice.paginate(shift, pages, parent);
        }
        splice.root = pages.pop();
        Ok(splice)
    }

    /// What these neighbouring pages hold, as one.
    async fn open(&mut self, cx: &Context<'_>, partition: Partition, pages: Vec<PageRef>) -> Result<Page> {
        let mut joined = Page::default();
        for reference in pages {
            let page = Tree::Archive.read(cx, partition, &reference).await?;
            joined.children.extend(page.children);
            joined.entries.extend(page.entries);
            self.replaced.push(reference);
        }
        Ok(joined)
    }

    fn paginate<T: Message>(&mut self, shift: &Shift<'_>, parts: Vec<T>, page: fn(Vec<T>) -> Page) -> Vec<PageRef> {
        let (mut runs, mut bytes): (Vec<Vec<T>>, usize) = (Vec::new(), 0);
        for part in parts {
            bytes += part.encoded_len();
            match runs.last_mut().filter(|run| run.len() < 2 || bytes <= shift.limits.page_bytes) {
                Some(run) => run.push(part),
                None => {
                    bytes = part.encoded_len();
                    runs.push(vec![part]);
                }
            }
        }
        let name = |run| {
            let page = page(run);
            let reference = page.reference(shift.cx.random());
            self.made.push((reference, page));
            reference
        };
        runs.into_iter().map(name).collect()
    }
}
