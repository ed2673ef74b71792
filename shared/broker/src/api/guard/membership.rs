//! A member needs Read on its group, and under KIP-848 Describe on its topics.

use wadi_envelope::{Answer, AnswerBody, GroupCall, KafkaRequest};
use wadi_protocol::{ApiKey, Request, Response};

use crate::access::acls::Operation::{self, Describe, Read};
use crate::access::acls::Resource::{self, Group, Topic};
use crate::access::acls::{self, Acl, Permits};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics::{self, TopicRef};
use crate::{api, groups};

pub async fn serve_group(cx: &Context<'_>, call: &GroupCall) -> Result<Vec<Answer>> {
    if call.requests.iter().all(|request| cx.principal(request.grant).is_ok_and(|principal| principal.is_admin)) {
        return groups::serve(cx, call).await;
    }
    let decoded = call.requests.iter().map(api::decode).collect::<Result<Vec<_>>>()?;
    let acls = acls::consult(cx, |acls, _| acls, |acls| allow_all(cx, acls, &call.group_id, &decoded)).await?;

    let mut allowed = GroupCall { requests: Vec::new(), ..call.clone() };
    let mut refusals = Vec::with_capacity(decoded.len());
    for (caller, request) in &decoded {
        let verdict = permits(cx, caller.envelope, &acls).and_then(|permits| {
            let lacking = lacks(&permits, &call.group_id, request);
            lacking.map_or(Ok(()), |(operation, resource, name)| Err(permits.deny(operation, resource, name)))
        });
        refusals.push(match verdict {
            Err(Error::Kafka(code, message)) => Some(request.error_response(caller.version, code, Some(&message))),
            verdict => verdict.map(|()| allowed.requests.push(caller.envelope.clone())).map(|()| None)?,
        });
    }
    let is_empty = allowed.requests.is_empty() && allowed.expired_members.is_empty();
    let mut served = if is_empty { Vec::new() } else { groups::serve(cx, &allowed).await? }.into_iter();

    let mut answers = Vec::with_capacity(refusals.len());
    for ((caller, request), refusal) in decoded.iter().zip(refusals) {
        answers.push(match refusal {
            Some(refusal) => {
                Answer { body: Some(AnswerBody::Response(refusal.encode(caller.version))), ..Answer::default() }
            }
            None => {
                let mut answer = served.next().unwrap_or_default();
                if request.api_key() == ApiKey::ConsumerGroupHeartbeat {
                    hide_topics(cx, &permits(cx, caller.envelope, &acls)?, caller.version, &mut answer).await?;
                }
                answer
            }
        });
    }
    Ok(answers)
}

fn allow_all(cx: &Context<'_>, acls: &[Acl], group_id: &str, requests: &[(api::Caller<'_>, Request)]) -> bool {
    requests.iter().all(|(caller, request)| {
        permits(cx, caller.envelope, acls).is_ok_and(|permits| lacks(&permits, group_id, request).is_none())
    })
}

fn permits<'a>(cx: &'a Context<'_>, request: &'a KafkaRequest, acls: &[Acl]) -> Result<Permits<'a>> {
    Ok(Permits::new(cx, cx.principal(request.grant)?, &request.client_host, acls))
}

fn lacks<'a>(permits: &Permits<'_>, group_id: &'a str, request: &'a Request) -> Option<(Operation, Resource, &'a str)> {
    let topics = match request {
        Request::ConsumerGroupHeartbeat(heartbeat) => heartbeat.subscribed_topic_names.as_deref().unwrap_or_default(),
        _ => &[],
    };
    let mut needs =
        [(Read, Group, group_id)].into_iter().chain(topics.iter().map(|name| (Describe, Topic, name.as_str())));
    needs.find(|(operation, resource, name)| !permits.allow(*operation, *resource, name))
}

/// A regular expression can match topics that its member may not describe. It is not told of those.
async fn hide_topics(cx: &Context<'_>, permits: &Permits<'_>, version: i16, answer: &mut Answer) -> Result<()> {
    let Some(AnswerBody::Response(body)) = &mut answer.body else { return Ok(()) };
    let decoded = Response::decode(ApiKey::ConsumerGroupHeartbeat, version, body.clone());
    let Ok(Response::ConsumerGroupHeartbeat(mut response)) = decoded else { return Ok(()) };
    let Some(assignment) = &mut response.assignment else { return Ok(()) };
    let ids: Vec<_> = assignment.topic_partitions.iter().map(|topic| TopicRef::Id(topic.topic_id)).collect();
    let names = topics::names_of_ids(cx, &ids).await?;
    let is_visible = |name: &String| permits.allow(Describe, Topic, name);
    assignment.topic_partitions.retain(|topic| names.get(&topic.topic_id).is_some_and(is_visible));
    *body = Response::from(response).encode(version);
    Ok(())
}
