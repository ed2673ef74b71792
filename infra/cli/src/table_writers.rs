//! The task of `wadi broker` that writes the lake's tables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use wadi_broker::lake::table_of;
use wadi_lake::{Lake, LakeProgress};

/// Each has a wave of records in memory, and keeps a core busy.
const ROUNDS_AT_ONCE: usize = 2;
/// How long rounds that are under way get to finish. One that is cut off is made again when its lease has lapsed.
const STOP_WAIT: Duration = Duration::from_secs(3);

pub struct TableWriters {
    nudge: mpsc::UnboundedSender<String>,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

struct Shared {
    lake: Lake,
    turns: Semaphore,
    stop: watch::Receiver<bool>,
}

impl TableWriters {
    pub fn start(lake: Lake) -> Self {
        let ((nudge, nudged), (stop, stopped)) = (mpsc::unbounded_channel(), watch::channel(false));
        let shared = Arc::new(Shared { lake, turns: Semaphore::new(ROUNDS_AT_ONCE), stop: stopped });
        Self { nudge, stop, task: tokio::spawn(serve(shared, nudged)) }
    }

    /// Takes the ids of tasks.
    pub fn inbox(&self) -> mpsc::UnboundedSender<String> {
        self.nudge.clone()
    }

    pub async fn stop(self) {
        self.stop.send_replace(true);
        drop(self.task.await);
    }
}

async fn serve(shared: Arc<Shared>, mut nudged: mpsc::UnboundedReceiver<String>) {
    // The tables that are being worked, each with a task that it was nudged for meanwhile.
    let mut busy = BTreeMap::<String, Option<String>>::new();
    let mut running = JoinSet::<String>::new();
    loop {
        let next = tokio::select! {
            Some(task) = nudged.recv() => match busy.get_mut(table_of(&task)) {
                Some(again) => again.replace(task).and(None),
                None => Some(task),
            },
            Some(Ok(done)) = running.join_next() => busy.remove(table_of(&done)).flatten(),
            () = shared.stopped() => break,
        };
        if let Some(task) = next {
            busy.insert(table_of(&task).to_owned(), None);
            running.spawn(work(shared.clone(), task));
        }
    }
    while running.join_next().await.is_some() {}
}

/// Until the table has all there is. Gives the task back.
async fn work(shared: Arc<Shared>, task: String) -> String {
    loop {
        let turn = shared.turns.acquire().await;
        if *shared.stop.borrow() {
            return task;
        }
        // On a thread of its own, since making Parquet would hold up the clients that share a thread with it.
        let (own, id) = (shared.clone(), task.clone());
        let progress = spawn_blocking(move || Handle::current().block_on(own.round(&id))).await;
        drop(turn);
        match progress {
            Ok(LakeProgress::Settled) => return task,
            Ok(LakeProgress::MoreDue) => {}
            Ok(LakeProgress::Wait { until_ms }) => {
                let wait_ms = (until_ms - jiff::Timestamp::now().as_millisecond()).max(1);
                let _ = tokio::time::timeout(Duration::from_millis(wait_ms.unsigned_abs()), shared.stopped()).await;
            }
            Err(error) => {
                tracing::error!(task, %error, "a table's round crashed, and will be tried again");
                return task;
            }
        }
    }
}

impl Shared {
    async fn stopped(&self) {
        let _ = self.stop.clone().wait_for(|is_stopping| *is_stopping).await;
    }

    /// After a failure the task stays listed, for the schedule.
    async fn round(&self, task: &str) -> LakeProgress {
        let cut_off = async {
            self.stopped().await;
            tokio::time::sleep(STOP_WAIT).await;
        };
        tokio::select! {
            progress = self.lake.work(task, Duration::MAX) => progress.unwrap_or_else(|error| {
                tracing::warn!(task, %error, "a table's task failed, and will be tried again");
                LakeProgress::Settled
            }),
            () = cut_off => LakeProgress::Settled,
        }
    }
}
