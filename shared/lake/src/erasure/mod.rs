//! Erases one person's rows from a table, and then everything that the table no longer names.
//!
//! The log has been erased by now, and a commit fences the writers that read it before. So a file that appears later is
//! made from the clean log, or from files that were in the table at that commit.

mod sifting;

use std::collections::BTreeSet;

use async_trait::async_trait;
use wadi_broker::erasure::{Failure, Keeper, LAKE, Sieve};
use wadi_broker::lake::LakeTopic;
use wadi_tables::{Commit, DataFile, History, Table, read_data};

use self::sifting::{Replacement, Sifted, sift};
use crate::error::{Error, Result, committed};
use crate::lake::Lake;
use crate::single;

/// Of one commit. Each that is lost means that another writer's has succeeded.
const ATTEMPTS_MAX: usize = 20;
const LISTINGS_MAX: usize = 50;
const REPOINT_MS_MAX: i64 = 600_000;

#[async_trait]
impl Keeper for Lake {
    fn place(&self) -> &'static str {
        LAKE
    }

    async fn erase(&self, sieve: &mut Sieve<'_>) -> Result<(), Failure> {
        let topic = self.broker().owner_of_table(sieve.tenant(), sieve.topic()).await?;
        let Some(mut table) = self.listed_table(&topic).await? else {
            if sieve.expects_a_table() {
                sieve.leave("its table is not in this lake: give the broker's lake flags, or --table-is-gone");
            }
            return Ok(());
        };
        if sieve.is_dry_run() {
            return Ok(Box::pin(self.sift_all(&mut table, sieve)).await?);
        }
        fence(&mut table).await?;
        let sifted = Box::pin(self.sift_all(&mut table, sieve)).await;
        Box::pin(let_go_of_the_past(&topic, &mut table, sieve)).await?;
        Ok(sifted?)
    }

    async fn tidy(&self, sieve: &mut Sieve<'_>) -> Result<(), Failure> {
        let topic = self.broker().owner_of_table(sieve.tenant(), sieve.topic()).await?;
        if let Some(mut table) = self.listed_table(&topic).await? {
            Box::pin(let_go_of_the_past(&topic, &mut table, sieve)).await?;
        }
        Ok(())
    }
}

impl Lake {
    /// Until all the files of one listing are clean or replaced. A merge may move rows out of a file before its turn.
    async fn sift_all(&self, table: &mut Table, sieve: &mut Sieve<'_>) -> Result<()> {
        let mut done = BTreeSet::new();
        for _ in 0..LISTINGS_MAX {
            let (mut files, mut is_complete) = (table.files().await?, true);
            files.retain(|file| !done.contains(&file.path));
            for file in files {
                match self.sift_file(table, &file, sieve).await {
                    Ok(Some(clean)) => {
                        sieve.confirm();
                        done.insert(clean);
                    }
                    Err(failure) if is_live(table, &file).await? => {
                        sieve.leave(format_args!("{}: {failure}", file.path.escape_debug()));
                        done.insert(file.path);
                    }
                    Ok(None) | Err(_) => is_complete = false,
                }
                sieve.forget();
            }
            if is_complete {
                return Ok(());
            }
        }
        Err(Error::Other("another writer keeps replacing the table's files".to_owned()))
    }

    /// The path of a file that needs no second look. `None` if another writer has taken this one out of the table.
    async fn sift_file(&self, table: &mut Table, file: &DataFile, sieve: &mut Sieve<'_>) -> Result<Option<String>> {
        let bytes = read_data(&**self.files(), &file.path, None).await?;
        let bytes = bytes.ok_or_else(|| Error::Other("it is missing".to_owned()))?;
        let sifted = sift(bytes, sieve).await?;
        if sifted.is_clean() || sieve.is_dry_run() {
            return Ok(Some(file.path.clone()));
        }
        replace(table, file, &sifted).await
    }
}

async fn replace(table: &mut Table, file: &DataFile, sifted: &Sifted) -> Result<Option<String>> {
    let (mut outcome, mut made) = (Commit::Conflict, None::<(Vec<u64>, Option<Replacement>)>);
    let mut uploads = Vec::new();
    for _ in 0..ATTEMPTS_MAX {
        table.refresh().await?;
        let live = table.files().await?;
        let Some(file) = live.iter().find(|live| live.path == file.path) else {
            // A commit that got no answer may be what took it out.
            return Ok(live.into_iter().map(|live| live.path).find(|path| uploads.contains(path)));
        };
        let deleted = if file.has_deletes { table.deleted_rows(file).await? } else { Vec::new() };
        let (_, replacement) = match made.take().filter(|(without, _)| *without == deleted) {
            Some(earlier) => made.insert(earlier),
            None => made.insert((deleted.clone(), sifted.rewrite(table.schema(), file, &deleted)?)),
        };
        let upload = match replacement.clone() {
            Some((bytes, contents)) => Some(table.upload(bytes, contents, Some(file)).await?),
            None => None,
        };
        uploads.extend(upload.iter().map(|upload| upload.file.path.clone()));
        outcome = table.replace(std::slice::from_ref(file), upload.as_slice(), false).await?;
        if outcome == Commit::Committed {
            return Ok(Some(upload.map_or_else(|| file.path.clone(), |upload| upload.file.path)));
        }
    }
    committed(outcome).map(|()| None)
}

async fn is_live(table: &mut Table, file: &DataFile) -> Result<bool> {
    table.refresh().await?;
    Ok(table.files().await?.iter().any(|live| live.path == file.path))
}

/// No commit that was prepared before this can succeed.
async fn fence(table: &mut Table) -> Result<()> {
    let mut outcome = table.append(&[], &[]).await?;
    for _ in 1..ATTEMPTS_MAX {
        if outcome == Commit::Committed {
            break;
        }
        table.refresh().await?;
        outcome = table.append(&[], &[]).await?;
    }
    committed(outcome)
}

async fn let_go_of_the_past(topic: &LakeTopic, table: &mut Table, sieve: &mut Sieve<'_>) -> Result<()> {
    let pinned_by = table.expire(History::None).await?.pinned_by;
    if !pinned_by.is_empty() {
        sieve.leave(format_args!("the tags or branches {pinned_by:?} keep old snapshots: remove them"));
    }
    // A merge that comes in between leaves the index naming old files again.
    for _ in 0..ATTEMPTS_MAX {
        let repointed = single::repoint(topic, table, topic.now_ms() + REPOINT_MS_MAX).await?;
        if single::collect(topic, table).await?.spared == 0 {
            return Ok(());
        }
        if let Some(path) = repointed.dropped.first() {
            sieve.leave(format_args!(
                "the log is still served from {path:?}, which another engine took out of the table"
            ));
            return Ok(());
        }
    }
    sieve.leave("the log is still served from files that have been replaced");
    Ok(())
}
