//! Who is on one connection, and so what it may send next.

use std::mem::{replace, take};

use bytes::{Bytes, BytesMut};
use tracing::warn;
use wadi_envelope::{Certificate, Login, LoginStep, Session};
use wadi_protocol::messages::{sasl_authenticate, sasl_handshake};
use wadi_protocol::{ApiKey, ErrorCode, Request, Response};

use crate::Options;
use crate::limits::{FRAME_BYTES_MAX, LOGIN_FRAME_BYTES_MAX, LOGIN_MS, LOGIN_REQUESTS_MAX, Ms, REFUSED_CLOSE_MS};
use crate::machine::context::{Context, Outcome, TenantId};
use crate::machine::request::{Arrival, BadRequest, Decoded, Work, peek_api, take_frame};
use crate::machine::tenants::Tenants;
use crate::machine::{ConnectionId, Peer, PeerCertificate};

enum Stage {
    /// Before the first handshake.
    Greeting,
    /// The client's next token is due.
    Exchanging(Exchange),
    /// The handlers have a token, or with no exchange a certificate. What follows it depends on their answer.
    Verifying(Option<Exchange>),
    Admitted,
    /// It is closed soon after it has been told.
    Refused {
        is_told: bool,
    },
}

struct Exchange {
    mechanism: &'static str,
    /// After handshake 0, tokens come in frames with no header.
    is_bare: bool,
    /// Of the last SaslAuthenticate.
    version: i16,
    state: Bytes,
}

struct Identity {
    tenant: String,
    user: String,
    is_by_sasl: bool,
    ends_at: Option<Ms>,
}

pub struct Access {
    stage: Stage,
    pub tenant: Option<TenantId>,
    identity: Option<Identity>,
    /// Those of the login that is under way.
    requests: usize,
    /// When the connection is to be closed, for not having logged in or for having been refused.
    deadline: Option<Ms>,
}

impl Access {
    /// Without authentication, only a certificate that names a tenant is logged in.
    pub fn is_needed(options: &Options, peer: &Peer) -> bool {
        options.authentication || peer.certificate.as_ref().is_some_and(|it| it.common_name.contains('/'))
    }

    pub fn stranger(now: Ms) -> Self {
        Self { stage: Stage::Greeting, tenant: None, identity: None, requests: 0, deadline: Some(now + LOGIN_MS) }
    }

    pub fn without_login(tenant: TenantId) -> Self {
        Self { stage: Stage::Admitted, tenant: Some(tenant), identity: None, requests: 0, deadline: None }
    }

