//! Whose an item or a blob is, going by its name alone.

use uuid::Uuid;

use crate::context::GLOBAL_SCOPE;
use crate::log::DIRTY_PARTITION;
use crate::upkeep::due::{DUE_PARTITION, PARTITIONS_DUE_PARTITION};

/// One line of a report. The default is what belongs to no tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub scope: String,
    pub topic_id: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// Empty if it is no tenant's.
    pub scope: String,
    pub payer: Payer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payer {
    Topic(Uuid),
    /// The topics whose records the call has in uploads.
    Uploaders,
    /// The topics that the call is about.
    CallsTopics,
    Tenant,
}

impl Subject {
    /// `name` is a partition key or a blob's name, with its scope. A blob has no `sort`.
    pub fn of(name: &str, sort: &str) -> Self {
        let mut segments = name.split('/');
        let (scope, kind) = (segments.next().unwrap_or_default(), segments.next().unwrap_or_default());
        if scope == GLOBAL_SCOPE {
            // A job's key starts with its time, and a watcher's task has none.
            let place = usize::from([DUE_PARTITION, PARTITIONS_DUE_PARTITION].contains(&kind));
            let jobs_tenant = sort.split('/').nth(place).filter(|_| kind.starts_with(DUE_PARTITION));
            return Self { scope: jobs_tenant.unwrap_or_default().to_owned(), payer: Payer::CallsTopics };
        }
        let topic = |id: Option<&str>| id.and_then(|id| id.parse().ok()).map(Payer::Topic);
        let payer = match kind {
            "log" | "spilled" | "archive" | "producers" | "segments" => topic(segments.next()),
            "offsets" => topic(sort.split('/').next()),
            DIRTY_PARTITION => topic(sort.split('/').next()).or(Some(Payer::CallsTopics)),
            "uploads" => Some(Payer::Uploaders),
            // A client can ask for any id, and must not add a line to the report with each.
            "topics" | "topic-id" | "cluster" => Some(Payer::CallsTopics),
            _ => None,
        };
        Self { scope: scope.to_owned(), payer: payer.unwrap_or(Payer::Tenant) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_and_tasks_are_their_tenants() {
        for (list, sort) in
            [("due", "00ff/acme.1/3/x"), ("due-partitions", "00ff/acme.1/1/x"), ("due-lake", "acme.1/x/all")]
        {
            assert_eq!(Subject::of(&format!("{GLOBAL_SCOPE}/{list}"), sort).scope, "acme.1");
        }
    }

    #[test]
    fn looking_up_an_id_opens_no_account_for_it() {
        let id = Uuid::from_u128(7);

        assert_eq!(Subject::of(&format!("default/topic-id/{id}"), "name").payer, Payer::CallsTopics);
        assert_eq!(Subject::of(&format!("default/log/{id}/0"), "head").payer, Payer::Topic(id));
    }
}
