//! Writes the manifests of the next snapshot: the old ones less what is removed, merged as they pile up, and the new.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, ManifestContentType, ManifestEntry, ManifestFile,
    ManifestStatus, Operation, PrimitiveType, Schema, Struct, Summary, TableMetadata,
};

use super::manifests::{Cache, Draft};
use super::{ENGINE, invalid, live, schema};
use crate::log::Change;
use crate::names::FileName;
use crate::{DataFile, Error, Partitioning, Upload, garbage};

/// This many manifests of about one size become one, so an entry is written again at most `TIERS` times.
const FAN_IN: usize = 8;
/// A manifest of 512 files is left alone.
const TIERS: u32 = 3;

/// None if a file that the change removes is no longer in the table. To `purge` leaves no entry of a removed file.
pub async fn manifests(
    draft: &Draft<'_>,
    cache: &mut Cache,
    by: Partitioning,
    change: Change<'_>,
    purge: bool,
) -> Result<Option<Vec<ManifestFile>>, Error> {
    let (home, base) = (draft.home, draft.base);
    let mut list = cache.list(home, base).await?;
    list.retain(|manifest| manifest.has_added_files() || manifest.has_existing_files());

    let needs_files = !change.remove.is_empty() || change.add.iter().any(|upload| upload.beside.is_some());
    let searched = if needs_files { &list[..] } else { &[] };
    cache.load(home, searched).await?;
    let Some((touched, added)) = entries(draft, &live::by_path(home, searched, cache), by, change)? else {
        return Ok(None);
    };
    let is_touched = |manifest: &ManifestFile| {
        let holds_removed = manifest.content == ManifestContentType::Data && manifest.has_deleted_files();
        touched.contains(&manifest.manifest_path) || purge && holds_removed
    };
    let (groups, mut kept) = plan(list, is_touched);

    let removed: HashSet<_> = change.remove.iter().map(|file| file.path.as_str()).collect();
    let mut leaving: Vec<_> = change.remove.iter().map(|file| file.path.clone()).collect();
    let mut written = Vec::new();
    for (spec_id, entries) in added {
        written.push(draft.write_manifest(spec_id, entries).await?);
    }
    for group in groups {
        cache.load(home, &group).await?;
        let mut entries = Vec::new();
        for entry in group.iter().flat_map(|manifest| cache.live(manifest)) {
            let is_removed = removed.contains(home.path_or_url(entry.file_path()).as_str());
            let status = if is_removed { ManifestStatus::Deleted } else { ManifestStatus::Existing };
            entries.push(ManifestEntry { status, ..entry.clone() });
        }
        written.push(draft.write_manifest(group[0].partition_spec_id, entries).await?);
        leaving.extend(group.iter().map(|manifest| home.path_or_url(&manifest.manifest_path)));
    }
    garbage::note_outside(home, base.last_sequence_number(), leaving).await?;
    written.append(&mut kept);
    Ok(Some(written))
}

/// The groups that each become one manifest, and the manifests that stay. Other engines' are not merged.
fn plan(
    list: Vec<ManifestFile>,
    is_touched: impl Fn(&ManifestFile) -> bool,
) -> (Vec<Vec<ManifestFile>>, Vec<ManifestFile>) {
    let (mut groups, mut kept, mut tiers) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for manifest in list {
        let files = manifest.added_files_count.unwrap_or(0) + manifest.existing_files_count.unwrap_or(0);
        let (tier, is_own) = (files.max(1).ilog(FAN_IN as u32), FileName::of(&manifest.manifest_path).is_some());
        match (is_touched(&manifest), is_own && tier < TIERS) {
            (true, false) => groups.push(vec![manifest]),
            (false, false) => kept.push(manifest),
            (is_touched, true) => {
                tiers.entry((manifest.partition_spec_id, tier, is_touched)).or_default().push(manifest)
            }
        }
    }
    for ((_, _, is_touched), manifests) in tiers {
        if is_touched || manifests.len() >= FAN_IN { groups.push(manifests) } else { kept.extend(manifests) }
    }
    kept.sort_by_key(|manifest| std::cmp::Reverse(manifest.sequence_number));
    (groups, kept)
}

type BySpec = BTreeMap<i32, Vec<ManifestEntry>>;

