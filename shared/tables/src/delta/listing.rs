//! The files of a Delta log. Plain Parquet keeps the same log under names that no reader of `*.parquet` finds.

use std::collections::{BTreeMap, BTreeSet};

use crate::home::Home;
use crate::{Error, Format, Listed, names};

pub fn log_folder(home: &Home) -> String {
    home.path(if home.format == Format::Delta { "_delta_log/" } else { "_wadi/log/" })
}

pub fn commit_path(home: &Home, version: i64) -> String {
    format!("{}{version:020}.json", log_folder(home))
}

pub fn checkpoint_path(home: &Home, version: i64) -> String {
    let extension = if home.format == Format::Delta { ".parquet" } else { "" };
    format!("{}{version:020}.checkpoint{extension}", log_folder(home))
}

#[derive(Default)]
pub struct Listing {
    pub commits: BTreeSet<i64>,
    /// The parts of each checkpoint that has them all.
    pub checkpoints: BTreeMap<i64, Vec<Listed>>,
    /// A checkpoint of a kind that needs the feature `v2Checkpoint`.
    pub has_v2_checkpoint: bool,
    /// Everything that belongs to a version, checksums and half-written files too.
    pub all: Vec<(i64, String)>,
}

impl Listing {
    /// Everything, or what follows the commit `after`.
    pub async fn read(home: &Home, after: Option<i64>) -> Result<Self, Error> {
        let (folder, after) = (log_folder(home), after.map(|version| commit_path(home, version)));
        let (mut listing, mut parts) = (Self::default(), BTreeMap::<(i64, usize), Vec<Listed>>::new());
        for file in home.files.list(&folder, after.as_deref(), usize::MAX).await? {
            let (parent, name) = names::split(&file.path);
            let Some(version) = names::stem_of(name).parse::<i64>().ok().filter(|_| parent == folder) else { continue };
            listing.all.push((version, file.path.clone()));
            let count = match name.split('.').collect::<Vec<_>>()[1..] {
                ["json"] => {
                    listing.commits.insert(version);
                    None
                }
                ["checkpoint"] | ["checkpoint", "parquet"] => Some(1),
                ["checkpoint", _, count, "parquet"] => count.parse().ok(),
                ["checkpoint", _, "json" | "parquet"] => {
                    listing.has_v2_checkpoint = true;
                    None
                }
                _ => None,
            };
            if let Some(count) = count {
                parts.entry((version, count)).or_default().push(file);
            }
        }
        let whole = parts.into_iter().filter(|((_, count), parts)| parts.len() == *count);
        listing.checkpoints = whole.map(|((version, _), parts)| (version, parts)).collect();
        Ok(listing)
    }

    pub fn newest_checkpoint(&self) -> Option<i64> {
        self.checkpoints.keys().next_back().copied()
    }

    pub fn newest(&self) -> Option<i64> {
        self.commits.last().copied().max(self.newest_checkpoint())
    }

    pub fn oldest(&self) -> Option<i64> {
        self.commits.first().into_iter().chain(self.checkpoints.keys().next()).min().copied()
    }
}
