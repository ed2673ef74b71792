//! Acting as a client from inside the process, as the HTTP router does.
//!
//! A session makes the same calls as a front, with a grant, so it meets the same guard, quotas and audit.

pub mod idempotency;
mod layout;
mod login;
mod publish;
pub mod rates;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use wadi_envelope::{AnswerBody, Call, CallBody, Grant, KafkaRequest, Reply, ReplyBody};
use wadi_protocol::{ErrorCode, Request, Response};

pub use login::Credential;
pub use publish::{Fate, Publication, Published, Refusal, Share};

use crate::Broker;
use crate::access::acls::{Operation, Permits, Resource};
use crate::access::audit::{audit, shortened};
use crate::access::{Principal, Tenant};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::registry::Registry;

/// What the sessions of one process share. Losing it costs only requests.
#[derive(Default)]
pub struct Shared {
    leases: rates::Leases,
    turns: publish::Turns,
}

/// One caller, for the time of one request.
#[derive(Clone)]
pub struct Session {
    broker: Arc<Broker>,
    /// Empty where authentication is off.
    grants: Vec<Grant>,
    tenant: Tenant,
    principal: Principal,
    host: String,
    deadline_ms: i64,
}

impl Session {
    pub fn tenant(&self) -> &str {
        self.tenant.name()
    }

    pub fn user(&self) -> &str {
        &self.principal.name
    }

    /// The client's IP address.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Checks an ACL, and audits a denial.
    pub async fn require(&self, operation: Operation, resource: Resource, name: &str) -> Result<()> {
        let cx = self.context();
        let permits = Permits::load_recent(&cx, 0, &self.host, |it| it.allow(operation, resource, name)).await?;
        permits.require(operation, resource, name)
    }

    /// A write-only token is public. ACLs would show it an empty listing, but only after reading all that it leaves out.
    pub fn refuse_write_only(&self, route: &str) -> Result<()> {
        if self.principal.token.as_ref().is_none_or(|scope| scope.may_read) {
            return Ok(());
        }
        audit!("denied", tenant = ?self.tenant(), user = ?self.user(), host = ?self.host, name = ?shortened(route));
        Err(Error::kafka(ErrorCode::TOPIC_AUTHORIZATION_FAILED, "A write-only token can only POST to its topics."))
    }

    /// Any Kafka request that does not wait, but Produce and those of a group's members.
    pub async fn request(&self, request: impl Into<Request>, version: i16) -> Result<Response> {
        let request = request.into();
        let envelope = KafkaRequest {
            api_key: request.api_key().code().into(),
            version: version.into(),
            body: request.encode(version),
            client_id: "http".to_owned(),
            client_host: self.host.clone(),
            ..KafkaRequest::default()
        };
        let answer = match body_of(self.broker.handle(self.call(CallBody::Request(envelope))).await)? {
            ReplyBody::Answers(mut answers) => answers.answers.pop().and_then(|answer| answer.body),
            _ => None,
        };
        let Some(AnswerBody::Response(body)) = answer else {
            return Err(Error::kafka(ErrorCode::INVALID_REQUEST, "This request would have to wait."));
        };
        Response::decode(request.api_key(), version, body).map_err(|cause| Error::Unreadable(cause.to_string()))
    }

    /// For after a failed fetch, whose response has no room to name a file of the lake that is at fault.
    pub async fn check_lake_files(&self, topic: &str, index: i32, offset: i64) -> Result<()> {
        self.require(Operation::Read, Resource::Topic, topic).await?;
        Box::pin(crate::log::lake::check_files(&self.context(), topic, index, offset)).await
    }

    pub fn registry(&self) -> Registry<'_> {
        Registry::new(self.context(), &self.host)
    }

    /// The caller is its principal 0.
    pub(crate) fn context(&self) -> Context<'_> {
        let mut cx = Context::new(&self.broker.process, self.tenant.clone(), self.deadline_ms);
        cx.principals = vec![Some(self.principal.clone())];
        cx
    }

    fn call(&self, body: CallBody) -> Call {
        Call { deadline_ms: self.deadline_ms, grants: self.grants.clone(), body: Some(body), ..Call::default() }
    }
}

fn body_of(reply: Reply) -> Result<ReplyBody> {
    match reply.body {
        Some(ReplyBody::Failure(failure)) if failure.changed_nothing => Err(Error::Unavailable(failure.message)),
        Some(ReplyBody::Failure(failure)) => Err(Error::Unknown(failure.message)),
        body => body.ok_or_else(|| Error::Unknown("a reply is empty".to_owned())),
    }
}
