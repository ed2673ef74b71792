use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::OpenError;
use crate::bucket::PREFIX_BYTES_MAX;

const FORMS: &str =
    "use sqlite://PATH, postgres://USER@HOST/DATABASE, s3://BUCKET, dynamodb://TABLE?bucket=BUCKET or memory://";

/// The value of `--storage-engine`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EngineUrl {
    Memory,
    /// The path is absolute.
    Sqlite {
        path: PathBuf,
        /// Whether a commit waits for the disk.
        sync: bool,
    },
    DynamoDb {
        table: String,
        bucket: String,
    },
    /// The prefix may be empty, and has no '/' at either end.
    S3 {
        bucket: String,
        prefix: String,
    },
    #[cfg(feature = "postgres")]
    Postgres(Box<crate::postgres::Address>),
}

impl EngineUrl {
    pub fn is_postgres(&self) -> bool {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => true,
            _ => false,
        }
    }
}

impl FromStr for EngineUrl {
    type Err = OpenError;

    // No message repeats the whole URL: one meant for another program may hold a password.
    fn from_str(url: &str) -> Result<Self, OpenError> {
        let Some((scheme, rest)) = url.trim().split_once("://") else {
            return Err(OpenError(format!("the storage engine is not a URL: {FORMS}")));
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut parameters =
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        match scheme.to_ascii_lowercase().as_str() {
            "dynamodb" => dynamodb(place, parameters),
            "sqlite" => sqlite(place, parameters),
            "s3" => match parameters.next() {
                Some((name, _)) => {
                    Err(format!("s3:// has no parameter {name:?}: give AWS settings in AWS_* variables"))
                }
                None => s3(place),
            },
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => crate::postgres::Address::parse(rest, |name| std::env::var(name).ok())
                .map(|address| Self::Postgres(address.into())),
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => Err("this program is built without PostgreSQL: use dynamodb://".to_owned()),
            "memory" if rest.is_empty() => Ok(Self::Memory),
            "memory" => Err("memory:// takes no name or parameter: write it alone".to_owned()),
            _ => Err(format!("there is no storage engine {scheme:?}: {FORMS}")),
        }
        .map_err(OpenError)
    }
}

fn sqlite<'a>(path: &str, parameters: impl Iterator<Item = (&'a str, &'a str)>) -> Result<EngineUrl, String> {
    let mut sync: Option<bool> = None;
    for (name, value) in parameters {
        if name != "sync" {
            return Err(format!("sqlite:// has no parameter {name:?}: give only sync"));
        }
        let Ok(value) = value.parse::<bool>() else {
            return Err("the sync of sqlite:// is neither true nor false: write one of them".to_owned());
        };
        if sync.replace(value).is_some() {
            return Err("sqlite:// has sync twice: give one".to_owned());
        }
    }
    match path {
        "" => Err("sqlite:// names no file: write sqlite://wadi.db or sqlite:///ABSOLUTE/PATH".to_owned()),
        ":memory:" => Err("sqlite:// needs a file: use memory:// to keep nothing".to_owned()),
        _ => match std::path::absolute(path) {
            Ok(path) => Ok(EngineUrl::Sqlite { path, sync: sync.unwrap_or(true) }),
            Err(error) => Err(format!("cannot locate {path:?} ({error}): write sqlite:///ABSOLUTE/PATH")),
        },
    }
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn is_name(name: &str) -> bool {
    (3..=255).contains(&name.len()) && is_plain(name)
}

fn s3(place: &str) -> Result<EngineUrl, String> {
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    if !is_name(bucket) {
        return Err("the BUCKET of s3://BUCKET/PREFIX is not a bucket's name: give the name alone, an endpoint in \
                    AWS_ENDPOINT_URL_S3, and credentials in AWS_* variables"
            .to_owned());
    }
    let prefix = prefix.strip_suffix('/').unwrap_or(prefix);
    let is_folder = |name: &str| is_plain(name) && !matches!(name, "" | "." | "..");
    if prefix.len() > PREFIX_BYTES_MAX || !(prefix.is_empty() || prefix.split('/').all(is_folder)) {
        return Err(format!(
            "the PREFIX of s3://BUCKET/PREFIX is not usable: write up to {PREFIX_BYTES_MAX} bytes of folder names, \
             of letters, digits, '_', '-' and '.', with one '/' between them"
        ));
    }
    Ok(EngineUrl::S3 { bucket: bucket.into(), prefix: prefix.into() })
}

fn dynamodb<'a>(table: &str, parameters: impl Iterator<Item = (&'a str, &'a str)>) -> Result<EngineUrl, String> {
    let table = table.strip_suffix('/').unwrap_or(table);
    if !is_name(table) {
        return Err(
            "the TABLE of dynamodb://TABLE?bucket=BUCKET is not a table's name: use 3 to 255 letters, digits, \
                    '_', '-' or '.', and give an endpoint in AWS_ENDPOINT_URL_DYNAMODB"
                .to_owned(),
        );
    }
    let mut bucket = None;
    for (name, value) in parameters {
        if name != "bucket" {
            return Err(format!(
                "dynamodb:// has no parameter {name:?}: give only bucket, and AWS settings in AWS_* variables"
            ));
        }
        if bucket.replace(value).is_some() {
            return Err("dynamodb:// names the bucket twice: give one".to_owned());
        }
    }
    match bucket {
        None => Err(format!("dynamodb:// needs a bucket for the records: write dynamodb://{table}?bucket=BUCKET")),
        Some(bucket) if is_name(bucket) => Ok(EngineUrl::DynamoDb { table: table.into(), bucket: bucket.into() }),
        Some(bucket) => {
            Err(format!("{bucket:?} is not a bucket's name: give the name alone, with no scheme or prefix"))
        }
    }
}

