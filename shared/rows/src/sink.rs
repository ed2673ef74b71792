//! Batches of rows as Parquet bytes.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::arrays::{field_id, weight};
use crate::exact::{Description, FOOTER_KEY, NOTE_FIELD_ID};
use crate::{Error, Options, names};

const ZSTD_LEVEL: i32 = 3;
/// A column with more distinct values than fit is smaller without a dictionary.
const DICTIONARY_BYTES_MAX: usize = 128 * 1024;

pub struct Sink {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    group_weight: usize,
    group_weight_max: usize,
}

/// Only Kafka's numbers have statistics, so that no footer holds what a record says.
fn properties() -> Result<WriterProperties, Error> {
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES_MAX)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    for column in [names::PARTITION, names::OFFSET, names::TIMESTAMP] {
        builder = builder.set_column_statistics_enabled(column.into(), EnabledStatistics::Chunk);
    }
    for column in [names::OFFSET, names::TIMESTAMP] {
        builder = builder
            .set_column_dictionary_enabled(column.into(), false)
            .set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
    }
    Ok(builder.build())
}

impl Sink {
    pub fn new(columns: &Fields, options: &Options) -> Result<Self, Error> {
        // Readers of Iceberg want an id on every column or on none.
        let id = columns.iter().find_map(|column| field_id(column));
        let id = id.map(|_| (PARQUET_FIELD_ID_META_KEY.to_owned(), NOTE_FIELD_ID.to_owned()));
        let mut notes = Field::new(names::EXACT, DataType::Binary, true);
        notes.metadata_mut().extend(id);
        let fields: Fields = columns.iter().cloned().chain(options.exact.then(|| Arc::new(notes))).collect();
        let schema = Arc::new(Schema::new(fields));
        let settings = ArrowWriterOptions::new().with_properties(properties()?).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), settings)?;
        Ok(Self { writer, schema, group_weight: 0, group_weight_max: options.row_group_bytes })
    }

    /// The last array is the notes', in an exact file.
    pub fn write(&mut self, arrays: Vec<ArrayRef>) -> Result<(), Error> {
        let added: usize = arrays.iter().map(|array| weight(array.as_ref())).sum();
        let batch =
            RecordBatch::try_new(self.schema.clone(), arrays).map_err(|cause| Error::Columns(cause.to_string()))?;
        if self.group_weight + added > self.group_weight_max {
            self.writer.flush()?;
            self.group_weight = 0;
        }
        self.group_weight += added;
        Ok(self.writer.write(&batch)?)
    }

    pub fn finish(&mut self, description: &Description) -> Result<(Bytes, ParquetMetaData), Error> {
        let json = serde_json::to_string(description).map_err(Error::damaged)?;
        self.writer.append_key_value_metadata(KeyValue::new(FOOTER_KEY.to_owned(), json));
        let metadata = self.writer.finish()?;
        Ok((std::mem::take(self.writer.inner_mut()).into(), metadata))
    }
}
