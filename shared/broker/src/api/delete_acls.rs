//! DeleteAcls 0-3. An ACL that several filters match is reported for the first.

use std::collections::BTreeSet;

use wadi_protocol::messages::delete_acls::{
    DeleteAclsFilter, DeleteAclsFilterResult, DeleteAclsMatchingAcl, Request, Response,
};

use super::{Caller, admin};
use crate::access::acls::{self, Acl, Filter};
use crate::context::Context;
use crate::error::Result;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    admin::check_resource_count(request.filters.len())?;
    let delete_all = |acls: &mut BTreeSet<Acl>| request.filters.iter().map(|filter| delete(acls, filter)).collect();
    Ok(Response { filter_results: acls::change(cx, delete_all).await?, ..Response::default() })
}

fn delete(acls: &mut BTreeSet<Acl>, asked: &DeleteAclsFilter) -> DeleteAclsFilterResult {
    let filter = Filter {
        resource_type: asked.resource_type_filter.into(),
        resource_name: asked.resource_name_filter.as_deref(),
        pattern_type: asked.pattern_type_filter.into(),
        principal: asked.principal_filter.as_deref(),
        host: asked.host_filter.as_deref(),
        operation: asked.operation.into(),
        permission_type: asked.permission_type.into(),
    };
    let (error_code, error_message) = admin::verdict(filter.check());
    let deleted = acls.extract_if(.., |acl| error_code.is_none() && filter.matches(acl));
    let matching_acls = deleted.map(|acl| DeleteAclsMatchingAcl {
        resource_type: acl.resource_type as i8,
        resource_name: acl.resource_name,
        pattern_type: acl.pattern_type as i8,
        principal: acl.principal,
        host: acl.host,
        operation: acl.operation as i8,
        permission_type: acl.permission_type as i8,
        ..Default::default()
    });
    DeleteAclsFilterResult { error_code, error_message, matching_acls: matching_acls.collect() }
}
