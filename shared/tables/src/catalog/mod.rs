//! Where Iceberg tables are registered, and their commits decided.

mod glue;
mod glue_table;
mod http;
mod rest;
mod rest_session;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use iceberg::spec::{TableMetadata, TableMetadataBuildResult};

use self::glue::Glue;
use self::rest::Rest;
use crate::home::Home;
use crate::iceberg::metadata_files::{self, Loaded};
use crate::{Commit, Error, TableName};

/// The least that a catalog is: the URL of each table's metadata file. No URL is ever used twice.
#[async_trait]
pub trait Pointers: Send + Sync {
    async fn get(&self, table: &TableName) -> Result<Option<String>, Error>;

    /// Only if the pointer is still `from`. An error counts as an unknown outcome.
    async fn swap(&self, table: &TableName, from: Option<&str>, to: &str) -> Result<Commit, Error>;
}

#[derive(Clone)]
pub struct Catalog(Kind);

#[derive(Clone)]
enum Kind {
    Pointers(Arc<dyn Pointers>),
    Glue(Arc<Glue>),
    Rest(Arc<Rest>),
}

impl Catalog {
    pub fn pointers(pointers: Arc<dyn Pointers>) -> Self {
        Self(Kind::Pointers(pointers))
    }

    /// Makes no request. The URL's query holds the options, secrets among them.
    pub fn rest(url: &str) -> Result<Self, Error> {
        Ok(Self(Kind::Rest(Arc::new(Rest::new(url)?))))
    }

    /// Makes no request. Without an account's id, it is the catalog of the caller's own.
    // Boxed, so that the SDK's very deep futures are compiled here once and not in every main.
    pub fn glue(account: Option<&str>) -> BoxFuture<'_, Result<Self, Error>> {
        Box::pin(async move {
            let config = wadi_aws::load_config(&[wadi_aws::Service::Glue]).await.map_err(Error::Refused)?;
            Ok(Self(Kind::Glue(Arc::new(Glue::new(&config, account)?))))
        })
    }

    /// The metadata file is read only if it is not the `known` one.
    ///
    /// No user can drop a bare pointer, so one that leads to no file in the table's folder counts as none.
    pub(crate) async fn load(&self, home: &Home, known: Option<&Loaded>) -> Result<Option<Loaded>, Error> {
        let location = match &self.0 {
            Kind::Pointers(pointers) => pointers.get(&home.name).await?.filter(|url| home.holds(url)),
            Kind::Glue(glue) => glue.get(home).await?,
            Kind::Rest(rest) => return rest.load(&home.name).await,
        };
        match (location, known) {
            (Some(location), Some(known)) if location == known.location => Ok(Some(known.clone())),
            (Some(location), _) => match metadata_files::read(home, &location).await? {
                None if !matches!(self.0, Kind::Pointers(_)) => Err(home.unavailable(format!(
                    "names {location:?}, which is missing: if it was deleted, drop the table from the catalog too"
                ))),
                found => Ok(found),
            },
            (None, _) => Ok(None),
        }
    }

    /// Bare pointers go back in time with the storage that holds them. A commit on top of such a one would fork the
    /// table, and the collector would then delete the later commits' files.
    pub(crate) async fn catch_up(&self, home: &Home, loaded: Loaded) -> Result<Loaded, Error> {
        if !matches!(self.0, Kind::Pointers(_)) {
            return Ok(loaded);
        }
        let Some(later) = metadata_files::hinted_after(home, &loaded).await? else { return Ok(loaded) };
        match self.swap(home, Some(&loaded.location), &later).await? {
            // A conflict means that the pointer has moved on by itself.
            Commit::Committed | Commit::Conflict => Ok(later),
            Commit::Unknown(cause) => Err(Error::Unavailable(cause)),
        }
    }

    async fn swap(&self, home: &Home, from: Option<&str>, to: &Loaded) -> Result<Commit, Error> {
        unknown_if_unavailable(match &self.0 {
            Kind::Pointers(pointers) => pointers.swap(&home.name, from, &to.location).await,
            Kind::Glue(glue) => glue.swap(home, from, to).await,
            // It makes its own commits, so this is a registration.
            Kind::Rest(rest) => rest.register(&home.name, &to.location).await,
        })
    }

    pub(crate) async fn register(&self, home: &Home, found: &Loaded) -> Result<Commit, Error> {
        let mut stale = None;
        if let Kind::Pointers(pointers) = &self.0
            && let Some(url) = pointers.get(&home.name).await?
        {
            if home.holds(&url) && home.files.get(&home.path_or_url(&url), Some(0..0)).await?.is_some() {
                return Ok(Commit::Conflict);
            }
            stale = Some(url);
        }
        let outcome = self.swap(home, stale.as_deref(), found).await?;
        if let (Some(was), Commit::Committed) = (stale, &outcome) {
            tracing::warn!(table = %home.name, ?was, now = ?found.location, "the table was deleted or is in another lake");
        }
        Ok(outcome)
    }

    pub(crate) async fn create(&self, home: &Home, metadata: TableMetadata) -> Result<Commit, Error> {
        match &self.0 {
            Kind::Rest(rest) => unknown_if_unavailable(rest.create(&home.name, &metadata).await),
            _ => self.register(home, &metadata_files::write(home, None, metadata).await?).await,
        }
    }

    /// The inner error is a commit that did not succeed.
    pub(crate) async fn commit(
        &self,
        home: &Home,
        base: &Loaded,
        next: TableMetadataBuildResult,
    ) -> Result<Result<Loaded, Commit>, Error> {
        if let Kind::Rest(rest) = &self.0 {
            return match rest.commit(&home.name, &base.metadata, &next.changes).await {
                Ok(committed) => Ok(committed.ok_or(Commit::Conflict)),
                Err(error) => unknown_if_unavailable(Err(error)).map(Err),
            };
        }
        let next = metadata_files::write(home, Some(base), next.metadata).await?;
        Ok(match self.swap(home, Some(&base.location), &next).await? {
            Commit::Committed => Ok(next),
            failed => Err(failed),
        })
    }
}

/// A write that got no clear refusal may have happened.
fn unknown_if_unavailable(outcome: Result<Commit, Error>) -> Result<Commit, Error> {
    match outcome {
        Err(Error::Unavailable(cause)) => Ok(Commit::Unknown(cause)),
        decided => decided,
    }
}
