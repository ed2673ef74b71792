//! DeleteTopics 0-6. Success means that no write to the topic can be acknowledged any more; upkeep erases the data.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use uuid::Uuid;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::delete_topics::{DeletableTopicResult, Request, Response};

use super::{Caller, admin};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::CONCURRENCY_MAX;
use crate::topics::{self, Topic, TopicRef};

/// A name, an id or, by mistake, both or neither.
type Named<'a> = (Option<&'a String>, Uuid);

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let by_name = request.topic_names.iter().map(|name| (Some(name), Uuid::nil()));
    let named: Vec<Named<'_>> =
        by_name.chain(request.topics.iter().map(|topic| (topic.name.as_ref(), topic.topic_id))).collect();
    admin::check_resource_count(named.len())?;
    let asked = admin::distinct(&named, |named| *named);
    let targets = resolve(cx, &asked).await?;

    // Each deletion seals its own partitions concurrently.
    let widest = targets.iter().flatten().map(|topic| topic.partitions as usize).max().unwrap_or(1);
    let work: Vec<_> = asked.iter().zip(targets).map(|((named, _), target)| delete(cx, **named, target)).collect();
    let responses = stream::iter(work).buffered(CONCURRENCY_MAX.div_ceil(widest)).collect().await;
    Ok(Response { responses, ..Response::default() })
}

async fn resolve(cx: &Context<'_>, asked: &[(&Named<'_>, bool)]) -> Result<Vec<Result<Topic>>> {
    let wanted: Vec<TopicRef<'_>> =
        asked.iter().map(|((name, id), _)| name.map_or(TopicRef::Id(*id), |name| TopicRef::Name(name))).collect();
    // A client that asks again after a time-out is to hear of success only once the deletion is finished.
    let found = topics::find_even_deleting(cx, &wanted).await?;
    let mut mentions = BTreeMap::<Uuid, usize>::new();
    found.iter().flatten().for_each(|topic| *mentions.entry(topic.id).or_default() += 1);
    let target = |(&(&(name, id), repeated), found): (&(&Named<'_>, bool), Option<Topic>)| {
        if name.is_some() != id.is_nil() {
            return Err(admin::invalid_request("Give either a topic's name or its id."));
        }
        admin::refuse_repeated(repeated || found.as_ref().is_some_and(|topic| mentions[&topic.id] > 1))?;
        found.ok_or_else(|| match name {
            Some(_) => topics::unknown(),
            None => Error::kafka(ErrorCode::UNKNOWN_TOPIC_ID, "This server does not host this topic ID."),
        })
    };
    Ok(asked.iter().zip(found).map(target).collect())
}

async fn delete(cx: &Context<'_>, (name, id): Named<'_>, target: Result<Topic>) -> DeletableTopicResult {
    let (name, topic_id, outcome) = match target {
        Ok(topic) => (Some(topic.name.clone()), topic.id, topics::delete(cx, &topic.name, topic.id).await),
        Err(refusal) => (name.cloned(), id, Err(refusal)),
    };
    let (error_code, error_message) = admin::verdict(outcome);
    DeletableTopicResult { name, topic_id, error_code, error_message }
}
