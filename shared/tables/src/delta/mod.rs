//! Delta Lake, and the hidden log of plain Parquet. A commit creates the log's next file.

mod actions;
mod checkpoint;
mod entries;
mod history;
mod listing;
mod replay;
mod schema;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow_schema::{Fields, Schema};
use async_trait::async_trait;
use bytes::Bytes;
use serde_json::json;

use self::actions::{Action, Metadata, Protocol};
use self::listing::{Listing, commit_path};
use self::replay::{Replay, path_of};
use crate::home::Home;
use crate::log::{Change, Log, State};
use crate::{Commit, DataFile, Error, Expired, Format, History, Partitioning, names, plain};

pub struct Delta {
    home: Home,
    replay: Replay,
    state: State,
    /// The newest checkpoint known.
    checkpointed: Option<i64>,
    past: BTreeMap<i64, history::Past>,
    /// False while `state` lags behind `replay`, or plain Parquet's visible files behind the last commit.
    is_settled: bool,
}

fn state_of(home: &Home, replay: &Replay) -> Result<State, Error> {
    home.check_properties(|name| replay.metadata.property(name))?;
    let state = || {
        schema::check(&replay.protocol, &replay.metadata)?;
        let (columns, partitioning) = schema::read(&replay.metadata)?;
        let offsets = names::offsets(replay.txns.iter().map(|(application, txn)| (application, Some(txn.version))))?;
        let (id, version) = (replay.metadata.id.clone(), replay.next_version() - 1);
        Ok(State { id, version, schema: Arc::new(Schema::new(columns)), partitioning, offsets })
    };
    state().map_err(|cause: String| home.refused(cause))
}

async fn write_commit(home: &Home, version: i64, actions: &[Action]) -> Result<Result<Bytes, Commit>, Error> {
    let commit = Bytes::from(actions::to_lines(actions).map_err(|error| home.refused(error))?);
    Ok(match home.files.put_if_absent(&commit_path(home, version), commit.clone()).await {
        Ok(false) => Err(Commit::Conflict),
        Err(error) => Err(Commit::Unknown(error.0)),
        Ok(true) => check_place(home, version).await.map(|()| commit).map_err(|it| Commit::Unknown(it.to_string())),
    })
}

/// Cleaning a log frees the names in it, and so does deleting it. A writer that stalled can then create a commit that
/// nobody reads.
async fn check_place(home: &Home, version: i64) -> Result<(), Error> {
    let (before, after) = (version - 1, (version >= 2).then_some(version - 2));
    let near = Listing::read(home, after).await?;
    if near.newest_checkpoint() > Some(version) || near.has_v2_checkpoint {
        return Err(home.unavailable(format!("has moved far past version {version}")));
    }
    if version == 0 || near.commits.contains(&before) || near.checkpoints.contains_key(&before) {
        return Ok(());
    }
    // It would be a gap in the log of the next table. A listing is not atomic, but a second sees why a commit went.
    if Listing::read(home, after).await?.checkpoints.is_empty() {
        home.files.delete(&[commit_path(home, version)]).await?;
    }
    Err(home.unavailable(format!("no longer has version {before}")))
}

impl Delta {
    pub async fn open(home: &Home) -> Result<Option<Self>, Error> {
        let listing = Listing::read(home, None).await?;
        if listing.newest().is_none() {
            return home.is_claimed().await.map(|_| None);
        }
        let replay = Replay::load(home, &listing).await?;
        let (state, checkpointed) = (state_of(home, &replay)?, listing.newest_checkpoint());
        let mut log =
            Self { home: home.clone(), replay, state, checkpointed, past: BTreeMap::new(), is_settled: false };
        log.settle().await.map(|()| Some(log))
    }

