//! Commits Parquet files to Iceberg, Delta and plain tables.
