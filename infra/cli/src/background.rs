//! A task of `wadi broker` that is told to stop, and then waited for.

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Completes when the task is to stop.
pub type Stopped = oneshot::Receiver<()>;

pub struct Background {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Background {
    pub fn spawn<F>(work: impl FnOnce(Stopped) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (stop, stopped) = oneshot::channel();
        Self { stop, task: tokio::spawn(work(stopped)) }
    }

    pub async fn stop(self) {
        drop(self.stop);
        drop(self.task.await);
    }
}
