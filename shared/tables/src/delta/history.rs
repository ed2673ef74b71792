//! Checkpoints, and the cleaning of a Delta log.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use futures::TryStreamExt;
use serde_json::json;

use super::listing::{Listing, checkpoint_path, log_folder};
use super::replay::{self, path_of};
use super::{Delta, checkpoint};
use crate::log::{HISTORY_MS, HISTORY_VERSIONS_MAX};
use crate::{Error, Expired, History, garbage, names};

/// A reader reads fewer commits than this after the checkpoint.
const CHECKPOINT_VERSIONS: i64 = 20;
/// A table that keeps more versions than this has too many to read them all each time.
const READ_VERSIONS_MAX: i64 = 2 * HISTORY_VERSIONS_MAX as i64;
/// Versions and their files go together, so the longer holds for both.
const RETENTION_PROPERTIES: [&str; 2] = ["delta.logRetentionDuration", "delta.deletedFileRetentionDuration"];

/// What cleaning needs to know of a commit.
pub struct Past {
    time_ms: Option<i64>,
    /// The files that no later version names.
    removed: Vec<String>,
}

impl Past {
    fn was_made_by(&self, by_ms: i64) -> bool {
        self.time_ms.is_some_and(|time_ms| time_ms <= by_ms)
    }
}

/// Such as "interval 30 days".
fn interval_ms(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let (count, unit) = text.trim_start_matches("interval").trim().split_once(' ')?;
    let units = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];
    let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit.trim().trim_end_matches('s'))?;
    i64::from(count.parse::<u32>().ok()?).checked_mul(seconds * 1000)
}

impl Delta {
    /// The time and the number of versions to keep.
    fn retention(&self) -> Result<(i64, i64), Error> {
        let mut longest_ms = None;
        for name in RETENTION_PROPERTIES {
            if let Some(text) = self.replay.metadata.property(name) {
                let unreadable = || self.home.refused(format!("has {name} = {text:?}: write \"interval 7 days\""));
                longest_ms = longest_ms.max(Some(interval_ms(text).ok_or_else(unreadable)?));
            }
        }
        Ok(longest_ms.map_or((HISTORY_MS, HISTORY_VERSIONS_MAX as i64), |ms| (ms, i64::MAX)))
    }

    /// After a commit.
    pub(super) async fn tidy(&mut self) -> Result<(), Error> {
        if self.state.version - self.checkpointed.unwrap_or(0) >= CHECKPOINT_VERSIONS {
            self.checkpoint().await?;
            let listing = Listing::read(&self.home, None).await?;
            // Without reading every commit, as its age would need.
            let keep_from = self.state.version.saturating_sub(self.retention()?.1);
            self.clean(&listing, keep_from).await?;
        }
        Ok(())
    }

    async fn checkpoint(&mut self) -> Result<(), Error> {
        let (home, version) = (&self.home, self.state.version);
        if self.checkpointed == Some(version) {
            return Ok(());
        }
        self.replay.complete(home).await?;
        let since_ms = home.sources.now_ms().saturating_sub(self.retention().map_or(HISTORY_MS, |(ms, _)| ms));
        self.replay.removes.retain(|_, remove| remove.deletion_timestamp.is_some_and(|time_ms| time_ms > since_ms));
        let actions = self.replay.actions();
        let bytes =
            checkpoint::encode(&actions).map_err(|error| home.refused(format!("can't be checkpointed ({error})")))?;
        if home.files.put_if_absent(&checkpoint_path(home, version), bytes).await? {
            let hint = json!({"version": version, "size": actions.len()}).to_string();
            home.files.put(&format!("{}_last_checkpoint", log_folder(home)), hint.into()).await?;
        }
        self.checkpointed = Some(version);
        Ok(())
    }

    /// Reads the listed commits of these versions that it has not read yet.
    async fn read_past(&mut self, listing: &Listing, versions: RangeInclusive<i64>) -> Result<(), Error> {
        let home = &self.home;
        self.past.retain(|version, _| listing.commits.contains(version));
        let unread = listing.commits.range(versions).filter(|version| !self.past.contains_key(version));
        let mut commits = replay::read_commits(home, unread.copied().collect());
        while let Some((version, commit)) = commits.try_next().await? {
            let actions = replay::parse(home, version, &commit)?;
            let time_ms = actions.iter().find_map(|action| action.commit_info.as_ref()?["timestamp"].as_i64());
            let removed = actions.iter().filter_map(|action| action.remove.as_ref().or(action.cdc.as_ref()));
            self.past.insert(version, Past { time_ms, removed: removed.map(|it| path_of(home, &it.path)).collect() });
        }
        Ok(())
    }

