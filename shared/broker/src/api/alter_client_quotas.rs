//! AlterClientQuotas 0-1, for the entity type `tenant` and for operators only: an admin can't lift its own limits.

use wadi_envelope::Quotas;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::alter_client_quotas::{EntryData, EntryResult, OpData, Request, Response};

use super::admin::invalid_request;
use super::{Caller, admin};
use crate::access::audit::audit;
use crate::access::quotas::{self, ENTITY_TYPE};
use crate::access::tenants;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::concurrently;

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let principal = cx.principal(caller.envelope.grant)?;
    if !principal.is_operator {
        let (tenant, host) = (cx.tenant().name(), &caller.envelope.client_host);
        audit!("denied", ?tenant, user = ?principal.name, ?host, operation = "AlterClientQuotas");
        return Err(Error::kafka(ErrorCode::CLUSTER_AUTHORIZATION_FAILED, "Only the operator sets a tenant's quotas."));
    }
    admin::check_resource_count(request.entries.len())?;
    let work = request.entries.iter().map(|entry| async move {
        let (error_code, error_message) = admin::verdict(alter(cx, entry, request.validate_only).await);
        EntryResult { error_code, error_message, entity: entry.entity.clone() }
    });
    Ok(Response { entries: concurrently(work.collect()).await, ..Response::default() })
}

async fn alter(cx: &Context<'_>, entry: &EntryData, validate_only: bool) -> Result<()> {
    let name = match &entry.entity[..] {
        [only] if only.entity_type == ENTITY_TYPE => only.entity_name.as_deref(),
        _ => None,
    };
    let name = name.ok_or_else(|| invalid_request("Quotas are set on one named entity of the type `tenant`."))?;
    apply(&entry.ops, &mut Quotas::default())?;
    if validate_only {
        return tenants::named(cx, name, 0).await?.map(drop).ok_or_else(|| tenants::missing(name));
    }
    tenants::change(cx, name, |tenant| drop(apply(&entry.ops, &mut tenant.quotas))).await.map(drop)
}

fn apply(operations: &[OpData], quotas: &mut Quotas) -> Result<()> {
    let mut limits = quotas::by_key(quotas);
    let keys = limits.each_ref().map(|(key, _)| *key).join(", ");
    for OpData { key, value, remove } in operations {
        let Some((_, limit)) = limits.iter_mut().find(|(known, _)| known == key) else {
            return Err(invalid_request(format!("A tenant has no quota {key:?}; it has {keys}.")));
        };
        if !remove && (*value < 1.0 || value.fract() != 0.0) {
            return Err(invalid_request(format!("The quota {key} must be a whole number above 0.")));
        }
        **limit = (!remove).then_some(*value as u64);
    }
    Ok(())
}
