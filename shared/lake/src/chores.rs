//! What keeps a table quick to query and no larger than it need be. It is done only when due, so a quiet table rests.

use wadi_broker::lake::{Chores, LakeTopic, Round};
use wadi_tables::{DataFile, History, Table, Upload};

use crate::error::{Error, Result, committed};
use crate::lake::Lake;
use crate::{merging, single};

const HOUR_MS: i64 = 3_600_000;
/// A busy table has a snapshot that comes of age after every merge. They are let go of together.
const EXPIRY_GRAIN_MS: i64 = 600_000;

/// How often to look again at files that only a single-copy log has kept.
const SPARED_GRAIN_MS: i64 = 6 * HOUR_MS;

pub fn note_commit(round: &mut Round, uploads: &[Upload]) {
    round.chores.commits += 1;
    let expiry_ms = uploads.iter().filter_map(|upload| expiry_ms(round.topic(), &upload.file)).min();
    if let Some(at_ms) = expiry_ms {
        round.chores.due_by(at_ms);
    }
}

pub async fn do_those_due(lake: &Lake, round: &mut Round, table: &mut Table) -> Result<()> {
    let (topic, before) = (round.topic().clone(), round.chores);
    let is_time = before.due_ms.is_some_and(|due_ms| due_ms <= topic.now_ms());
    if !is_time && before.commits < merging::FAN_IN as u32 {
        return Ok(());
    }
    let mut after = Chores { collected_ms: before.collected_ms, ..Chores::default() };
    let has_dropped = apply_retention(&topic, table, &mut after).await;
    let has_dropped = unless_refused(round, has_dropped)?;
    let has_merged = merging::merge(lake, round, table, &mut after).await?;
    let expired = table.expire(History::Recent).await.map_err(Error::from);
    let expired = unless_refused(round, expired)?;
    if let Some(at_ms) = expired.again_at_ms {
        after.due_by(round_up(at_ms, EXPIRY_GRAIN_MS));
    }
    let has_freed = (has_dropped || has_merged) && expired.again_at_ms.is_none();
    // The hour is for what writers left that died.
    if is_time || has_freed || (topic.now_ms() - before.collected_ms).abs() >= HOUR_MS {
        round.may_go_on().await?;
        let collected = single::collect(&topic, table).await;
        if unless_refused(round, collected)?.spared > 0 {
            after.due_by(round_up(topic.now_ms() + 1, SPARED_GRAIN_MS));
        }
        after.collected_ms = topic.now_ms();
    }
    round.chores = after;
    Ok(())
}

/// A table's own settings may forbid a chore. Failing for that would put off every later commit.
fn unless_refused<T: Default>(round: &mut Round, done: Result<T>) -> Result<T> {
    match done {
        Err(Error::Table(wadi_tables::Error::Refused(why))) => {
            round.warn(&why);
            Ok(T::default())
        }
        done => done,
    }
}

/// When the file's newest row has outlived the table's retention. Files that expire close together go together.
fn expiry_ms(topic: &LakeTopic, file: &DataFile) -> Option<i64> {
    let (retention_ms, newest_ms) = (topic.settings().retention_ms?, *file.contents.timestamps_ms.as_ref()?.end());
    Some(round_up(newest_ms.checked_add(retention_ms)?.checked_add(1)?, grain_ms(retention_ms)))
}

fn grain_ms(retention_ms: i64) -> i64 {
    (retention_ms / 16).clamp(1_000, 24 * HOUR_MS)
}

fn round_up(time_ms: i64, grain_ms: i64) -> i64 {
    time_ms.saturating_add((grain_ms - time_ms.rem_euclid(grain_ms)) % grain_ms)
}

/// True if it dropped any file.
async fn apply_retention(topic: &LakeTopic, table: &mut Table, chores: &mut Chores) -> Result<bool> {
    if topic.settings().retention_ms.is_none() {
        return Ok(false);
    }
    let (now_ms, mut expired) = (topic.now_ms(), Vec::new());
    for file in table.files().await? {
        match expiry_ms(topic, &file) {
            Some(at_ms) if at_ms <= now_ms => expired.push(file),
            Some(at_ms) => chores.due_by(at_ms),
            None => {}
        }
    }
    let count = expired.len();
    let expired = single::expirable(topic, table, expired).await?;
    if expired.len() < count {
        chores.due_by(round_up(now_ms + 1, SPARED_GRAIN_MS));
    }
    if !expired.is_empty() {
        committed(table.replace(&expired, &[], false).await?)?;
    }
    Ok(!expired.is_empty())
}
