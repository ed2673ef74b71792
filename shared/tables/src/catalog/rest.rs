//! An outside Iceberg REST catalog, which writes the metadata files itself.

use iceberg::spec::{MAIN_BRANCH, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::http::Answer;
use super::rest_session::Session;
use crate::iceberg::metadata_files::Loaded;
use crate::{Commit, Error, TableName};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Rest(Session);

fn segment(name: &str) -> Result<String, Error> {
    // URLs drop the dots however they are escaped, and the separator would split a namespace.
    if matches!(name, "." | "..") || name.contains('\u{1f}') {
        return Err(Error::Refused(format!("{name:?} can't name a table or namespace in a REST catalog")));
    }
    Ok(utf8_percent_encode(name, ESCAPED).to_string())
}

fn table_path(table: &TableName) -> Result<String, Error> {
    Ok(format!("namespaces/{}/tables/{}", segment(&table.namespace)?, segment(&table.name)?))
}

impl Rest {
    pub fn new(url: &str) -> Result<Self, Error> {
        Session::new(url).map(Self)
    }

    fn loaded(&self, table: &TableName, mut answer: Answer) -> Result<Loaded, String> {
        let unreadable = |cause: &str| format!("{} gave no usable metadata for {table} ({cause})", self.0.server);
        let location =
            answer.body["metadata-location"].as_str().ok_or_else(|| unreadable("it has no location"))?.to_owned();
        let metadata = serde_json::from_value(answer.body["metadata"].take());
        Ok(Loaded { location, metadata: metadata.map_err(|error| unreadable(&error.to_string()))? })
    }

    pub async fn load(&self, table: &TableName) -> Result<Option<Loaded>, Error> {
        // Every snapshot, or the collector would take the files of those left out.
        match self.0.call(&format!("{}?snapshots=all", table_path(table)?), None).await? {
            Answer { status: 404, .. } => Ok(None),
            answer if answer.is_success() => self.loaded(table, answer).map(Some).map_err(Error::Refused),
            answer => Err(answer.error(&self.0.server, &format!("load {table}"))),
        }
    }

    /// Creates the namespace only if it is missing, which takes a permission of its own.
    async fn add(&self, table: &TableName, route: &str, request: Value, doing: &str) -> Result<Commit, Error> {
        let path = format!("namespaces/{}/{route}", segment(&table.namespace)?);
        let mut answer = self.0.call(&path, Some(&request)).await?;
        if answer.status == 404 {
            let created =
                self.0.call("namespaces", Some(&json!({"namespace": [table.namespace], "properties": {}}))).await?;
            if !created.is_success() && created.status != 409 {
                return Err(created.error(&self.0.server, &format!("create the namespace {:?}", table.namespace)));
            }
            answer = self.0.call(&path, Some(&request)).await?;
        }
        match answer.status {
            200..300 => Ok(Commit::Committed),
            409 => Ok(Commit::Conflict),
            _ => Err(answer.error(&self.0.server, doing)),
        }
    }

    pub async fn create(&self, table: &TableName, metadata: &TableMetadata) -> Result<Commit, Error> {
        let mut properties = metadata.properties().clone();
        properties.insert("format-version".to_owned(), "2".to_owned());
        let request = json!({
            "name": table.name,
            "location": metadata.location(),
            "schema": **metadata.current_schema(),
            "partition-spec": **metadata.default_partition_spec(),
            "stage-create": false,
            "properties": properties,
        });
        self.add(table, "tables", request, &format!("create {table}")).await
    }

    pub async fn register(&self, table: &TableName, location: &str) -> Result<Commit, Error> {
        let request = json!({"name": table.name, "metadata-location": location});
        self.add(table, "register", request, &format!("register {table}, which lies in the lake as {location:?}")).await
    }

    /// None on a conflict.
    pub async fn commit(
        &self,
        table: &TableName,
        base: &TableMetadata,
        updates: &[TableUpdate],
    ) -> Result<Option<Loaded>, Error> {
        // Offsets change only with a snapshot, so requiring the snapshot requires them too.
        let requirements = [
            TableRequirement::UuidMatch { uuid: base.uuid() },
            TableRequirement::RefSnapshotIdMatch {
                r#ref: MAIN_BRANCH.to_owned(),
                snapshot_id: base.current_snapshot_id(),
            },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: base.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: base.last_column_id() },
            TableRequirement::DefaultSpecIdMatch { default_spec_id: base.default_partition_spec_id() },
        ];
        let identifier = json!({"namespace": [table.namespace], "name": table.name});
        let request = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        match self.0.call(&table_path(table)?, Some(&request)).await? {
            Answer { status: 404 | 409, .. } => Ok(None),
            answer if answer.is_success() => self.loaded(table, answer).map(Some).map_err(Error::Unavailable),
            answer => Err(answer.error(&self.0.server, &format!("commit to {table}"))),
        }
    }
}
