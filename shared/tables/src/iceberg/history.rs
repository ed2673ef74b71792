//! Which snapshots expire, and which files the others name.

use std::collections::{BTreeMap, HashSet};
use std::iter::successors;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{MAIN_BRANCH, ManifestFile, Operation, SnapshotRef, SnapshotReference, TableMetadata};
use serde::Deserialize;

use super::ENGINE;
use super::manifests::{read_entries, read_list};
use crate::home::{CONCURRENCY, Home};
use crate::log::{HISTORY_MS, HISTORY_VERSIONS_MAX};
use crate::{Error, Expired, History, garbage, names};

/// For a snapshot on no branch, such as one that is staged or was rolled back. It is Iceberg's own default.
const STRAY_MS: i64 = 5 * 24 * 3_600_000;
const AGE_PROPERTY: &str = "history.expire.max-snapshot-age-ms";
const COUNT_PROPERTY: &str = "history.expire.min-snapshots-to-keep";

fn ancestry(metadata: &TableMetadata, head: Option<i64>) -> Vec<&SnapshotRef> {
    let head = head.and_then(|id| metadata.snapshot_by_id(id));
    let line = successors(head, |snapshot| metadata.snapshot_by_id(snapshot.parent_snapshot_id()?));
    line.take(metadata.snapshots().len()).collect()
}

/// Tags, and branches other than main.
fn other_refs(home: &Home, metadata: &TableMetadata) -> Result<BTreeMap<String, SnapshotReference>, Error> {
    // The crate has no way to list them.
    #[derive(Deserialize)]
    struct Refs {
        refs: Option<BTreeMap<String, SnapshotReference>>,
    }
    let read = serde_json::to_vec(metadata).and_then(|json| serde_json::from_slice::<Refs>(&json));
    let mut refs = read.map_err(|error| home.refused(error))?.refs.unwrap_or_default();
    refs.remove(MAIN_BRANCH);
    Ok(refs)
}

fn property(home: &Home, metadata: &TableMetadata, name: &str) -> Result<Option<i64>, Error> {
    let read =
        |text: &String| text.parse().map_err(|_| home.refused(format!("has {name} = {text:?}, which is no number")));
    metadata.properties().get(name).map(read).transpose()
}

/// The snapshots to remove in the commit that adds the next one.
pub fn expiring(home: &Home, metadata: &TableMetadata, history: History) -> Result<Vec<SnapshotRef>, Error> {
    let (now_ms, main) = (home.sources.now_ms(), ancestry(metadata, metadata.current_snapshot_id()));
    let on_main: HashSet<_> = main.iter().map(|snapshot| snapshot.snapshot_id()).collect();
    let mut kept = HashSet::new();
    if history == History::Recent {
        let age_ms = property(home, metadata, AGE_PROPERTY)?;
        let count_min = property(home, metadata, COUNT_PROPERTY)?.unwrap_or(0);
        let mut replaced_ms = now_ms;
        for (snapshot, newer) in main.iter().zip(1..) {
            let is_recent = now_ms.saturating_sub(replaced_ms) < age_ms.unwrap_or(HISTORY_MS);
            if newer >= count_min && !(is_recent && (age_ms.is_some() || newer < HISTORY_VERSIONS_MAX as i64)) {
                break;
            }
            kept.insert(snapshot.snapshot_id());
            replaced_ms = snapshot.timestamp_ms();
        }
        let young =
            metadata.snapshots().filter(|it| now_ms.saturating_sub(it.timestamp_ms()) < age_ms.unwrap_or(STRAY_MS));
        kept.extend(young.map(|snapshot| snapshot.snapshot_id()).filter(|id| !on_main.contains(id)));
    }
    if kept.len() < metadata.snapshots().len() {
        for reference in other_refs(home, metadata)?.values() {
            kept.insert(reference.snapshot_id);
            if reference.is_branch() && history == History::Recent {
                let line = ancestry(metadata, Some(reference.snapshot_id)).into_iter().map(|it| it.snapshot_id());
                kept.extend(line.take_while(|id| !on_main.contains(id)));
            }
        }
    }
    let mut expiring: Vec<_> = metadata.snapshots().filter(|it| !kept.contains(&it.snapshot_id())).cloned().collect();
    expiring.sort_by_key(|snapshot| snapshot.sequence_number());
    Ok(expiring)
}

