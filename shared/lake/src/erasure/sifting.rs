//! Judges the rows of one Parquet file, and writes it again without the person's.

use arrow_schema::SchemaRef;
use bytes::Bytes;
use wadi_broker::erasure::{Criterion, Likeness, Sieve};
use wadi_protocol::records::Record;
use wadi_rows::{FileWriter, Footer, Matcher, Options, Row};
use wadi_tables::{Contents, DataFile};

use crate::error::{Error, Result};

pub type Replacement = (Bytes, Contents);

pub struct Sifted {
    footer: Footer,
    bytes: Bytes,
    /// The positions of the person's rows, ascending.
    taken: Vec<u64>,
}

/// What a row that can't be made a record again has to say.
struct Remains {
    partition: Option<i32>,
    record: Record,
    likeness: Likeness,
}

impl Remains {
    fn of(row: &Row<'_>, matchers: &[Matcher]) -> Self {
        let [key, value] = [row.key(), row.untyped_value()].map(|bytes| bytes.map(Bytes::copy_from_slice));
        let record = Record { offset: row.offset().unwrap_or(-1), timestamp: -1, key, value, headers: row.headers() };
        let likeness = if !matchers.iter().any(|it| it.may_match_row(row)) {
            Likeness::None
        } else if matchers.iter().any(|it| it.matches_row(row)) {
            Likeness::Certain
        } else {
            Likeness::Possible
        };
        Self { partition: row.partition(), record, likeness }
    }
}

fn group_bytes(footer: &Footer, bytes: &Bytes, group: usize) -> Result<Bytes> {
    let range = &footer.groups()[group].bytes;
    let part = bytes.get(range.start as usize..range.end as usize).map(|part| bytes.slice_ref(part));
    part.ok_or_else(|| Error::Other("it is shorter than its footer says".to_owned()))
}

/// A row that gives its record back is judged just as it was in the log. Any other is judged by its columns.
pub async fn sift(bytes: Bytes, sieve: &mut Sieve<'_>) -> Result<Sifted> {
    let (footer, mut taken, mut position) = (Footer::parse(&bytes)?, Vec::new(), 0);
    let matchers = matchers(sieve);
    for group in 0..footer.groups().len() {
        let (part, mut rows) = (group_bytes(&footer, &bytes, group)?, Vec::new());
        footer.scan(group, part.clone(), &mut |row| rows.push(Remains::of(row, &matchers)))?;
        if footer.is_exact() {
            for (row, record) in rows.iter_mut().zip(footer.records(group, part, i64::MIN)?) {
                match record {
                    Ok(record) => (row.record, row.likeness) = (record, Likeness::None),
                    Err(wadi_rows::Error::NotExact) => {}
                    Err(damage) => return Err(damage.into()),
                }
            }
        }
        for Remains { partition, record, likeness } in rows {
            let doubt = if likeness == Likeness::Possible { ", whose columns may be the person's" } else { "" };
            let place = || format!("partition {}, offset {}{doubt}", partition.unwrap_or(-1), record.offset);
            taken.extend(sieve.takes_row(&record, likeness, place).await?.then_some(position));
            position += 1;
        }
    }
    Ok(Sifted { footer, bytes, taken })
}

fn matchers(sieve: &Sieve<'_>) -> Vec<Matcher> {
    match sieve.criterion() {
        Criterion::Key(text) => vec![Matcher::key(text)],
        Criterion::KeyBytes(_) => Vec::new(),
        Criterion::Field { value, .. } => {
            sieve.spellings().iter().map(|path| Matcher::field(path, value).among(sieve.schemas())).collect()
        }
    }
}

impl Sifted {
    pub fn is_clean(&self) -> bool {
        self.taken.is_empty()
    }

    /// Also without the rows that another engine has `deleted`. `None` if no row is left.
    pub fn rewrite(&self, columns: SchemaRef, file: &DataFile, deleted: &[u64]) -> Result<Option<Replacement>> {
        let mut writer = FileWriter::new(columns, Options { exact: self.footer.is_exact(), ..Options::default() })?;
        let mut position = 0;
        let mut keep = |_: &Row<'_>| {
            let is_dropped = self.taken.binary_search(&position).is_ok() || deleted.binary_search(&position).is_ok();
            position += 1;
            !is_dropped
        };
        for group in 0..self.footer.groups().len() {
            writer.copy(&self.footer, group, group_bytes(&self.footer, &self.bytes, group)?, &mut keep)?;
        }
        let finished = writer.finish()?;
        let timestamps_ms = finished.bounds.map(|bounds| bounds.timestamps);
        let contents = Contents { rows: finished.rows, span: file.contents.span.clone(), timestamps_ms };
        Ok((finished.rows > 0).then_some((finished.bytes, contents)))
    }
}
