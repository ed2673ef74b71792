//! Opens `--schema-registry`: a folder of schema files, on disk or in S3.

// The SDK's futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod bucket;
mod folder;

use std::sync::Arc;

pub use wadi_files::Location;
use wadi_schema::Catalog;

/// One sentence that names the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(String);

pub fn locate(url: &str) -> Result<Location, OpenError> {
    url.parse().map_err(|cause| OpenError(format!("the schema registry is not a folder of schema files: {cause}")))
}

/// Checks that the files can be listed.
pub async fn open(location: &Location) -> Result<Arc<Catalog>, OpenError> {
    let catalog = open_unchecked(location).await?;
    let unreadable = |error| OpenError(format!("{error}: correct --schema-registry"));
    catalog.check().await.map(|()| catalog).map_err(unreadable)
}

/// Makes no request, for a program that can do other work while the files are out of reach.
pub async fn open_unchecked(location: &Location) -> Result<Arc<Catalog>, OpenError> {
    Ok(Arc::new(match location {
        Location::Folder(path) => Catalog::new(folder::Folder(path.clone())),
        Location::Bucket { name, prefix } => Catalog::new(bucket::Bucket::open(name, prefix).await.map_err(OpenError)?),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_that_goes_missing_is_an_error_and_not_an_empty_folder() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("orders.avsc"), "\"long\"").unwrap();
        let catalog = open(&Location::Folder(folder.path().to_owned())).await.unwrap();
        assert!(catalog.topic(None, "orders", 0).await.unwrap().is_some());
        assert!(catalog.topic(Some("acme"), "orders", 0).await.unwrap().is_none());

        drop(folder);

        for tenant in [None, Some("acme")] {
            assert!(matches!(catalog.topic(tenant, "orders", 9000).await, Err(wadi_schema::LoadError::Unavailable(_))));
        }
    }
}
