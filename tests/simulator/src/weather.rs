//! Decides which faults strike, and for how long things stall.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use futures::channel::oneshot;

use crate::dice::{self, any_size, below, between, one_in};
use crate::mix::{Leg, Mix, SlowSpot};
use crate::timeline::{Ms, sleep, within};
use crate::trace::{self, note};

/// A stall ends this soon after the faults do.
pub const STALL_END_MS: Ms = 2_000;

macro_rules! faults {
    ($($(#[$doc:meta])* $fault:ident $usual:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fault {
            $($(#[$doc])* $fault,)*
        }

        impl Fault {
            /// Each with its usual chance in 10,000, at each place where it can strike.
            pub const ALL: [(Self, usize); [$($usual),*].len()] = [$((Self::$fault, $usual),)*];

            fn name(self) -> &'static str {
                [$(stringify!($fault),)*][self as usize]
            }
        }
    };
}

faults! {
    StoreThrottled 100,
    /// A write times out, and never lands.
    WriteLost 200,
    /// A write lands, and reports a time-out.
    WriteUnconfirmed 200,
    /// A write times out, and lands later.
    WriteLate 200,
    StoreStalled 60,
    CallThrottled 200,
    CallLost 100,
    CallDelayed 200,
    /// The front hears of a failure at once, and the call runs later: beside its copy, if the front may resend it.
    CallDoubled 300,
    ReplyLost 200,
    Killed 400,
    Frozen 400,
    ColdStart 300,
    NoticeLost 2_000,
    ConnectionCut 100,
    /// Drawn once a second for each front.
    FrontCrashed 100,
    FrontStopped 100,
    ClockStepped 100,
    ClientCrashed 150,
    TargetFailed 1_000,
}

pub struct Weather {
    chances: [usize; Fault::ALL.len()],
    /// The chances are multiplied by this: by 0 before and after the faults, and by a lot in a storm.
    strength: AtomicUsize,
    is_skewed: AtomicBool,
    /// Dropped when the faults stop, which ends the stalls.
    stalled: Mutex<Vec<oneshot::Sender<()>>>,
    slow_spot: Option<SlowSpot>,
    stall_ms_max: Ms,
    skew_ms: Ms,
    latency_ms: Ms,
}

impl Weather {
    pub fn new(mix: &Mix) -> Self {
        let mut chances = [0; Fault::ALL.len()];
        mix.faults.iter().for_each(|(fault, chance)| chances[*fault as usize] = *chance);
        let &Mix { slow_spot, stall_ms_max, skew_ms, latency_ms, .. } = mix;
        let (strength, is_skewed, stalled) = Default::default();
        Self { chances, strength, is_skewed, stalled, slow_spot, stall_ms_max, skew_ms, latency_ms }
    }

    pub fn set_strength(&self, strength: usize) {
        self.strength.store(strength, Ordering::Relaxed);
        self.is_skewed.store(strength > 0, Ordering::Relaxed);
        if strength == 0 {
            self.stalled().clear();
        }
    }

    fn stalled(&self) -> MutexGuard<'_, Vec<oneshot::Sender<()>>> {
        self.stalled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_calm(&self) -> bool {
        self.strength.load(Ordering::Relaxed) == 0
    }

    pub fn strikes(&self, fault: Fault) -> bool {
        let chance = self.chances[fault as usize] * self.strength.load(Ordering::Relaxed);
        let strikes = chance > 0 && below(10_000) < chance;
        if strikes {
            note!("fault {fault:?}");
            trace::count("faults", fault.name());
        }
        strikes
    }

    pub fn draw_skew(&self) -> Ms {
        between(-self.skew_ms, self.skew_ms)
    }

    /// What a clock with this skew is out by now.
    pub fn skew(&self, skew_ms: Ms) -> Ms {
        if self.is_skewed.load(Ordering::Relaxed) { skew_ms } else { 0 }
    }

    pub fn latency_ms(&self) -> Ms {
        between(0, self.latency_ms)
    }

    pub async fn stall(&self) {
        self.stall_for(between(0, self.stall_ms_max >> dice::below(5))).await;
    }

    /// Holds up a storage request for the key or object `name`, if that is the seed's slow spot.
    pub async fn pass_slow_spot(&self, name: &str, leg: Leg) {
        let spot = self.slow_spot.filter(|spot| spot.leg == leg && name.starts_with(spot.prefix) && !self.is_calm());
        if let Some(spot) = spot.filter(|spot| one_in(spot.one_in)) {
            note!("fault SlowSpot at {name}");
            trace::count("faults", "SlowSpot");
            self.stall_for(between(0, spot.ms_max)).await;
        }
    }

    async fn stall_for(&self, ms: Ms) {
        let (sender, calm) = oneshot::channel();
        if !self.is_calm() {
            self.stalled().push(sender);
            if within(ms, calm).await.is_none() {
                return;
            }
        }
        sleep(between(0, STALL_END_MS - 1)).await;
    }

    /// Runs a function, which may freeze or die at one of its first `awaits_max` awaits. `None` if it died.
    pub async fn expose<T>(&self, awaits_max: i64, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let is_killed = self.strikes(Fault::Killed);
        if is_killed || self.strikes(Fault::Frozen) {
            let mut awaits = if one_in(2) { between(0, awaits_max) } else { any_size(awaits_max) };
            let early = poll_fn(|context| {
                awaits -= 1;
                if awaits < 0 { Poll::Ready(None) } else { work.as_mut().poll(context).map(Some) }
            });
            match early.await {
                None if !is_killed => self.stall().await,
                result => return result,
            }
        }
        Some(work.await)
    }
}
