//! Keeps the usage of `wadi broker`, which has no invocations to do that in.

use std::sync::Arc;
use std::time::Duration;

use wadi_broker::Broker;

use crate::background::Background;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// It saves once more as it stops.
pub fn start(broker: Arc<Broker>) -> Background {
    Background::spawn(move |mut stopped| async move {
        while tokio::time::timeout(LOOK_INTERVAL, &mut stopped).await.is_err() {
            broker.meter().save_if_due().await;
        }
        broker.meter().save().await;
    })
}
