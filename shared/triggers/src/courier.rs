//! Sends each delivery to its function or URL, if that is allowed.

use std::sync::Arc;

use async_trait::async_trait;
use wadi_broker::{Courier, Delivery, Targets, Undelivered};

use crate::lambda::Lambda;
use crate::webhook::Webhooks;
use crate::{Allowed, Target};

/// Stands in for an empty address, which the event parser of AWS's Powertools refuses.
const NO_BOOTSTRAP_SERVERS: &str = "wadi.invalid:9092";

/// One for a process. `bootstrap_servers` is only shown in events.
pub fn courier(allowed: Allowed, bootstrap_servers: String) -> Courier {
    let targets = AllowedTargets { allowed, lambda: Lambda::default(), webhooks: Webhooks::default() };
    let shown = if bootstrap_servers.is_empty() { NO_BOOTSTRAP_SERVERS.to_owned() } else { bootstrap_servers };
    Courier::new(Arc::new(targets), shown)
}

struct AllowedTargets {
    allowed: Allowed,
    lambda: Lambda,
    webhooks: Webhooks,
}

#[async_trait]
impl Targets for AllowedTargets {
    async fn deliver(&self, delivery: Delivery<'_>) -> Result<(), Undelivered> {
        // The list may have shrunk since the trigger was created, or its creator may have had another.
        let target: Target = delivery.target.parse().map_err(Undelivered::Postponed)?;
        self.allowed.check(&target).map_err(Undelivered::Postponed)?;
        let timeout = delivery.timeout;
        let sent = async {
            match target {
                Target::Function { arn, region } => self.lambda.deliver(&arn, &region, delivery.event.into()).await,
                Target::Url(url) => self.webhooks.deliver(url, &delivery).await,
            }
        };
        let late = |_| Undelivered::Refused(format!("the target did not answer within {} ms", timeout.as_millis()));
        tokio::time::timeout(timeout, sent).await.map_err(late)?
    }
}
