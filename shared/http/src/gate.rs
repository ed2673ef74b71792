//! What every request passes first: its page's origin, its credential, the rate limits, and the limits on its body.
//!
//! A URL may hold a token, so none is ever logged.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use tokio::sync::Semaphore;
use wadi_broker::{Broker, Credential, Session, Throttled};
use wadi_protocol::ErrorCode;

use crate::body::{self, LARGE_BODIES_MAX, Received};
use crate::cors::Origins;
use crate::iceberg;
use crate::problem::{Problem, Result};
use crate::query::Query;
use crate::routes::{OPENAPI_PATH, TOPIC_PATH};

/// What the router's host knows of a request.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The client's IP address.
    pub host: String,
    /// No write starts after it.
    pub time_left: Duration,
    /// If not, it needs a credential even where authentication is off.
    pub may_be_anonymous: bool,
    pub response_bytes_max: usize,
}

pub struct Gate {
    broker: Arc<Broker>,
    origins: Origins,
    large_bodies: Semaphore,
}

pub async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let render = if iceberg::owns(request.uri()) { Problem::for_iceberg } else { Problem::into_response };
    let mut response = gate.pass(request, next).await.unwrap_or_else(render);
    // Answers hold users' records, which no cache should keep and no browser should take for a page.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

impl Gate {
    pub fn new(broker: Arc<Broker>, origins: Origins) -> Self {
        Self { broker, origins, large_bodies: Semaphore::new(LARGE_BODIES_MAX) }
    }

    async fn pass(&self, request: Request, next: Next) -> Result<Response> {
        let (mut parts, body) = request.into_parts();
        if parts.headers.get(ORIGIN).is_some_and(|origin| !self.origins.allow(origin, &parts)) {
            let message = "This page's origin is not allowed: add it to --http-cors-origins.";
            return Err(Problem::new(StatusCode::FORBIDDEN, "ORIGIN_NOT_ALLOWED", message));
        }
        let session = Box::pin(self.log_in(&parts)).await?;
        unless_throttled(session.admit_request().await?)?;
        if !is_publishing(&parts) && route_of(&parts) != OPENAPI_PATH {
            session.refuse_write_only(route_of(&parts))?;
        }
        let Received { bytes, room: _held } = body::receive(&parts.headers, body, &self.large_bodies).await?;
        // Publishing counts its own, once it knows the records.
        if !is_publishing(&parts) {
            unless_throttled(session.admit_body(bytes.len()).await?)?;
        }
        parts.headers.remove(CONTENT_ENCODING);
        parts.headers.insert(CONTENT_LENGTH, bytes.len().into());
        parts.extensions.insert(session);
        Ok(next.run(Request::from_parts(parts, Body::from(bytes))).await)
    }

    async fn log_in(&self, request: &Parts) -> Result<Session> {
        let peer: &Peer = request.extensions.get().ok_or_else(|| Problem::unavailable("The request has no peer."))?;
        let refusal =
            |message: &str| Problem::of_kafka(ErrorCode::SASL_AUTHENTICATION_FAILED, Some(message.to_owned()));
        let malformed = || refusal("The Authorization header must be Basic or Bearer, and well formed.");
        let (query, pair) = (Query::parse(request.uri.query()), &mut String::new());
        let credential = match (authorization_of(request), query.text("token")?) {
            (Some(_), Some(_)) => return Err(Problem::invalid("Give the Authorization header or a token, not both.")),
            (None, Some(token)) if is_publishing(request) => Credential::Bearer(token),
            (None, Some(_)) => {
                return Err(refusal("Only POST /topics/TOPIC takes a token in its URL: use the header."));
            }
            (Some(header), None) => read_authorization(header, pair).ok_or_else(malformed)?,
            (None, None) if peer.may_be_anonymous && !self.broker.requires_login() => Credential::None,
            (None, None) => return Err(refusal("A credential is required: a user's name and password, or a token.")),
        };
        Ok(self.broker.log_in(credential, &peer.host, peer.time_left).await?)
    }
}

pub fn unless_throttled(throttled: Option<Throttled>) -> Result<()> {
    throttled.map_or(Ok(()), |throttled| Err(throttled.into()))
}

/// The pattern that the path matched, if any.
fn route_of(request: &Parts) -> &str {
    request.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str)
}

fn is_publishing(request: &Parts) -> bool {
    request.method == Method::POST && route_of(request) == TOPIC_PATH
}

/// pyiceberg sends `Bearer None` when it has no token. A page may not: any bearer token lets its origin in.
fn authorization_of(request: &Parts) -> Option<&HeaderValue> {
    let may_be_pyiceberg = iceberg::owns(&request.uri) && !request.headers.contains_key(ORIGIN);
    request.headers.get(AUTHORIZATION).filter(|header| !(may_be_pyiceberg && *header == "Bearer None"))
}

/// `pair` is where a decoded name and password are kept.
fn read_authorization<'a>(header: &'a HeaderValue, pair: &'a mut String) -> Option<Credential<'a>> {
    let (scheme, rest) = header.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Credential::Bearer(rest.trim()));
    }
    let decoded = STANDARD.decode(rest.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    *pair = String::from_utf8(decoded).ok()?;
    pair.split_once(':').map(|(name, password)| Credential::Password { name, password })
}
