//! The blob port. A blob's name is its object key.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{self, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::types::{Delete, ObjectIdentifier, ServerSideEncryption};
use bytes::Bytes;
use wadi_aws::{Cause, Failure, Service};
use wadi_store::{BLOB_BYTES_MAX, BlobInfo, Blobs, Unavailable};

/// For an answer to begin. A body gets a second more for each `TRANSFER_BYTES_PER_SECOND_MIN`.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(8);
const TRANSFER_BYTES_PER_SECOND_MIN: u64 = 1024 * 1024;
/// S3's limit for a listing and for a delete.
const KEYS_PER_REQUEST_MAX: usize = 1000;
/// The SDK's retries end where the body begins.
const DOWNLOAD_ATTEMPTS_MAX: usize = 3;

pub struct S3Blobs {
    pub client: Client,
    pub bucket: String,
}

pub fn client(settings: &SdkConfig) -> Client {
    let mut config = config::Builder::from(settings)
        .retry_config(super::retries())
        .interceptor(super::billing::Billing)
        .timeout_config(wadi_aws::timeouts(ATTEMPT_TIMEOUT));
    if Service::S3.custom_endpoint(settings).is_some() {
        // Other servers seldom have a DNS name for each bucket, and some reject the SDK's optional checksums.
        config = config
            .force_path_style(true)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    }
    Client::from_conf(config.build())
}

pub fn transfer_timeout(bytes: u64) -> Duration {
    ATTEMPT_TIMEOUT + Duration::from_secs(bytes / TRANSFER_BYTES_PER_SECOND_MIN)
}

fn unavailable<E: std::error::Error + ProvideErrorMetadata + 'static>(error: SdkError<E>) -> Unavailable {
    Unavailable(Failure::new(Service::S3, &error).to_string())
}

/// HTTP has no empty range, so one byte stands in for it: the answer still says whether the blob exists.
fn range_header(range: &Range<u64>) -> String {
    if range.is_empty() { "bytes=0-0".to_owned() } else { format!("bytes={}-{}", range.start, range.end - 1) }
}

impl S3Blobs {
    /// Of an object of any size.
    pub async fn download(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable> {
        let request =
            self.client.get_object().bucket(&self.bucket).key(name).set_range(range.as_ref().map(range_header));
        let mut problem = String::new();
        for _ in 0..DOWNLOAD_ATTEMPTS_MAX {
            let object = match request.clone().send().await.map_err(|error| Failure::new(Service::S3, &error)) {
                Ok(object) => object,
                Err(failure) if failure.has_code("NoSuchKey") => return Ok(None),
                Err(failure) if failure.cause == Cause::Status(416) => return Ok(Some(Bytes::new())),
                Err(failure) => return Err(Unavailable(failure.to_string())),
            };
            let timeout = transfer_timeout(object.content_length.unwrap_or(0).unsigned_abs());
            match tokio::time::timeout(timeout, object.body.collect()).await {
                Ok(Ok(body)) => {
                    let bytes = body.into_bytes();
                    return Ok(Some(match range {
                        Some(range) if range.is_empty() => Bytes::new(),
                        // A server may ignore the range and send everything.
                        Some(range) if object.content_range.is_none() => {
                            bytes.slice(bytes.len().min(range.start as usize)..bytes.len().min(range.end as usize))
                        }
                        _ => bytes,
                    }));
                }
                Ok(Err(error)) => problem = error.to_string(),
                Err(elapsed) => problem = elapsed.to_string(),
            }
        }
        Err(Unavailable(format!("S3: the download of {name:?} broke off: {problem}")))
    }

    async fn upload(&self, name: &str, bytes: Bytes, kms_key: Option<&str>) -> Result<(), Unavailable> {
        let timeouts = wadi_aws::timeouts(transfer_timeout(bytes.len() as u64));
        let request = self.client.put_object().bucket(&self.bucket).key(name).body(bytes.into());
        let request = match kms_key {
            // A bucket key saves a billed KMS call for each object.
            Some(key) => {
                request.server_side_encryption(ServerSideEncryption::AwsKms).ssekms_key_id(key).bucket_key_enabled(true)
            }
            None => request,
        };
        let request = request.customize().config_override(config::Builder::default().timeout_config(timeouts));
        request.send().await.map(drop).map_err(unavailable)
    }
}

#[async_trait]
impl Blobs for S3Blobs {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Unavailable> {
        self.upload(name, bytes, None).await
    }

    async fn put_with_key(&self, name: &str, bytes: Bytes, kms_key: &str) -> Result<(), Unavailable> {
        self.upload(name, bytes, Some(kms_key)).await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable> {
        self.download(name, range.map(|range| range.start..range.end.min(BLOB_BYTES_MAX as u64))).await
    }

    async fn delete(&self, names: &[String]) -> Result<(), Unavailable> {
        for names in names.chunks(KEYS_PER_REQUEST_MAX) {
            let objects: Result<_, _> =
                names.iter().map(|name| ObjectIdentifier::builder().key(name).build()).collect();
            let delete = objects.and_then(|objects| Delete::builder().set_objects(Some(objects)).quiet(true).build());
            let delete = delete.map_err(|error| Unavailable(format!("S3: {error}")))?;
            let answer = self.client.delete_objects().bucket(&self.bucket).delete(delete).send().await;
            // The call succeeds even when some of its keys fail.
            if let Some(error) = answer.map_err(unavailable)?.errors().iter().find(|e| e.code() != Some("NoSuchKey")) {
                let (name, code) = (error.key().unwrap_or_default(), error.code().unwrap_or_default());
                return Err(Unavailable(format!("S3: cannot delete {name:?}: {code}")));
            }
        }
        Ok(())
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>, Unavailable> {
        // Some servers refuse a start outside the prefix.
        let after = after.filter(|after| !after.is_empty() && *after >= prefix);
        if after.is_some_and(|after| !after.starts_with(prefix)) {
            return Ok(Vec::new());
        }
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix);
        let request = request.set_start_after(after.map(str::to_owned));
        let (mut found, mut token) = (Vec::new(), None);
        loop {
            let wanted = KEYS_PER_REQUEST_MAX.min(limit - found.len());
            let page = request.clone().set_continuation_token(token).max_keys(wanted as i32).send().await;
            let page = page.map_err(unavailable)?;
            found.extend(page.contents.into_iter().flatten().take(wanted).filter_map(|object| {
                Some(BlobInfo { name: object.key?, size: object.size.unwrap_or(0).unsigned_abs() })
            }));
            token = page.next_continuation_token.filter(|_| page.is_truncated == Some(true));
            if token.is_none() || found.len() >= limit {
                return Ok(found);
            }
        }
    }
}
