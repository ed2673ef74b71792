//! Files on disk. A file is written and synced under a passing name, and then given its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Files, FilesError, Listed, check, check_folder};

/// A deletion removes a folder that it empties, perhaps just as a write is about to use it.
const PLACING_ATTEMPTS_MAX: usize = 4;

pub struct Folder {
    root: PathBuf,
    url: String,
}

impl Folder {
    pub async fn open(root: &Path) -> Result<Self, FilesError> {
        let root = blocking("create the folder", root.to_owned(), |root| {
            create_folder(root)?;
            // Tables record their URL, so `./lake` and `../here/lake` must give the same one.
            let has_detour = root.components().any(|part| part == std::path::Component::ParentDir);
            if has_detour { root.canonicalize() } else { Ok(root.components().collect::<PathBuf>()) }
        });
        let root = root.await?;
        Ok(Self { url: format!("file://{}/", root.display().to_string().trim_end_matches('/')), root })
    }

    fn place(&self, path: &str) -> Result<PathBuf, FilesError> {
        Ok(self.root.join(check(path)?))
    }
}

async fn blocking<T: Send + 'static>(
    verb: &'static str,
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, FilesError> {
    let work = move || work(&path).map_err(|error| FilesError(format!("cannot {verb} {path:?} ({error})")));
    tokio::task::spawn_blocking(work).await.map_err(|error| FilesError(error.to_string()))?
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn is_new(created: io::Result<()>) -> io::Result<bool> {
    match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    if_found(File::open(folder))?.map_or(Ok(()), |folder| folder.sync_all())
}

fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    if let Some(above) = folder.parent() {
        create_folder(above)?;
    }
    if !is_new(fs::create_dir(folder))? && folder.is_file() {
        return Err(ErrorKind::NotADirectory.into());
    }
    sync_folder(parent(folder))
}

/// Runs `name`, which puts a file at `path`, in a folder that exists, and makes the name durable.
fn in_folder<T>(path: &Path, name: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..PLACING_ATTEMPTS_MAX {
        if let Some(named) = if_found(create_folder(parent(path)).and_then(|()| name()))? {
            return sync_folder(parent(path)).map(|()| named);
        }
    }
    Err(ErrorKind::NotFound.into())
}

/// The passing name is `.NAME.RANDOM.tmp`: readers pass over it, and a collector can tell whose it was.
fn write<T>(path: &Path, bytes: &[u8], name: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    in_folder(path, || {
        let own_name = path.file_name().unwrap_or_default().to_string_lossy();
        let passing = path.with_file_name(format!(".{own_name}.{:016x}.tmp", rand::random::<u64>()));
        let mut file = File::create_new(&passing)?;
        let named = file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| name(&passing));
        let _ = fs::remove_file(&passing);
        named
    })
}

fn read(path: &Path, range: Range<u64>) -> io::Result<Option<Bytes>> {
    let Some(mut file) = if_found(File::open(path))? else { return Ok(None) };
    let end = range.end.min(file.metadata()?.len());
    let start = file.seek(SeekFrom::Start(range.start.min(end)))?;
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact(&mut bytes).map(|()| Some(bytes.into()))
}

fn walk(root: &Path, folder: &str, after: &str, limit: usize, found: &mut Vec<Listed>) -> io::Result<()> {
    let mut paths = Vec::new();
    for entry in if_found(fs::read_dir(root.join(folder)))?.into_iter().flatten() {
        let entry = entry?;
        let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
        paths.push(format!("{folder}{}{slash}", entry.file_name().to_string_lossy()));
    }
    paths.sort_unstable();
    for path in paths {
        if found.len() >= limit {
            break;
        }
        let is_later = path.as_str() > after;
        if path.ends_with('/') {
            if is_later || after.starts_with(&path) {
                walk(root, &path, after, limit, found)?;
            }
        } else if is_later && let Some(file) = if_found(fs::metadata(root.join(&path)))? {
            let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            found.push(Listed { path, bytes: file.len(), modified_ms: modified.map(|since| since.as_millis() as i64) });
        }
    }
    Ok(())
}

#[async_trait]
impl Files for Folder {
    fn url(&self) -> &str {
        &self.url
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), FilesError> {
        let work = move |path: &Path| write(path, &bytes, |passing| fs::rename(passing, path));
        blocking("write", self.place(path)?, work).await
    }

    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, FilesError> {
        let work = move |path: &Path| write(path, &bytes, |passing| is_new(fs::hard_link(passing, path)));
        blocking("write and hard-link", self.place(path)?, work).await
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, FilesError> {
        blocking("read", self.place(path)?, |path| read(path, range.unwrap_or(0..u64::MAX))).await
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<Listed>, FilesError> {
        check_folder(folder)?;
        let (root, inside, after) = (self.root.clone(), folder.to_owned(), after.unwrap_or_default().to_owned());
        let work = move |_: &Path| {
            let mut found = Vec::new();
            walk(&root, &inside, &after, limit, &mut found).map(|()| found)
        };
        blocking("list", self.root.join(folder), work).await
    }

    async fn delete(&self, paths: &[String]) -> Result<(), FilesError> {
        let paths = paths.iter().map(|path| self.place(path)).collect::<Result<Vec<_>, _>>()?;
        let work = move |root: &Path| {
            for neighbours in paths.chunk_by(|one, next| one.parent() == next.parent()) {
                neighbours.iter().try_for_each(|path| if_found(fs::remove_file(path)).map(drop))?;
                let folder = parent(&neighbours[0]);
                sync_folder(folder)?;
                // Only an empty folder goes, so that periods that have expired leave nothing to list.
                let _ = folder.ancestors().take_while(|folder| *folder != root).try_for_each(fs::remove_dir);
            }
            Ok(())
        };
        blocking("delete files in", self.root.clone(), work).await
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, FilesError> {
        let from = self.place(from)?;
        let work = move |to: &Path| {
            in_folder(to, || match is_new(fs::hard_link(&from, to)) {
                Err(error) if error.kind() == ErrorKind::NotFound && !from.exists() => Ok(false),
                linked => linked.map(|_| true),
            })
        };
        blocking("hard-link", self.place(to)?, work).await
    }
}
