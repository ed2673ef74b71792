use std::time::Duration;

use wadi_protocol::ErrorCode;

use super::Operator;
use crate::Secret;
use crate::access::audit::audit;
use crate::access::users::{self, User};
use crate::error::{Error, Result};
use crate::storage::Change;

const PASSWORD_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// May do what ACLs allow.
    User,
    /// May do anything inside its tenant.
    Admin,
    /// An admin of the default tenant who may also see and set every tenant's quotas.
    Operator,
}

#[derive(Clone, Debug)]
pub struct NewUser<'a> {
    pub tenant: &'a str,
    pub name: &'a str,
    pub role: Role,
    /// Without one, the user logs in by token or certificate.
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    pub name: String,
    pub role: Role,
    pub has_password: bool,
    /// Until when, in Unix time, the password before this one still works.
    pub overlap_ends_ms: Option<i64>,
}

impl Operator<'_> {
    pub async fn create_user(self, new: NewUser<'_>) -> Result<()> {
        let NewUser { tenant, name, role, password } = new;
        users::check_name(name)?;
        let cx = self.inside(tenant).await?;
        if role == Role::Operator && !cx.tenant().is_default() {
            return Err(Error::kafka(
                ErrorCode::INVALID_REQUEST,
                "an operator is of the default tenant: leave out --tenant",
            ));
        }
        let mut user = User { is_operator: role == Role::Operator, ..User::new(&cx, name, role != Role::User) };
        if let Some(password) = &password {
            user.set_password(&cx, checked(password)?, 0);
        }
        if cx.storage().save(&users::key(name), &user, None).await?.is_none() {
            let message =
                format!("the tenant {tenant:?} has a user {name:?} already: `wadi user rotate` sets a password");
            return Err(Error::kafka(ErrorCode::DUPLICATE_RESOURCE, message));
        }
        audit!("user_created", ?tenant, user = ?name, ?role);
        Ok(())
    }

    pub async fn users(self, tenant: &str) -> Result<Vec<UserInfo>> {
        let cx = self.inside(tenant).await?;
        let info = |user: User| UserInfo {
            role: match (user.is_operator, user.is_admin) {
                (true, _) => Role::Operator,
                (_, true) => Role::Admin,
                _ => Role::User,
            },
            has_password: user.live_verifiers(cx.now_ms()).next().is_some(),
            overlap_ends_ms: user.live_verifiers(cx.now_ms()).filter_map(|verifier| verifier.expires_ms).max(),
            name: user.name.clone(),
        };
        Ok(users::list(&cx).await?.into_iter().map(info).collect())
    }

    /// The old password, and the connections that used it, go on working for `overlap`.
    pub async fn rotate_password(self, tenant: &str, name: &str, password: &Secret, overlap: Duration) -> Result<()> {
        let (cx, password) = (self.inside(tenant).await?, checked(password)?);
        let overlap_ms = i64::try_from(overlap.as_millis()).unwrap_or(i64::MAX);
        let rotate = |user: Option<User>| {
            let mut user = user.ok_or_else(|| missing(tenant, name))?;
            user.set_password(&cx, password, overlap_ms);
            Ok((Change::Put(user), ()))
        };
        cx.storage().update(&users::key(name), rotate).await?;
        audit!("password_rotated", ?tenant, user = ?name, overlap_ms);
        Ok(())
    }

    pub async fn delete_user(self, tenant: &str, name: &str) -> Result<()> {
        let cx = self.inside(tenant).await?;
        let delete = |user: Option<User>| user.map(|_| (Change::Delete, ())).ok_or_else(|| missing(tenant, name));
        cx.storage().update(&users::key(name), delete).await?;
        audit!("user_deleted", ?tenant, user = ?name);
        Ok(())
    }
}

fn missing(tenant: &str, name: &str) -> Error {
    let message = format!("the tenant {tenant:?} has no user {name:?}: `wadi user list` shows them");
    Error::kafka(ErrorCode::RESOURCE_NOT_FOUND, message)
}

fn checked(password: &Secret) -> Result<&[u8]> {
    let bytes = password.bytes();
    if (1..=PASSWORD_BYTES_MAX).contains(&bytes.len()) && !bytes.contains(&0) {
        return Ok(bytes);
    }
    let message = format!("a password has 1 to {PASSWORD_BYTES_MAX} bytes, and no zero byte");
    Err(Error::kafka(ErrorCode::UNACCEPTABLE_CREDENTIAL, message))
}
