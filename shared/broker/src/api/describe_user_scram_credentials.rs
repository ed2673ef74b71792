//! DescribeUserScramCredentials 0. A user without a password is not listed.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::describe_user_scram_credentials::{
    CredentialInfo, DescribeUserScramCredentialsResult as UserResult, Request, Response,
};

use super::{Caller, admin};
use crate::access::users::{self, Hash, User};
use crate::context::Context;
use crate::error::Result;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let asked = request.users.as_deref().unwrap_or_default();
    admin::check_resource_count(asked.len())?;
    if asked.is_empty() {
        let results = users::list(cx).await?.iter().filter_map(|user| describe(user, cx.now_ms())).collect();
        return Ok(Response { results, ..Response::default() });
    }
    let asked = admin::distinct(asked, |user| &user.name);
    let keys: Vec<_> = asked.iter().map(|(user, _)| users::key(&user.name)).collect();
    let results = asked.iter().zip(cx.storage().get_many::<User>(&keys).await?).map(|((user, repeated), found)| {
        let failed = |error_code, message: &str| UserResult {
            user: user.name.clone(),
            error_code,
            error_message: Some(message.to_owned()),
            credential_infos: Vec::new(),
        };
        match found.and_then(|found| describe(&found.value, cx.now_ms())) {
            _ if *repeated => failed(ErrorCode::DUPLICATE_RESOURCE, "The user is named more than once."),
            Some(result) => result,
            None => failed(ErrorCode::RESOURCE_NOT_FOUND, "There is no such user, or it has no password."),
        }
    });
    Ok(Response { results: results.collect(), ..Response::default() })
}

fn describe(user: &User, now_ms: i64) -> Option<UserResult> {
    let info = |hash: Hash| {
        let verifier = user.live_verifiers(now_ms).find(|verifier| verifier.hash() == hash)?;
        Some(CredentialInfo { mechanism: hash as i8, iterations: verifier.iterations as i32 })
    };
    let credential_infos: Vec<_> = Hash::ALL.into_iter().filter_map(info).collect();
    (!credential_infos.is_empty()).then(|| UserResult {
        user: user.name.clone(),
        credential_infos,
        ..Default::default()
    })
}
