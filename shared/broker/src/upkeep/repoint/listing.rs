//! One partition's files in the table.

use std::ops::Range;

use sha2::{Digest, Sha256};

use crate::log::lake::LakeRange;

#[derive(Clone, Debug, PartialEq)]
pub struct TableFile {
    /// Every row is among its offsets.
    pub range: LakeRange,
    pub rows: u64,
}

impl TableFile {
    pub(super) fn within(&self, offsets: &Range<i64>) -> LakeRange {
        LakeRange {
            base: self.range.base.max(offsets.start),
            end: self.range.end.min(offsets.end),
            ..self.range.clone()
        }
    }

    fn overlap(&self, offsets: &Range<i64>) -> u64 {
        u64::try_from(self.range.end.min(offsets.end) - self.range.base.max(offsets.start)).unwrap_or(0)
    }
}

/// By first offset, each with the hash of its path.
pub struct Listing(Vec<(TableFile, u64)>);

impl Listing {
    pub fn new(mut files: Vec<TableFile>) -> Self {
        files.sort_by(|one, other| (one.range.base, &one.range.path).cmp(&(other.range.base, &other.range.path)));
        let hashed = |file: TableFile| {
            let hash = Sha256::digest(file.range.path.as_bytes()).first_chunk().map_or(0, |it| u64::from_be_bytes(*it));
            (file, hash | 1)
        };
        Self(files.into_iter().map(hashed).collect())
    }

    /// Those of neighbouring ranges add up. So a page's sum tells whether any entry under it is out of date, and
    /// nothing needs to be remembered of what is still to be repointed.
    pub fn digest(&self, offsets: Range<i64>) -> u64 {
        self.0.iter().map(|(file, hash)| hash.wrapping_mul(file.overlap(&offsets))).fold(0, u64::wrapping_add)
    }

    /// Those that are likely to have the most rows there come first.
    pub fn overlapping(&self, offsets: &Range<i64>) -> Vec<&TableFile> {
        let mut files: Vec<_> = self.0.iter().map(|(file, _)| file).filter(|file| file.overlap(offsets) > 0).collect();
        let rows = |file: &TableFile| {
            u128::from(file.rows) * u128::from(file.overlap(offsets)) / u128::from(file.overlap(&file.range.offsets()))
        };
        files.sort_by_key(|file| std::cmp::Reverse(rows(file)));
        files
    }

    pub fn count_starting(&self, offsets: Range<i64>) -> usize {
        let before = |offset| self.0.partition_point(|(file, _)| file.range.base < offset);
        before(offsets.end).saturating_sub(before(offsets.start))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.iter().any(|(file, _)| file.range.path == path)
    }

    pub fn end(&self) -> i64 {
        self.0.iter().map(|(file, _)| file.range.end).max().unwrap_or(0)
    }
}
