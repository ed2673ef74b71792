//! A tenant's schema registry, with the rules and error codes of Confluent's. `wadi-registry` serves it over HTTP.
//!
//! A subject has the ACLs of a topic: the one that it is named after, or else one with the subject's own name.

mod deletion;
pub(super) mod items;
mod reading;
mod registration;
mod settings;
mod types;

pub use types::{
    Compatibility, Draft, Mode, Named, Reference, RegistryError, SchemaView, SubjectVersion, VersionChoice,
};
pub use wadi_schema::Format;

use self::items::{Root, SUBJECTS_PARTITION, Subject};
use self::types::Result;
use crate::access::acls::{CLUSTER_NAME, Operation, Permits, Resource};
use crate::context::Context;
use crate::storage::{Change, Loaded};
use crate::topics;

const SUBJECT_BYTES_MAX: usize = 1024;
/// Listing them, or finding who uses a schema, reads them all.
const SUBJECTS_MAX: u32 = 20_000;

/// One caller's view of the registry, for the time of one request.
pub struct Registry<'a> {
    cx: Context<'a>,
    host: &'a str,
}

fn resource_name(subject: &str) -> &str {
    super::topic_of(subject).unwrap_or(subject)
}

impl<'a> Registry<'a> {
    /// The caller is the context's principal 0.
    pub(crate) fn new(cx: Context<'a>, host: &'a str) -> Self {
        Self { cx, host }
    }

    async fn permits(&self) -> Result<Permits<'_>> {
        Ok(Permits::load(&self.cx, 0, self.host).await?)
    }

    /// `None` is the registry as a whole.
    async fn require(&self, operation: Operation, subject: Option<&str>) -> Result<()> {
        if subject
            .is_some_and(|name| name.is_empty() || name.len() > SUBJECT_BYTES_MAX || name.contains(char::is_control))
        {
            let message = format!("A subject has from 1 to {SUBJECT_BYTES_MAX} bytes, and no control character.");
            return Err(RegistryError::new(42208, message));
        }
        let permits = self.permits().await?;
        let (resource, name) =
            subject.map_or((Resource::Cluster, CLUSTER_NAME), |name| (Resource::Topic, resource_name(name)));
        // A token is handed to browsers, which must not be able to change what a topic accepts.
        if permits.principal.token.is_some() && operation != Operation::Describe {
            return Err(permits.deny(operation, resource, name).into());
        }
        Ok(permits.require(operation, resource, name)?)
    }

    async fn root(&self) -> Result<Root> {
        Ok(self.cx.storage().get::<Root>(&items::root_key()).await?.map(|root| root.value).unwrap_or_default())
    }

    async fn change_root<R>(&self, change: impl Fn(&mut Root) -> Result<R>) -> Result<R> {
        let decide = |stored: Option<Root>| {
            let mut root = stored.unwrap_or_default();
            let result = change(&mut root);
            Ok((if result.is_ok() { Change::Put(root) } else { Change::Keep }, result))
        };
        self.cx.storage().update(&items::root_key(), decide).await?
    }

    /// An absent subject is an empty one without a version.
    async fn load(&self, name: &str) -> Result<(Subject, Option<wadi_store::Version>)> {
        Ok(match self.cx.storage().get::<Subject>(&items::subject_key(name)).await? {
            Some(Loaded { value, version }) => (value, Some(version)),
            None => (Subject { name: name.to_owned(), ..Subject::default() }, None),
        })
    }

    /// False if another writer came first.
    async fn save(&self, subject: &Subject, read: Option<wadi_store::Version>) -> Result<bool> {
        let (key, is_empty) =
            (items::subject_key(&subject.name), subject.versions.is_empty() && subject.settings == Default::default());
        let count = |step: i32| {
            self.change_root(move |root| {
                root.subject_count = root.subject_count.saturating_add_signed(step);
                let full = || RegistryError::not_permitted(format!("A registry may have {SUBJECTS_MAX} subjects."));
                if step > 0 && root.subject_count > SUBJECTS_MAX { Err(full()) } else { Ok(()) }
            })
        };
        if read.is_none() && !is_empty {
            count(1).await?;
        }
        let is_saved = match read {
            None if is_empty => return Ok(true),
            Some(read) if is_empty => self.cx.storage().remove(&key, read).await?,
            _ => self.cx.storage().save(&key, subject, read).await?.is_some(),
        };
        if (is_saved && is_empty) || (!is_saved && read.is_none()) {
            count(-1).await?;
        }
        Ok(is_saved)
    }

    /// Makes the next flush to the subject's topic read the subject again. A topic that is created later will anyway.
    async fn restamp_topic(&self, subject: &str) -> Result<()> {
        let Some(topic) = super::topic_of(subject) else { return Ok(()) };
        Ok(topics::restamp(&self.cx, topic).await?)
    }

    /// In order of name.
    async fn all_subjects(&self) -> Result<Vec<Subject>> {
        let items = self.cx.storage().scan_all::<Subject>(SUBJECTS_PARTITION).await?;
        let mut subjects: Vec<_> = items.into_iter().map(|(_, item)| item.value).collect();
        subjects.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(subjects)
    }

    async fn visible_subjects(&self) -> Result<Vec<Subject>> {
        let (permits, mut subjects) = (self.permits().await?, self.all_subjects().await?);
        subjects.retain(|subject| permits.allow(Operation::Describe, Resource::Topic, resource_name(&subject.name)));
        Ok(subjects)
    }
}
