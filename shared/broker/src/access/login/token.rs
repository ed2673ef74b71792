//! OAUTHBEARER (RFC 7628), with JSON Web Tokens checked against a configured key set.

use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, JwkSet, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::Value;
use wadi_protocol::ErrorCode;

use super::{Claimed, Verdict};
use crate::access::grants::Credential;
use crate::context::Context;
use crate::error::{Error, Result};

/// An issuer's clock may be this far ahead of ours.
const NOT_BEFORE_LEEWAY_MS: i64 = 30_000;

/// Which tokens are believed. A token's `sub` claim names the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenRules {
    keys: Vec<Jwk>,
    issuer: String,
    audience: String,
    tenant_claim: String,
}

impl TokenRules {
    /// `key_set` is the JSON of a JWK set.
    pub fn new(key_set: &str, issuer: &str, audience: &str, tenant_claim: &str) -> Result<Self> {
        let refusal = |cause: String| Error::kafka(ErrorCode::INVALID_CONFIG, format!("the OAuth key set {cause}"));
        // Serde's own message could quote a secret that was given by mistake.
        let JwkSet { mut keys } = serde_json::from_str(key_set).map_err(|cause| {
            refusal(format!("is not a JWK set (line {}): give the JSON at your issuer's jwks_uri", cause.line()))
        })?;
        if keys.iter().any(|key| matches!(key.algorithm, AlgorithmParameters::OctetKey(_))) {
            return Err(refusal("holds a shared secret: give only public RSA, EC or Ed25519 keys".to_owned()));
        }
        let signs = |key: &Jwk| key.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
        keys.retain(|key| signs(key) && DecodingKey::from_jwk(key).is_ok());
        if keys.is_empty() {
            return Err(refusal("has no public signing key: give RSA, EC or Ed25519 keys".to_owned()));
        }
        Ok(Self {
            keys,
            issuer: issuer.to_owned(),
            audience: audience.to_owned(),
            tenant_claim: tenant_claim.to_owned(),
        })
    }

    /// The token's claims, if one of the keys signed it, for this audience. Times are left to the caller's clock.
    fn verify(&self, token: &str) -> Option<Value> {
        let header = jsonwebtoken::decode_header(token).ok()?;
        let mut validation = Validation::new(header.alg);
        (validation.validate_exp, validation.validate_nbf) = (false, false);
        validation.set_required_spec_claims(&["iss", "aud"]);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.audience]);
        self.keys.iter().filter(|key| header.kid.is_none() || key.common.key_id == header.kid).find_map(|jwk| {
            let key = DecodingKey::from_jwk(jwk).ok().filter(|key| key.family().algorithms().contains(&header.alg))?;
            jsonwebtoken::decode(token, &key, &validation).ok().map(|data| data.claims)
        })
    }
}

/// Whom the client wants to act as, if it says, and its token.
fn parse(message: &str) -> Option<(Option<&str>, &str)> {
    let mut pairs = message.split('\x01');
    let acting_as = pairs.next()?.strip_prefix(['n', 'y'])?.strip_prefix(',')?.strip_suffix(',')?;
    let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| (acting_as.strip_prefix("a="), token.trim()))
}

pub async fn step(cx: &Context<'_>, message: &str, claimed: &mut Claimed) -> Result<Verdict> {
    let Some(rules) = &cx.settings().tokens else { return Ok(Verdict::Refused("no OAuth key set is configured")) };
    let Some((acting_as, token)) = parse(message) else { return Ok(Verdict::Refused("the message is malformed")) };
    let Some(claims) = rules.verify(token) else {
        return Ok(Verdict::Refused("the token's signature, issuer or audience is wrong"));
    };
    let time_ms = |claim: &str| claims[claim].as_f64().map(|seconds| (seconds * 1000.0) as i64);
    let (Some(tenant), Some(user), Some(ends_ms)) =
        (claims[&rules.tenant_claim].as_str(), claims["sub"].as_str(), time_ms("exp"))
    else {
        return Ok(Verdict::Refused("the token lacks its tenant, its subject or its expiry"));
    };
    claimed.look_up_in(cx, tenant, user).await?;
    let now_ms = cx.now_ms();
    Ok(if ends_ms <= now_ms || time_ms("nbf").is_some_and(|starts_ms| starts_ms > now_ms + NOT_BEFORE_LEEWAY_MS) {
        Verdict::Refused("the token has expired, or is not valid yet")
    } else if acting_as.is_some_and(|name| name != user && name != format!("{tenant}/{user}")) {
        Verdict::Refused("a user may not act as another")
    } else {
        Verdict::Proved { credential: Credential::Expiring { ends_ms }, message: String::new() }
    })
}
