//! Counts, holds and fails storage operations, so that a test can play a race step by step on any executor.
//!
//! Give each actor its own [`Tap`] on one store. Drive a held actor and the rest of the test together, with
//! `futures::join!` or a spawned task; dropping a held future is a function that dies at that await.

mod ports;
#[cfg(test)]
mod tests;

use std::future::Future;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, Shared};

use crate::memory::lock;
use crate::{Store, WriteError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Get,
    GetMany,
    Put,
    Delete,
    Scan,
    BlobPut,
    BlobGet,
    BlobDelete,
    BlobList,
}

impl Kind {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Put | Self::Delete | Self::BlobPut | Self::BlobDelete)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub kind: Kind,
    /// `partition|sort` or a blob's name; several are joined by a space. A scan has `partition|after`, and a listing
    /// its prefix.
    pub name: String,
    /// The size of the values written or read. A matcher runs before the read, and so sees zero for it.
    pub bytes: usize,
}

/// How an operation fails. Reads and blob operations have one error, `Unavailable`, for all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unavailable,
    /// The operation runs, and its answer is lost.
    UnknownApplied,
    UnknownNotApplied,
}

/// Watches the operations made through [`Tap::store`]. Of several rules of one sort that match, the oldest acts.
#[derive(Clone)]
pub struct Tap {
    inner: Store,
    state: Arc<Mutex<State>>,
}

/// Where one operation stops. Dropping the gate releases it.
pub struct Gate {
    reached: Shared<oneshot::Receiver<()>>,
    release: Mutex<Option<oneshot::Sender<()>>>,
}

/// A write that was reported as unknown and is still on its way.
pub struct DelayedWrite(Mutex<oneshot::Receiver<Write>>);

type Write = BoxFuture<'static, bool>;

#[derive(Default)]
struct State {
    log: Vec<Operation>,
    /// How many operations have been taken out of `log`.
    taken: usize,
    holds_before: Vec<Rule<Stop>>,
    holds_after: Vec<Rule<Stop>>,
    delays: Vec<Rule<oneshot::Sender<Write>>>,
    faults: Vec<Rule<(Fault, usize)>>,
}

struct Rule<A> {
    matcher: Box<dyn Fn(&Operation) -> bool + Send>,
    action: A,
}

/// The operation's side of a [`Gate`].
struct Stop {
    reached: oneshot::Sender<()>,
    release: oneshot::Receiver<()>,
}

impl Tap {
    pub fn new(store: Store) -> Self {
        Self { inner: store, state: Arc::default() }
    }

    pub fn store(&self) -> Store {
        Store { table: Arc::new(self.clone()), blobs: Arc::new(self.clone()) }
    }

    /// Everything asked so far, in order of arrival, whether or not it succeeded.
    pub fn operations(&self) -> Vec<Operation> {
        lock(&self.state).log.clone()
    }

    /// As [`Tap::operations`], and starts the list afresh.
    pub fn take_operations(&self) -> Vec<Operation> {
        let mut state = lock(&self.state);
        state.taken += state.log.len();
        std::mem::take(&mut state.log)
    }

    /// Stops the next matching operation before it runs.
    pub fn hold(&self, matcher: impl Fn(&Operation) -> bool + Send + 'static) -> Gate {
        let (gate, action) = Gate::new();
        lock(&self.state).holds_before.push(Rule { matcher: Box::new(matcher), action });
        gate
    }

    /// Stops the next matching operation after it has run, before its caller hears of it.
    pub fn hold_after(&self, matcher: impl Fn(&Operation) -> bool + Send + 'static) -> Gate {
        let (gate, action) = Gate::new();
        lock(&self.state).holds_after.push(Rule { matcher: Box::new(matcher), action });
        gate
    }

    /// Fails the next `times` matching operations.
    pub fn fail(&self, matcher: impl Fn(&Operation) -> bool + Send + 'static, times: usize, fault: Fault) {
        if times > 0 {
            lock(&self.state).faults.push(Rule { matcher: Box::new(matcher), action: (fault, times) });
        }
    }

