//! `file://DIR` or `s3://BUCKET/PREFIX`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::FilesError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// The path is absolute.
    Folder(PathBuf),
    /// The prefix is empty, or ends with `/`.
    Bucket { name: String, prefix: String },
}

impl FromStr for Location {
    type Err = FilesError;

    // No message repeats the URL: one meant for another program may hold a password.
    fn from_str(url: &str) -> Result<Self, FilesError> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "file" if !rest.is_empty() => {
                // Programs escape a space in a URL, and people don't.
                let unescaped = PathBuf::from(&*percent_encoding::percent_decode_str(rest).decode_utf8_lossy());
                let path = if unescaped.is_dir() { unescaped } else { rest.into() };
                std::path::absolute(path).map(Self::Folder).map_err(|error| format!("cannot locate {rest:?}: {error}"))
            }
            "s3" => {
                let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let is_name =
                    name.len() >= 3 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
                let prefix = prefix.split_terminator('/').flat_map(|part| [part, "/"]).collect();
                let location = Some(Self::Bucket { name: name.to_owned(), prefix }).filter(|_| is_name);
                location.ok_or_else(|| "the BUCKET of s3://BUCKET/PREFIX is not a bucket's name".to_owned())
            }
            _ => Err("the URL names no folder: use file://DIR or s3://BUCKET/PREFIX".to_owned()),
        }
        .map_err(FilesError)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(formatter, "file://{}", path.display()),
            Self::Bucket { name, prefix } => write!(formatter, "s3://{name}/{prefix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_others_are_refused_without_their_password() {
        for (url, read) in
            [("S3://abc", "s3://abc/"), ("s3://abc/x/y/", "s3://abc/x/y/"), ("file:///a b", "file:///a b")]
        {
            assert_eq!(url.parse::<Location>().unwrap().to_string(), read);
        }
        for url in ["schemas", "file://", "https://me:secret@host", "s3://me:secret@host/x"] {
            assert!(!url.parse::<Location>().unwrap_err().to_string().contains("secret"));
        }
    }
}
