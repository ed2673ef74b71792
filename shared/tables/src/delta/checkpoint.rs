//! Delta's classic checkpoints: the state at one version, as Parquet.

use std::error::Error as StdError;
use std::ops::Range;
use std::sync::Arc;

use arrow_json::writer::LineDelimited;
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ArrowWriter, ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::actions::{self, Action};
use crate::columns::{children, list_of, map_of};
use crate::home::Home;
use crate::{Error, Listed};

/// Enough to append. They lie side by side, so reading them costs the same however many files the table has.
pub const HEAD: &[&str] = &["protocol", "metaData", "txn"];
pub const FILES: &[&str] = &["add", "remove"];

const FOOTER_BYTES_EXPECTED: usize = 16 * 1024;
const BATCH_ROWS: usize = 4096;

fn schema() -> Schema {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let field = |name: &str, data_type| Field::new(name, data_type, true);
    let record = |name: &str, fields: &[(&str, DataType)]| {
        Field::new_struct(name, fields.iter().map(|(name, of)| field(name, of.clone())).collect::<Vec<_>>(), true)
    };
    let (names, texts) = (|| list_of(field("", Utf8)), || map_of(field("", Utf8), field("", Utf8)));
    let format = record("format", &[("provider", Utf8), ("options", texts())]).data_type().clone();
    let file = [("path", Utf8), ("partitionValues", texts()), ("size", Int64), ("dataChange", Boolean)];
    Schema::new(vec![
        record(
            "protocol",
            &[
                ("minReaderVersion", Int32),
                ("minWriterVersion", Int32),
                ("readerFeatures", names()),
                ("writerFeatures", names()),
            ],
        ),
        record(
            "metaData",
            &[
                ("id", Utf8),
                ("name", Utf8),
                ("description", Utf8),
                ("format", format),
                ("schemaString", Utf8),
                ("partitionColumns", names()),
                ("configuration", texts()),
                ("createdTime", Int64),
            ],
        ),
        record("txn", &[("appId", Utf8), ("version", Int64), ("lastUpdated", Int64)]),
        record("add", &[&file[..], &[("modificationTime", Int64), ("stats", Utf8), ("tags", texts())]].concat()),
        record("remove", &[&file[..], &[("deletionTimestamp", Int64), ("extendedFileMetadata", Boolean)]].concat()),
    ])
}

pub fn encode(actions: &[Action]) -> Result<Bytes, Box<dyn StdError + Send + Sync>> {
    let schema = Arc::new(schema());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))?;
    for actions in actions.chunks(BATCH_ROWS) {
        let lines = actions::to_lines(actions)?;
        for batch in arrow_json::ReaderBuilder::new(schema.clone()).build(lines.as_bytes())? {
            writer.write(&batch?)?;
        }
    }
    Ok(writer.into_inner()?.into())
}

/// The actions of these kinds in one part of a checkpoint.
pub async fn read(home: &Home, part: &Listed, kinds: &[&str]) -> Result<Vec<Action>, Error> {
    decode(Ranges { home: home.clone(), part: part.clone() }, kinds).await.map_err(|error| match error {
        ParquetError::External(cause) => match cause.downcast::<Error>() {
            Ok(own) => *own,
            Err(cause) => home.damaged(&part.path, cause),
        },
        other => home.damaged(&part.path, other),
    })
}

async fn decode(ranges: Ranges, kinds: &[&str]) -> ParquetResult<Vec<Action>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchStreamBuilder::new_with_options(ranges, options).await?;
    let known = schema();
    let is_wanted = |path: &[String]| match path {
        [kind, field, ..] if kinds.contains(&kind.as_str()) => {
            let fields = known.field_with_name(kind).ok().and_then(|kind| children(kind.data_type()));
            fields.is_some_and(|fields| fields.find(field).is_some())
        }
        _ => false,
    };
    let columns = reader.parquet_schema().columns();
    let wanted: Vec<_> = (0..columns.len()).filter(|at| is_wanted(columns[*at].path().parts())).collect();
    let mask = ProjectionMask::leaves(reader.parquet_schema(), wanted);
    let (mut batches, mut found) = (reader.with_projection(mask).with_batch_size(BATCH_ROWS).build()?, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        // A null partition value must not go missing.
        let mut lines =
            arrow_json::WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        lines.write(&batch)?;
        let lines = lines.into_inner();
        for action in serde_json::Deserializer::from_slice(&lines).into_iter::<Action>() {
            let action = action.map_err(|error| ParquetError::General(error.to_string()))?;
            let is_head = action.protocol.is_some() || action.meta_data.is_some() || action.txn.is_some();
            if is_head || action.add.is_some() || action.remove.is_some() {
                found.push(action);
            }
        }
    }
    Ok(found)
}

struct Ranges {
    home: Home,
    part: Listed,
}

impl AsyncFileReader for Ranges {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        Box::pin(async move {
            let found = self.home.files.get(&self.part.path, Some(range.clone())).await.map_err(Error::from);
            let whole = found.and_then(|found| {
                let whole = found.filter(|bytes| bytes.len() as u64 == range.end.saturating_sub(range.start));
                whole.ok_or_else(|| self.home.unavailable(format!("lost {:?} while it was read", self.part.path)))
            });
            whole.map_err(|error| ParquetError::External(Box::new(error)))
        })
    }

    /// In one request.
    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        Box::pin(async move {
            let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
            let all = self.get_bytes(start..ranges.iter().map(|range| range.end).max().unwrap_or(0)).await?;
            Ok(ranges.iter().map(|it| all.slice((it.start - start) as usize..(it.end - start) as usize)).collect())
        })
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        Box::pin(async move {
            let (bytes, reader) = (self.part.bytes, ParquetMetaDataReader::new());
            reader.with_prefetch_hint(Some(FOOTER_BYTES_EXPECTED)).load_and_finish(self, bytes).await.map(Arc::new)
        })
    }
}
