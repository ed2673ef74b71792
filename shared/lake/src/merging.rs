//! Merges neighbouring small files of one Kafka partition and one period.
//!
//! A merge makes even its largest file grow by a fixed share, so a row is copied a logarithmic number of times.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use wadi_broker::lake::{Chores, Round};
use wadi_rows::{FileWriter, Footer, Options};
use wadi_tables::{DataFile, Source, Table, Upload, read_data};

use crate::encoding::finish;
use crate::error::{Error, Result, committed};
use crate::lake::Lake;

/// How many files gather before they are merged, while their period lasts.
pub const FAN_IN: usize = 8;
/// A merge's files are in memory together, and so is the file that it makes.
const MERGED_BYTES_MAX: u64 = 64 * 1024 * 1024;
const MERGED_FILES_MAX: usize = 256;
/// Copying this much costs less than the requests do.
const TINY_BYTES: u64 = 256 * 1024;
/// Once its period is over, a file is merged with neighbours that are this many times smaller together.
const CLOSED_RATIO: u64 = 16;
const READS_AT_ONCE: usize = 16;

struct Rules {
    /// Files whose rows are further apart stay apart, since retention drops whole files.
    spread_ms_max: i64,
}

/// True if it merged any.
pub async fn merge(lake: &Lake, round: &mut Round, table: &mut Table, chores: &mut Chores) -> Result<bool> {
    let topic = round.topic().clone();
    let mut groups = BTreeMap::<(Source, String), Vec<DataFile>>::new();
    for file in table.files().await? {
        // What another engine wrote is for that engine to tend.
        if let Some(source) = file.contents.span.as_ref().map(|span| span.source) {
            groups.entry((source, file.period.clone())).or_default().push(file);
        }
    }
    let rules =
        Rules { spread_ms_max: topic.settings().retention_ms.map_or(i64::MAX, |retention_ms| retention_ms / 4) };
    let (partitioning, mut merges) = (table.partitioning(), Vec::new());
    for ((source, _), files) in &mut groups {
        files.sort_by_key(|file| file.contents.span.as_ref().map(|span| span.offsets.start));
        let newest_ms = files.iter().filter_map(|file| Some(*file.contents.timestamps_ms.as_ref()?.end())).max();
        let is_closed = newest_ms.is_some_and(|ms| partitioning.period(ms) != partitioning.period(topic.now_ms()));
        merges.extend(rules.choose(files, is_closed).into_iter().map(|files| (*source, files)));
    }

    let (mut old, mut new, mut left) = (Vec::new(), Vec::new(), merges.len());
    for (source, files) in merges {
        match merge_files(lake, table, source, files).await {
            Ok(upload) => {
                old.extend_from_slice(files);
                new.extend(upload);
            }
            // One damaged file must not keep all others from being merged.
            Err(failure @ (Error::Rows(_) | Error::Other(_))) => {
                round.warn(&format!("files can't be merged: {failure}"))
            }
            Err(failure) => return Err(failure),
        }
        left -= 1;
        if left > 0 && !old.is_empty() && !round.may_go_on().await? {
            chores.due_by(topic.now_ms());
            round.leave_work();
            break;
        }
    }
    if !old.is_empty() {
        committed(table.replace(&old, &new, true).await?)?;
    }
    Ok(!old.is_empty())
}

impl Rules {
    /// Takes files in order of offset, and gives stretches of them.
    fn choose<'a>(&self, mut files: &'a [DataFile], is_closed: bool) -> Vec<&'a [DataFile]> {
        let mut merges = Vec::new();
        while !files.is_empty() {
            let count = self.longest_merge(files, is_closed);
            merges.extend(count.map(|count| &files[..count]));
            files = &files[count.unwrap_or(1)..];
        }
        merges
    }

    fn longest_merge(&self, files: &[DataFile], is_closed: bool) -> Option<usize> {
        let (count_min, ratio) = if is_closed { (2, CLOSED_RATIO) } else { (FAN_IN, 1) };
        let (mut total, mut largest, mut oldest_ms, mut newest_ms, mut longest) = (0, 0, i64::MAX, i64::MIN, None);
        for (count, file) in (1..=MERGED_FILES_MAX).zip(files) {
            (total, largest) = (total + file.bytes, file.bytes.max(largest));
            if let Some(times) = &file.contents.timestamps_ms {
                (oldest_ms, newest_ms) = (oldest_ms.min(*times.start()), newest_ms.max(*times.end()));
            }
            let is_full = total > MERGED_BYTES_MAX;
            if file.has_deletes || is_full || newest_ms.saturating_sub(oldest_ms) > self.spread_ms_max {
                break;
            }
            let is_worth_it = total <= TINY_BYTES || largest <= ratio * (total - largest);
            if is_worth_it && (count >= count_min || (count > 1 && total >= MERGED_BYTES_MAX / 2)) {
                longest = Some(count);
            }
        }
        longest
    }
}

