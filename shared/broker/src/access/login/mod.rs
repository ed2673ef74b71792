//! From a client's credential to a session. Whatever the mechanism, the name must be a user of an active tenant.

mod scram;
mod token;

use bytes::Bytes;
use wadi_envelope::{Certificate, Login, LoginStep};

pub use token::TokenRules;

use super::Tenant;
use super::audit::{audit, shortened};
use super::grants::{Credential, start_session};
use super::tenants::{self, DEFAULT_TENANT};
use super::users::{self, Hash, ITERATIONS, User};
use crate::context::Context;
use crate::error::Result;

/// Room for a large token. A front refuses more before it calls.
const MESSAGE_BYTES_MAX: usize = 64 * 1024;
/// One text for every cause, so that a stranger learns nothing of which tenants and users exist.
const REFUSAL: &str = "Authentication failed: the credentials are not valid.";

/// A name that a client claims, and what is stored under it.
#[derive(Default)]
struct Claimed {
    tenant_name: String,
    user_name: String,
    found: Option<(Tenant, User)>,
}

enum Verdict {
    Continue {
        message: String,
        state: Bytes,
    },
    Proved {
        credential: Credential,
        message: String,
    },
    /// The cause is for the audit log alone.
    Refused(&'static str),
}

pub async fn log_in(cx: &Context<'_>, login: &Login) -> Result<LoginStep> {
    let text = std::str::from_utf8(&login.message).ok().filter(|text| text.len() <= MESSAGE_BYTES_MAX);
    let mut claimed = Claimed::default();
    let verdict = match (&login.certificate, login.mechanism.as_str(), text) {
        (Some(certificate), ..) => by_certificate(cx, certificate, &mut claimed).await?,
        (_, _, None) => Verdict::Refused("the message is too long, or not UTF-8"),
        (_, "PLAIN", Some(text)) => by_password(cx, text, &mut claimed).await?,
        (_, "SCRAM-SHA-256", Some(text)) => scram::step(cx, Hash::Sha256, text, &login.state, &mut claimed).await?,
        (_, "SCRAM-SHA-512", Some(text)) => scram::step(cx, Hash::Sha512, text, &login.state, &mut claimed).await?,
        (_, "OAUTHBEARER", Some(text)) => token::step(cx, text, &mut claimed).await?,
        _ => Verdict::Refused("the mechanism is unknown"),
    };

    let mechanism = if login.certificate.is_some() { "certificate" } else { shortened(&login.mechanism) };
    let (tenant, user, host) = (shortened(&claimed.tenant_name), shortened(&claimed.user_name), &login.client_host);
    let cause = match (verdict, &claimed.found) {
        (Verdict::Continue { message, state }, _) => {
            return Ok(LoginStep { message: message.into(), state, ..LoginStep::default() });
        }
        (Verdict::Refused(cause), _) => cause,
        (Verdict::Proved { .. }, None) => "there is no such user",
        (Verdict::Proved { .. }, Some((found, _))) if found.is_suspended => "the tenant is suspended",
        (Verdict::Proved { credential, message }, Some((found, found_user))) => {
            let session = Some(start_session(cx, found, found_user, credential).await?);
            audit!("login", ?tenant, ?user, ?mechanism, ?host);
            return Ok(LoginStep { message: message.into(), session, ..LoginStep::default() });
        }
    };
    audit!("login_refused", ?tenant, ?user, ?mechanism, ?host, cause);
    Ok(LoginStep { refusal: Some(REFUSAL.to_owned()), ..LoginStep::default() })
}

impl Claimed {
    /// `TENANT/USER`, or `USER` in the default tenant.
    async fn look_up(&mut self, cx: &Context<'_>, name: &str) -> Result<()> {
        let (tenant_name, user_name) = name.split_once('/').unwrap_or((DEFAULT_TENANT, name));
        self.look_up_in(cx, tenant_name, user_name).await
    }

    /// Two reads whether or not the tenant exists, so that the time taken does not tell.
    async fn look_up_in(&mut self, cx: &Context<'_>, tenant_name: &str, user_name: &str) -> Result<()> {
        (self.tenant_name, self.user_name) = (tenant_name.to_owned(), user_name.to_owned());
        let tenant = tenants::named(cx, tenant_name, 0).await?;
        let inside = cx.switch_to(tenant.clone().unwrap_or_else(Tenant::implicit));
        self.found = tenant.zip(inside.storage().get_recent(&users::key(user_name), 0).await?);
        Ok(())
    }

    fn verifiers(&self, now_ms: i64) -> impl Iterator<Item = &users::Verifier> {
        self.found.iter().flat_map(move |(_, user)| user.live_verifiers(now_ms))
    }

    fn wrong_password(&self) -> Verdict {
        Verdict::Refused(if self.found.is_some() { "the password is wrong" } else { "there is no such user" })
    }
}

/// RFC 4616.
async fn by_password(cx: &Context<'_>, message: &str, claimed: &mut Claimed) -> Result<Verdict> {
    let [acting_as, name, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
        return Ok(Verdict::Refused("the message is malformed"));
    };
    claimed.look_up(cx, name).await?;
    if !acting_as.is_empty() && acting_as != name {
        return Ok(Verdict::Refused("a user may not act as another"));
    }
    let now_ms = cx.now_ms();
    let Some(newest) = claimed.verifiers(now_ms).next() else {
        std::hint::black_box(Hash::Sha512.salt_password(password.as_bytes(), b"as slow as for a user", ITERATIONS));
        return Ok(claimed.wrong_password());
    };
    let salted_password = newest.hash().salt_password(password.as_bytes(), &newest.salt, newest.iterations);
    let mut same_hash = claimed.verifiers(now_ms).filter(|verifier| verifier.hash == newest.hash);
    Ok(match same_hash.find(|verifier| verifier.accepts_salted_password(&salted_password)) {
        Some(verifier) => {
            Verdict::Proved { credential: Credential::Password { verifier_id: verifier.id }, message: String::new() }
        }
        None => claimed.wrong_password(),
    })
}

async fn by_certificate(cx: &Context<'_>, certificate: &Certificate, claimed: &mut Claimed) -> Result<Verdict> {
    claimed.look_up(cx, &certificate.common_name).await?;
    Ok(if !cx.settings().front_secret.as_ref().is_some_and(|secret| secret.is(&certificate.front_secret)) {
        Verdict::Refused("the front does not have the function's front secret")
    } else if certificate.not_after_ms <= cx.now_ms() {
        Verdict::Refused("the certificate has expired")
    } else {
        Verdict::Proved {
            credential: Credential::Expiring { ends_ms: certificate.not_after_ms },
            message: String::new(),
        }
    })
}
