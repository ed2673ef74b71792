//! Turns records into Parquet rows, and back exactly.