async fn merge_files(lake: &Lake, table: &Table, source: Source, files: &[DataFile]) -> Result<Option<Upload>> {
    let reads: Vec<_> = files.iter().map(|file| read_data(&**lake.files(), &file.path, None)).collect();
    let read: Vec<_> = futures::stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
    let merged = {
        let mut inputs = Vec::new();
        for (file, bytes) in files.iter().zip(read) {
            let bytes = bytes.ok_or_else(|| Error::Other(format!("{} is missing", file.path)))?;
            let footer = Footer::parse(&bytes).map_err(|cause| Error::Other(format!("{}: {cause}", file.path)))?;
            inputs.push((footer, bytes));
        }
        let exact = inputs.iter().any(|(footer, _)| footer.is_exact());
        let mut writer = FileWriter::new(table.schema(), Options { exact, ..Options::default() })?;
        for (footer, bytes) in inputs {
            for (number, group) in footer.groups().iter().enumerate() {
                let range = group.bytes.start as usize..group.bytes.end as usize;
                let cut = || Error::Other("a file is shorter than its footer says".to_owned());
                let part = bytes.get(range).map(|part| bytes.slice_ref(part)).ok_or_else(cut)?;
                writer.copy(&footer, number, part, &mut |_| true)?;
            }
        }
        finish(writer, source)?
    };
    let rows: u64 = files.iter().map(|file| file.contents.rows).sum();
    match merged {
        Some((bytes, contents)) if contents.rows == rows => {
            Ok(Some(table.upload(bytes, contents, files.first()).await?))
        }
        None if rows == 0 => Ok(None),
        _ => {
            Err(Error::Other(format!("{} and its neighbours do not have the rows that the table says", files[0].path)))
        }
    }
}

#[cfg(test)]
mod tests {
    use wadi_tables::Contents;

    use super::*;

    const RULES: Rules = Rules { spread_ms_max: i64::MAX };

    fn file(bytes: u64, time_ms: i64) -> DataFile {
        let contents = Contents { rows: 1, span: None, timestamps_ms: Some(time_ms..=time_ms) };
        DataFile { path: String::new(), bytes, contents, period: String::new(), has_deletes: false }
    }

    /// Gives the bytes that it copied.
    fn tend(files: &mut Vec<DataFile>, is_closed: bool) -> u64 {
        let (mut copied, mut position) = (0, 0);
        while position < files.len() {
            if let Some(count) = RULES.longest_merge(&files[position..], is_closed) {
                let bytes = files.drain(position..position + count).map(|file| file.bytes).sum();
                files.insert(position, file(bytes, 0));
                copied += bytes;
            }
            position += 1;
        }
        copied
    }

    #[test]
    fn a_day_of_commits_leaves_few_files_and_copies_each_byte_a_few_times() {
        for bytes in [3_000, 40_000, 1_000_000] {
            let (mut files, mut copied) = (Vec::new(), 0);
            for commit in 1..=1440 {
                files.push(file(bytes, 0));
                copied += if commit % FAN_IN == 0 { tend(&mut files, false) } else { 0 };
                assert!(files.len() as u64 <= 24 + 1440 * bytes / (MERGED_BYTES_MAX / 2));
            }
            copied += tend(&mut files, true);

            assert!(files.len() as u64 <= 2 + 1440 * bytes / (MERGED_BYTES_MAX / 2), "{bytes}: {}", files.len());
            assert!(copied <= 12 * 1440 * bytes, "{bytes}: {}", copied / (1440 * bytes));
        }
    }

    #[test]
    fn a_late_record_does_not_copy_its_whole_day_again() {
        assert_eq!(tend(&mut vec![file(20_000_000, 0), file(3_000, 0)], true), 0);
    }

    #[test]
    fn files_that_retention_would_drop_at_very_different_times_stay_apart() {
        let files = [file(10, 0), file(10, 50), file(10, 500), file(10, 550)];

        assert_eq!(Rules { spread_ms_max: 100 }.choose(&files, true), [&files[..2], &files[2..]]);
    }
}
