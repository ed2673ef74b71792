//! Reads and writes manifests and manifest lists. The `iceberg` crate encodes them, in memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, Manifest, ManifestEntry, ManifestFile, ManifestList, ManifestListWriter, ManifestStatus,
    ManifestWriterBuilder, Snapshot, TableMetadata,
};
use iceberg::{Error as IcebergError, ErrorKind};

use super::invalid;
use crate::Error;
use crate::home::{CONCURRENCY, Home};

pub async fn read_list(home: &Home, snapshot: &Snapshot) -> Result<Vec<ManifestFile>, Error> {
    let path = home.path_or_url(snapshot.manifest_list());
    let list = ManifestList::parse_with_version(&home.read(&path).await?, FormatVersion::V2);
    Ok(list.map_err(|error| home.damaged(&path, error))?.consume_entries().into_iter().collect())
}

/// With the ids and numbers that entries inherit from the list filled in.
pub async fn read_entries(home: &Home, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>, Error> {
    let path = home.path_or_url(&manifest.manifest_path);
    let read = Manifest::parse_avro(&home.read(&path).await?).map_err(|error| home.damaged(&path, error))?;
    let inherit = |entry| {
        let mut entry: ManifestEntry = Arc::unwrap_or_clone(entry);
        entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
        entry.sequence_number.get_or_insert(manifest.sequence_number);
        entry.file_sequence_number.get_or_insert(manifest.sequence_number);
        entry
    };
    Ok(read.into_parts().0.into_iter().map(inherit).collect())
}

/// The current snapshot's manifests, and those of their entries that have been needed.
#[derive(Default)]
pub struct Cache {
    list: Option<(String, Vec<ManifestFile>)>,
    entries: HashMap<String, Vec<ManifestEntry>>,
}

impl Cache {
    pub async fn list(&mut self, home: &Home, metadata: &TableMetadata) -> Result<Vec<ManifestFile>, Error> {
        let Some(snapshot) = metadata.current_snapshot() else { return Ok(Vec::new()) };
        if let Some((_, list)) = self.list.as_ref().filter(|(url, _)| url == snapshot.manifest_list()) {
            return Ok(list.clone());
        }
        let list = read_list(home, snapshot).await?;
        self.set_list(snapshot.manifest_list(), list.clone());
        Ok(list)
    }

    pub fn set_list(&mut self, url: &str, list: Vec<ManifestFile>) {
        let current: HashSet<_> = list.iter().map(|manifest| &manifest.manifest_path).collect();
        self.entries.retain(|url, _| current.contains(url));
        self.list = Some((url.to_owned(), list));
    }

    pub async fn load(&mut self, home: &Home, manifests: &[ManifestFile]) -> Result<(), Error> {
        let unread: Vec<_> =
            manifests.iter().filter(|it| !self.entries.contains_key(&it.manifest_path)).cloned().collect();
        let read = |manifest: ManifestFile| async move {
            read_entries(home, &manifest).await.map(|entries| (manifest.manifest_path, entries))
        };
        let read: Vec<_> = stream::iter(unread).map(read).buffered(CONCURRENCY).try_collect().await?;
        self.entries.extend(read);
        Ok(())
    }

    /// Of a manifest that has been loaded.
    pub fn live(&self, manifest: &ManifestFile) -> Vec<&ManifestEntry> {
        self.entries[&manifest.manifest_path].iter().filter(|entry| entry.is_alive()).collect()
    }
}

/// The snapshot that is being written.
pub struct Draft<'a> {
    pub home: &'a Home,
    pub base: &'a TableMetadata,
    pub snapshot_id: i64,
}

impl Draft<'_> {
    async fn store(&self, memory: &FileIO, path: &str) -> Result<(), Error> {
        let bytes = async { memory.new_input(self.home.url(path))?.read().await };
        Ok(self.home.files.put(path, bytes.await.map_err(invalid(self.home))?).await?)
    }

    fn new_path(&self, kind: &str) -> String {
        self.home.path(&format!("metadata/{}.{kind}.avro", self.home.new_stem(self.base.last_sequence_number())))
    }

    pub async fn write_manifest(&self, spec_id: i32, entries: Vec<ManifestEntry>) -> Result<ManifestFile, Error> {
        let (memory, path) = (FileIO::new_with_memory(), self.new_path("manifest"));
        let encode = async {
            let spec = self.base.partition_spec_by_id(spec_id).map(|spec| (**spec).clone());
            let spec = spec.ok_or_else(|| IcebergError::new(ErrorKind::DataInvalid, "a partition spec is missing"))?;
            let (output, schema) = (memory.new_output(self.home.url(&path))?, self.base.current_schema().clone());
            let mut writer = ManifestWriterBuilder::new(output, Some(self.snapshot_id), schema, spec).build_v2_data();
            for ManifestEntry { status, snapshot_id, sequence_number, file_sequence_number, data_file } in entries {
                // A negative number makes the entry inherit the snapshot's.
                let (number, added_by) = (sequence_number.unwrap_or(-1), snapshot_id.unwrap_or(self.snapshot_id));
                match status {
                    ManifestStatus::Added => writer.add_file(data_file, number),
                    ManifestStatus::Existing => {
                        writer.add_existing_file(data_file, added_by, number, file_sequence_number)
                    }
                    ManifestStatus::Deleted => writer.add_delete_file(data_file, number, file_sequence_number),
                }?;
            }
            writer.write_manifest_file().await
        };
        let mut manifest = encode.await.map_err(invalid(self.home))?;
        manifest.sequence_number = self.base.next_sequence_number();
        if manifest.min_sequence_number < 0 {
            manifest.min_sequence_number = manifest.sequence_number;
        }
        self.store(&memory, &path).await.map(|()| manifest)
    }

    /// Returns its URL.
    pub async fn write_list(&self, manifests: &[ManifestFile]) -> Result<String, Error> {
        let (memory, path) = (FileIO::new_with_memory(), self.new_path("list"));
        let encode = async {
            let (output, base) = (memory.new_output(self.home.url(&path))?.writer().await?, self.base);
            let mut writer = ManifestListWriter::v2(
                output,
                self.snapshot_id,
                base.current_snapshot_id(),
                base.next_sequence_number(),
            );
            writer.add_manifests(manifests.iter().cloned())?;
            writer.close().await
        };
        encode.await.map_err(invalid(self.home))?;
        self.store(&memory, &path).await.map(|()| self.home.url(&path))
    }
}
