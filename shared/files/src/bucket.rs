//! Files in S3.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::types::ServerSideEncryption;
use bytes::Bytes;
use futures::future::BoxFuture;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use wadi_aws::{Cause, Failure, Service};
use wadi_engines::{S3Blobs, transfer_timeout};
use wadi_store::Blobs;

use crate::{Files, FilesError, Listed, check, check_folder};

const KEYS_PER_LISTING_MAX: usize = 1000;
/// A copy is given the time that an upload of this size would get.
const COPY_BYTES_EXPECTED: u64 = 64 * 1024 * 1024;
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Bucket {
    objects: S3Blobs,
    prefix: String,
    url: String,
    kms_key: Option<String>,
}

impl Bucket {
    // Boxed, so that the SDK's very deep futures are compiled here once and not in every main.
    pub fn open<'a>(name: &'a str, prefix: &'a str) -> BoxFuture<'a, Result<Self, FilesError>> {
        Box::pin(async move {
            Ok(Self::new(&wadi_aws::load_config(&[Service::S3]).await.map_err(FilesError)?, name, prefix))
        })
    }

    pub fn new(config: &SdkConfig, name: &str, prefix: &str) -> Self {
        let objects = S3Blobs { client: wadi_engines::s3_client(config), bucket: name.to_owned() };
        Self { objects, prefix: prefix.to_owned(), url: format!("s3://{name}/{prefix}"), kms_key: None }
    }

    fn key(&self, path: &str) -> Result<String, FilesError> {
        Ok(format!("{}{}", self.prefix, check(path)?))
    }

    fn failed(&self, verb: &str, path: &str, cause: impl std::fmt::Display) -> FilesError {
        FilesError(format!("cannot {verb} {:?} ({cause})", format!("{}{path}", self.url)))
    }
}

fn with_time_for(bytes: u64) -> aws_sdk_s3::config::Builder {
    aws_sdk_s3::config::Builder::default().timeout_config(wadi_aws::timeouts(transfer_timeout(bytes)))
}

#[async_trait]
impl Files for Bucket {
    fn url(&self) -> &str {
        &self.url
    }

    fn with_kms_key(&self, key: &str) -> Option<Arc<dyn Files>> {
        let objects = S3Blobs { client: self.objects.client.clone(), bucket: self.objects.bucket.clone() };
        Some(Arc::new(Self {
            objects,
            prefix: self.prefix.clone(),
            url: self.url.clone(),
            kms_key: Some(key.to_owned()),
        }))
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), FilesError> {
        let stored = match &self.kms_key {
            Some(kms_key) => self.objects.put_with_key(&self.key(path)?, bytes, kms_key).await,
            None => self.objects.put(&self.key(path)?, bytes).await,
        };
        stored.map_err(|error| self.failed("write", path, error.0))
    }

    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, FilesError> {
        // A retry would take its own first attempt for another writer's file.
        let once = with_time_for(bytes.len() as u64).retry_config(RetryConfig::disabled());
        let request = self.objects.client.put_object().bucket(&self.objects.bucket).key(self.key(path)?);
        let request = match &self.kms_key {
            Some(key) => {
                request.server_side_encryption(ServerSideEncryption::AwsKms).ssekms_key_id(key).bucket_key_enabled(true)
            }
            None => request,
        };
        let answer = request.body(bytes.into()).if_none_match("*").customize().config_override(once).send().await;
        match answer.map_err(|error| Failure::new(Service::S3, &error)) {
            Ok(_) => Ok(true),
            // 409 is S3's answer to one of two that race.
            Err(failure) if matches!(failure.cause, Cause::Status(409 | 412)) => Ok(false),
            Err(failure) => Err(self.failed("write", path, failure)),
        }
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, FilesError> {
        let range = range.map(|range| range.start..range.end.min(i64::MAX.unsigned_abs()));
        self.objects.download(&self.key(path)?, range).await.map_err(|error| self.failed("read", path, error.0))
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<Listed>, FilesError> {
        check_folder(folder)?;
        let request = self.objects.client.list_objects_v2().bucket(&self.objects.bucket);
        let start = after.filter(|after| *after > folder).map(|after| format!("{}{after}", self.prefix));
        let request = request.prefix(format!("{}{folder}", self.prefix)).set_start_after(start);
        let (mut found, mut token) = (Vec::new(), None);
        while found.len() < limit {
            let wanted = KEYS_PER_LISTING_MAX.min(limit - found.len());
            let page = request.clone().set_continuation_token(token).max_keys(wanted as i32).send().await;
            let page = page.map_err(|error| self.failed("list", folder, Failure::new(Service::S3, &error)))?;
            found.extend(page.contents().iter().filter_map(|object| {
                // Consoles and Hadoop mark a folder with an empty object, which is no file.
                let path = check(object.key()?.strip_prefix(&self.prefix)?).ok()?.to_owned();
                let modified_ms = object.last_modified().and_then(|time| time.to_millis().ok());
                Some(Listed { path, bytes: object.size().unwrap_or(0).unsigned_abs(), modified_ms })
            }));
            token = page.next_continuation_token.filter(|_| page.is_truncated == Some(true));
            if token.is_none() {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    async fn delete(&self, paths: &[String]) -> Result<(), FilesError> {
        let keys = paths.iter().map(|path| self.key(path)).collect::<Result<Vec<_>, _>>()?;
        self.objects.delete(&keys).await.map_err(|error| self.failed("delete files in", "", error.0))
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, FilesError> {
        let source = format!("{}/{}", self.objects.bucket, utf8_percent_encode(&self.key(from)?, ESCAPED_IN_KEYS));
        let request = self.objects.client.copy_object().bucket(&self.objects.bucket).key(self.key(to)?);
        let request = match &self.kms_key {
            Some(key) => {
                request.server_side_encryption(ServerSideEncryption::AwsKms).ssekms_key_id(key).bucket_key_enabled(true)
            }
            None => request,
        };
        let answer = request.copy_source(source).customize().config_override(with_time_for(COPY_BYTES_EXPECTED));
        match answer.send().await.map_err(|error| Failure::new(Service::S3, &error)) {
            Ok(_) => Ok(true),
            Err(failure) if failure.has_code("NoSuchKey") => Ok(false),
            Err(failure) => Err(self.failed("copy", from, failure)),
        }
    }
}
