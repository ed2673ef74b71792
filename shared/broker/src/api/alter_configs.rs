//! AlterConfigs 0-2. The settings that a request leaves out go back to their defaults.

use wadi_protocol::messages::alter_configs::{AlterConfigsResource, AlterConfigsResourceResponse, Request, Response};

use super::config_resource::{Alteration, alter_all, edit_with};
use super::{Caller, admin};
use crate::context::Context;
use crate::error::Result;
use crate::topics::config::{Edit, Edits};

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let alterations: Vec<Alteration<'_>> = request.resources.iter().map(alteration).collect();
    let mut response = Response::default();
    for (resource_type, resource_name, outcome) in alter_all(cx, &alterations, request.validate_only).await? {
        let (error_code, error_message) = admin::verdict(outcome);
        response.responses.push(AlterConfigsResourceResponse {
            error_code,
            error_message,
            resource_type,
            resource_name,
        });
    }
    Ok(response)
}

fn alteration(resource: &AlterConfigsResource) -> Alteration<'_> {
    let edits = resource.configs.iter().map(|config| edit_with(&config.name, config.value.as_deref(), Edit::Set));
    Alteration {
        resource_type: resource.resource_type,
        resource_name: &resource.resource_name,
        edits: edits.collect::<Result<_>>().map(|by_name| Edits { replace_all: true, by_name }),
    }
}
