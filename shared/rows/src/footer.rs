//! Reads a Parquet file from its footer and one row group's bytes at a time.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::Fields;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::ConvertedType;
use parquet::file::metadata::{ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use wadi_protocol::records::Record;

use crate::arrays::{are_alike, cell_at};
use crate::binding::Binding;
use crate::codec::Codec;
use crate::exact::{Description, FOOTER_KEY, Form, Note, StoredForm, Value};
use crate::excerpt::Excerpt;
use crate::pieces::ENVELOPE;
use crate::{Error, Part, Row, names};

/// The footer's length, and `PAR1`.
const TRAILER_BYTES: usize = 8;
const BATCH_ROWS_MAX: usize = 1024;
const BATCH_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub offsets: RangeInclusive<i64>,
    /// In milliseconds, as [`crate::column_timestamp`] gives them.
    pub timestamps: RangeInclusive<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Where in the file it lies.
    pub bytes: Range<u64>,
    pub rows: u64,
    /// Our own files always have them.
    pub bounds: Option<Bounds>,
}

pub struct Footer {
    metadata: ArrowReaderMetadata,
    groups: Vec<Group>,
    /// The notes' too.
    pub(crate) columns: Fields,
    description: Description,
    /// Each is parsed when a row first needs it.
    forms: Vec<OnceLock<Result<Form, Error>>>,
    /// With the position of the notes, in an exact file.
    envelope: Option<(Binding, usize)>,
}

impl Bounds {
    pub(crate) fn join(self, other: Self) -> Self {
        let join = |a: RangeInclusive<i64>, b: RangeInclusive<i64>| *a.start().min(b.start())..=*a.end().max(b.end());
        Self { offsets: join(self.offsets, other.offsets), timestamps: join(self.timestamps, other.timestamps) }
    }
}

pub fn bounds_of(group: &RowGroupMetaData) -> Option<Bounds> {
    let range = |name: &str| {
        let column = group.columns().iter().find(|column| column.column_path().parts() == [name])?;
        let Statistics::Int64(statistics) = column.statistics()? else { return None };
        let unit = match column.column_descr().converted_type() {
            ConvertedType::TIMESTAMP_MICROS => 1000,
            ConvertedType::TIMESTAMP_MILLIS => 1,
            _ if name == names::OFFSET => 1,
            _ => return None,
        };
        Some(statistics.min_opt()?.div_euclid(unit)..=statistics.max_opt()?.div_euclid(unit))
    };
    Some(Bounds { offsets: range(names::OFFSET)?, timestamps: range(names::TIMESTAMP)? })
}

fn group_of(group: &RowGroupMetaData) -> Option<Group> {
    let (mut start, mut end) = (u64::MAX, 0);
    for column in group.columns() {
        let first = u64::try_from(column.dictionary_page_offset().unwrap_or(column.data_page_offset())).ok()?;
        start = start.min(first);
        end = end.max(first + u64::try_from(column.compressed_size()).ok()?);
    }
    Some(Group { bytes: start.min(end)..end, rows: u64::try_from(group.num_rows()).ok()?, bounds: bounds_of(group) })
}

impl Footer {
    /// How many of a file's last bytes [`Self::parse`] needs. This needs 8.
    pub fn length(tail: &[u8]) -> Result<u64, Error> {
        match tail.last_chunk::<TRAILER_BYTES>() {
            Some(&[length @ .., b'P', b'A', b'R', b'1']) => {
                Ok(u64::from(u32::from_le_bytes(length)) + TRAILER_BYTES as u64)
            }
            _ => Err(Error::damaged("it does not end as a Parquet file does")),
        }
    }

    /// `tail` is any end of the file that is long enough.
    pub fn parse(tail: &[u8]) -> Result<Self, Error> {
        let start = usize::try_from(Self::length(tail)?).ok().and_then(|length| tail.len().checked_sub(length));
        let start = start.ok_or_else(|| Error::damaged("its footer is cut short"))?;
        let parquet = Arc::new(ParquetMetaDataReader::decode_metadata(&tail[start..tail.len() - TRAILER_BYTES])?);
        let mut entries = parquet.file_metadata().key_value_metadata().into_iter().flatten();
        let described = entries.find(|entry| entry.key == FOOTER_KEY).and_then(|entry| entry.value.as_deref());
        let description = described.map(Description::parse).transpose()?;
        let groups = parquet.row_groups().iter().map(group_of).collect::<Option<_>>();
        let groups = groups.ok_or_else(|| Error::damaged("a row group has a negative size"))?;
        let metadata = ArrowReaderMetadata::try_new(parquet, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let columns = metadata.schema().fields.clone();
        let notes = description.as_ref().and(columns.find(names::EXACT)).map(|(at, _)| at);
        let envelope = notes.and_then(|at| Some((Binding::new(&columns, &*ENVELOPE)?, at)));
        let description = description.unwrap_or_default();
        let forms = description.forms.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { metadata, groups, columns, description, forms, envelope })
    }

