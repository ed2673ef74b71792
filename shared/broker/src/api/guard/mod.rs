//! Authorisation, around the handlers: a request loses what its caller may not ask, and a response what it may not see.

mod changes;
mod membership;
mod requests;
mod responses;
#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::BTreeMap;

use uuid::Uuid;
use wadi_protocol::{ApiKey, ErrorCode, Request};

pub use membership::serve_group;
pub use writes::check_writes;

use super::{Caller, Outcome, dispatch};
use crate::access::acls::{ACLS_AGE_MS_MAX, Operation, Permits, Resource};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics::{self, TopicRef};

/// The names of the topics that a request gives by id. An id's name never changes.
type Names = BTreeMap<Uuid, String>;

pub async fn serve(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Outcome> {
    let (grant, host) = (caller.envelope.grant, &caller.envelope.client_host);
    let is_frequent = request.api_key() == ApiKey::Fetch;
    let mut permits = Permits::load(cx, grant, host, if is_frequent { ACLS_AGE_MS_MAX } else { 0 }).await?;
    let outcome = if permits.principal.is_admin {
        dispatch(cx, caller, request, &permits).await?
    } else {
        let names = topics::names_of_ids(cx, &topic_ids(request)).await?;
        // A recent read may let a consumer in, and only a fresh one shuts it out.
        if let Request::Fetch(fetch) = request {
            let mut asked = names.values().chain(fetch.topics.iter().map(|it| &it.topic).filter(|it| !it.is_empty()));
            if !asked.all(|name| permits.allow(Operation::Read, Resource::Topic, name)) {
                permits = Permits::load(cx, grant, host, 0).await?;
            }
        }
        let mut allowed = request.clone();
        let refusals = requests::screen(&permits, &names, caller.version, &mut allowed)?;
        let refuse =
            |code, message: Option<&str>| Outcome::respond(allowed.error_response(caller.version, code, message));
        // A transaction takes all of a request's partitions, or none.
        let mut outcome = if allowed.api_key() == ApiKey::AddPartitionsToTxn && !refusals.is_empty() {
            refuse(ErrorCode::OPERATION_NOT_ATTEMPTED, None)
        } else {
            match dispatch(cx, caller, &allowed, &permits).await {
                Err(Error::Kafka(code, message)) => refuse(code, Some(&message)),
                outcome => outcome?,
            }
        };
        if let Outcome::Respond(response) = &mut outcome {
            responses::censor(&permits, response);
            for refusal in refusals {
                responses::merge(response, refusal);
            }
        }
        outcome
    };
    if let Outcome::Respond(response) = &outcome {
        changes::record(cx, permits.principal, host, request, response);
    }
    Ok(outcome)
}

fn topic_ids(request: &Request) -> Vec<TopicRef<'_>> {
    let ids: Vec<Uuid> = match request {
        Request::Fetch(request) => request.topics.iter().map(|topic| topic.topic_id).collect(),
        Request::DeleteTopics(request) => request.topics.iter().map(|topic| topic.topic_id).collect(),
        _ => Vec::new(),
    };
    ids.into_iter().filter(|id| !id.is_nil()).map(TopicRef::Id).collect()
}
