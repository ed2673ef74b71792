//! Iceberg v2. Every commit adds a snapshot, so the table's last sequence number is its version.

mod history;
mod live;
mod manifests;
pub mod metadata_files;
mod schema;
mod snapshot;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{Fields, Schema};
use async_trait::async_trait;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, Snapshot, SortOrder, TableMetadata, TableMetadataBuilder};

use self::manifests::{Cache, Draft};
use self::metadata_files::Loaded;
use crate::home::Home;
use crate::log::{Change, Log, State};
use crate::{Catalog, Commit, DataFile, Error, Expired, History, Partitioning, names};

/// Marks Wadi's snapshots.
const ENGINE: (&str, &str) = ("engine-name", "wadi");
const PARTITIONING_PROPERTY: &str = "wadi.partitioning";
const DEFAULT_PROPERTIES: [(&str, &str); 3] = [
    // Outside catalogs write the metadata files, and heed these.
    ("write.metadata.previous-versions-max", "10"),
    ("write.metadata.delete-after-commit.enabled", "true"),
    // Spark's vectorized reader fails on delta-encoded columns in all but the newest releases of Iceberg.
    ("read.parquet.vectorization.enabled", "false"),
];

pub struct Iceberg {
    home: Home,
    catalog: Catalog,
    loaded: Loaded,
    state: State,
    cache: Cache,
}

fn invalid(home: &Home) -> impl Fn(iceberg::Error) -> Error {
    move |error| home.refused(format!("can't be changed ({error})"))
}

fn incompatible(home: &Home) -> impl Fn(iceberg::Error) -> Error {
    move |error| home.incompatible(format!("can't hold these columns ({error})"))
}

fn state_of(home: &Home, metadata: &TableMetadata) -> Result<State, Error> {
    let properties = metadata.properties();
    home.check_properties(|name| properties.get(name).map(String::as_str))?;
    if metadata.format_version() != FormatVersion::V2 {
        return Err(
            home.refused(format!("is now in Iceberg's format {}, and Wadi writes v2", metadata.format_version()))
        );
    }
    if home.files.path_of(metadata.location()) != Some(home.folder.trim_end_matches('/')) {
        let (found, own) = (metadata.location(), home.location());
        return Err(
            home.refused(format!("lies in {found:?}, not in {own:?}: correct --data-lake, or use another namespace"))
        );
    }
    let stated = properties.get(PARTITIONING_PROPERTY);
    let partitioning = Partitioning::ALL.into_iter().find(|by| Some(&by.to_string()) == stated);
    let offsets = names::offsets(properties.iter().map(|(name, value)| (name, value.parse().ok())));
    Ok(State {
        id: metadata.uuid().to_string(),
        version: metadata.last_sequence_number(),
        schema: Arc::new(Schema::new(schema::to_arrow(metadata.current_schema()).map_err(invalid(home))?)),
        partitioning: partitioning.ok_or_else(|| home.refused(format!("has a damaged {PARTITIONING_PROPERTY}")))?,
        offsets: offsets.map_err(|cause| home.refused(cause))?,
    })
}

impl Iceberg {
    pub async fn open(home: &Home, catalog: &Catalog) -> Result<Option<Self>, Error> {
        let mut loaded = catalog.load(home, None).await?;
        // A new table in the folder of one that the catalog has lost would collect that one's files.
        if loaded.is_none()
            && home.is_claimed().await?
            && let Some(found) = metadata_files::newest(home).await.transpose()
        {
            let register = async {
                let found = found?;
                state_of(home, &found.metadata)?;
                catalog.register(home, &found).await
            };
            // Whatever went wrong is no matter if another writer has put the table in the catalog meanwhile.
            let outcome = register.await;
            loaded = catalog.load(home, None).await?;
            if loaded.is_none() {
                return Err(crate::table::not_settled(home, outcome?));
            }
        }
        let Some(loaded) = loaded else { return Ok(None) };
        let loaded = catalog.catch_up(home, loaded).await?;
        let state = state_of(home, &loaded.metadata)?;
        Ok(Some(Self { home: home.clone(), catalog: catalog.clone(), loaded, state, cache: Cache::default() }))
    }

