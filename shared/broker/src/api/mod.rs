//! One file for each Kafka API. A handler takes the context, the caller and the decoded request.
//!
//! An `Error::Kafka` from a handler fails the whole request with that code. Any other error goes back to the front,
//! which knows each API's retriable code.

mod fetch;
mod find_coordinator;
mod list_offsets;
mod partitions;
pub mod produce;

use wadi_envelope::{Answer, AnswerBody, KafkaRequest, NotYet};
use wadi_protocol::{ApiKey, ErrorCode, Request, Response};

use crate::context::Context;
use crate::error::{Error, Result};

/// Who is asking, and in which version.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub version: i16,
    pub envelope: &'a KafkaRequest,
}

pub enum Outcome {
    Respond(Box<Response>),
    Park(NotYet),
}

impl Outcome {
    pub fn respond(response: impl Into<Response>) -> Self {
        Self::Respond(Box::new(response.into()))
    }

    pub fn into_body(self, version: i16) -> AnswerBody {
        match self {
            Self::Respond(response) => AnswerBody::Response(response.encode(version)),
            Self::Park(not_yet) => AnswerBody::NotYet(not_yet),
        }
    }
}

pub fn decode(envelope: &KafkaRequest) -> Result<(Caller<'_>, Request)> {
    let api = i16::try_from(envelope.api_key).ok().and_then(ApiKey::from_code);
    let version = i16::try_from(envelope.version).ok();
    let Some((api, version)) = api.zip(version).filter(|(api, version)| api.versions().contains(version)) else {
        let (key, version) = (envelope.api_key, envelope.version);
        return Err(Error::Unreadable(format!("this release does not serve version {version} of API {key}")));
    };
    let request = Request::decode(api, version, envelope.body.clone());
    Ok((Caller { version, envelope }, request.map_err(|cause| Error::Unreadable(cause.to_string()))?))
}

pub async fn answer(cx: &Context<'_>, envelope: &KafkaRequest) -> Result<Answer> {
    let (caller, request) = decode(envelope)?;
    let outcome = match dispatch(cx, caller, &request).await {
        Err(Error::Kafka(code, message)) => {
            Outcome::respond(request.error_response(caller.version, code, Some(&message)))
        }
        outcome => outcome?,
    };
    Ok(Answer { body: Some(outcome.into_body(caller.version)), timer: None })
}

async fn dispatch(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Outcome> {
    // Boxed, so that a call's future is as large as its own handler rather than the largest.
    macro_rules! respond {
        ($api:ident, $request:ident) => {
            Box::pin($api::handle(cx, caller, $request)).await.map(Outcome::respond)
        };
    }
    match request {
        Request::Fetch(request) => Box::pin(fetch::handle(cx, caller, request)).await,
        Request::ListOffsets(request) => respond!(list_offsets, request),
        Request::FindCoordinator(request) => respond!(find_coordinator, request),
        _ => Err(Error::kafka(ErrorCode::INVALID_REQUEST, "This request belongs in another kind of call.")),
    }
}
