//! The processes that run the handlers, each with a clock and a cache of its own, and the invocations that reach them.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::OptionFuture;
use wadi_broker::lake::LakeOptions;
use wadi_broker::{Broker, Clock, Entropy, Error, Nudge, Nudger, Settings};
use wadi_envelope::{Call, Notice, Reply};
use wadi_front::TransportError;
use wadi_lake::Lake;
use wadi_notices::Carrier;
use wadi_store::Store;
use wadi_tables::Files;

use super::store::FaultyStore;
use crate::dice::{self, below, one_in};
use crate::history::Sighting;
use crate::mix::Mix;
use crate::timeline::{Ms, sleep, unix_ms};
use crate::trace;
use crate::weather::{Fault, Weather};

/// About as many as a call that meets no rival makes.
const CALL_AWAITS: i64 = 24;
/// Longer than any seed's faults last, and short enough for its groups to be forgotten at its end.
const OFFSETS_RETENTION_MS: Ms = 12 * 3_600_000;

pub struct Functions {
    pub store: FaultyStore,
    settings: Settings,
    post: Arc<Post>,
    sends_notices: bool,
    /// `None` until a call starts one there.
    processes: RefCell<Vec<Option<Process>>>,
}

/// What comes out of the product's ports, which may not hold on to the simulator's own state.
pub struct Mail {
    pub sightings: UnboundedReceiver<Sighting>,
    pub notices: UnboundedReceiver<Notice>,
    pub nudges: UnboundedReceiver<Nudge>,
}

struct Post {
    notices: UnboundedSender<Notice>,
    nudges: UnboundedSender<Nudge>,
}

#[derive(Clone)]
pub struct Process {
    pub broker: Arc<Broker>,
    pub lake: Option<Arc<Lake>>,
    sources: Arc<Sources>,
}

/// A process with a true clock and no faults, for the checkers.
pub type Observer = Process;

struct Sources {
    weather: Arc<Weather>,
    skew_ms: AtomicI64,
}

impl Functions {
    pub fn new(mix: &Mix, weather: Arc<Weather>) -> (Self, Mail) {
        let ((sighted, sightings), (noticed, notices), (nudged, nudges)) = (unbounded(), unbounded(), unbounded());
        let mut settings = Settings::default();
        settings.auto_create_topics = false;
        settings.offsets_retention_ms = OFFSETS_RETENTION_MS;
        (settings.guesses_heads, settings.has_roomy_items) = (mix.is_on_s3, mix.is_on_s3);
        settings.upkeep_settle_ms = mix.settle_ms;
        settings.group_consumer_session_timeout_ms = mix.session_ms as i32;
        settings.group_consumer_heartbeat_interval_ms = mix.session_ms as i32 / 5;
        settings.lake = mix.lake.map(|lake| {
            let mut options = LakeOptions::new("memory://lake");
            (options.format, options.interval_ms) = (lake.format, lake.interval_ms);
            options
        });
        let functions = Self {
            store: FaultyStore { engine: Store::in_memory(), files: Arc::default(), weather, sightings: sighted },
            settings,
            post: Arc::new(Post { notices: noticed, nudges: nudged }),
            sends_notices: mix.notices,
            processes: vec![None; mix.processes].into(),
        };
        (functions, Mail { sightings, notices, nudges })
    }

    async fn open(&self, store: Store, files: Arc<dyn Files>, skew_ms: Ms) -> Result<Process, Error> {
        let sources = Arc::new(Sources { weather: self.store.weather.clone(), skew_ms: skew_ms.into() });
        let broker = Arc::new(Broker::open_with(store, self.settings.clone(), sources.clone(), sources.clone()).await?);
        let lake = OptionFuture::from(self.settings.lake.as_ref().map(|_| Lake::with_files(broker.clone(), files)));
        let lake = lake.await.transpose().map_err(|cause| Error::Unavailable(cause.to_string()))?;
        Ok(Process { broker, lake: lake.map(Arc::new), sources })
    }

    /// `store` is the engine itself, or a tap on it.
    pub async fn open_observer(&self, store: Store) -> Result<Observer, Error> {
        self.open(store, self.store.files.clone(), 0).await
    }

    /// Any of the processes, which may have to start first.
    pub async fn any_process(&self) -> Result<Process, Error> {
        let weather = &self.store.weather;
        let slot = below(self.processes.borrow().len());
        let warm = self.processes.borrow()[slot].clone().filter(|_| !weather.strikes(Fault::ColdStart));
        if let Some(process) = warm {
            if weather.strikes(Fault::ClockStepped) {
                process.sources.skew_ms.store(weather.draw_skew(), Ordering::Relaxed);
            }
            return Ok(process);
        }
        let process = self.open(self.store.ports(), Arc::new(self.store.clone()), weather.draw_skew()).await?;
        process.broker.connect_nudger(self.post.clone());
        if self.sends_notices {
            process.broker.add_carrier(self.post.clone());
        }
        self.processes.borrow_mut()[slot] = Some(process.clone());
        Ok(process)
    }

    pub async fn any(&self) -> Result<Arc<Broker>, Error> {
        Ok(self.any_process().await?.broker)
    }

    /// Runs a front's call at most once, as a transport must. `reply` is called at most once too.
    pub async fn invoke(&self, call: Call, reply: impl Fn(Result<Reply, TransportError>)) {
        let weather = &self.store.weather;
        let broke = || Err(TransportError::Unknown("the connection broke".to_owned()));
        trace::count("invocations", call.kind());
        sleep(weather.latency_ms()).await;
        if weather.strikes(Fault::CallThrottled) {
            return reply(Err(TransportError::NeverRan("throttled".to_owned())));
        }
        if weather.strikes(Fault::CallLost) {
            return;
        }
        let is_disowned = weather.strikes(Fault::CallDoubled);
        if is_disowned {
            reply(broke());
        }
        if is_disowned || weather.strikes(Fault::CallDelayed) {
            weather.stall().await;
        }
        let result = match self.any().await {
            Ok(broker) => weather.expose(CALL_AWAITS, broker.handle(call)).await.map_or_else(broke, Ok),
            Err(failure) => Err(TransportError::Unknown(failure.to_string())),
        };
        sleep(weather.latency_ms()).await;
        match (is_disowned, weather.strikes(Fault::ReplyLost)) {
            (false, false) => reply(result),
            (false, true) if one_in(2) => reply(broke()),
            _ => {}
        }
    }
}

#[async_trait]
impl Clock for Sources {
    fn now_ms(&self) -> i64 {
        unix_ms() + self.weather.skew(self.skew_ms.load(Ordering::Relaxed))
    }

    async fn sleep(&self, duration: Duration) {
        sleep(duration.as_millis() as Ms).await;
    }
}

impl Entropy for Sources {
    fn next_u64(&self) -> u64 {
        dice::next()
    }
}

#[async_trait]
impl Carrier for Post {
    async fn carry(&self, notice: &Notice) {
        let _ = self.notices.unbounded_send(notice.clone());
    }
}

#[async_trait]
impl Nudger for Post {
    async fn nudge(&self, nudge: Nudge) {
        let _ = self.nudges.unbounded_send(nudge);
    }
}