    /// Reports the next matching write as unknown, and keeps it for [`DelayedWrite::land`].
    pub fn delay_write(&self, matcher: impl Fn(&Operation) -> bool + Send + 'static) -> DelayedWrite {
        let (action, write) = oneshot::channel();
        let matcher = Box::new(move |operation: &Operation| operation.kind.is_write() && matcher(operation));
        lock(&self.state).delays.push(Rule { matcher, action });
        DelayedWrite(Mutex::new(write))
    }

    /// Drops every rule that has not acted yet: the storage is healthy again.
    pub fn heal(&self) {
        let mut state = lock(&self.state);
        *state = State { log: std::mem::take(&mut state.log), taken: state.taken, ..State::default() };
    }

    /// Runs `work` under the rules. Errors travel as [`WriteError`], which can say all that the others can.
    async fn run<T: Send + 'static>(
        &self,
        operation: Operation,
        bytes_read: fn(&T) -> usize,
        work: impl Future<Output = Result<T, WriteError>> + Send + 'static,
    ) -> Result<T, WriteError> {
        let (position, before, after) = {
            let mut state = lock(&self.state);
            let position = state.taken + state.log.len();
            state.log.push(operation.clone());
            (position, take(&mut state.holds_before, &operation), take(&mut state.holds_after, &operation))
        };
        if let Some(stop) = before {
            stop.wait().await;
        }

        let unknown = || Err(WriteError::Unknown("an injected time-out".to_owned()));
        let delay = take(&mut lock(&self.state).delays, &operation);
        let result = if let Some(delay) = delay {
            // Without a receiver the write is lost on its way, which an unknown outcome allows.
            drop(delay.send(work.map(|result| result.is_ok()).boxed()));
            unknown()
        } else {
            let fault = lock(&self.state).take_fault(&operation);
            match fault {
                None => work.await,
                Some(Fault::Unavailable) => Err(WriteError::Unavailable("an injected outage".to_owned())),
                Some(Fault::UnknownNotApplied) => unknown(),
                Some(Fault::UnknownApplied) => {
                    drop(work.await);
                    unknown()
                }
            }
        };
        if let Ok(answer) = &result {
            lock(&self.state).add_bytes(position, bytes_read(answer));
        }

        if let Some(stop) = after {
            stop.wait().await;
        }
        result
    }
}

fn take<A>(rules: &mut Vec<Rule<A>>, operation: &Operation) -> Option<A> {
    let index = rules.iter().position(|rule| (rule.matcher)(operation))?;
    Some(rules.remove(index).action)
}

impl State {
    fn take_fault(&mut self, operation: &Operation) -> Option<Fault> {
        let index = self.faults.iter().position(|rule| (rule.matcher)(operation))?;
        let (fault, times) = self.faults[index].action;
        self.faults[index].action = (fault, times - 1);
        if times == 1 {
            self.faults.remove(index);
        }
        Some(fault)
    }

    fn add_bytes(&mut self, position: usize, bytes: usize) {
        if let Some(index) = position.checked_sub(self.taken) {
            self.log[index].bytes += bytes;
        }
    }
}

impl Stop {
    async fn wait(self) {
        // Either channel is closed once the gate is released or dropped, and both mean "go on".
        let _ = self.reached.send(());
        let _ = self.release.await;
    }
}

impl Gate {
    fn new() -> (Self, Stop) {
        let (reached_sender, reached) = oneshot::channel();
        let (release, release_receiver) = oneshot::channel();
        let gate = Self { reached: reached.shared(), release: Mutex::new(Some(release)) };
        (gate, Stop { reached: reached_sender, release: release_receiver })
    }

    /// Waits until an operation has stopped here.
    ///
    /// # Panics
    /// If none ever can, because the rule or the operation was dropped.
    pub async fn reached(&self) {
        assert!(self.reached.clone().await.is_ok(), "no operation reached this gate");
    }

    pub fn was_reached(&self) -> bool {
        self.reached.clone().now_or_never().is_some_and(|result| result.is_ok())
    }

    pub fn release(&self) {
        lock(&self.release).take();
    }
}

impl DelayedWrite {
    /// Applies the write now, if its condition still holds, and says whether it did.
    ///
    /// # Panics
    /// If no write has matched yet, or it has already landed.
    pub async fn land(&self) -> bool {
        let Ok(Some(write)) = lock(&self.0).try_recv() else { panic!("no delayed write is waiting to land") };
        write.await
    }
}
