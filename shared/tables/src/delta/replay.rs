//! The state of a Delta table at one version, from its newest checkpoint and the commits since.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;

use super::actions::{self, Action, Add, Metadata, Protocol, Remove, Txn};
use super::checkpoint;
use super::listing::{Listing, commit_path};
use crate::home::{CONCURRENCY, Home};
use crate::{Error, Listed};

#[derive(Default)]
pub struct Replay {
    /// None before the first commit.
    pub version: Option<i64>,
    pub protocol: Protocol,
    pub metadata: Metadata,
    pub txns: BTreeMap<String, Txn>,
    /// By path in the lake. Until [`Self::complete`], only those since the checkpoint.
    pub adds: BTreeMap<String, Add>,
    pub removes: BTreeMap<String, Remove>,
    /// The text of the last commit.
    pub last: Bytes,
    unread: Vec<Listed>,
}

/// The path in the lake of what an action calls `uri`.
pub fn path_of(home: &Home, uri: &str) -> String {
    let decoded = percent_decode_str(uri).decode_utf8_lossy();
    if uri.contains(":/") || uri.starts_with('/') { home.path_or_url(&decoded) } else { home.path(&decoded) }
}

pub fn parse(home: &Home, version: i64, commit: &[u8]) -> Result<Vec<Action>, Error> {
    actions::parse(commit).map_err(|error| home.damaged(&commit_path(home, version), error))
}

/// In the order given.
pub fn read_commits(home: &Home, versions: Vec<i64>) -> impl Stream<Item = Result<(i64, Bytes), Error>> + Send + Unpin {
    let read = move |version| async move { Ok((version, home.read(&commit_path(home, version)).await?)) };
    stream::iter(versions).map(read).buffered(CONCURRENCY).boxed()
}

impl Replay {
    pub async fn load(home: &Home, listing: &Listing) -> Result<Self, Error> {
        let mut replay = Self::default();
        if let Some((version, parts)) = listing.checkpoints.last_key_value() {
            for part in parts {
                replay.apply_all(home, checkpoint::read(home, part, checkpoint::HEAD).await?);
            }
            (replay.version, replay.unread) = (Some(*version), parts.clone());
            if listing.commits.last() == Some(version) {
                replay.last = home.read(&commit_path(home, *version)).await?;
            }
        }
        replay.catch_up(home, listing).await.map(|()| replay)
    }

    /// False if the log has been cleaned or replaced since, so that the next commits may not follow from this state.
    pub async fn can_catch_up(&self, home: &Home, listing: &Listing) -> Result<bool, Error> {
        let is_listed = |part: &Listed| listing.all.iter().any(|(_, path)| *path == part.path);
        match self.version {
            Some(version) if listing.newest_checkpoint() <= self.version && self.unread.iter().all(is_listed) => {
                Ok(home.files.get(&commit_path(home, version), None).await?.as_ref() == Some(&self.last))
            }
            _ => Ok(false),
        }
    }

    pub async fn catch_up(&mut self, home: &Home, listing: &Listing) -> Result<(), Error> {
        let mut commits = read_commits(home, listing.commits.range(self.next_version()..).copied().collect());
        while let Some((version, commit)) = commits.try_next().await? {
            if version != self.next_version() {
                return Err(match listing.has_v2_checkpoint {
                    true => home.refused("uses the Delta feature \"v2Checkpoint\", which Wadi can't honour"),
                    false => home.unavailable(format!("lacks version {} of its log", self.next_version())),
                });
            }
            self.apply(home, commit)?;
        }
        Ok(())
    }

    pub fn next_version(&self) -> i64 {
        self.version.map_or(0, |version| version + 1)
    }

    pub fn apply(&mut self, home: &Home, commit: Bytes) -> Result<(), Error> {
        self.apply_all(home, parse(home, self.next_version(), &commit)?);
        (self.version, self.last) = (Some(self.next_version()), commit);
        Ok(())
    }

    fn apply_all(&mut self, home: &Home, actions: Vec<Action>) {
        for action in actions {
            if let Some(protocol) = action.protocol {
                self.protocol = protocol;
            }
            if let Some(metadata) = action.meta_data {
                self.metadata = metadata;
            }
            self.txns.extend(action.txn.map(|txn| (txn.app_id.clone(), txn)));
            if let Some(add) = action.add {
                let path = path_of(home, &add.path);
                self.removes.remove(&path);
                self.adds.insert(path, add);
            }
            if let Some(remove) = action.remove {
                let path = path_of(home, &remove.path);
                self.adds.remove(&path);
                self.removes.insert(path, remove);
            }
        }
    }

    /// Reads the checkpoint's files too, which an append has no need of.
    pub async fn complete(&mut self, home: &Home) -> Result<(), Error> {
        while let Some(part) = self.unread.last() {
            let mut actions = checkpoint::read(home, part, checkpoint::FILES).await?;
            actions.retain(|action| {
                let uri =
                    action.add.as_ref().map(|add| &add.path).or(action.remove.as_ref().map(|remove| &remove.path));
                let path = uri.map(|uri| path_of(home, uri));
                path.is_some_and(|path| !self.adds.contains_key(&path) && !self.removes.contains_key(&path))
            });
            self.apply_all(home, actions);
            self.unread.pop();
        }
        Ok(())
    }

    /// The rows of a checkpoint, once complete.
    pub fn actions(&self) -> Vec<Action> {
        let mut actions = vec![
            Action { protocol: Some(self.protocol.clone()), ..Action::default() },
            Action { meta_data: Some(self.metadata.clone()), ..Action::default() },
        ];
        actions.extend(self.txns.values().map(|txn| Action { txn: Some(txn.clone()), ..Action::default() }));
        let adds = self.adds.values().map(|add| Add { data_change: false, ..add.clone() });
        actions.extend(adds.map(|add| Action { add: Some(add), ..Action::default() }));
        let removes = self.removes.values().map(|remove| Remove { data_change: false, ..remove.clone() });
        actions.extend(removes.map(|remove| Action { remove: Some(remove), ..Action::default() }));
        actions
    }
}