    pub async fn create(home: &Home, columns: &Fields, by: Partitioning) -> Result<Commit, Error> {
        let metadata = Metadata {
            id: home.new_uuid().to_string(),
            name: Some(home.name.name.clone()),
            format: json!({"provider": "parquet", "options": {}}),
            partition_columns: by.columns().iter().map(|(name, _)| (*name).to_owned()).collect(),
            configuration: Some(home.properties().into_iter().map(|(name, value)| (name, Some(value))).collect()),
            created_time: Some(home.sources.now_ms()),
            ..Metadata::default()
        };
        let oldest = Protocol { min_reader_version: 1, min_writer_version: 2, ..Protocol::default() };
        let actions = [
            entries::commit_info(home, "CREATE TABLE", false),
            Action { protocol: Some(schema::protocol_for(columns, &oldest)), ..Action::default() },
            entries::with_columns(home, &metadata, columns, by)?,
        ];
        Ok(write_commit(home, 0, &actions).await?.err().unwrap_or(Commit::Committed))
    }

    async fn settle(&mut self) -> Result<(), Error> {
        let home = &self.home;
        self.state = state_of(home, &self.replay)?;
        if home.format == Format::Parquet {
            let last = replay::parse(home, self.state.version, &self.replay.last)?;
            let added: Vec<_> = last.iter().flat_map(|it| &it.add).map(|add| path_of(home, &add.path)).collect();
            let removed: Vec<_> = last.iter().flat_map(|it| &it.remove).map(|old| path_of(home, &old.path)).collect();
            plain::finish(home, &added, &removed).await?;
        }
        self.is_settled = true;
        Ok(())
    }
}

#[async_trait]
impl Log for Delta {
    fn state(&self) -> &State {
        &self.state
    }

    fn period(&self, timestamp_ms: Option<i64>) -> Result<String, Error> {
        Ok(entries::period(&entries::partition_values(self.state.partitioning, timestamp_ms)))
    }

    async fn refresh(&mut self) -> Result<(), Error> {
        let listing = Listing::read(&self.home, None).await?;
        if listing.newest().is_none() {
            return Err(self.home.unavailable("has been deleted"));
        }
        self.checkpointed = listing.newest_checkpoint();
        if !self.replay.can_catch_up(&self.home, &listing).await? {
            self.replay = Replay::load(&self.home, &listing).await?;
            self.past.clear();
            self.is_settled = false;
        } else if listing.newest() > self.replay.version {
            self.is_settled = false;
            self.replay.catch_up(&self.home, &listing).await?;
        }
        if self.is_settled { Ok(()) } else { self.settle().await }
    }

    async fn commit(&mut self, change: Change<'_>) -> Result<Commit, Error> {
        if !self.is_settled {
            return Ok(Commit::Conflict);
        }
        if !change.remove.is_empty() {
            self.replay.complete(&self.home).await?;
        }
        let Some(actions) = entries::of_change(&self.home, &self.replay, self.state.partitioning, change)? else {
            return Ok(Commit::Conflict);
        };
        let commit = match write_commit(&self.home, self.replay.next_version(), &actions).await? {
            Ok(commit) => commit,
            Err(failed) => return Ok(failed),
        };
        self.is_settled = false;
        self.replay.apply(&self.home, commit)?;
        if let Err(error) = self.settle().await {
            return Ok(Commit::Unknown(error.to_string()));
        }
        if let Err(error) = self.tidy().await {
            tracing::warn!(table = %self.home.name, %error, "the table's log was not tidied");
        }
        Ok(Commit::Committed)
    }

    async fn files(&mut self) -> Result<Vec<DataFile>, Error> {
        self.replay.complete(&self.home).await?;
        Ok(self.replay.adds.iter().map(|(path, add)| entries::data_file(path, add)).collect())
    }

    async fn expire(&mut self, history: History) -> Result<Result<Expired, Commit>, Error> {
        if history == History::None {
            let fence = self.commit(Change::default()).await?;
            if fence != Commit::Committed {
                return Ok(Err(fence));
            }
        }
        self.forget(history).await.map(Ok)
    }

    async fn reachable(&mut self) -> Result<HashSet<String>, Error> {
        self.named_files().await
    }
}
