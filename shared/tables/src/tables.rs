//! Finds and creates the tables of one lake.

use std::sync::Arc;

use arrow_schema::{Fields, Schema};

use crate::delta::Delta;
use crate::home::Home;
use crate::iceberg::Iceberg;
use crate::log::Log;
use crate::table::{ATTEMPTS_MAX, not_settled};
use crate::{Catalog, Commit, Error, Files, Format, Partitioning, Sources, Table, TableName, columns, names};

#[derive(Clone)]
pub struct Tables {
    files: Arc<dyn Files>,
    format: Format,
    catalog: Catalog,
    sources: Arc<dyn Sources>,
}

impl Tables {
    /// Only Iceberg uses the catalog.
    pub fn new(files: Arc<dyn Files>, format: Format, catalog: Catalog, sources: Arc<dyn Sources>) -> Self {
        Self { files, format, catalog, sources }
    }

    fn home(&self, name: &TableName) -> Result<Home, Error> {
        let (files, sources) = (self.files.clone(), self.sources.clone());
        Ok(Home { files, sources, format: self.format, name: name.clone(), folder: names::folder(name)? })
    }

    /// Refuses a table that is in another format, or that Wadi did not make.
    pub async fn open(&self, name: &TableName) -> Result<Option<Table>, Error> {
        let home = self.home(name)?;
        let log: Option<Box<dyn Log>> = match self.format {
            Format::Iceberg => Iceberg::open(&home, &self.catalog).await?.map(|log| Box::new(log) as _),
            Format::Delta | Format::Parquet => Delta::open(&home).await?.map(|log| Box::new(log) as _),
        };
        Ok(log.map(|log| Table::new(home, log)))
    }

    /// A table that exists keeps its columns and partitioning.
    pub async fn open_or_create(&self, name: &TableName, schema: &Schema, by: Partitioning) -> Result<Table, Error> {
        let (home, mut outcome) = (self.home(name)?, Commit::Conflict);
        for _ in 0..ATTEMPTS_MAX {
            if let Some(table) = self.open(name).await? {
                return Ok(table);
            }
            let columns = columns::evolved(self.format, &Fields::empty(), schema.fields());
            let columns = columns.map_err(|cause| home.incompatible(cause))?;
            if let Err(error) = home.claim().await {
                // The files may be those of a writer that has just created it.
                return self.open(name).await?.ok_or(error);
            }
            outcome = match self.format {
                Format::Iceberg => Iceberg::create(&home, &self.catalog, &columns, by).await?,
                Format::Delta | Format::Parquet => Delta::create(&home, &columns, by).await?,
            };
        }
        self.open(name).await?.ok_or_else(|| not_settled(&home, outcome))
    }
}
