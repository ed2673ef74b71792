//! What a broker adds when its engine is PostgreSQL, above the handlers and the engine: notices by LISTEN and NOTIFY,
//! the transactional outbox, and records in SQL. `docs/postgres.md` describes them.

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod erasure;
mod notices;
mod outbox;
mod records;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use wadi_broker::Broker;
use wadi_engines::postgres::{Database, Part};
use wadi_engines::{EngineUrl, OpenError};
use wadi_notices::Inbox;

const TABLES: Part = Part { name: "sql", format: 1, sql: include_str!("schema.sql") };
/// Notices use one, and the outbox and the records each two.
const POOL_SIZE: usize = 5;
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Sql {
    database: Database,
}

/// The rows of the outbox that have not reached a topic.
pub struct Unsent {
    pub waiting: i64,
    pub failed: i64,
}

impl Sql {
    /// Creates the tables and functions if they are missing. Open the engine first. `None` for another engine.
    pub async fn open(engine: &EngineUrl) -> Result<Option<Self>, OpenError> {
        let EngineUrl::Postgres(address) = engine else { return Ok(None) };
        Ok(Some(Self { database: Database::open_for(address, &TABLES, POOL_SIZE).await?.0 }))
    }

    pub async fn unsent(&self) -> Result<Unsent, Failure> {
        let counts = self.database.run_repeatable(0, |connection| async move {
            let sql = "SELECT (SELECT count(*) FROM wadi_outbox), (SELECT count(*) FROM wadi_outbox_failed)";
            let row = connection.query_one(sql, &[]).await?;
            Ok(Unsent { waiting: row.try_get(0)?, failed: row.try_get(1)? })
        });
        Ok(counts.await?)
    }

    /// For a command, which ends too soon for [`Self::start`] to have sent its notices.
    pub fn carry_notices_of(&self, broker: &Broker) {
        broker.add_carrier(Arc::new(notices::Direct(self.database.clone())));
    }

    /// Works until the result is dropped. `inbox` is that of the broker's own front.
    pub fn start(self, broker: Arc<Broker>, inbox: Inbox) -> JoinSet<()> {
        let (database, mut tasks, has_rows) = (self.database, JoinSet::new(), Arc::new(Notify::new()));
        let (carrier, sending) = notices::sender(database.clone());
        broker.add_carrier(carrier);
        tasks.spawn(sending);
        tasks.spawn(notices::listen(database.clone(), inbox, has_rows.clone()));
        let relay = Arc::new(outbox::Relay::new(database.clone(), broker.clone()));
        tasks.spawn(repeat("the outbox", has_rows, move || relay.clone().round()));
        let follower = records::Follower { database, broker };
        tasks.spawn(repeat("records in SQL", Arc::default(), move || follower.clone().round()));
        tasks
    }
}

/// Each round says how long to pause before the next, and `wake` cuts that short.
async fn repeat<F>(work: &'static str, wake: Arc<Notify>, round: impl Fn() -> F)
where
    F: Future<Output = Result<Duration, Failure>> + Send + 'static,
{
    // In a task of its own, so that one panic does not end the work for as long as the broker runs.
    let mut rounds = JoinSet::new();
    rounds.spawn(round());
    while let Some(outcome) = rounds.join_next().await {
        match outcome.map_err(Failure::from).flatten() {
            Ok(pause) => drop(tokio::time::timeout(pause, wake.notified()).await),
            Err(failure) => {
                tracing::warn!(work, %failure, "a round of work failed, and will be tried again");
                tokio::time::sleep(FAILURE_PAUSE).await;
            }
        }
        rounds.spawn(round());
    }
}