    /// Whether it was written with [`crate::Options::exact`].
    pub fn is_exact(&self) -> bool {
        self.envelope.is_some()
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The records of one row group, from an offset on. `bytes` are those of [`Group::bytes`]. A row that was merged in
    /// from a file that was not exact gives [`Error::NotExact`], and the rest follow. Any other error is the last item.
    pub fn records(
        &self,
        group: usize,
        bytes: Bytes,
        from_offset: i64,
    ) -> Result<impl Iterator<Item = Result<Record, Error>> + Send + '_, Error> {
        if !self.is_exact() {
            return Err(Error::NotExact);
        }
        let rebuild = move |batch: Result<RecordBatch, _>| match batch {
            Ok(batch) => {
                let wanted = |row: &usize| self.row(&batch, *row).offset().is_none_or(|offset| offset >= from_offset);
                (0..batch.num_rows()).filter(wanted).map(|row| self.record(&batch, row)).collect()
            }
            Err(cause) => vec![Err(Error::from(cause))],
        };
        let mut has_failed = false;
        Ok(self.batches(group, bytes, BATCH_BYTES)?.flat_map(rebuild).take_while(move |record| {
            let is_fatal = record.as_ref().is_err_and(|error| *error != Error::NotExact);
            !std::mem::replace(&mut has_failed, is_fatal)
        }))
    }

    /// Shows each row of one row group, in order.
    pub fn scan(&self, group: usize, bytes: Bytes, visit: &mut dyn FnMut(&Row<'_>)) -> Result<(), Error> {
        for batch in self.batches(group, bytes, BATCH_BYTES)? {
            let batch = batch?;
            (0..batch.num_rows()).for_each(|row| visit(&self.row(&batch, row)));
        }
        Ok(())
    }

    pub(crate) fn batches(
        &self,
        group: usize,
        bytes: Bytes,
        batch_bytes: usize,
    ) -> Result<ParquetRecordBatchReader, Error> {
        let range = self.groups.get(group).map(|group| group.bytes.clone());
        let range = range.filter(|range| range.end - range.start == bytes.len() as u64);
        let start =
            range.ok_or_else(|| Error::damaged(format_args!("these are not the bytes of row group {group}")))?.start;
        let stored = self.metadata.metadata().row_group(group);
        let row_bytes = usize::try_from(stored.total_byte_size() / stored.num_rows().max(1)).unwrap_or(0);
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(Excerpt { start, bytes }, self.metadata.clone());
        let rows = (batch_bytes / row_bytes.max(1)).clamp(1, BATCH_ROWS_MAX);
        Ok(builder.with_row_groups(vec![group]).with_batch_size(rows).build()?)
    }

    pub(crate) fn row<'a>(&'a self, batch: &'a RecordBatch, index: usize) -> Row<'a> {
        Row { columns: &self.columns, batch, index }
    }

    /// Whether this is an exact file of just these columns.
    pub(crate) fn has_columns(&self, columns: &Fields) -> bool {
        self.columns.len() == columns.len() + 1 && are_alike(&self.columns, columns)
    }

    pub(crate) fn note<'a>(&self, batch: &'a RecordBatch, row: usize) -> Result<Option<Note<'a>>, Error> {
        let notes = self.envelope.as_ref().map(|(_, at)| batch.column(*at)).filter(|notes| notes.is_valid(row));
        notes.and_then(|notes| notes.as_binary_opt::<i32>()).map(|notes| Note::parse(notes.value(row))).transpose()
    }

    pub(crate) fn stored_form(&self, number: usize) -> Result<&StoredForm, Error> {
        self.description.forms.get(number).ok_or_else(|| Error::damaged("a row names a schema that the footer lacks"))
    }

    fn form(&self, number: usize) -> Result<&Form, Error> {
        let stored = self.stored_form(number)?;
        let parse = || {
            let schema = stored.schema.parse().map_err(Error::damaged)?;
            let codec = Codec::new(1, &schema, &stored.variant, Part::Value).map_err(Error::damaged)?;
            let binding = Binding::new(&self.columns, &codec.members);
            let binding = binding.ok_or_else(|| Error::damaged("it lacks a column of one of its schemas"))?;
            Ok(Form { codec: Arc::new(codec), binding: Arc::new(binding) })
        };
        self.forms[number].get_or_init(parse).as_ref().map_err(Error::clone)
    }

    pub(crate) fn record(&self, batch: &RecordBatch, row: usize) -> Result<Record, Error> {
        let (Some((envelope, _)), Some(note)) = (&self.envelope, self.note(batch, row)?) else {
            return Err(Error::NotExact);
        };
        let form = if let Value::Formed { form, .. } = note.value { Some(self.form(form)?) } else { None };
        let cells = batch.columns().iter().map(|column| cell_at(column.as_ref(), row)).collect();
        note.rebuild(cells, envelope, form).ok_or_else(|| Error::damaged("a row does not fit its schema"))
    }
}
