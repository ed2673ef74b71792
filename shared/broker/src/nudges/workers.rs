//! What a process that has workers, for triggers or for tables, asks of its broker.

use std::sync::Arc;

use super::Nudger;
use super::tasks::nudge_overdue;
use crate::Broker;
use crate::context::Context;
use crate::error::Result;
use crate::lake::LAKE_WORKER;
use crate::triggers::TRIGGERS_WORKER;

const TIMEOUT_MS: i64 = 20_000;

impl Broker {
    /// Nudges for every task of a trigger or a table that is due and in nobody's hands. For the schedule.
    pub async fn nudge_overdue(&self) -> Result<()> {
        let cx = Context::without_tenant(&self.process, self.process.clock.now_ms() + TIMEOUT_MS);
        let triggers = nudge_overdue(&cx, TRIGGERS_WORKER).await;
        if self.lake_options().is_some() {
            nudge_overdue(&cx, LAKE_WORKER).await?;
        }
        triggers
    }

    /// Without one, tasks wait for a broker that has. Only the first call counts.
    pub fn connect_nudger(&self, nudger: Arc<dyn Nudger>) {
        self.process.nudges.connect(nudger);
    }
}
