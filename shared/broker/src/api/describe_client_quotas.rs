//! DescribeClientQuotas 0-1. Quotas belong to the entity type `tenant`; Kafka's own types have none.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::describe_client_quotas::{
    ComponentData, EntityData, EntryData, Request, Response, ValueData,
};

use super::Caller;
use super::admin::invalid_request;
use crate::access::quotas::{self, ENTITY_TYPE};
use crate::access::{Tenant, tenants};
use crate::context::Context;
use crate::error::{Error, Result};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY_NAME: i8 = 2;

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    request.components.iter().try_for_each(check)?;
    let visible = if cx.principal(caller.envelope.grant)?.is_operator {
        tenants::list(cx).await?
    } else {
        tenants::of_scope(cx, &cx.tenant().scope, 0).await?.into_iter().collect()
    };
    let matches = |tenant: &Tenant| {
        let names = |it: &ComponentData| it.match_type == ANY_NAME || it._match.as_deref() == Some(tenant.name());
        let is_for = |it: &ComponentData| it.entity_type == ENTITY_TYPE && it.match_type != DEFAULT && names(it);
        request.components.iter().all(is_for) && !(request.strict && request.components.is_empty())
    };
    let entries = visible.into_iter().filter(matches).map(entry).filter(|entry| !entry.values.is_empty());
    Ok(Response { entries: Some(entries.collect()), ..Response::default() })
}

fn check(component: &ComponentData) -> Result<()> {
    if ![ENTITY_TYPE, "user", "client-id", "ip"].contains(&component.entity_type.as_str()) {
        return Err(Error::kafka(
            ErrorCode::UNSUPPORTED_VERSION,
            "The entity type is unknown; quotas are on `tenant`.",
        ));
    }
    match (component.match_type, &component._match) {
        (EXACT, Some(_)) | (DEFAULT | ANY_NAME, None) => Ok(()),
        _ => Err(invalid_request("Give a name with an exact match, and only with that.")),
    }
}

fn entry(mut tenant: Tenant) -> EntryData {
    let entity = vec![EntityData { entity_type: ENTITY_TYPE.to_owned(), entity_name: Some(tenant.name().to_owned()) }];
    let value =
        |(key, limit): (&str, &mut Option<u64>)| Some(ValueData { key: key.to_owned(), value: (*limit)? as f64 });
    EntryData { entity, values: quotas::by_key(&mut tenant.quotas).into_iter().filter_map(value).collect() }
}
