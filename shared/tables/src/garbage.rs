//! Finds garbage without a clock: a name says which commit could add the file, and that commit has been decided.
//!
//! Another engine's file may be one that it is about to commit. So it goes only if a note says that it was once in
//! the table.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::home::Home;
use crate::log::Log;
use crate::names::{self, FileName};
use crate::types::FORMAT_VERSION;
use crate::{Error, Span};

const NOTES: &str = "_wadi/outside/";
const PAGE_FILES: usize = 1000;

/// The index of a log that is served from the table's files.
#[async_trait]
pub trait Index: Send + Sync {
    async fn names(&self, path: &str, span: &Span) -> Result<bool, Error>;
}

pub struct NoIndex;

#[async_trait]
impl Index for NoIndex {
    async fn names(&self, _: &str, _: &Span) -> Result<bool, Error> {
        Ok(false)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Collected {
    pub deleted: usize,
    /// Garbage but for the index.
    pub spared: usize,
}

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    #[serde(default)]
    paths: BTreeSet<String>,
}

/// Notes which of these files, all in the table at or before `version`, are other engines', before that is forgotten.
pub(crate) async fn note_outside(home: &Home, version: i64, paths: Vec<String>) -> Result<(), Error> {
    let is_outside = |path: &String| path.starts_with(&home.folder) && FileName::of(path).is_none();
    let note = Note { version: FORMAT_VERSION, paths: paths.into_iter().filter(is_outside).collect() };
    if !note.paths.is_empty() {
        let bytes = serde_json::to_vec(&note).map_err(|error| home.refused(error))?;
        home.files.put(&home.path(&format!("{NOTES}{}.json", home.new_stem(version))), bytes.into()).await?;
    }
    Ok(())
}

/// A table that has taken the place of the one that was read counts its versions anew, so its files look like garbage.
async fn delete(home: &Home, log: &mut dyn Log, (id, version): (&str, i64), garbage: &[String]) -> Result<(), Error> {
    if garbage.is_empty() {
        return Ok(());
    }
    log.refresh().await?;
    if log.state().id != id || log.state().version < version {
        return Err(home.unavailable("was replaced while its garbage was being collected"));
    }
    Ok(home.files.delete(garbage).await?)
}

pub(crate) async fn collect(home: &Home, log: &mut dyn Log, index: &dyn Index) -> Result<Collected, Error> {
    let (id, version) = (log.state().id.clone(), log.state().version);
    let reachable = log.reachable().await?;
    let (mut collected, mut notes, mut after) = (Collected::default(), Vec::new(), None);
    loop {
        let page = home.files.list(&home.folder, after.as_deref(), PAGE_FILES).await?;
        after = page.last().filter(|_| page.len() == PAGE_FILES).map(|file| file.path.clone());
        let mut garbage = Vec::new();
        for path in page.into_iter().map(|file| file.path) {
            let (folder, stem) = (names::split(&path).0, names::stem_of(&path));
            match FileName::of(&path) {
                None if log.is_outdated(&path) => garbage.push(path),
                Some(name) if folder.ends_with(NOTES) && path.ends_with(".json") && name.version <= version => {
                    notes.push(path);
                }
                Some(name) if name.version < version && !reachable.contains(stem) => match &name.span {
                    Some(span) if index.names(&format!("{folder}{stem}.parquet"), span).await? => collected.spared += 1,
                    _ => garbage.push(path),
                },
                _ => {}
            }
        }
        collected.deleted += garbage.len();
        delete(home, log, (&id, version), &garbage).await?;
        if after.is_none() {
            break;
        }
    }

    let mut noted = BTreeSet::new();
    for path in &notes {
        let Some(bytes) = home.files.get(path, None).await? else { continue };
        let note: Note = serde_json::from_slice(&bytes).map_err(|error| home.damaged(path, error))?;
        home.check_version(note.version)?;
        noted.extend(note.paths.into_iter().filter(|path| path.starts_with(&home.folder)));
    }
    let (kept, garbage): (Vec<_>, Vec<_>) =
        noted.into_iter().partition(|path| reachable.contains(names::identity(path)));
    if notes.len() > 1 || !garbage.is_empty() {
        collected.deleted += garbage.len();
        delete(home, log, (&id, version), &garbage).await?;
        note_outside(home, version, kept).await?;
        home.files.delete(&notes).await?;
    }
    Ok(collected)
}
