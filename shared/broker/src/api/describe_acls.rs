//! DescribeAcls 0-3.

use wadi_protocol::messages::describe_acls::{AclDescription, DescribeAclsResource, Request, Response};

use super::Caller;
use crate::access::acls::{self, Acl, Filter};
use crate::context::Context;
use crate::error::Result;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let filter = Filter {
        resource_type: request.resource_type_filter.into(),
        resource_name: request.resource_name_filter.as_deref(),
        pattern_type: request.pattern_type_filter.into(),
        principal: request.principal_filter.as_deref(),
        host: request.host_filter.as_deref(),
        operation: request.operation.into(),
        permission_type: request.permission_type.into(),
    };
    filter.check()?;
    let mut matching = acls::list(cx).await?;
    matching.retain(|acl| filter.matches(acl));
    let same_resource = |one: &Acl, other: &Acl| {
        (one.resource_type, &one.resource_name, one.pattern_type)
            == (other.resource_type, &other.resource_name, other.pattern_type)
    };
    let description = |acl: &Acl| AclDescription {
        principal: acl.principal.clone(),
        host: acl.host.clone(),
        operation: acl.operation as i8,
        permission_type: acl.permission_type as i8,
    };
    let resources = matching.chunk_by(same_resource).map(|acls| DescribeAclsResource {
        resource_type: acls[0].resource_type as i8,
        resource_name: acls[0].resource_name.clone(),
        pattern_type: acls[0].pattern_type as i8,
        acls: acls.iter().map(description).collect(),
    });
    Ok(Response { resources: resources.collect(), ..Response::default() })
}
