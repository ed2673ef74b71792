//! IncrementalAlterConfigs 0-1. A resource's edits are all made, or none.

use wadi_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterConfigsResourceResponse, AlterableConfig, Request, Response,
};

use super::config_resource::{Alteration, alter_all, edit_with};
use super::{Caller, admin};
use crate::context::Context;
use crate::error::Result;
use crate::topics::config::{Edit, Edits};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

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
    let edits = resource.configs.iter().map(edit);
    Alteration {
        resource_type: resource.resource_type,
        resource_name: &resource.resource_name,
        edits: edits.collect::<Result<_>>().map(|by_name| Edits { replace_all: false, by_name }),
    }
}

fn edit(config: &AlterableConfig) -> Result<(&str, Edit<'_>)> {
    let (name, value) = (config.name.as_str(), config.value.as_deref());
    match config.config_operation {
        SET => edit_with(name, value, Edit::Set),
        DELETE => Ok((name, Edit::Delete)),
        APPEND => edit_with(name, value, Edit::Append),
        SUBTRACT => edit_with(name, value, Edit::Subtract),
        other => Err(admin::invalid_request(format!("Unknown config operation {other}."))),
    }
}
