//! What all of a run's tasks share.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{AbortHandle, abortable};

use crate::cluster::{Fronts, Functions};
use crate::dice::between;
use crate::history::History;
use crate::mix::Mix;
use crate::timeline::{Ms, now, sleep, spawn};
use crate::trace;
use crate::weather::Weather;

/// Idle time costs runs of upkeep, and brings a seed no nearer to its end.
const LULLS_MAX: i64 = 20;

pub struct World {
    pub mix: Mix,
    pub weather: Arc<Weather>,
    pub functions: Functions,
    pub fronts: Fronts,
    history: RefCell<History>,
    operations: Cell<u64>,
    /// Set once the faults have stopped.
    pub healed_at: Cell<Option<Ms>>,
    /// The clients that have yet to finish their last write.
    pub writing: RefCell<BTreeSet<String>>,
    actors: RefCell<Vec<AbortHandle>>,
}

impl World {
    pub fn new(mix: Mix, weather: Arc<Weather>, functions: Functions) -> Rc<Self> {
        Rc::new(Self {
            history: History::new(&mix).into(),
            fronts: Fronts::new(mix.fronts),
            mix,
            weather,
            functions,
            operations: Cell::default(),
            healed_at: Cell::default(),
            writing: RefCell::default(),
            actors: RefCell::default(),
        })
    }

    pub fn history(&self) -> RefMut<'_, History> {
        self.history.borrow_mut()
    }

    /// An operation is one request that a client has sent: a Kafka frame that a front took, or an HTTP publication.
    pub fn count_operation(&self, name: &'static str) {
        self.operations.set(self.operations.get() + 1);
        trace::count("operations", name);
    }

    pub fn operations(&self) -> u64 {
        self.operations.get()
    }

    pub fn is_healed(&self) -> bool {
        self.healed_at.get().is_some()
    }

    pub async fn think(&self) {
        sleep(between(0, self.mix.think_ms)).await;
    }

    /// A writer's pause. A burst lasts for a few steps of each writer.
    pub async fn rest(&self) {
        let (burst_ms, lull_ms) = (200 + self.mix.think_ms, self.mix.lull_ms);
        let phase_ms = now() % (burst_ms + lull_ms);
        if phase_ms > burst_ms && now() < LULLS_MAX * lull_ms && !self.is_healed() {
            sleep(burst_ms + lull_ms - phase_ms).await;
        }
        self.think().await;
    }

    /// Starts a task that goes on until [`Self::stop_actors`].
    pub fn start_actor(&self, actor: impl Future<Output = ()> + 'static) {
        let (actor, handle) = abortable(actor);
        self.actors.borrow_mut().push(handle);
        spawn(actor.map(drop));
    }

    /// Starts a client that has to come to an end by itself, once the faults have stopped.
    pub fn start_writer(self: &Rc<Self>, name: String, writer: impl Future<Output = ()> + 'static) {
        self.writing.borrow_mut().insert(name.clone());
        let world = self.clone();
        spawn(async move {
            writer.await;
            world.writing.borrow_mut().remove(&name);
        });
    }

    pub fn stop_actors(&self) {
        self.actors.take().iter().for_each(AbortHandle::abort);
    }
}
