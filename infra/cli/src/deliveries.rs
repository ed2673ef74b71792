//! The task of `wadi broker` that delivers for triggers, and passes on the nudges for tables.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use wadi_broker::lake::LAKE_WORKER;
use wadi_broker::{Broker, Courier, Nudge, Nudger, TRIGGERS_WORKER};

use crate::background::{Background, Stopped};

/// How long deliveries that are under way get to finish. One that is cut off is made again when its lease has lapsed.
const STOP_WAIT: Duration = Duration::from_secs(5);

/// Where the ids of a worker's tasks go.
type Inbox = mpsc::UnboundedSender<String>;

struct InProcess {
    triggers: Inbox,
    tables: Option<Inbox>,
}

#[async_trait]
impl Nudger for InProcess {
    async fn nudge(&self, nudge: Nudge) {
        let inbox = match nudge.worker.as_str() {
            TRIGGERS_WORKER => Some(&self.triggers),
            LAKE_WORKER => self.tables.as_ref(),
            _ => None,
        };
        if let Some(inbox) = inbox {
            // Once the broker is stopping, the tasks stay listed for its next start.
            nudge.tasks.into_iter().for_each(|task| drop(inbox.send(task)));
        }
    }
}

/// `interval` is the schedule: how often to look for tasks that no nudge has announced.
pub fn start(broker: Arc<Broker>, courier: Courier, tables: Option<Inbox>, interval: Duration) -> Background {
    let (nudge, nudged) = mpsc::unbounded_channel();
    broker.connect_nudger(Arc::new(InProcess { triggers: nudge, tables }));
    Background::spawn(move |stopped| serve(broker, Arc::new(courier), interval, nudged, stopped))
}

async fn serve(
    broker: Arc<Broker>,
    courier: Arc<Courier>,
    interval: Duration,
    mut nudged: mpsc::UnboundedReceiver<String>,
    mut stopped: Stopped,
) {
    let schedule = tokio::spawn(look_for_overdue(broker.clone(), interval));
    let mut running = JoinSet::new();
    loop {
        tokio::select! {
            Some(task) = nudged.recv() => drop(running.spawn(work(broker.clone(), courier.clone(), task))),
            Some(_) = running.join_next() => {}
            _ = &mut stopped => break,
        }
    }
    schedule.abort();
    courier.stop();
    let _ = tokio::time::timeout(STOP_WAIT, async { while running.join_next().await.is_some() {} }).await;
}

async fn work(broker: Arc<Broker>, courier: Arc<Courier>, task: String) {
    if let Err(error) = broker.deliver(&courier, &task, Duration::MAX).await {
        tracing::warn!(task, %error, "a trigger's task failed, and will be tried again");
    }
}

async fn look_for_overdue(broker: Arc<Broker>, interval: Duration) {
    loop {
        if let Err(error) = broker.nudge_overdue().await {
            tracing::warn!(%error, "the tasks of triggers and tables could not be read, and will be again");
        }
        tokio::time::sleep(interval).await;
    }
}