impl fmt::Display for EngineUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => write!(formatter, "memory://"),
            Self::Sqlite { path, sync: true } => write!(formatter, "sqlite://{}", path.display()),
            Self::Sqlite { path, sync: false } => write!(formatter, "sqlite://{}?sync=false", path.display()),
            Self::DynamoDb { table, bucket } => write!(formatter, "dynamodb://{table}?bucket={bucket}"),
            Self::S3 { bucket, prefix } if prefix.is_empty() => write!(formatter, "s3://{bucket}"),
            Self::S3 { bucket, prefix } => write!(formatter, "s3://{bucket}/{prefix}"),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read() {
        let relative = format!("sqlite://{}", std::env::current_dir().unwrap().join("my data#1%20.db").display());
        for (url, read) in [
            ("memory://", "memory://"),
            ("s3://my.bucket/", "s3://my.bucket"),
            ("S3://bucket/a/b/", "s3://bucket/a/b"),
            ("SQLite:///var/lib/wadi.db ", "sqlite:///var/lib/wadi.db"),
            ("sqlite:///a.db?sync=true", "sqlite:///a.db"),
            ("sqlite:///a.db?sync=false", "sqlite:///a.db?sync=false"),
            ("sqlite://my data#1%20.db", &relative),
            ("dynamodb://My_Table/?bucket=my.bucket&", "dynamodb://My_Table?bucket=my.bucket"),
        ] {
            assert_eq!(url.parse::<EngineUrl>().unwrap().to_string(), read);
        }
    }

    #[test]
    fn a_wrong_url_is_refused_by_its_fault_and_without_its_password() {
        for (url, fault) in [
            ("wadi.db", "not a URL"),
            ("mysql://me:secret@host/db", "no storage engine \"mysql\""),
            ("memory://name", "takes no name"),
            ("sqlite://", "names no file"),
            ("sqlite://:memory:", "use memory://"),
            ("sqlite://a.db?mode=ro", "no parameter \"mode\""),
            ("sqlite://a.db?sync=off", "neither true nor false"),
            ("sqlite://a.db?sync=true&sync=false", "twice"),
            ("s3://me:secret@localhost:9000/bucket", "not a bucket's name"),
            ("s3://bucket?key=secret", "no parameter \"key\""),
            ("s3://bucket/a/../b", "PREFIX"),
            ("s3://bucket//a", "PREFIX"),
            ("dynamodb://table", "needs a bucket"),
            ("dynamodb://me:secret@localhost:8000?bucket=abc", "not a table's name"),
            ("dynamodb://table?bucket=abc&key=secret", "no parameter \"key\""),
            ("dynamodb://table?bucket=abc&bucket=def", "twice"),
            ("dynamodb://table?bucket=abc/prefix", "not a bucket's name"),
        ] {
            let error = url.parse::<EngineUrl>().unwrap_err().to_string();
            assert!(error.contains(fault) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
