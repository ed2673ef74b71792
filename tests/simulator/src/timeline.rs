//! Virtual time. Tasks run until all of them wait, and then the earliest timer alone fires.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use futures::executor::{LocalPool, LocalSpawner};
use futures::future::{Either, select};
use futures::task::LocalSpawnExt;

use crate::trace::{self, ensure};

/// A duration, or a time since the run began.
pub type Ms = i64;

/// The true Unix time at which every run begins.
pub const START_UNIX_MS: i64 = 1_800_000_000_000;
/// Far beyond any run that gets anywhere.
const TIMERS_MAX: u64 = 20_000_000;

/// When it is due, and how many were made before it.
type Timer = (Ms, u64);

#[derive(Default)]
struct Timeline {
    fired: Timer,
    timers_made: u64,
    waiting: BTreeMap<Timer, Waker>,
    spawner: Option<LocalSpawner>,
}

thread_local!(static TIMELINE: RefCell<Timeline> = RefCell::default());

/// Plays until `main` ends or a checker fires, and then drops every task.
pub fn play(main: impl Future<Output = ()> + 'static) {
    let mut pool = LocalPool::new();
    TIMELINE.set(Timeline { spawner: Some(pool.spawner()), ..Timeline::default() });
    let (ended, mut end) = futures::channel::oneshot::channel();
    spawn(async move {
        main.await;
        let _ = ended.send(());
    });
    for step in 0.. {
        pool.run_until_stalled();
        if trace::has_failed() || end.try_recv() != Ok(None) {
            return;
        }
        ensure!(step < TIMERS_MAX, "progress", "something spins");
        let next = TIMELINE.with_borrow_mut(|timeline| {
            let (timer, waker) = timeline.waiting.pop_first()?;
            timeline.fired = timer;
            Some(waker)
        });
        let Some(waker) = next else { return trace::fail("progress", "every task waits for another".to_owned()) };
        waker.wake();
    }
}

pub fn now() -> Ms {
    TIMELINE.with_borrow(|timeline| timeline.fired.0)
}

pub fn unix_ms() -> i64 {
    START_UNIX_MS + now()
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    if let Some(spawner) = TIMELINE.with_borrow(|timeline| timeline.spawner.clone()) {
        // It fails only once the run is over.
        let _ = spawner.spawn_local(task);
    }
}

pub struct Sleep(Timer);

/// Even a sleep of no time lets the others go first.
pub fn sleep(ms: Ms) -> Sleep {
    TIMELINE.with_borrow_mut(|timeline| {
        timeline.timers_made += 1;
        Sleep((timeline.fired.0.saturating_add(ms.max(0)), timeline.timers_made))
    })
}

/// `None` if the time ran out first.
pub async fn within<T>(ms: Ms, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), sleep(ms)).await {
        Either::Left((result, _)) => Some(result),
        Either::Right(_) => None,
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        TIMELINE.with_borrow_mut(|timeline| {
            if self.0 <= timeline.fired {
                return Poll::Ready(());
            }
            timeline.waiting.insert(self.0, context.waker().clone());
            Poll::Pending
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        TIMELINE.with_borrow_mut(|timeline| {
            if self.0 > timeline.fired {
                timeline.waiting.remove(&self.0);
            }
        });
    }
}
