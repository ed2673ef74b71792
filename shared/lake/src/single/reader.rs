//! Reads a range of offsets from a Parquet file: its footer, and then only the row groups that hold them.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use wadi_broker::{Error, LakeRange, LakeRows};
use wadi_protocol::records::Record;
use wadi_rows::Footer;
use wadi_tables::{Files, read_data};

use super::cache::Cache;

const MIB: usize = 1024 * 1024;
/// Holds most footers, and the whole of a small file.
const TAIL_BYTES: u64 = 64 * 1024;
const FOOTERS_BYTES_MAX: usize = 16 * MIB;
/// A row group serves several fetches, so this is room for about ten consumers that are catching up.
const GROUPS_BYTES_MAX: usize = 64 * MIB;
/// About how much larger a footer is once it is parsed.
const FOOTER_GROWTH: usize = 8;
const FILES_AT_ONCE: usize = 4;

pub struct Reader {
    files: Arc<dyn Files>,
    footers: Cache<String, Opened>,
    groups: Cache<(String, usize), Vec<Record>>,
}

struct Opened {
    footer: Footer,
    /// The file's last bytes, and where they start.
    tail: (Bytes, u64),
}

fn damaged(file: &LakeRange, cause: impl Display) -> Error {
    Error::LakeFile(format!("the lake's file {} can't be read: {cause}", file.path))
}

impl Reader {
    pub fn new(files: Arc<dyn Files>) -> Self {
        Self { files, footers: Cache::new(FOOTERS_BYTES_MAX), groups: Cache::new(GROUPS_BYTES_MAX) }
    }

    /// For a program that only reads. `url` is what `--data-lake` takes.
    pub async fn at(url: &str) -> Result<Self, crate::Error> {
        Ok(Self::new(crate::lake::open_files(url).await?))
    }

    async fn range(&self, range: &LakeRange) -> Result<Option<Vec<Record>>, Error> {
        let Some(opened) = self.footers.get(range.path.clone(), self.open(range)).await? else { return Ok(None) };
        let mut found = Vec::new();
        for (number, group) in opened.footer.groups().iter().enumerate() {
            let offsets = group.bounds.as_ref().map(|bounds| &bounds.offsets);
            let is_wanted = offsets.is_none_or(|it| *it.start() < range.end && *it.end() >= range.base);
            if is_wanted && opened.footer.is_exact() {
                let decoding = self.decode(range, &opened, number);
                let Some(rows) = self.groups.get((range.path.clone(), number), decoding).await? else {
                    return Ok(None);
                };
                found.extend(rows.iter().filter(|row| range.offsets().contains(&row.offset)).cloned());
            }
        }
        found.sort_by_key(|row| row.offset);
        Ok(Some(found))
    }

    async fn open(&self, file: &LakeRange) -> Result<Option<(Opened, usize)>, Error> {
        let last = |bytes: u64| file.file_bytes.saturating_sub(bytes)..file.file_bytes;
        let Some(mut tail) = self.read(file, last(TAIL_BYTES)).await? else { return Ok(None) };
        let length = Footer::length(&tail).map_err(|cause| damaged(file, cause))?;
        if length > tail.len() as u64 {
            let Some(longer) = self.read(file, last(length)).await? else { return Ok(None) };
            tail = longer;
        }
        let footer = Footer::parse(&tail).map_err(|cause| damaged(file, cause))?;
        let (size, start) = (tail.len() + FOOTER_GROWTH * length as usize, file.file_bytes - tail.len() as u64);
        Ok(Some((Opened { footer, tail: (tail, start) }, size)))
    }

    /// Leaves out the rows that were written while the topic was not single-copy. The log still has their records.
    async fn decode(
        &self,
        file: &LakeRange,
        opened: &Opened,
        group: usize,
    ) -> Result<Option<(Vec<Record>, usize)>, Error> {
        let (range, (tail, tail_start)) = (opened.footer.groups()[group].bytes.clone(), &opened.tail);
        let bytes = if range.start >= *tail_start && range.end <= file.file_bytes {
            Some(tail.slice((range.start - tail_start) as usize..(range.end - tail_start) as usize))
        } else {
            self.read(file, range).await?
        };
        let Some(bytes) = bytes else { return Ok(None) };
        let rows = opened.footer.records(group, bytes, 0).map_err(|cause| damaged(file, cause))?;
        let exact = rows.filter(|row| !matches!(row, Err(wadi_rows::Error::NotExact)));
        let records = exact.collect::<Result<Vec<Record>, _>>().map_err(|cause| damaged(file, cause))?;
        let size = records.iter().map(size_in_memory).sum();
        Ok(Some((records, size)))
    }

    async fn read(&self, file: &LakeRange, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        match read_data(&*self.files, &file.path, Some(range.clone())).await {
            Ok(Some(bytes)) if bytes.len() as u64 != range.end - range.start => {
                Err(damaged(file, "it has been cut short"))
            }
            read => read.map_err(|cause| Error::Unavailable(cause.to_string())),
        }
    }
}

fn size_in_memory(record: &Record) -> usize {
    let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    let headers = record.headers.iter().map(|header| size_of_val(header) + header.0.len() + length(&header.1));
    size_of::<Record>() + length(&record.key) + length(&record.value) + headers.sum::<usize>()
}

#[async_trait]
impl LakeRows for Reader {
    async fn records(&self, ranges: &[LakeRange]) -> Result<Vec<Option<Vec<Record>>>, Error> {
        let reads: Vec<_> = ranges.iter().map(|range| self.range(range)).collect();
        stream::iter(reads).buffered(FILES_AT_ONCE).try_collect().await
    }
}
