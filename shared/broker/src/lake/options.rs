//! The lake that the operator has configured.

use crate::access::Tenant;

/// Of the random part of a tenant's scope, which keeps its tables from a later tenant of the same name.
const NAMESPACE_DIGITS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LakeFormat {
    Iceberg,
    Delta,
    Parquet,
}

/// Who says which metadata file of an Iceberg table is current.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LakeCatalog {
    Engine,
    Rest(String),
    /// With the catalog's id, if it is not the account's own.
    Glue(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LakeOptions {
    /// `file://DIR` or `s3://BUCKET/PREFIX`.
    pub url: String,
    pub format: LakeFormat,
    pub catalog: LakeCatalog,
    /// The default tenant's.
    pub namespace: String,
    pub interval_ms: i64,
}

impl LakeOptions {
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            format: LakeFormat::Iceberg,
            catalog: LakeCatalog::Engine,
            namespace: "wadi".to_owned(),
            interval_ms: 60_000,
        }
    }

    /// Made of what every catalog and engine takes in a name.
    pub(crate) fn namespace_of(&self, tenant: &Tenant) -> String {
        let Some((name, random)) = tenant.scope.split_once('.') else { return self.namespace.clone() };
        let (name, random) =
            (name.to_ascii_lowercase().replace('-', "_"), random.get(..NAMESPACE_DIGITS).unwrap_or(random));
        format!("{}_{name}_{random}", self.namespace)
    }

    /// All tables keep the same time, so that one timer serves them.
    pub(super) fn tick_after(&self, time_ms: i64) -> i64 {
        let interval_ms = self.interval_ms.max(1);
        (time_ms / interval_ms + 1) * interval_ms
    }
}