/// Whether data files may become garbage with these snapshots, which is worth a commit of its own.
pub fn frees_files(metadata: &TableMetadata, expiring: &[SnapshotRef]) -> bool {
    let appended_to = metadata.snapshots().filter(|snapshot| snapshot.summary().operation == Operation::Append);
    let appended_to: HashSet<_> = appended_to.filter_map(|snapshot| snapshot.parent_snapshot_id()).collect();
    expiring.iter().any(|snapshot| !appended_to.contains(&snapshot.snapshot_id()))
}

pub fn report(home: &Home, metadata: &TableMetadata) -> Result<Expired, Error> {
    let main = ancestry(metadata, metadata.current_snapshot_id());
    let removal = main.windows(2).find(|pair| pair[0].summary().operation != Operation::Append);
    let age_ms = property(home, metadata, AGE_PROPERTY)?.unwrap_or(HISTORY_MS);
    let again_at_ms = removal.map(|pair| pair[0].timestamp_ms().saturating_add(age_ms));
    let again_at_ms = again_at_ms.filter(|time_ms| *time_ms > home.sources.now_ms());
    Ok(Expired { pinned_by: other_refs(home, metadata)?.into_keys().collect(), again_at_ms })
}

/// Lets the collector take, in time, what other engines wrote for these snapshots.
pub async fn note_outside(home: &Home, version: i64, snapshots: &[SnapshotRef]) -> Result<(), Error> {
    let mut urls = Vec::new();
    for snapshot in snapshots {
        if snapshot.summary().additional_properties.get(ENGINE.0).is_none_or(|engine| engine != ENGINE.1) {
            urls.push(snapshot.manifest_list().to_owned());
            for manifest in read_list(home, snapshot).await? {
                if manifest.added_snapshot_id == snapshot.snapshot_id() {
                    urls.extend(read_entries(home, &manifest).await?.iter().map(|entry| entry.file_path().to_owned()));
                    urls.push(manifest.manifest_path);
                }
            }
        }
    }
    garbage::note_outside(home, version, urls.iter().map(|url| home.path_or_url(url)).collect()).await
}

pub async fn reachable(home: &Home, metadata: &TableMetadata) -> Result<HashSet<String>, Error> {
    let identity = |url: &str| names::identity(url).to_owned();
    let mut snapshots: Vec<_> = metadata.snapshots().cloned().collect();
    snapshots.sort_by_key(|snapshot| snapshot.sequence_number());
    let mut named: HashSet<_> = snapshots.iter().map(|snapshot| identity(snapshot.manifest_list())).collect();

    let read = |snapshot: SnapshotRef| async move { read_list(home, &snapshot).await };
    let (mut lists, mut manifests) = (stream::iter(snapshots).map(read).buffered(CONCURRENCY), BTreeMap::new());
    while let Some(list) = lists.try_next().await? {
        manifests.extend(list.into_iter().map(|manifest| (manifest.manifest_path.clone(), manifest)));
    }
    named.extend(manifests.keys().map(|url| identity(url)));

    let read = |manifest: ManifestFile| async move { read_entries(home, &manifest).await };
    let mut manifests = stream::iter(manifests.into_values()).map(read).buffered(CONCURRENCY);
    while let Some(entries) = manifests.try_next().await? {
        named.extend(entries.iter().filter(|entry| entry.is_alive()).map(|entry| identity(entry.file_path())));
    }
    Ok(named)
}
