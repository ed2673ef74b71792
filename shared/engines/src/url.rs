use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::OpenError;

const FORMS: &str = "use sqlite://PATH, dynamodb://TABLE?bucket=BUCKET or memory://";

/// The value of `--storage-engine`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EngineUrl {
    Memory,
    /// The path is absolute.
    Sqlite {
        path: PathBuf,
    },
    DynamoDb {
        table: String,
        bucket: String,
    },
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
            "sqlite" => match parameters.next() {
                Some((name, _)) => Err(format!("sqlite:// has no parameter {name:?}: remove it")),
                None => sqlite(place),
            },
            "memory" if rest.is_empty() => Ok(Self::Memory),
            "memory" => Err("memory:// takes no name or parameter: write it alone".to_owned()),
            _ => Err(format!("there is no storage engine {scheme:?}: {FORMS}")),
        }
        .map_err(OpenError)
    }
}

fn sqlite(path: &str) -> Result<EngineUrl, String> {
    match path {
        "" => Err("sqlite:// names no file: write sqlite://wadi.db or sqlite:///ABSOLUTE/PATH".to_owned()),
        ":memory:" => Err("sqlite:// needs a file: use memory:// to keep nothing".to_owned()),
        _ => match std::path::absolute(path) {
            Ok(path) => Ok(EngineUrl::Sqlite { path }),
            Err(error) => Err(format!("cannot locate {path:?} ({error}): write sqlite:///ABSOLUTE/PATH")),
        },
    }
}

fn dynamodb<'a>(table: &str, parameters: impl Iterator<Item = (&'a str, &'a str)>) -> Result<EngineUrl, String> {
    let is_name = |name: &str| {
        (3..=255).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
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
            Self::Sqlite { path } => write!(formatter, "sqlite://{}", path.display()),
            Self::DynamoDb { table, bucket } => write!(formatter, "dynamodb://{table}?bucket={bucket}"),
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
            ("SQLite:///var/lib/wadi.db ", "sqlite:///var/lib/wadi.db"),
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
