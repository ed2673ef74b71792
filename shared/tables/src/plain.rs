//! Plain Parquet: a hidden Delta log decides each commit, and the visible files then follow it.
//!
//! A file is uploaded under a hidden name, copied to its own once committed, and moved aside when it is replaced.

use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use crate::home::{CONCURRENCY, Home};
use crate::{Error, Files, names};

fn hidden(path: &str, state: &str) -> String {
    format!("{}.{}.{state}", names::split(path).0, names::stem_of(path))
}

pub(crate) fn staged(path: &str) -> String {
    hidden(path, "staged")
}

fn retired(path: &str) -> String {
    hidden(path, "retired")
}

/// Reads a data file of any format, also one that has been replaced and not yet collected. None if it is gone.
pub async fn read_data(files: &dyn Files, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Error> {
    if path.contains(":/") {
        return Err(Error::Refused(format!("the data file {path:?} is outside the lake {:?}", files.url())));
    }
    match files.get(path, range.clone()).await? {
        None => Ok(files.get(&retired(path), range).await?),
        found => Ok(found),
    }
}

async fn copy_all(home: &Home, pairs: Vec<(String, String)>) -> Result<(), Error> {
    let copies = stream::iter(pairs).map(|(from, to)| async move { home.files.copy(&from, &to).await.map(drop) });
    Ok(copies.buffer_unordered(CONCURRENCY).try_collect::<()>().await?)
}

/// Makes a commit visible. Old files go first, so no row shows twice.
///
/// Anyone may repeat it at any later time: once a staged file is deleted, nothing can bring its rows back.
async fn publish(home: &Home, added: &[String], removed: &[String]) -> Result<(), Error> {
    copy_all(home, removed.iter().map(|path| (path.clone(), retired(path))).collect()).await?;
    let old: Vec<_> = removed.iter().map(|path| staged(path)).chain(removed.iter().cloned()).collect();
    home.files.delete(&old).await?;
    copy_all(home, added.iter().map(|path| (staged(path), path.clone())).collect()).await?;
    let spent: Vec<_> = added.iter().map(|path| staged(path)).collect();
    Ok(home.files.delete(&spent).await?)
}

/// For the newest commit, whose writer may have died. No commit is made on top of one that is unfinished.
pub(crate) async fn finish(home: &Home, added: &[String], removed: &[String]) -> Result<(), Error> {
    let is_finished = match added.last() {
        Some(path) => home.files.get(&staged(path), Some(0..0)).await?.is_none(),
        None => removed.is_empty(),
    };
    if is_finished { Ok(()) } else { publish(home, added, removed).await }
}
