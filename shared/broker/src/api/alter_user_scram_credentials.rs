//! AlterUserScramCredentials 0. As in Kafka, a first credential makes the user and deleting the last removes it.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsResult, Request, Response, ScramCredentialUpsertion,
};

use super::{Caller, admin};
use crate::access::users::{self, Hash, User, Verifier};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Change, concurrently};

/// Kafka's bounds.
const ITERATIONS: std::ops::RangeInclusive<i32> = 4096..=16_384;
const SALT_BYTES_MAX: usize = 1024;

struct Alteration<'a> {
    name: &'a String,
    mechanism: i8,
    /// `None` deletes.
    upsertion: Option<&'a ScramCredentialUpsertion>,
}

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    let all = deletions.chain(request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it))));
    let all: Vec<_> = all.map(|(name, mechanism, upsertion)| Alteration { name, mechanism, upsertion }).collect();
    admin::check_resource_count(all.len())?;
    let by_operator = cx.principal(caller.envelope.grant)?.is_operator;
    let work =
        admin::distinct(&all, |alteration| alteration.name).into_iter().map(|(alteration, repeated)| async move {
            let outcome = match repeated {
                true => Err(Error::kafka(ErrorCode::DUPLICATE_RESOURCE, "A request may alter a user only once.")),
                false => alter(cx, alteration, by_operator).await,
            };
            let (error_code, error_message) = admin::verdict(outcome);
            AlterUserScramCredentialsResult { user: alteration.name.clone(), error_code, error_message }
        });
    Ok(Response { results: concurrently(work.collect()).await, ..Response::default() })
}

async fn alter(cx: &Context<'_>, alteration: &Alteration<'_>, by_operator: bool) -> Result<()> {
    users::check_name(alteration.name)?;
    let unknown = |_| Error::kafka(ErrorCode::UNSUPPORTED_SASL_MECHANISM, "The SCRAM mechanism is unknown.");
    let hash = Hash::try_from(i32::from(alteration.mechanism)).map_err(unknown)?;
    let verifier = alteration.upsertion.map(|upsertion| verifier(cx, hash, upsertion)).transpose()?;
    let decide = |user: Option<User>| {
        let mut user = user.unwrap_or_else(|| User::new(cx, alteration.name, false));
        if user.is_operator && !by_operator {
            return Err(Error::kafka(
                ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
                "Only an operator may alter an operator.",
            ));
        }
        let removed =
            user.verifiers.extract_if(.., |old| old.hash() == hash || (verifier.is_some() && old.is_paired)).count();
        match &verifier {
            Some(verifier) => user.verifiers.insert(0, verifier.clone()),
            None if removed == 0 => {
                return Err(Error::kafka(ErrorCode::RESOURCE_NOT_FOUND, "There is no such credential."));
            }
            None => {}
        }
        Ok((if user.verifiers.is_empty() { Change::Delete } else { Change::Put(user) }, ()))
    };
    cx.storage().update(&users::key(alteration.name), decide).await
}

fn verifier(cx: &Context<'_>, hash: Hash, upsertion: &ScramCredentialUpsertion) -> Result<Verifier> {
    let ScramCredentialUpsertion { iterations, salt, salted_password, .. } = upsertion;
    let unacceptable = |message: String| Err(Error::kafka(ErrorCode::UNACCEPTABLE_CREDENTIAL, message));
    if !ITERATIONS.contains(iterations) {
        return unacceptable(format!("The iterations must be from {} to {}.", ITERATIONS.start(), ITERATIONS.end()));
    }
    if !(1..=SALT_BYTES_MAX).contains(&salt.len()) || salted_password.len() != hash.digest(b"").len() {
        return unacceptable(format!(
            "Give a salt of 1 to {SALT_BYTES_MAX} bytes, and a salted password of the hash's size."
        ));
    }
    Ok(Verifier::new(cx.random(), hash, salt.to_vec(), iterations.unsigned_abs(), salted_password))
}
