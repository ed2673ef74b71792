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
use wadi_protocol::messages::fetch;
use wadi_protocol::{ApiKey, ErrorCode, Request};

pub use membership::serve_group;
pub use writes::check_writes;

use super::{Caller, Outcome, dispatch};
use crate::access::acls::{Operation, Permits, Resource};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics::{self, TopicRef};

/// The names of the topics that a request gives by id. An id's name never changes.
type Names = BTreeMap<Uuid, String>;

pub async fn serve(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Outcome> {
    let (grant, host) = (caller.envelope.grant, &caller.envelope.client_host);
    let principal = cx.principal(grant)?;
    let outcome = if principal.is_admin {
        let permits = Permits::new(cx, principal, host, &[]);
        dispatch(cx, caller, request, &permits).await?
    } else {
        let names = topics::names_of_ids(cx, &topic_ids(request)).await?;
        let permits = match request {
            Request::Fetch(fetch) => Permits::load_recent(cx, grant, host, |it| allow_fetch(it, &names, fetch)).await?,
            _ => Permits::load(cx, grant, host).await?,
        };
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
        changes::record(cx, principal, host, request, response);
    }
    Ok(outcome)
}

fn allow_fetch(permits: &Permits<'_>, names: &Names, request: &fetch::Request) -> bool {
    let named = request.topics.iter().map(|it| &it.topic).filter(|name| !name.is_empty());
    names.values().chain(named).all(|name| permits.allow(Operation::Read, Resource::Topic, name))
}

fn topic_ids(request: &Request) -> Vec<TopicRef<'_>> {
    let ids: Vec<Uuid> = match request {
        Request::Fetch(request) => request.topics.iter().map(|topic| topic.topic_id).collect(),
        Request::DeleteTopics(request) => request.topics.iter().map(|topic| topic.topic_id).collect(),
        _ => Vec::new(),
    };
    ids.into_iter().filter(|id| !id.is_nil()).map(TopicRef::Id).collect()
}
