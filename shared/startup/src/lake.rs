use clap::Args;

/// Where topics have their tables. All are text, since templates pass an empty variable for what is not given.
#[derive(Args, Debug)]
pub struct LakeFlags {
    /// Where topics with wadi.lake have their tables
    #[arg(long, env = "WADI_DATA_LAKE", value_name = "file://DIR|s3://BUCKET/PREFIX")]
    pub data_lake: Option<String>,

    /// The tables' format [default: iceberg]
    #[arg(long, env = "WADI_LAKE_FORMAT", value_name = "iceberg|delta|parquet")]
    pub lake_format: Option<String>,

    /// How long a record may wait for its table, such as 500ms, 10s or 5m [default: 60s]
    #[arg(long, env = "WADI_LAKE_INTERVAL", value_name = "TIME")]
    pub lake_interval: Option<String>,

    /// An Iceberg REST catalog, or AWS Glue, in place of the catalog in the storage engine
    #[arg(long, env = "WADI_ICEBERG_CATALOG", value_name = "URL|glue", hide_env_values = true)]
    pub iceberg_catalog: Option<String>,

    /// The namespace of the default tenant's tables, and the start of the others' [default: wadi]
    #[arg(long, env = "WADI_ICEBERG_NAMESPACE", value_name = "NAME")]
    pub iceberg_namespace: Option<String>,
}