    /// Reads the newest commits. Gives the last of those that it leaves out.
    async fn read_recent(&mut self, listing: &Listing) -> Result<Option<i64>, Error> {
        let first = self.state.version - READ_VERSIONS_MAX;
        self.read_past(listing, first..=self.state.version).await?;
        Ok(listing.commits.range(..first).next_back().copied())
    }

    /// Reads just enough of the commits up to `last` to find the newest that was made by then.
    async fn bisect(&mut self, listing: &Listing, last: i64, by_ms: i64) -> Result<(), Error> {
        let versions: Vec<i64> = listing.commits.range(..=last).copied().collect();
        let mut left = &versions[..];
        while let (older, [middle, newer @ ..]) = left.split_at(left.len() / 2) {
            self.read_past(listing, *middle..=*middle).await?;
            left = if self.past.get(middle).is_some_and(|past| past.was_made_by(by_ms)) { newer } else { older };
        }
        Ok(())
    }

    /// Deletes all that comes before the last checkpoint at or below `keep_from`. That checkpoint's commit stays.
    async fn clean(&mut self, listing: &Listing, keep_from: i64) -> Result<Option<i64>, Error> {
        let Some((&base, _)) = listing.checkpoints.range(..=keep_from).next_back() else { return Ok(None) };
        let old: Vec<_> = listing.all.iter().filter(|(version, _)| *version < base).map(|it| it.1.clone()).collect();
        if !old.is_empty() {
            self.read_past(listing, 0..=base).await?;
            let removed = self.past.range(..=base).flat_map(|(_, past)| past.removed.clone()).collect();
            garbage::note_outside(&self.home, self.state.version, removed).await?;
            self.home.files.delete(&old).await?;
        }
        Ok(Some(base))
    }

    pub(super) async fn forget(&mut self, history: History) -> Result<Expired, Error> {
        let (version, mut listing) = (self.state.version, Listing::read(&self.home, None).await?);
        let (keep_ms, keep_versions) = if history == History::None { (0, 0) } else { self.retention()? };
        let since_ms = self.home.sources.now_ms().saturating_sub(keep_ms);
        let unread = self.read_recent(&listing).await?;
        if let Some(last) = unread {
            self.bisect(&listing, last, since_ms).await?;
        }
        let then = self.past.iter().rev().find(|(_, past)| past.was_made_by(since_ms));
        let keep_from = then.map_or(0, |(version, _)| *version).max(version.saturating_sub(keep_versions));
        let holds_files = |log: &Self, base: Option<i64>| {
            unread > base || log.past.iter().any(|(version, past)| Some(*version) > base && !past.removed.is_empty())
        };
        if keep_from == version && (history == History::None || holds_files(self, self.checkpointed)) {
            self.checkpoint().await?;
            listing = Listing::read(&self.home, None).await?;
        }
        let base = self.clean(&listing, keep_from).await?.max(listing.oldest());
        let last_ms = self.past.values().rev().find_map(|past| past.time_ms);
        let again_at_ms = last_ms.filter(|_| holds_files(self, base)).map(|time_ms| time_ms.saturating_add(keep_ms));
        Ok(Expired { pinned_by: Vec::new(), again_at_ms })
    }

    pub(super) async fn named_files(&mut self) -> Result<HashSet<String>, Error> {
        let listing = Listing::read(&self.home, None).await?;
        self.replay.complete(&self.home).await?;
        // Tombstones stand for the commits that are not read. A checkpoint has them for as long as versions are kept.
        let has_unread = self.read_recent(&listing).await? > listing.oldest();
        let tombstones = self.replay.removes.keys().filter(|_| has_unread);
        let later = self.past.iter().filter(|(version, _)| Some(**version) > listing.oldest());
        let paths = self.replay.adds.keys().chain(tombstones).chain(later.flat_map(|(_, past)| &past.removed));
        Ok(paths.map(|path| names::identity(path).to_owned()).collect())
    }
}