/// The manifests that hold removed files, and the entries of the added ones.
fn entries(
    draft: &Draft<'_>,
    files: &HashMap<String, live::Live<'_>>,
    by: Partitioning,
    change: Change<'_>,
) -> Result<Option<(HashSet<String>, BySpec)>, Error> {
    let (home, mut touched, mut added) = (draft.home, HashSet::new(), BySpec::new());
    for file in change.remove {
        let Some(old) = files.get(&file.path) else { return Ok(None) };
        // The other engine's commit may have come after the caller looked.
        if !old.deletes.is_empty() && !file.has_deletes {
            return Ok(None);
        }
        if !old.deletes.is_empty() && change.same_rows {
            return Err(
                home.refused(format!("can't merge {:?}, from which another engine has deleted rows", file.path))
            );
        }
        touched.insert(old.manifest.manifest_path.clone());
    }
    for upload in change.add {
        let (spec_id, partition, sequence_number) = match upload.beside.as_ref().map(|path| files.get(path)) {
            Some(None) => return Ok(None),
            Some(Some(old)) => {
                // With the old file's number, the equality deletes that applied to it apply to this one.
                let number = old.entry.sequence_number.filter(|_| !old.deletes.is_empty());
                (old.manifest.partition_spec_id, old.entry.data_file.partition().clone(), number)
            }
            None => {
                let time_ms = upload.file.contents.timestamps_ms.as_ref().map(|times| *times.start());
                let spec = schema::find_spec(draft.base, by).map_err(invalid(home))?;
                (spec.spec_id(), schema::partition(by, time_ms), None)
            }
        };
        let data_file = describe(draft, upload, spec_id, partition)?;
        let status = ManifestStatus::Added;
        let entry = ManifestEntry { status, snapshot_id: None, sequence_number, file_sequence_number: None, data_file };
        added.entry(spec_id).or_default().push(entry);
    }
    Ok(Some((touched, added)))
}

fn datum(schema: &Schema, id: i32, value: i64) -> Option<Datum> {
    match schema.field_by_id(id)?.field_type.as_primitive_type()? {
        PrimitiveType::Int => i32::try_from(value).ok().map(Datum::int),
        PrimitiveType::Long => Some(Datum::long(value)),
        PrimitiveType::Timestamp => Some(Datum::timestamp_micros(value)),
        PrimitiveType::Timestamptz => Some(Datum::timestamptz_micros(value)),
        _ => None,
    }
}

fn describe(
    draft: &Draft<'_>,
    upload: &Upload,
    spec_id: i32,
    partition: Struct,
) -> Result<iceberg::spec::DataFile, Error> {
    let (schema, file) = (draft.base.current_schema(), &upload.file);
    let bounded = || upload.bounds.iter().filter_map(|bounds| Some((schema.field_id_by_name(bounds.column)?, bounds)));
    DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_path(draft.home.url(&file.path))
        .file_format(DataFileFormat::Parquet)
        .partition_spec_id(spec_id)
        .partition(partition)
        .record_count(file.contents.rows)
        .file_size_in_bytes(file.bytes)
        .value_counts(bounded().map(|(id, _)| (id, file.contents.rows)).collect())
        .null_value_counts(bounded().filter_map(|(id, bounds)| Some((id, bounds.nulls?))).collect())
        .lower_bounds(bounded().filter_map(|(id, bounds)| Some((id, datum(schema, id, bounds.least)?))).collect())
        .upper_bounds(bounded().filter_map(|(id, bounds)| Some((id, datum(schema, id, bounds.greatest)?))).collect())
        .build()
        .map_err(|error| draft.home.refused(error))
}

pub fn summary(base: &TableMetadata, change: Change<'_>) -> Summary {
    let sizes = |files: Vec<&DataFile>| {
        let (rows, bytes) = (files.iter().map(|file| file.contents.rows), files.iter().map(|file| file.bytes));
        [files.len() as u64, rows.sum(), bytes.sum(), 0, 0, 0]
    };
    let added = sizes(change.add.iter().map(|upload| &upload.file).collect());
    let removed = sizes(change.remove.iter().collect());
    let mut properties = HashMap::from([(ENGINE.0.to_owned(), ENGINE.1.to_owned())]);
    let counts = ["data-files", "records", "files-size", "delete-files", "position-deletes", "equality-deletes"];
    for ((count, added), removed) in counts.into_iter().zip(added).zip(removed) {
        let total = format!("total-{count}");
        let before = match base.current_snapshot() {
            Some(parent) => {
                parent.summary().additional_properties.get(&total).and_then(|text| text.parse::<u64>().ok())
            }
            None => Some(0),
        };
        let after = before.and_then(|before| before.checked_add(added)?.checked_sub(removed));
        let verb = if count == "files-size" { "removed" } else { "deleted" };
        let changes = [(format!("added-{count}"), added), (format!("{verb}-{count}"), removed)];
        let all = changes.into_iter().filter(|(_, amount)| *amount > 0).chain(after.map(|after| (total, after)));
        properties.extend(all.map(|(name, amount)| (name, amount.to_string())));
    }
    let operation = match change {
        Change { remove: [], .. } => Operation::Append,
        Change { same_rows: true, .. } => Operation::Replace,
        Change { add: [], .. } => Operation::Delete,
        _ => Operation::Overwrite,
    };
    Summary { operation, additional_properties: properties }
}
