//! CreateAcls 0-3. The valid ones of a request take effect together.

use wadi_protocol::messages::create_acls::{AclCreation, AclCreationResult, Request, Response};

use super::{Caller, admin};
use crate::access::acls::{self, Acl};
use crate::context::Context;
use crate::error::Result;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    admin::check_resource_count(request.creations.len())?;
    let checked: Vec<Result<Acl>> = request.creations.iter().map(checked).collect();
    acls::change(cx, |acls| acls.extend(checked.iter().flatten().cloned())).await?;
    let results = checked.into_iter().map(|acl| {
        let (error_code, error_message) = admin::verdict(acl.map(drop));
        AclCreationResult { error_code, error_message }
    });
    Ok(Response { results: results.collect(), ..Response::default() })
}

fn checked(creation: &AclCreation) -> Result<Acl> {
    let acl = Acl {
        resource_type: creation.resource_type.into(),
        resource_name: creation.resource_name.clone(),
        pattern_type: creation.resource_pattern_type.into(),
        principal: creation.principal.clone(),
        host: creation.host.clone(),
        operation: creation.operation.into(),
        permission_type: creation.permission_type.into(),
    };
    acl.check().map(|()| acl)
}
