//! What the ACLs permit one caller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{ALL_OPERATIONS, ALLOW, Acl, CLUSTER_NAME, DENY, Operation, PREFIXED, Resource, WILDCARD, consult, list};
use crate::access::Principal;
use crate::access::audit::{audit, shortened};
use crate::context::Context;
use crate::error::{Error, Result};

/// A request may name 250,000 things, and must not leave as many events.
const AUDITED_DENIALS_MAX: usize = 10;

/// Operations, as bits.
#[derive(Clone, Copy, Default)]
struct Verdicts {
    allowed: i32,
    denied: i32,
}

/// The ACLs of one resource type that apply to one caller.
#[derive(Default)]
struct Patterns {
    literal: BTreeMap<String, Verdicts>,
    prefixed: BTreeMap<String, Verdicts>,
    prefix_lengths: BTreeSet<usize>,
}

/// What one user, at one address, may do. Nothing is allowed unless an ACL says so, and a denial beats any allowance.
pub struct Permits<'a> {
    pub principal: &'a Principal,
    tenant: &'a str,
    host: &'a str,
    patterns: BTreeMap<i32, Patterns>,
    denials: AtomicUsize,
}

impl<'a> Permits<'a> {
    /// Reads nothing for an admin.
    pub async fn load(cx: &'a Context<'_>, grant: u32, host: &'a str) -> Result<Self> {
        let principal = cx.principal(grant)?;
        let acls = if principal.is_admin { Vec::new() } else { list(cx).await? };
        Ok(Self::new(cx, principal, host, &acls))
    }

    /// [`Self::load`], from a recent read if that permits enough.
    pub async fn load_recent(
        cx: &'a Context<'_>,
        grant: u32,
        host: &'a str,
        are_enough: impl FnOnce(&Self) -> bool,
    ) -> Result<Self> {
        let principal = cx.principal(grant)?;
        if principal.is_admin {
            return Ok(Self::new(cx, principal, host, &[]));
        }
        consult(cx, |acls, _| Self::new(cx, principal, host, &acls), are_enough).await
    }

    pub fn new(cx: &'a Context<'_>, principal: &'a Principal, host: &'a str, acls: &[Acl]) -> Self {
        let mut patterns = BTreeMap::<i32, Patterns>::new();
        // The tenant's ACLs can only take from what a token's scope allows.
        let scope = principal.token.as_ref().map(|scope| scope.acls());
        let acls = acls.iter().filter(|acl| scope.is_none() || acl.permission_type == DENY);
        for acl in acls.chain(scope.iter().flatten()).filter(|acl| acl.applies_to(&principal.name, host)) {
            let of_type = patterns.entry(acl.resource_type).or_default();
            let by_name = if acl.pattern_type == PREFIXED {
                of_type.prefix_lengths.insert(acl.resource_name.len());
                &mut of_type.prefixed
            } else {
                &mut of_type.literal
            };
            let verdicts = by_name.entry(acl.resource_name.clone()).or_default();
            let bits = if acl.operation == ALL_OPERATIONS { i32::MAX } else { 1 << acl.operation };
            *(if acl.permission_type == ALLOW { &mut verdicts.allowed } else { &mut verdicts.denied }) |= bits;
        }
        Self { principal, tenant: cx.tenant().name(), host, patterns, denials: AtomicUsize::new(0) }
    }

    /// A bit for each operation that is permitted, as in Kafka's `authorized_operations`.
    pub fn operations(&self, resource: Resource, name: &str) -> i32 {
        use Operation::{Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
        if self.principal.is_admin {
            return i32::MAX;
        }
        let Some(patterns) = self.patterns.get(&(resource as i32)) else { return 0 };
        let prefixes = patterns.prefix_lengths.range(..=name.len()).filter_map(|length| name.get(..*length));
        let prefixed = prefixes.filter_map(|prefix| patterns.prefixed.get(prefix));
        let matching = [name, WILDCARD].into_iter().filter_map(|name| patterns.literal.get(name)).chain(prefixed);
        let (mut allowed, denied) =
            matching.fold((0, 0), |(allowed, denied), it| (allowed | it.allowed, denied | it.denied));
        if allowed & (Read.bit() | Write.bit() | Delete.bit() | Alter.bit()) != 0 {
            allowed |= Describe.bit();
        }
        if allowed & AlterConfigs.bit() != 0 {
            allowed |= DescribeConfigs.bit();
        }
        allowed & !denied
    }

    /// For leaving things out of a listing, which is no denial.
    pub fn allow(&self, operation: Operation, resource: Resource, name: &str) -> bool {
        self.operations(resource, name) & operation.bit() != 0
    }

    pub fn allow_on_cluster(&self, operation: Operation) -> bool {
        self.allow(operation, Resource::Cluster, CLUSTER_NAME)
    }

    pub fn allow_creating(&self, topic: &str) -> bool {
        self.allow_on_cluster(Operation::Create) || self.allow(Operation::Create, Resource::Topic, topic)
    }

    pub fn allow_writing_to_some_topic(&self) -> bool {
        let patterns = self.patterns.get(&(Resource::Topic as i32));
        let mut names = patterns.into_iter().flat_map(|it| it.literal.keys().chain(it.prefixed.keys()));
        // The zero byte stands for a longer name under a prefix, which no literal ACL can deny.
        let is_writable = |name: &str| self.allow(Operation::Write, Resource::Topic, name);
        names.any(|name| is_writable(name) || is_writable(&format!("{name}\0")))
    }

    pub fn require(&self, operation: Operation, resource: Resource, name: &str) -> Result<()> {
        if self.allow(operation, resource, name) { Ok(()) } else { Err(self.deny(operation, resource, name)) }
    }

    /// Leaves an audit event, and gives the client's error.
    pub fn deny(&self, operation: Operation, resource: Resource, name: &str) -> Error {
        let (tenant, user, host) = (self.tenant, &self.principal.name, self.host);
        if self.denials.fetch_add(1, Ordering::Relaxed) < AUDITED_DENIALS_MAX {
            audit!("denied", ?tenant, ?user, ?host, ?operation, ?resource, name = ?shortened(name));
        }
        Error::kafka(resource.refusal(), format!("No ACL allows this user the operation {operation:?} here."))
    }
}
