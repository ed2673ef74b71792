//! From a slice of one partition to a Parquet file for each period in it. One file is open at a time.

use std::collections::BTreeMap;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use wadi_protocol::records::Record;
use wadi_rows::{FileWriter, Options, Outcome, column_timestamp};
use wadi_tables::{Contents, Partitioning, Source, Span};

use crate::error::Result;
use crate::schemas::Resolver;

pub struct Encoder<'a> {
    pub schema: SchemaRef,
    pub partitioning: Partitioning,
    /// Whether the files must give the records back byte for byte.
    pub is_exact: bool,
    pub resolver: &'a Resolver,
    /// The table has just been given all the columns that these records can have.
    pub is_evolved: bool,
}

#[derive(Default)]
pub struct Encoded {
    pub files: Vec<(Bytes, Contents)>,
    /// In order of offset, each with the reason.
    pub refused: Vec<(Record, String)>,
}

pub fn period(partitioning: Partitioning, record: &Record) -> i64 {
    partitioning.period(column_timestamp(record.timestamp))
}

impl Encoder<'_> {
    /// `None` if the table needs more columns first.
    pub fn encode(&self, source: Source, records: &[Record]) -> Result<Option<Encoded>> {
        let mut periods = BTreeMap::<i64, Vec<&Record>>::new();
        for record in records {
            periods.entry(period(self.partitioning, record)).or_default().push(record);
        }
        let mut encoded = Encoded::default();
        for records in periods.into_values() {
            let mut writer =
                FileWriter::new(self.schema.clone(), Options { exact: self.is_exact, ..Options::default() })?;
            for record in records {
                let reason = match writer.write(source.partition, record, &self.resolver.of(record))? {
                    Outcome::Written => continue,
                    Outcome::NeedsColumns if !self.is_evolved => return Ok(None),
                    Outcome::NeedsColumns => "The table can't have the columns that the record needs.".to_owned(),
                    Outcome::Refused(why) => format!("The record can't become a row: {why}"),
                };
                encoded.refused.push((record.clone(), reason));
            }
            encoded.files.extend(finish(writer, source)?);
        }
        encoded.refused.sort_by_key(|(record, _)| record.offset);
        Ok(Some(encoded))
    }
}

/// `None` for a file without rows.
pub fn finish(writer: FileWriter, source: Source) -> Result<Option<(Bytes, Contents)>> {
    let finished = writer.finish()?;
    let Some(bounds) = finished.bounds else { return Ok(None) };
    let span = Span { source, offsets: *bounds.offsets.start()..*bounds.offsets.end() + 1 };
    Ok(Some((
        finished.bytes,
        Contents { rows: finished.rows, span: Some(span), timestamps_ms: Some(bounds.timestamps) },
    )))
}
