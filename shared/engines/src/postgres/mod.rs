//! Both ports in one PostgreSQL database. [`Database`] is public for the features that live in the same one.

mod address;
mod blobs;
mod connection;
mod listener;
mod rider;
mod schema;
mod table;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, ManagerConfig, Object, Pool, PoolError};
use tokio::time::timeout;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::Severity;
use wadi_store::{Store, Unavailable, WriteError};

pub use self::address::Address;
use self::connection::{Connector, Supplier, describe};
pub use self::listener::{Heard, Listener};
pub use self::rider::{Rider, with_riders};
pub use self::schema::{Part, has_tables, is_in_use};
use crate::OpenError;

/// For an answer. A transfer gets a second more for each MiB.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// A pool of connections to a database that has Wadi's tables.
#[derive(Clone)]
pub struct Database {
    pool: Pool,
    connector: Connector,
    /// Of the table of items. It tells apart the clusters in one database's schemas.
    id: u32,
}

impl Database {
    /// Creates the tables if they are missing, and says whether they were.
    pub(crate) async fn open(address: &Address) -> Result<(Self, bool), OpenError> {
        Self::open_for(address, &schema::ENGINE, address.pool_size).await
    }

    /// A pool of its own, for a feature with tables of its own. Open the engine first.
    pub async fn open_for(address: &Address, part: &Part, size: usize) -> Result<(Self, bool), OpenError> {
        let mut connector = Connector::new(address)?;
        let first = connector.connect_first().await?;
        let installed = schema::install(address, &first.0, part).await?;
        connector.greeting = installed.greeting;
        let supplier = Supplier { connector: connector.clone(), first: Some(first).into() };
        let manager = Manager::from_connect(address.config.clone(), supplier, ManagerConfig::default());
        let pool = Pool::builder(manager).max_size(size).build().map_err(|error| OpenError(error.to_string()))?;
        let database = Self { pool, connector, id: installed.id };
        database.lease().await.map_err(|failure| OpenError(format!("{failure}: try again later")))?;
        Ok((database, installed.is_new))
    }

    pub(crate) fn into_store(self) -> Store {
        Store::new(self.clone(), self)
    }

    /// The name of this cluster's channel for a purpose.
    pub fn channel(&self, purpose: &str) -> String {
        format!("wadi_{purpose}_{}", self.id)
    }

    async fn lease(&self) -> Result<Arc<Object>, Unavailable> {
        match timeout(self.connector.timeout(), self.pool.get()).await {
            Ok(Ok(connection)) => Ok(Arc::new(connection)),
            Ok(Err(PoolError::Backend(error))) => Err(unavailable(error)),
            Ok(Err(error)) => Err(Unavailable(format!("PostgreSQL: {error}"))),
            Err(_) => Err(Unavailable("PostgreSQL: no connection was to be had in time".to_owned())),
        }
    }

    /// Runs statements that move about `bytes`, on one connection. Once they are sent, only the server's own ERROR
    /// proves that they changed nothing. After any failure the connection is closed, which ends its transaction.
    pub async fn run<T, F>(&self, bytes: usize, statements: impl FnOnce(Connection) -> F) -> Result<T, WriteError>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let connection = self.lease().await.map_err(|failure| WriteError::Unavailable(failure.0))?;
        let mut closer = Closer(Some(connection.clone()));
        let limit = ANSWER_TIMEOUT + Duration::from_secs((bytes >> 20) as u64);
        // Declared after the closer, so that it lets go of the connection first if this future is dropped.
        let running = Box::pin(timeout(limit, statements(connection)));
        match running.await {
            Ok(Ok(value)) => {
                closer.0 = None;
                Ok(value)
            }
            Ok(Err(error)) => match error.as_db_error().and_then(|refusal| refusal.parsed_severity()) {
                Some(Severity::Error) => Err(WriteError::Unavailable(unavailable(error).0)),
                _ => Err(WriteError::Unknown(unavailable(error).0)),
            },
            Err(_) => Err(WriteError::Unknown(format!("PostgreSQL: no answer in {} s", limit.as_secs()))),
        }
    }

    /// `None` while another broker has the turn at this work. A turn lapses after 10 s, so it can only save effort.
    pub async fn take_turn(&self, work: &str) -> Result<Option<Turn>, Unavailable> {
        let sql = format!("BEGIN; SELECT WHERE pg_try_advisory_xact_lock(hashtext('{}'), 0)", self.channel(work));
        let sql = &sql;
        let taken = self.run_repeatable(0, |connection| async move {
            let answer = connection.simple_query(sql).await?;
            if answer.iter().any(|part| matches!(part, SimpleQueryMessage::Row(_))) {
                return Ok(Some(Turn(Closer(Some(connection)))));
            }
            connection.batch_execute("ROLLBACK").await.map(|()| None)
        });
        taken.await
    }

    /// [`Self::run`], for what is safe to repeat. A connection may turn out to have died in the pool.
    pub async fn run_repeatable<T, F>(
        &self,
        bytes: usize,
        statements: impl Fn(Connection) -> F,
    ) -> Result<T, Unavailable>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let mut is_last = false;
        loop {
            match self.run(bytes, &statements).await {
                Ok(value) => return Ok(value),
                Err(WriteError::Unknown(cause)) if is_last => return Err(Unavailable(cause)),
                Err(WriteError::Unknown(_)) => is_last = true,
                Err(failure) => return Err(Unavailable(failure.to_string())),
            }
        }
    }
}

pub type Connection = Arc<Object>;

/// Holds a connection until it is ended or dropped.
pub struct Turn(Closer);

impl Turn {
    pub async fn end(mut self) {
        let Some(connection) = &self.0.0 else { return };
        if matches!(timeout(ANSWER_TIMEOUT, connection.batch_execute("ROLLBACK")).await, Ok(Ok(()))) {
            self.0.0 = None;
        }
    }
}

/// Keeps a connection that may be in the middle of something from going back to the pool.
struct Closer(Option<Connection>);

impl Drop for Closer {
    fn drop(&mut self) {
        drop(self.0.take().and_then(Arc::into_inner).map(Object::take));
    }
}

fn unavailable(error: tokio_postgres::Error) -> Unavailable {
    Unavailable(format!("PostgreSQL: {}", describe(&error)))
}
