//! The live files of a snapshot, and the delete files of other engines that apply to them.

use std::collections::{BTreeSet, HashMap};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use iceberg::spec::{
    DataContentType, ManifestContentType, ManifestEntry, ManifestFile, PrimitiveLiteral, TableMetadata,
};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::manifests::Cache;
use super::schema::period;
use crate::bounds::TIMESTAMP;
use crate::home::Home;
use crate::names::FileName;
use crate::{Contents, DataFile, Error};

pub struct Live<'a> {
    pub manifest: &'a ManifestFile,
    pub entry: &'a ManifestEntry,
    pub deletes: Vec<&'a ManifestEntry>,
}

/// By path. The cache must have loaded the whole list.
pub fn by_path<'a>(home: &Home, list: &'a [ManifestFile], cache: &'a Cache) -> HashMap<String, Live<'a>> {
    let entries_of = |content: ManifestContentType| {
        let manifests = list.iter().filter(move |manifest| manifest.content == content);
        manifests.flat_map(|manifest| cache.live(manifest).into_iter().map(move |entry| (manifest, entry)))
    };
    // A delete file without a partition may apply to every data file.
    let mut deletes = HashMap::<Option<String>, Vec<&ManifestEntry>>::new();
    for (manifest, entry) in entries_of(ManifestContentType::Deletes) {
        let partition = Some(entry.data_file.partition()).filter(|values| values.iter().any(|value| value.is_some()));
        deletes.entry(partition.map(|it| period(manifest.partition_spec_id, it))).or_default().push(entry);
    }
    let live = |(manifest, entry): (&'a ManifestFile, &'a ManifestEntry)| {
        let scopes = [None, Some(period(manifest.partition_spec_id, entry.data_file.partition()))];
        let near = scopes.iter().filter_map(|scope| deletes.get(scope)).flatten().copied();
        let deletes = near.filter(|delete| applies(delete, entry)).collect();
        (home.path_or_url(entry.file_path()), Live { manifest, entry, deletes })
    };
    entries_of(ManifestContentType::Data).map(live).collect()
}

fn applies(delete: &ManifestEntry, data: &ManifestEntry) -> bool {
    match delete.content_type() {
        DataContentType::EqualityDeletes => delete.sequence_number > data.sequence_number,
        _ => {
            let is_for_it = delete.data_file.referenced_data_file().is_none_or(|url| url == data.file_path());
            delete.sequence_number >= data.sequence_number && is_for_it
        }
    }
}

impl Live<'_> {
    pub fn data_file(&self, path: &str, metadata: &TableMetadata) -> DataFile {
        let (file, column) = (&self.entry.data_file, metadata.current_schema().field_id_by_name(TIMESTAMP));
        let [least, greatest] =
            [file.lower_bounds(), file.upper_bounds()].map(|all| match all.get(&column?)?.literal() {
                PrimitiveLiteral::Long(micros) => Some(micros.div_euclid(1000)),
                _ => None,
            });
        let contents = Contents {
            rows: file.record_count(),
            span: FileName::of(path).and_then(|name| name.span),
            timestamps_ms: least.zip(greatest).map(|(least, greatest)| least..=greatest),
        };
        DataFile {
            path: path.to_owned(),
            bytes: file.file_size_in_bytes(),
            contents,
            period: period(self.manifest.partition_spec_id, file.partition()),
            has_deletes: !self.deletes.is_empty(),
        }
    }

    pub async fn deleted_rows(&self, home: &Home) -> Result<Vec<u64>, Error> {
        let mut rows = BTreeSet::new();
        for delete in &self.deletes {
            if delete.content_type() == DataContentType::PositionDeletes {
                let path = home.path_or_url(delete.file_path());
                let read = positions(home.read(&path).await?, self.entry.file_path());
                rows.extend(read.map_err(|error| home.damaged(&path, error))?);
            }
        }
        Ok(rows.into_iter().collect())
    }
}

fn positions(delete_file: Bytes, data_url: &str) -> Result<Vec<u64>, Box<dyn std::error::Error + Send + Sync>> {
    let (options, mut found) = (ArrowReaderOptions::new().with_skip_arrow_metadata(true), Vec::new());
    for batch in ParquetRecordBatchReaderBuilder::try_new_with_options(delete_file, options)?.build()? {
        let batch = batch?;
        let urls = batch.column_by_name("file_path").and_then(|column| column.as_string_opt::<i32>());
        let rows = batch.column_by_name("pos").and_then(|column| column.as_primitive_opt::<Int64Type>());
        let (urls, rows) = urls.zip(rows).ok_or("it lacks the columns file_path and pos")?;
        let own = urls.iter().zip(rows).filter(|(url, _)| *url == Some(data_url));
        found.extend(own.filter_map(|(_, row)| u64::try_from(row?).ok()));
    }
    Ok(found)
}
