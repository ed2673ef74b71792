//! The requests that the table is made of, on the objects of one folder.

use std::time::{Duration, SystemTime};

use aws_sdk_s3::Client;
use bytes::Bytes;
use wadi_aws::{Cause, Failure, Service};
use wadi_store::Unavailable;

use super::signing::{AnswerDate, ExpiresIn, sent_once, sent_once_as_of};

/// For a body of at most one item.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(8);
pub const NAMES_PER_LISTING_MAX: usize = 1000;

#[derive(Clone)]
pub struct Objects {
    pub client: Client,
    pub bucket: String,
    /// Ends in '/'.
    pub folder: String,
}

/// One state of an object, and when the store said that it was in it.
#[derive(Clone, Debug)]
pub struct Stamp {
    pub etag: String,
    pub seen: SystemTime,
}

pub struct Object {
    pub stamp: Stamp,
    pub age: Duration,
    pub bytes: Bytes,
}

pub struct Listed {
    pub name: String,
    pub etag: String,
    pub size: u64,
    pub age: Duration,
}

fn age(modified: Option<aws_smithy_types::DateTime>, now: SystemTime) -> Duration {
    modified.and_then(|time| now.duration_since(time.try_into().ok()?).ok()).unwrap_or_default()
}

pub fn unavailable(failure: Failure) -> Unavailable {
    Unavailable(failure.to_string())
}

impl Objects {
    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }

    pub async fn get(&self, name: &str) -> Result<Option<Object>, Unavailable> {
        let date = AnswerDate::default();
        let request = self.client.get_object().bucket(&self.bucket).key(self.key(name));
        let answer = Box::pin(request.customize().interceptor(date.clone()).send()).await;
        let object = match answer.map_err(|error| Failure::new(Service::S3, &error)) {
            Ok(object) => object,
            Err(failure) if failure.has_code("NoSuchKey") => return Ok(None),
            Err(failure) => return Err(unavailable(failure)),
        };
        let Ok(Ok(body)) = tokio::time::timeout(DOWNLOAD_TIMEOUT, object.body.collect()).await else {
            return Err(Unavailable(format!("S3: the download of {:?} broke off", self.key(name))));
        };
        let stamp = Stamp { etag: object.e_tag.unwrap_or_default(), seen: date.get() };
        Ok(Some(Object { age: age(object.last_modified, stamp.seen), stamp, bytes: body.into_bytes() }))
    }

    /// Replaces the state `over`, or without one creates the object. `None` if the store found another state.
    pub async fn put(&self, name: &str, bytes: Bytes, over: Option<&Stamp>) -> Result<Option<Stamp>, Failure> {
        let date = AnswerDate::default();
        let request = self.client.put_object().bucket(&self.bucket).key(self.key(name)).body(bytes.into());
        let request = match over {
            Some(stamp) => request.if_match(&stamp.etag).customize().config_override(sent_once_as_of(stamp.seen)),
            None => request.if_none_match("*").customize().config_override(sent_once()),
        };
        let answer = Box::pin(request.interceptor(date.clone()).send()).await;
        match answer.map_err(|error| Failure::new(Service::S3, &error)) {
            Ok(answer) => Ok(Some(Stamp { etag: answer.e_tag.unwrap_or_default(), seen: date.get() })),
            // 409 is S3's answer to one of two that race.
            Err(failure) if matches!(failure.cause, Cause::Status(409 | 412)) || failure.has_code("NoSuchKey") => {
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Without a condition, but the store refuses it later than `life` after `as_of`.
    pub async fn delete(&self, name: &str, as_of: SystemTime, life: Duration) -> Result<(), Failure> {
        let request = self.client.delete_object().bucket(&self.bucket).key(self.key(name)).customize();
        let answer =
            Box::pin(request.config_override(sent_once_as_of(as_of)).interceptor(ExpiresIn(life)).send()).await;
        answer.map(drop).map_err(|error| Failure::new(Service::S3, &error))
    }

    /// The next names that start with `prefix`, ascending, and whether more follow.
    pub async fn list(&self, prefix: &str, after: Option<&str>) -> Result<(Vec<Listed>, bool), Unavailable> {
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(self.key(prefix));
        let request =
            request.set_start_after(after.map(|after| self.key(after))).max_keys(NAMES_PER_LISTING_MAX as i32);
        let (date, mut token) = (AnswerDate::default(), None);
        loop {
            let request = request.clone().set_continuation_token(token).customize().interceptor(date.clone());
            let page =
                Box::pin(request.send()).await.map_err(|error| unavailable(Failure::new(Service::S3, &error)))?;
            let listed = page.contents.into_iter().flatten().filter_map(|object| {
                Some(Listed {
                    name: object.key?.strip_prefix(&self.folder)?.to_owned(),
                    etag: object.e_tag.unwrap_or_default(),
                    size: object.size.unwrap_or(0).unsigned_abs(),
                    age: age(object.last_modified, date.get()),
                })
            });
            let (listed, has_more) = (listed.collect::<Vec<_>>(), page.is_truncated == Some(true));
            // A versioned bucket may give an empty page before the end.
            token = page.next_continuation_token.filter(|_| has_more && listed.is_empty());
            if token.is_none() {
                let has_more = has_more && !listed.is_empty();
                return Ok((listed, has_more));
            }
        }
    }
}
