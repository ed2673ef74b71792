//! A topic, and the topics that its records may have reached as dead letters.

use wadi_protocol::records::Record;

use crate::context::Context;
use crate::error::Result;
use crate::topics::{self, Topic};
use crate::{dead_letters, lake, triggers};

/// Each time that a record becomes a dead letter, it gets one more of these.
const SOURCE_HEADER: &str = "wadi.dead-letter.topic";
/// Of a trigger's dead-letter topic by default, which outlasts the trigger.
const TRIGGERS_SUFFIX: &str = ".dead-letters";

pub struct Member {
    pub name: String,
    pub topic: Option<Topic>,
    pub has_had_table: bool,
    /// It may also have records that come from elsewhere.
    pub is_shared: bool,
}

impl Member {
    pub fn is_known(&self) -> bool {
        self.topic.is_some() || self.has_had_table
    }

    pub fn has_from(&self, source: &str, record: &Record) -> bool {
        let names_it = |(name, value): &(bytes::Bytes, Option<bytes::Bytes>)| {
            name == SOURCE_HEADER && value.as_deref() == Some(source.as_bytes())
        };
        !self.is_shared || record.headers.iter().any(names_it)
    }
}

/// The topic itself comes first, whether or not it exists.
pub async fn of(cx: &Context<'_>, name: &str) -> Result<Vec<Member>> {
    let (all, triggers) = (topics::list(cx).await?, triggers::all(cx).await?);
    let left_behind = all.iter().filter(|topic| topic.name.ends_with(TRIGGERS_SUFFIX));
    let mut left_behind = left_behind.map(|topic| (topic.name.clone(), true));
    let mut pending = std::collections::VecDeque::from([(name.to_owned(), false)]);
    let mut family: Vec<Member> = Vec::new();
    while let Some((name, is_shared)) = pending.pop_front().or_else(|| left_behind.next()) {
        if family.iter().any(|member| member.name == name) || topics::names::check(&name).is_err() {
            continue;
        }
        let topic = all.iter().find(|topic| topic.name == name).cloned();
        let member = Member { has_had_table: lake::has_had_table(cx, &name).await?, name, topic, is_shared };
        if member.is_known() || family.is_empty() {
            pending.push_back((dead_letters::topic_for(&member.name), is_shared));
        }
        let own = triggers.iter().filter(|trigger| trigger.topic == member.name);
        pending.extend(own.map(|trigger| (trigger.settings.dead_letter_topic.clone(), true)));
        family.push(member);
    }
    Ok(family)
}
