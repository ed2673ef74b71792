//! A topic's schema file, from `--schema-registry`.

use std::sync::Arc;

use wadi_schema::{LoadError, TopicSchema};

use crate::context::Context;
use crate::error::{Error, Result};

/// `if_broken` makes the error for a file that does not parse, from the cause.
pub async fn of_topic(
    cx: &Context<'_>,
    topic: &str,
    if_broken: impl FnOnce(String) -> Error,
) -> Result<Option<Arc<TopicSchema>>> {
    let Some(catalog) = &cx.schemas().files else { return Ok(None) };
    let tenant = Some(cx.tenant()).filter(|tenant| !tenant.is_default()).map(|tenant| tenant.name());
    catalog.topic(tenant, topic, cx.now_ms()).await.map_err(|failure| match failure {
        LoadError::Broken(cause) => if_broken(cause),
        LoadError::Unavailable(cause) => Error::Unavailable(cause),
    })
}