    pub async fn create(home: &Home, catalog: &Catalog, columns: &Fields, by: Partitioning) -> Result<Commit, Error> {
        let mut properties = HashMap::from(DEFAULT_PROPERTIES.map(|(name, value)| (name.to_owned(), value.to_owned())));
        properties.extend(home.properties());
        properties.insert(PARTITIONING_PROPERTY.to_owned(), by.to_string());
        let build = || -> iceberg::Result<TableMetadata> {
            let schema = schema::from_arrow(columns, None)?;
            let (spec, order) = (schema::new_spec(&schema, by, None)?, SortOrder::unsorted_order());
            let builder =
                TableMetadataBuilder::new(schema, spec, order, home.location(), FormatVersion::V2, properties)?;
            // The builder reads the system's clock unless it adds a snapshot.
            let mut json = serde_json::to_value(builder.assign_uuid(home.new_uuid()).build()?.metadata)?;
            json["last-updated-ms"] = home.sources.now_ms().into();
            Ok(serde_json::from_value(json)?)
        };
        catalog.create(home, build().map_err(incompatible(home))?).await
    }

    /// The changes to columns, partitioning and offsets.
    fn prepare(&self, change: Change<'_>) -> Result<(TableMetadataBuilder, i32), Error> {
        let (home, base) = (&self.home, &self.loaded.metadata);
        let mut builder = base.clone().into_builder(Some(self.loaded.location.clone()));
        let mut schema_id = base.current_schema_id();
        if let Some(columns) = change.columns {
            let evolve = || -> iceberg::Result<_> {
                let builder = builder.add_current_schema(schema::from_arrow(columns, Some(base))?)?;
                // Only a build tells which id the schema gets.
                let empty =
                    self.snapshot(base.current_snapshot_id().unwrap_or(0) ^ 1, "", Change::default(), schema_id);
                Ok((builder.clone().add_snapshot(empty)?.build()?.metadata.current_schema_id(), builder))
            };
            (schema_id, builder) = evolve().map_err(incompatible(home))?;
        }
        let offsets = change.advances.iter().map(|advance| (names::offset_key(advance.source), advance.to.to_string()));
        let mut properties: HashMap<_, _> = offsets.collect();
        if let Some(by) = change.partitioning {
            let spec = schema::new_spec(base.current_schema(), by, Some(base)).map_err(invalid(home))?;
            builder = match schema::find_spec(base, by) {
                Ok(known) => builder.set_default_partition_spec(known.spec_id()),
                Err(_) => builder.add_default_partition_spec(spec),
            }
            .map_err(invalid(home))?;
            properties.insert(PARTITIONING_PROPERTY.to_owned(), by.to_string());
        }
        Ok((builder.set_properties(properties).map_err(invalid(home))?, schema_id))
    }

    fn snapshot(&self, id: i64, list_url: &str, change: Change<'_>, schema_id: i32) -> Snapshot {
        let base = &self.loaded.metadata;
        Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(base.current_snapshot_id())
            .with_sequence_number(base.next_sequence_number())
            .with_timestamp_ms(self.home.sources.now_ms().max(base.last_updated_ms()))
            .with_manifest_list(list_url)
            .with_summary(snapshot::summary(base, change))
            .with_schema_id(schema_id)
            .build()
    }

    async fn commit_keeping(&mut self, change: Change<'_>, history: History) -> Result<Commit, Error> {
        let (mut builder, schema_id) = self.prepare(change)?;
        let (home, base, by) = (&self.home, &self.loaded.metadata, self.state.partitioning);
        let draft = Draft { home, base, snapshot_id: (home.sources.next_u64() >> 1).cast_signed().max(1) };
        let Some(list) = snapshot::manifests(&draft, &mut self.cache, by, change, history == History::None).await?
        else {
            return Ok(Commit::Conflict);
        };
        let list_url = draft.write_list(&list).await?;
        let snapshot = self.snapshot(draft.snapshot_id, &list_url, change, schema_id);
        builder = builder.set_branch_snapshot(snapshot, MAIN_BRANCH).map_err(invalid(home))?;

        let expiring = history::expiring(home, base, history)?;
        history::note_outside(home, self.state.version, &expiring).await?;
        let ids: Vec<_> = expiring.iter().map(|snapshot| snapshot.snapshot_id()).collect();
        for id in &ids {
            builder = builder.remove_statistics(*id).remove_partition_statistics(*id);
        }
        let built = builder.remove_snapshots(&ids).build().map_err(invalid(home))?;

        let loaded = match self.catalog.commit(home, &self.loaded, built).await? {
            Ok(loaded) => loaded,
            Err(failed) => return Ok(failed),
        };
        if let Err(error) = metadata_files::write_hint(home, &loaded).await {
            tracing::warn!(table = %home.name, %error, "the table's version hint is behind");
        }
        self.cache.set_list(&list_url, list);
        (self.state, self.loaded) = (state_of(home, &loaded.metadata)?, loaded);
        Ok(Commit::Committed)
    }

