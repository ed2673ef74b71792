//! Kafka's ACLs, as they are stored, listed and changed.

mod permits;

use std::collections::BTreeSet;
use std::net::IpAddr;

use prost::Message;
use wadi_protocol::ErrorCode;

pub use self::permits::Permits;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Change, ItemKey};

/// A tenant's ACLs are one item, so that a check costs one read: some 4,000 of the usual length.
const ACLS_BYTES_MAX: usize = 320 * 1024;
/// How long the paths that carry records and heartbeats may go on using a permission that has been taken away.
pub const ACLS_AGE_MS_MAX: i64 = 5_000;

pub const CLUSTER_NAME: &str = "kafka-cluster";
const WILDCARD: &str = "*";

// Kafka's codes. In a filter, 1 stands for any value.
const ANY: i32 = 1;
const MATCH: i32 = 2;
const LITERAL: i32 = 3;
const PREFIXED: i32 = 4;
const DENY: i32 = 2;
const ALLOW: i32 = 3;
const ALL_OPERATIONS: i32 = 2;
const RESOURCE_TYPES: std::ops::RangeInclusive<i32> = 2..=7;
const OPERATIONS: std::ops::RangeInclusive<i32> = 2..=14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

impl Resource {
    pub fn refusal(self) -> ErrorCode {
        match self {
            Self::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Self::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Self::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Self::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

impl Operation {
    const fn bit(self) -> i32 {
        1 << self as i32
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Acl {
    #[prost(int32, tag = "1")]
    pub resource_type: i32,
    #[prost(string, tag = "2")]
    pub resource_name: String,
    #[prost(int32, tag = "3")]
    pub pattern_type: i32,
    #[prost(string, tag = "4")]
    pub principal: String,
    #[prost(string, tag = "5")]
    pub host: String,
    #[prost(int32, tag = "6")]
    pub operation: i32,
    #[prost(int32, tag = "7")]
    pub permission_type: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Acls {
    /// In order, without repeats.
    #[prost(message, repeated, tag = "1")]
    acls: Vec<Acl>,
}

fn key() -> ItemKey {
    ItemKey::new("cluster", "acls")
}

fn require(rules: &[(bool, &str)]) -> Result<()> {
    let broken = rules.iter().find(|(holds, _)| !holds);
    broken.map_or(Ok(()), |(_, message)| Err(Error::kafka(ErrorCode::INVALID_REQUEST, *message)))
}

impl Acl {
    /// For every user and host. A `pattern` that ends in `*` is a prefix.
    pub fn for_all(allows: bool, operation: Operation, resource: Resource, pattern: &str) -> Self {
        let prefix = pattern.strip_suffix(WILDCARD).filter(|prefix| !prefix.is_empty());
        Self {
            resource_type: resource as i32,
            resource_name: prefix.unwrap_or(pattern).to_owned(),
            pattern_type: if prefix.is_some() { PREFIXED } else { LITERAL },
            principal: format!("User:{WILDCARD}"),
            host: WILDCARD.to_owned(),
            operation: operation as i32,
            permission_type: if allows { ALLOW } else { DENY },
        }
    }

    pub fn check(&self) -> Result<()> {
        let is_cluster = self.resource_type == Resource::Cluster as i32;
        require(&[
            (RESOURCE_TYPES.contains(&self.resource_type), "The resource type is not one that an ACL can have."),
            (!self.resource_name.is_empty(), "The resource name is empty."),
            (!is_cluster || self.resource_name == CLUSTER_NAME, "The only name of the cluster is kafka-cluster."),
            ([LITERAL, PREFIXED].contains(&self.pattern_type), "The pattern type must be literal or prefixed."),
            (self.principal.contains(':'), "Write the principal as User:NAME, without the tenant."),
            (OPERATIONS.contains(&self.operation), "The operation is not one that an ACL can have."),
            ([DENY, ALLOW].contains(&self.permission_type), "The permission must be allow or deny."),
        ])
    }

    fn applies_to(&self, user: &str, host: &str) -> bool {
        let same_address = || self.host.parse::<IpAddr>().is_ok_and(|own| host.parse() == Ok(own.to_canonical()));
        self.principal.strip_prefix("User:").is_some_and(|name| name == user || name == WILDCARD)
            && (self.host == WILDCARD || same_address())
    }
}

/// `None` is any text.
pub struct Filter<'a> {
    pub resource_type: i32,
    pub resource_name: Option<&'a str>,
    pub pattern_type: i32,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: i32,
    pub permission_type: i32,
}

impl Filter<'_> {
    pub fn check(&self) -> Result<()> {
        require(&[
            ((ANY..=*RESOURCE_TYPES.end()).contains(&self.resource_type), "The filter's resource type is unknown."),
            ((ANY..=PREFIXED).contains(&self.pattern_type), "The filter's pattern type is unknown."),
            ((ANY..=*OPERATIONS.end()).contains(&self.operation), "The filter's operation is unknown."),
            ((ANY..=ALLOW).contains(&self.permission_type), "The filter's permission is unknown."),
        ])
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let same = |wanted: i32, own: i32| wanted == ANY || wanted == own;
        let same_text = |wanted: Option<&str>, own: &str| wanted.is_none_or(|wanted| wanted == own);
        let resource_matches = match (self.pattern_type, self.resource_name) {
            (MATCH, None) => true,
            (MATCH, Some(name)) if acl.pattern_type == PREFIXED => name.starts_with(&acl.resource_name),
            (MATCH, Some(name)) => acl.resource_name == name || acl.resource_name == WILDCARD,
            (pattern_type, name) => same(pattern_type, acl.pattern_type) && same_text(name, &acl.resource_name),
        };
        resource_matches
            && same(self.resource_type, acl.resource_type)
            && same_text(self.principal, &acl.principal)
            && same_text(self.host, &acl.host)
            && same(self.operation, acl.operation)
            && same(self.permission_type, acl.permission_type)
    }
}

/// In order of resource.
pub async fn list(cx: &Context<'_>) -> Result<Vec<Acl>> {
    read(cx, 0).await
}

/// For the frequent requests: a recent read may let a caller in, and only a fresh one shuts it out. `judge` is told
/// whether its verdict is final.
pub async fn consult<T>(
    cx: &Context<'_>,
    judge: impl Fn(Vec<Acl>, bool) -> T,
    lets_in: impl FnOnce(&T) -> bool,
) -> Result<T> {
    let recent = read(cx, ACLS_AGE_MS_MAX).await?;
    let verdict = judge(recent, false);
    if lets_in(&verdict) {
        return Ok(verdict);
    }
    let fresh = list(cx).await?;
    Ok(judge(fresh, true))
}

async fn read(cx: &Context<'_>, age_ms_max: i64) -> Result<Vec<Acl>> {
    Ok(cx.storage().get_recent::<Acls>(&key(), age_ms_max).await?.unwrap_or_default().acls)
}

/// `edit` may run several times.
pub async fn change<R>(cx: &Context<'_>, mut edit: impl FnMut(&mut BTreeSet<Acl>) -> R) -> Result<R> {
    let decide = |stored: Option<Acls>| {
        let before = stored.unwrap_or_default();
        let mut acls: BTreeSet<Acl> = before.acls.iter().cloned().collect();
        let result = edit(&mut acls);
        let after = Acls { acls: acls.into_iter().collect() };
        if after.encoded_len() > ACLS_BYTES_MAX {
            let message = format!("A tenant's ACLs may take {ACLS_BYTES_MAX} bytes: use prefixed patterns.");
            return Err(Error::kafka(ErrorCode::POLICY_VIOLATION, message));
        }
        Ok((if after == before { Change::Keep } else { Change::Put(after) }, result))
    };
    cx.storage().update(&key(), decide).await
}
