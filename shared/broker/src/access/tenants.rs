//! The list of tenants: one small item each, and nothing else until a tenant is used.

use wadi_envelope::Quotas;
use wadi_protocol::ErrorCode;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Change, ItemKey};

/// Always exists. It has an item only once the operator has changed it.
pub const DEFAULT_TENANT: &str = "default";
const NAME_BYTES_MAX: usize = 63;
const TENANTS_PARTITION: &str = "tenants";

#[derive(Clone, PartialEq, prost::Message)]
pub struct Tenant {
    /// What its keys and objects start with: its name, and but for the default tenant a dot and a random number. So
    /// nothing of a deleted tenant, not even a late write or a cache, passes to a new one of the same name.
    #[prost(string, tag = "1")]
    pub scope: String,
    #[prost(bool, tag = "2")]
    pub is_suspended: bool,
    #[prost(message, required, tag = "3")]
    pub quotas: Quotas,
    /// Encrypts its objects, in place of the bucket's own key.
    #[prost(string, optional, tag = "4")]
    pub kms_key: Option<String>,
}

impl Tenant {
    pub fn implicit() -> Self {
        Self { scope: DEFAULT_TENANT.to_owned(), ..Self::default() }
    }

    pub fn name(&self) -> &str {
        name_of(&self.scope)
    }

    pub fn is_default(&self) -> bool {
        self.scope == DEFAULT_TENANT
    }
}

pub fn name_of(scope: &str) -> &str {
    scope.split_once('.').map_or(scope, |(name, _)| name)
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_');
    if is_plain && name.len() <= NAME_BYTES_MAX && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Ok(());
    }
    let rule =
        format!("use 1 to {NAME_BYTES_MAX} ASCII letters, digits, '-' and '_', and start with a letter or digit");
    Err(Error::kafka(ErrorCode::INVALID_REQUEST, format!("{name:?} is not a tenant name: {rule}")))
}

pub fn key(name: &str) -> ItemKey {
    ItemKey::new(TENANTS_PARTITION, name)
}

fn or_implicit(name: &str, stored: Option<Tenant>) -> Option<Tenant> {
    stored.or_else(|| (name == DEFAULT_TENANT).then(Tenant::implicit))
}

pub fn missing(name: &str) -> Error {
    Error::kafka(ErrorCode::RESOURCE_NOT_FOUND, format!("there is no tenant {name:?}: `wadi tenant list` shows them"))
}

/// As it was at most `age_ms_max` ago.
pub async fn named(cx: &Context<'_>, name: &str, age_ms_max: i64) -> Result<Option<Tenant>> {
    if check_name(name).is_err() {
        return Ok(None);
    }
    Ok(or_implicit(name, cx.global_lists().get_recent(&key(name), age_ms_max).await?))
}

/// `None` if it has been deleted, which is never concluded from a cache.
pub async fn of_scope(cx: &Context<'_>, scope: &str, age_ms_max: i64) -> Result<Option<Tenant>> {
    for age_ms_max in [age_ms_max, 0] {
        if let Some(tenant) = named(cx, name_of(scope), age_ms_max).await?.filter(|tenant| tenant.scope == scope) {
            return Ok(Some(tenant));
        }
    }
    Ok(None)
}

/// By name.
pub async fn list(cx: &Context<'_>) -> Result<Vec<Tenant>> {
    let stored = cx.global_lists().scan_all::<Tenant>(TENANTS_PARTITION).await?;
    let mut tenants: Vec<Tenant> = stored.into_iter().map(|(_, item)| item.value).collect();
    if let Err(position) = tenants.binary_search_by(|tenant| tenant.name().cmp(DEFAULT_TENANT)) {
        tenants.insert(position, Tenant::implicit());
    }
    Ok(tenants)
}

pub async fn create(cx: &Context<'_>, name: &str, quotas: Quotas, kms_key: Option<String>) -> Result<Tenant> {
    check_name(name)?;
    let scope = format!("{name}.{:016x}", cx.random());
    let tenant = Tenant { scope, is_suspended: false, quotas, kms_key };
    if name == DEFAULT_TENANT || cx.global_lists().save(&key(name), &tenant, None).await?.is_none() {
        return Err(Error::kafka(ErrorCode::DUPLICATE_RESOURCE, format!("the tenant {name:?} exists already")));
    }
    Ok(tenant)
}

pub async fn change(cx: &Context<'_>, name: &str, mut change: impl FnMut(&mut Tenant)) -> Result<Tenant> {
    check_name(name)?;
    let decide = |stored| {
        let mut tenant = or_implicit(name, stored).ok_or_else(|| missing(name))?;
        change(&mut tenant);
        Ok((Change::Put(tenant.clone()), tenant))
    };
    cx.global_lists().update(&key(name), decide).await
}