    pub fn takes_requests(&self) -> bool {
        !matches!(self.stage, Stage::Verifying(_) | Stage::Refused { .. })
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.stage, Stage::Refused { .. })
    }

    /// Every request that was taken has been answered.
    pub fn all_answered(&mut self, now: Ms) {
        if let Stage::Refused { is_told } = &mut self.stage
            && !replace(is_told, true)
        {
            self.deadline = Some(now + REFUSED_CLOSE_MS);
        }
    }

    pub fn deadline(&self) -> Option<Ms> {
        self.deadline
    }

    /// True once, when the deadline has come.
    pub fn runs_out(&mut self, now: Ms) -> bool {
        self.deadline.take_if(|deadline| *deadline <= now).is_some()
    }

    /// Takes the first request off the buffer, if all of it is there.
    pub fn take(
        &mut self,
        context: &Context,
        buffer: &mut BytesMut,
        peer: &Peer,
    ) -> Result<Option<Arrival>, BadRequest> {
        if matches!(self.stage, Stage::Exchanging(Exchange { is_bare: true, .. })) {
            let Some(token) = take_frame(buffer, LOGIN_FRAME_BYTES_MAX)? else { return Ok(None) };
            self.count_request()?;
            return Ok(Some(Arrival::new(None, token.len(), self.verify_token(token, 0, peer))));
        }
        let api = peek_api(buffer)?;
        let has_ended = self.identity.as_ref().and_then(|it| it.ends_at).is_some_and(|at| at <= context.now);
        let bytes_max = match (&self.stage, api, &peer.certificate) {
            (Stage::Admitted, Some(api), _) if has_ended && api != ApiKey::SaslHandshake => {
                return Err(BadRequest::SessionEnded(api));
            }
            (Stage::Admitted, ..) | (Stage::Greeting, None, Some(_)) => FRAME_BYTES_MAX,
            (_, None | Some(ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate), _) => {
                LOGIN_FRAME_BYTES_MAX
            }
            // The request stays in the buffer until the login is done.
            (Stage::Greeting, _, Some(certificate)) => {
                return Ok(Some(Arrival::new(None, 0, self.verify_certificate(context, certificate, peer))));
            }
            (Stage::Greeting, Some(api), None) => return Err(BadRequest::NotLoggedIn(api)),
            _ => LOGIN_FRAME_BYTES_MAX,
        };
        let Some(frame) = take_frame(buffer, bytes_max)? else { return Ok(None) };
        if !matches!(self.stage, Stage::Admitted) {
            self.count_request()?;
        }
        let decoded = Decoded::new(frame)?;
        Ok(Some(match self.sasl_work(&context.options, &decoded, peer) {
            Some(work) => decoded.with_work(work),
            None => decoded.into_arrival(peer),
        }))
    }

    fn count_request(&mut self) -> Result<(), BadRequest> {
        self.requests += 1;
        if self.requests > LOGIN_REQUESTS_MAX { Err(BadRequest::LongLogin) } else { Ok(()) }
    }

    /// `None` if the request has no bearing on a login.
    fn sasl_work(&mut self, options: &Options, decoded: &Decoded, peer: &Peer) -> Option<Work> {
        let (request, version) = (decoded.request.as_ref().filter(|_| options.authentication)?, decoded.header.version);
        let may_shake_hands = self.identity.as_ref().is_none_or(|identity| identity.is_by_sasl);
        let response = match (&self.stage, request) {
            (Stage::Greeting | Stage::Admitted, Request::SaslHandshake(handshake)) if may_shake_hands => {
                self.shake_hands(options, &handshake.mechanism, version, peer)
            }
            (Stage::Exchanging(_), Request::SaslAuthenticate(token)) => {
                return Some(self.verify_token(token.auth_bytes.clone(), version, peer));
            }
            (Stage::Exchanging(_), _) | (Stage::Greeting, Request::SaslAuthenticate(_)) => {
                self.refuse(peer, &format!("it sent {} out of turn in its login", request.api_key()));
                let message = "A login is a SaslHandshake, then SaslAuthenticate requests until it is complete.";
                request.error_response(version, ErrorCode::ILLEGAL_SASL_STATE, Some(message))
            }
            _ => return None,
        };
        Some(Work::Respond(response.encode(version)))
    }

    fn shake_hands(&mut self, options: &Options, asked: &str, version: i16, peer: &Peer) -> Response {
        let error_code = match options.mechanisms.iter().find(|mechanism| **mechanism == asked) {
            Some(mechanism) => {
                let exchange = Exchange { mechanism, is_bare: version == 0, version: 0, state: Bytes::new() };
                self.stage = Stage::Exchanging(exchange);
                ErrorCode::NONE
            }
            None => {
                self.refuse(peer, &format!("its SASL mechanism is none of {}", options.mechanisms.join(", ")));
                ErrorCode::UNSUPPORTED_SASL_MECHANISM
            }
        };
        let mechanisms = options.mechanisms.iter().map(|mechanism| (*mechanism).to_owned()).collect();
        sasl_handshake::Response { error_code, mechanisms }.into()
    }

    fn verify_token(&mut self, message: Bytes, version: i16, peer: &Peer) -> Work {
        let mut login = Login { message, client_host: peer.host(), ..Login::default() };
        if let Stage::Exchanging(mut exchange) = replace(&mut self.stage, Stage::Verifying(None)) {
            (login.mechanism, login.state) = (exchange.mechanism.to_owned(), take(&mut exchange.state));
            self.stage = Stage::Verifying(Some(Exchange { version, ..exchange }));
        }
        Work::Login(login)
    }

    fn verify_certificate(&mut self, context: &Context, certificate: &PeerCertificate, peer: &Peer) -> Work {
        self.stage = Stage::Verifying(None);
        let certificate = Certificate {
            common_name: certificate.common_name.clone(),
            not_after_ms: certificate.not_after_ms,
            front_secret: context.options.front_secret.clone().unwrap_or_default(),
        };
        Work::Login(Login { certificate: Some(certificate), client_host: peer.host(), ..Login::default() })
    }

    /// Takes the handlers' answer. Gives what to tell the client, and whether it has now logged in.
    pub fn verified(
        &mut self,
        context: &Context,
        tenants: &mut Tenants,
        connection: ConnectionId,
        peer: &Peer,
        step: LoginStep,
    ) -> (Outcome, bool) {
        let Stage::Verifying(exchange) = replace(&mut self.stage, Stage::Refused { is_told: false }) else {
            return (Outcome::HangUp, false);
        };
        let form = exchange.as_ref().map(|exchange| (exchange.is_bare, exchange.version));
        let lifetime_ms = match (step.refusal, step.session, exchange) {
            (Some(refusal), ..) => Err(refusal),
            (None, Some(session), exchange) => self.admit(context, tenants, connection, session, exchange.is_some()),
            (None, None, Some(exchange)) => {
                self.stage = Stage::Exchanging(Exchange { state: step.state, ..exchange });
                Ok(0)
            }
            (None, None, None) => Err("The handlers did not decide on the certificate.".to_owned()),
        };
        if let Err(refusal) = &lifetime_ms {
            self.refuse(peer, refusal);
        }
        let outcome = match (form, lifetime_ms) {
            (Some((false, version)), lifetime_ms) => {
                Outcome::Response(authenticate_response(step.message, lifetime_ms).encode(version))
            }
            (Some((true, _)), Ok(_)) => Outcome::Response(step.message),
            _ => Outcome::Silence,
        };
        (outcome, matches!(self.stage, Stage::Admitted))
    }

    /// Gives how long the session lasts, or zero if it has no end.
    fn admit(
        &mut self,
        context: &Context,
        tenants: &mut Tenants,
        connection: ConnectionId,
        session: Session,
        is_by_sasl: bool,
    ) -> Result<Ms, String> {
        if self.identity.as_ref().is_some_and(|it| it.tenant != session.tenant || it.user != session.user) {
            return Err("A connection can't become another user by logging in again.".to_owned());
        }
        let limits = [Some(session.lifetime_ms), context.options.session_ms_max.filter(|_| is_by_sasl)];
        let lifetime_ms = limits.into_iter().flatten().filter(|ms| *ms > 0).min();
        let ends_at = lifetime_ms.map(|ms| context.now.saturating_add(ms));
        let identity = Identity { tenant: session.tenant.clone(), user: session.user.clone(), is_by_sasl, ends_at };
        let tenant = tenants.join(context, connection, session).map_err(|full| full.to_string())?;
        *self = Self { identity: Some(identity), ..Self::without_login(tenant) };
        Ok(lifetime_ms.unwrap_or(0))
    }

    fn refuse(&mut self, peer: &Peer, cause: &str) {
        warn!(client = %peer.address, "refusing a login: {cause}");
        self.stage = Stage::Refused { is_told: false };
    }
}

fn authenticate_response(auth_bytes: Bytes, lifetime_ms: Result<Ms, String>) -> Response {
    let (error_code, error_message, auth_bytes, session_lifetime_ms) = match lifetime_ms {
        Ok(lifetime_ms) => (ErrorCode::NONE, None, auth_bytes, lifetime_ms),
        Err(refusal) => (ErrorCode::SASL_AUTHENTICATION_FAILED, Some(refusal), Bytes::new(), 0),
    };
    sasl_authenticate::Response { error_code, error_message, auth_bytes, session_lifetime_ms }.into()
}
