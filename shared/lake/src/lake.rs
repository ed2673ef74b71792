//! The entry for the programs that write tables.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use wadi_broker::Broker;
use wadi_broker::lake::{LakeCatalog, LakeFormat, LakePeriod, LakeProgress, LakeTopic, Round, TableWriter};
use wadi_tables::{
    Catalog, Commit, Files, Format, Location, Partitioning, Pointers, Source, Sources, Table, TableName, Tables,
};

use crate::error::{Error, Result};
use crate::{chores, intake, single};

pub struct Lake {
    broker: Arc<Broker>,
    files: Arc<dyn Files>,
    format: Format,
    /// `None` for the one in the engine.
    catalog: Option<Catalog>,
}

impl Lake {
    /// `None` if the broker has no lake. A missing folder is created.
    pub async fn open(broker: Arc<Broker>) -> Result<Option<Self>> {
        let Some(options) = broker.lake_options() else { return Ok(None) };
        let files = open_files(&options.url).await?;
        Self::with_files(broker, files).await.map(Some)
    }

    /// With these files in place of those that the broker's options name.
    pub async fn with_files(broker: Arc<Broker>, files: Arc<dyn Files>) -> Result<Self> {
        let options = broker.lake_options().ok_or_else(|| Error::Other("the broker has no lake".to_owned()))?;
        let format = match options.format {
            LakeFormat::Iceberg => Format::Iceberg,
            LakeFormat::Delta => Format::Delta,
            LakeFormat::Parquet => Format::Parquet,
        };
        let catalog = match &options.catalog {
            LakeCatalog::Engine => None,
            LakeCatalog::Rest(url) => Some(Catalog::rest(url)?),
            LakeCatalog::Glue(id) => Some(Catalog::glue(id.as_deref()).await?),
        };
        broker.read_lake_with(Arc::new(single::Reader::new(files.clone())));
        Ok(Self { broker, files, format, catalog })
    }

    /// One round of the table that a nudge's task belongs to. See [`Broker::work_on_table`].
    pub async fn work(&self, task: &str, budget: Duration) -> Result<LakeProgress, wadi_broker::Error> {
        self.broker.work_on_table(self, task, budget).await
    }

    /// `None` if it has not been created.
    pub async fn table(&self, topic: &LakeTopic) -> Result<Option<Table>> {
        Ok(self.tables(topic).open(&table_name(topic)).await?)
    }

    /// [`Self::table`], for a command that may have been given no catalog by mistake. To take over a table that is in
    /// another would delete the files which that one names.
    pub(crate) async fn listed_table(&self, topic: &LakeTopic) -> Result<Option<Table>> {
        let tables = self.tables_by(Engine { topic: topic.clone(), may_register: false });
        Ok(tables.open(&table_name(topic)).await?)
    }

    pub fn files(&self) -> &Arc<dyn Files> {
        &self.files
    }

    pub(crate) fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn tables(&self, topic: &LakeTopic) -> Tables {
        self.tables_by(Engine { topic: topic.clone(), may_register: true })
    }

    fn tables_by(&self, engine: Engine) -> Tables {
        let engine = Arc::new(engine);
        let catalog = self.catalog.clone().unwrap_or_else(|| Catalog::pointers(engine.clone()));
        let encrypted = engine.topic.kms_key().and_then(|key| self.files.with_kms_key(key));
        Tables::new(encrypted.unwrap_or_else(|| self.files.clone()), self.format, catalog, engine)
    }

    /// The table is read before the log, so its commit fails if anything has happened to it since.
    async fn run(&self, round: &mut Round) -> Result<()> {
        let topic = round.topic().clone();
        let mut table = self.table(&topic).await?;
        if let Some(table) = &mut table {
            if let Err(refusal) = round.check_offered(intake::offsets_sum(&topic, &table.offsets())).await {
                // An index from the past may name files that have since been merged and deleted.
                Box::pin(single::follow(round, table)).await?;
                return Err(refusal.into());
            }
            repartition(round, table).await?;
        }
        Box::pin(intake::take_in(self, round, &mut table)).await?;
        match &mut table {
            Some(table) => {
                let tended = Box::pin(chores::do_those_due(self, round, table)).await;
                Box::pin(single::follow(round, table)).await.and(tended)
            }
            None => {
                round.chores = Default::default();
                Ok(())
            }
        }
    }
}

#[async_trait]
impl TableWriter for Lake {
    async fn write(&self, round: &mut Round) -> Result<(), String> {
        self.run(round).await.map_err(|failure| failure.to_string())
    }
}

pub(crate) async fn open_files(url: &str) -> Result<Arc<dyn Files>> {
    let wrong = |cause: String| Error::Other(format!("cannot use --data-lake: {cause}"));
    let location = url.parse::<Location>().map_err(|cause| wrong(cause.to_string()))?;
    wadi_files::open(&location).await.map_err(|cause| wrong(cause.to_string()))
}

async fn repartition(round: &mut Round, table: &mut Table) -> Result<()> {
    let wanted = partitioning(round.topic());
    if table.partitioning() != wanted {
        match table.repartition(wanted).await {
            Err(wadi_tables::Error::Refused(why)) => {
                round.warn(&format!("wadi.lake.partitioning is not applied: {why}"))
            }
            done => done?,
        }
    }
    Ok(())
}

pub(crate) fn partitioning(topic: &LakeTopic) -> Partitioning {
    match topic.settings().period {
        LakePeriod::Hour => Partitioning::Hour,
        LakePeriod::Day => Partitioning::Day,
        LakePeriod::Month => Partitioning::Month,
        LakePeriod::None => Partitioning::None,
    }
}

pub(crate) fn table_name(topic: &LakeTopic) -> TableName {
    TableName { namespace: topic.namespace(), name: topic.name().to_owned() }
}

pub(crate) fn source(topic: &LakeTopic, partition: i32) -> Source {
    Source { topic_id: topic.id().into_bytes(), partition }
}

/// The broker, for one topic's table.
struct Engine {
    topic: LakeTopic,
    may_register: bool,
}

impl Sources for Engine {
    fn now_ms(&self) -> i64 {
        self.topic.now_ms()
    }

    fn next_u64(&self) -> u64 {
        self.topic.random()
    }
}

#[async_trait]
impl Pointers for Engine {
    async fn get(&self, _: &TableName) -> Result<Option<String>, wadi_tables::Error> {
        self.topic.metadata_location().await.map_err(|failure| wadi_tables::Error::Unavailable(failure.to_string()))
    }

    async fn swap(&self, _: &TableName, from: Option<&str>, to: &str) -> Result<Commit, wadi_tables::Error> {
        if from.is_none() && !self.may_register {
            let cause =
                "its table is in the lake, but not in the engine's catalog: give the broker's --iceberg-catalog";
            return Err(wadi_tables::Error::Refused(cause.to_owned()));
        }
        Ok(match self.topic.swap_metadata_location(from, to).await {
            Ok(true) => Commit::Committed,
            Ok(false) => Commit::Conflict,
            Err(failure) => Commit::Unknown(failure.to_string()),
        })
    }
}
