//! The files `metadata/NUMBER-UUID.metadata.json`, and the hint that names the current one to readers without a catalog.

use iceberg::io::FileIO;
use iceberg::spec::TableMetadata;

use crate::home::Home;
use crate::{Error, names};

const HINT: &str = "metadata/version-hint.text";
const EXTENSION: &str = ".metadata.json";

#[derive(Clone)]
pub struct Loaded {
    /// The URL of its file.
    pub location: String,
    pub metadata: TableMetadata,
}

/// Also of a file that was left half written.
pub fn number(path: &str) -> Option<u64> {
    names::stem_of(path).split_once('-').filter(|_| names::split(path).1.contains(EXTENSION))?.0.parse().ok()
}

/// None if the file is missing.
pub async fn read(home: &Home, location: &str) -> Result<Option<Loaded>, Error> {
    let outside = || {
        let lake = home.files.url();
        home.refused(format!("is at {location:?}, outside {lake:?}: correct --data-lake, or use another namespace"))
    };
    let path = home.files.path_of(location).ok_or_else(outside)?;
    let Some(bytes) = home.files.get(path, None).await? else { return Ok(None) };
    // By way of the crate, which also reads the compressed kind.
    let memory = FileIO::new_with_memory();
    let decode = async {
        memory.new_output("metadata")?.write(bytes).await?;
        TableMetadata::read_from(&memory, "metadata").await
    };
    let metadata = decode.await.map_err(|error| home.damaged(path, error))?;
    Ok(Some(Loaded { location: location.to_owned(), metadata }))
}

pub async fn write(home: &Home, base: Option<&Loaded>, metadata: TableMetadata) -> Result<Loaded, Error> {
    let next = base.map_or(0, |base| number(&base.location).unwrap_or(0) + 1);
    let path = home.path(&format!("metadata/{next:05}-{}{EXTENSION}", home.new_uuid()));
    let mut json = serde_json::to_value(&metadata).map_err(|error| home.refused(error))?;
    // Readers list them as they find them.
    for (list, order) in [("snapshots", "sequence-number"), ("schemas", "schema-id"), ("partition-specs", "spec-id")] {
        if let Some(list) = json.get_mut(list).and_then(|list| list.as_array_mut()) {
            list.sort_by_key(|item| item[order].as_i64());
        }
    }
    home.files.put(&path, json.to_string().into()).await?;
    Ok(Loaded { location: home.url(&path), metadata })
}

fn hint_for(home: &Home, loaded: &Loaded) -> Option<String> {
    let path = home.files.path_of(&loaded.location)?;
    Some(path.strip_prefix(&home.path("metadata/"))?.strip_suffix(EXTENSION)?.to_owned())
}

pub async fn write_hint(home: &Home, loaded: &Loaded) -> Result<(), Error> {
    let Some(hint) = hint_for(home, loaded) else { return Ok(()) };
    Ok(home.files.put(&home.path(HINT), hint.into()).await?)
}

/// The path that the hint names.
async fn hinted(home: &Home) -> Result<Option<String>, Error> {
    let hint = home.files.get(&home.path(HINT), None).await?;
    Ok(hint.map(|hint| home.path(&format!("metadata/{}{EXTENSION}", String::from_utf8_lossy(&hint).trim()))))
}

/// A later commit of the same table than `loaded`, if the hint names one. Only a commit that succeeded writes the hint.
pub async fn hinted_after(home: &Home, loaded: &Loaded) -> Result<Option<Loaded>, Error> {
    let Some(path) = hinted(home).await?.filter(|path| number(path) > number(&loaded.location)) else {
        return Ok(None);
    };
    Ok(read(home, &home.url(&path)).await?.filter(|later| later.metadata.uuid() == loaded.metadata.uuid()))
}

pub async fn mend_hint(home: &Home, loaded: &Loaded) -> Result<(), Error> {
    let is_behind = hinted(home).await?.and_then(|path| number(&path)) < number(&loaded.location);
    if is_behind { write_hint(home, loaded).await } else { Ok(()) }
}

/// The table as its folder alone shows it, unless nothing was ever committed to it or its last commit is gone.
pub async fn newest(home: &Home) -> Result<Option<Loaded>, Error> {
    let hinted = hinted(home).await?;
    let listed = home.files.list(&home.path("metadata/"), None, usize::MAX).await?;
    let mut paths: Vec<_> = listed.into_iter().map(|file| file.path).filter(|path| path.ends_with(EXTENSION)).collect();
    let Some(last @ 1..) = paths.iter().filter_map(|path| number(path)).max() else { return Ok(None) };
    paths.retain(|path| number(path) == Some(last));
    // An engine that purges a table leaves the hint, and the old metadata files that had yet to be collected.
    if hinted.as_ref().is_some_and(|hinted| number(hinted) >= Some(last) && !paths.contains(hinted)) {
        return Ok(None);
    }
    let Some(path) = paths.iter().find(|path| paths.len() == 1 || Some(*path) == hinted.as_ref()) else {
        return Err(home.refused(format!(
            "is not in the catalog, and its newest metadata is one of {paths:?}: name it in {HINT}, without {EXTENSION}"
        )));
    };
    let newest = read(home, &home.url(path)).await?;
    let Some(hinted) = hinted.filter(|hinted| hinted != path) else { return Ok(newest) };
    // A writer of a table that was deleted may have left a file with a higher number.
    let uuid = newest.as_ref().map(|newest| newest.metadata.uuid());
    Ok(read(home, &home.url(&hinted)).await?.filter(|hinted| Some(hinted.metadata.uuid()) != uuid).or(newest))
}

/// Not in the log, and with a number that no commit can still take.
pub fn is_outdated(home: &Home, loaded: &Loaded, path: &str) -> bool {
    let (folder, name) = names::split(path);
    let is_older = number(path).zip(number(&loaded.location)).is_some_and(|(own, current)| own < current);
    let mut kept = loaded.metadata.metadata_log().iter().map(|entry| &entry.metadata_file).chain([&loaded.location]);
    is_older && folder == home.path("metadata/") && !kept.any(|url| names::split(url).1 == name)
}
