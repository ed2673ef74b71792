//! The storage engines, chosen by URL. Only mains name this crate.

// The SDK's futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod aws;
mod bucket;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod url;

use wadi_store::Store;

pub use crate::aws::Versions;
pub use crate::aws::s3::{S3Blobs, client as s3_client, transfer_timeout};
pub use crate::url::EngineUrl;

/// One sentence that names the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(String);

/// Opens an engine and checks that it answers. It creates a missing SQLite file or PostgreSQL's tables, but nothing on AWS.
pub async fn open(url: &EngineUrl) -> Result<Store, OpenError> {
    match url {
        EngineUrl::Memory => {
            tracing::warn!("memory:// keeps nothing: every topic and record is lost when this process ends");
            Ok(Store::in_memory())
        }
        #[cfg(feature = "sqlite")]
        EngineUrl::Sqlite { path, sync } => sqlite::open(path.clone(), *sync).await,
        #[cfg(not(feature = "sqlite"))]
        EngineUrl::Sqlite { .. } => Err(OpenError("this program is built without SQLite: use dynamodb://".to_owned())),
        EngineUrl::DynamoDb { table, bucket } => aws::open(table, bucket).await,
        EngineUrl::S3 { bucket, prefix } => bucket::open(bucket, prefix).await,
        #[cfg(feature = "postgres")]
        EngineUrl::Postgres(address) => Ok(postgres::Database::open(address).await?.0.into_store()),
    }
}

/// [`open`], for a command that reads a cluster, and so must not create one at a mistyped place.
pub async fn open_existing(url: &EngineUrl) -> Result<Store, OpenError> {
    let exists = match url {
        EngineUrl::Memory => false,
        EngineUrl::Sqlite { path, .. } => path.exists(),
        #[cfg(feature = "postgres")]
        EngineUrl::Postgres(address) => postgres::has_tables(address).await?,
        EngineUrl::DynamoDb { .. } | EngineUrl::S3 { .. } => true,
    };
    if exists { open(url).await } else { Err(OpenError(format!("{url} holds no cluster: correct the URL"))) }
}

/// Whether another program has the engine open, where the engine can tell. Ask before opening it.
pub async fn is_in_use(url: &EngineUrl) -> Result<bool, OpenError> {
    match url {
        #[cfg(feature = "sqlite")]
        EngineUrl::Sqlite { path, .. } => Ok(sqlite::is_in_use(path)),
        #[cfg(feature = "postgres")]
        EngineUrl::Postgres(address) => postgres::is_in_use(address).await,
        _ => Ok(false),
    }
}

/// Takes deleted data out of SQLite's log, and if it `rebuilds`, out of all its pages. Other engines have no such step.
#[cfg(feature = "sqlite")]
pub async fn scrub(url: &EngineUrl, rebuilds: bool) -> Result<(), OpenError> {
    match url {
        EngineUrl::Sqlite { path, .. } => sqlite::scrub(path.clone(), rebuilds).await,
        _ => Ok(()),
    }
}

/// Creates what the engine lacks, checks the rest, and names what it created.
pub async fn init(url: &EngineUrl) -> Result<Vec<String>, OpenError> {
    match url {
        EngineUrl::Memory => Err(OpenError("memory:// has nothing to create: name another engine".to_owned())),
        EngineUrl::Sqlite { path, .. } => {
            let created = (!path.exists()).then(|| format!("database {}", path.display()));
            open(url).await?;
            Ok(created.into_iter().collect())
        }
        EngineUrl::DynamoDb { table, bucket } => aws::init(table, bucket).await,
        EngineUrl::S3 { bucket, prefix } => bucket::init(bucket, prefix).await,
        #[cfg(feature = "postgres")]
        EngineUrl::Postgres(address) => {
            let (_, is_new) = postgres::Database::open(address).await?;
            Ok(is_new.then(|| "tables".to_owned()).into_iter().collect())
        }
    }
}