    async fn whole_list(&mut self) -> Result<Vec<iceberg::spec::ManifestFile>, Error> {
        let list = self.cache.list(&self.home, &self.loaded.metadata).await?;
        self.cache.load(&self.home, &list).await.map(|()| list)
    }
}

#[async_trait]
impl Log for Iceberg {
    fn state(&self) -> &State {
        &self.state
    }

    fn period(&self, timestamp_ms: Option<i64>) -> Result<String, Error> {
        let by = self.state.partitioning;
        let spec = schema::find_spec(&self.loaded.metadata, by).map_err(invalid(&self.home))?;
        Ok(schema::period(spec.spec_id(), &schema::partition(by, timestamp_ms)))
    }

    async fn refresh(&mut self) -> Result<(), Error> {
        let loaded = self.catalog.load(&self.home, Some(&self.loaded)).await?;
        let loaded = loaded.ok_or_else(|| self.home.unavailable("has been dropped from the catalog"))?;
        (self.state, self.loaded) = (state_of(&self.home, &loaded.metadata)?, loaded);
        Ok(())
    }

    async fn commit(&mut self, change: Change<'_>) -> Result<Commit, Error> {
        let outcome = self.commit_keeping(change, History::Recent).await;
        // The manifests of a version that others have left behind may have been collected.
        if matches!(outcome, Err(Error::Unavailable(_)))
            && let Ok(Some(current)) = self.catalog.load(&self.home, Some(&self.loaded)).await
            && current.location != self.loaded.location
        {
            return Ok(Commit::Conflict);
        }
        outcome
    }

    async fn files(&mut self) -> Result<Vec<DataFile>, Error> {
        let list = self.whole_list().await?;
        let files = live::by_path(&self.home, &list, &self.cache);
        Ok(files.iter().map(|(path, live)| live.data_file(path, &self.loaded.metadata)).collect())
    }

    async fn deleted_rows(&mut self, file: &DataFile) -> Result<Vec<u64>, Error> {
        let list = self.whole_list().await?;
        let live = live::by_path(&self.home, &list, &self.cache).remove(&file.path);
        let live = live.ok_or_else(|| self.home.unavailable(format!("no longer has {:?}", file.path)))?;
        live.deleted_rows(&self.home).await
    }

    async fn expire(&mut self, history: History) -> Result<Result<Expired, Commit>, Error> {
        let (metadata, expiring) =
            (&self.loaded.metadata, history::expiring(&self.home, &self.loaded.metadata, history)?);
        if history == History::None || history::frees_files(metadata, &expiring) {
            let outcome = self.commit_keeping(Change::default(), history).await?;
            if outcome != Commit::Committed {
                return Ok(Err(outcome));
            }
        }
        history::report(&self.home, &self.loaded.metadata).map(Ok)
    }

    async fn reachable(&mut self) -> Result<HashSet<String>, Error> {
        if self.loaded.metadata.properties().get("gc.enabled").is_some_and(|text| text.eq_ignore_ascii_case("false")) {
            return Err(self.home.refused("has gc.enabled = false, so its old files are not deleted: unset it"));
        }
        // A crash, or another engine's commit, may have left it naming a file that is about to go.
        metadata_files::mend_hint(&self.home, &self.loaded).await?;
        history::reachable(&self.home, &self.loaded.metadata).await
    }

    fn is_outdated(&self, path: &str) -> bool {
        metadata_files::is_outdated(&self.home, &self.loaded, path)
    }
}
